//! The one table of kernel cases, which the tests, `verify` and the benchmarks share.

use crate::Shape;
use crate::check::{Fusion, Trial, Unweighted};
use crate::kernel::{Batch, Kernels, Limits, Loss, Noise, Squeezer, Step, Tiling};
use crate::model::{Averaging, Convolution, Curve, Norm, Pooling, Window};

const PLAIN: Fusion = Fusion { pool: false, relu: false, dropout: false, accumulate: false };
const RELU: Fusion = Fusion { relu: true, ..PLAIN };
const POOLED: Fusion = Fusion { pool: true, ..RELU };
const DROPPED: Fusion = Fusion { dropout: true, ..RELU };
const EVERYTHING: Fusion = Fusion { pool: true, relu: true, dropout: true, accumulate: true };
const ADDED: Fusion = Fusion { accumulate: true, ..PLAIN };

/// Three models, and a short batch in the middle of its buffers.
const AWKWARD: Batch = Batch::new(3, 9).range(2, 6).shortened(5);

/// One kernel at one size.
#[derive(Clone, Debug)]
pub struct Case {
    /// What it covers.
    pub name: String,
    pub(super) trial: Trial,
    pub(super) batch: Batch,
    /// A variant to use instead of the one that suits the size.
    pub(super) tiling: Option<Tiling>,
}

fn case(name: impl Into<String>, batch: Batch, trial: Trial) -> Case {
    Case { name: name.into(), trial, batch, tiling: None }
}

/// A layer's three products. It stores through `rule`, and its input came through `before`.
fn layer(
    name: &str,
    batch: Batch,
    geometry: Convolution,
    rule: Fusion,
    before: (Shape, Fusion),
) -> [Case; 3] {
    [
        case(format!("{name} forward"), batch, Trial::Forward(geometry, rule)),
        case(
            format!("{name} input gradient"),
            batch,
            Trial::InputGradient(geometry, before.0, before.1),
        ),
        case(format!("{name} weight gradient"), batch, Trial::WeightGradient(geometry)),
    ]
}

fn same(input: Shape, channels: usize, side: usize) -> Convolution {
    Convolution::new(input, channels, Window::square(side).with_same_padding(input))
}

/// The cases that are also timed: the paper's network at batch 50, and a large matrix product.
pub fn timed() -> Vec<Case> {
    let batch = Batch::of(50);
    let (image, first, second) =
        (Shape::new(1, 28, 28), Shape::new(32, 14, 14), Shape::new(64, 7, 7));
    let (hidden, pooling) =
        (Convolution::dense(second.size(), 1024), Pooling::halving(Shape::new(32, 28, 28)));
    let limits = Limits { size: image.size(), norm: Norm::Linf, clip: true, region: false };
    let mut cases = [
        layer("conv1", batch, same(image, 32, 5), POOLED, (image, PLAIN)),
        layer("conv2", batch, same(first, 64, 5), POOLED, (first, POOLED)),
        layer("fc1", batch, hidden, DROPPED, (second, POOLED)),
        layer("fc2", batch, Convolution::dense(1024, 10), PLAIN, (Shape::flat(1024), DROPPED)),
    ]
    .concat();
    cases.extend([
        case(
            "matmul 1024×1024×1024",
            Batch::of(1024),
            Trial::Forward(Convolution::matmul(1024, 1024), PLAIN),
        ),
        case("max-pool", batch, Trial::MaxPool(pooling, PLAIN)),
        case("max-pool gradient", batch, Trial::MaxPoolGradient(pooling, PLAIN)),
        case(
            "relu and dropout",
            batch,
            Trial::Activate { size: 1024, add: false, fusion: DROPPED },
        ),
        case("relu and dropout gradient", batch, Trial::SendBack(Shape::flat(1024), DROPPED)),
    ]);
    let steps = [
        ("cross-entropy", Step::Loss { classes: 10, loss: Some(Loss::CrossEntropy) }),
        ("adam", Step::Adam(hidden.parameter_count())),
        ("sign noise", Step::Noise { limits, noise: Noise::Signs, numbered: false }),
        ("fgsm step", Step::Ascend { limits, stop: false, descend: false }),
    ];
    cases.extend(steps.map(|(name, step)| case(name, batch, Trial::Step(step))));
    cases
}

/// Every case for a schedule: the timed ones, awkward sizes, and each of its tilings.
pub fn all(kernels: &Kernels) -> Vec<Case> {
    [
        timed(),
        products(),
        limits(),
        others(),
        steps(),
        unweighted(),
        tilings(kernels),
        winners(kernels),
    ]
    .concat()
}

fn products() -> Vec<Case> {
    let lopsided = Window { size: [3, 2], stride: [2, 1], dilation: [1, 2], padding: [2, 0, 1, 3] };
    let strided = Window::square(3).with_stride(2).with_padding(1);
    let uneven = Window { size: [5, 3], stride: [3, 2], dilation: [1, 1], padding: [4, 1, 0, 2] };
    let grouped = |groups, geometry| Convolution { groups, ..geometry };
    let table = [
        ("odd 3×3", same(Shape::new(9, 7, 5), 11, 3), RELU, RELU),
        ("colour 5×5", same(Shape::new(3, 8, 6), 7, 5), EVERYTHING, EVERYTHING),
        ("even 4×4", same(Shape::new(8, 6, 4), 12, 4), EVERYTHING, EVERYTHING),
        ("lopsided", Convolution::new(Shape::new(5, 9, 8), 6, lopsided), PLAIN, ADDED),
        ("stride 2", Convolution::new(Shape::new(12, 9, 8), 20, strided), DROPPED, POOLED),
        (
            "1×1 stride 3",
            Convolution::new(Shape::new(4, 8, 8), 5, Window::square(1).with_stride(3)),
            PLAIN,
            PLAIN,
        ),
        (
            "uneven strides",
            grouped(2, Convolution::new(Shape::new(6, 10, 9), 10, uneven)),
            RELU,
            ADDED,
        ),
        ("two groups", grouped(2, same(Shape::new(16, 4, 6), 24, 3)), POOLED, RELU),
        ("depthwise", grouped(5, same(Shape::new(5, 6, 6), 10, 3)), POOLED, PLAIN),
        ("odd dense", Convolution::dense(301, 67), DROPPED, DROPPED),
        ("matmul", Convolution::matmul(36, 20), PLAIN, ADDED),
        ("one value", Convolution::dense(1, 1), PLAIN, PLAIN),
    ];
    let layers = table.map(|(name, geometry, rule, before)| {
        layer(name, AWKWARD, geometry, rule, (geometry.input, before))
    });
    layers.concat()
}

/// Sums longer than lavapipe lets a loop run, and grids longer than a dispatch's row.
fn limits() -> Vec<Case> {
    let small = same(Shape::new(1, 28, 28), 4, 3);
    vec![
        case("weight gradient at batch 1024", Batch::of(1024), Trial::WeightGradient(small)),
        case(
            "a sum of 300,000 terms",
            Batch::of(2),
            Trial::Forward(Convolution::dense(300_000, 3), PLAIN),
        ),
        case("a folded grid", Batch::of(8500), Trial::SendBack(Shape::flat(1001), PLAIN)),
    ]
}

fn others() -> Vec<Case> {
    let overlapping = Pooling {
        input: Shape::new(8, 7, 9),
        window: Window::square(3).with_stride(2).with_padding(1),
    };
    let saturated = |classes, spread, loss| Trial::SaturatedLoss { classes, spread, loss };
    let leftover = Pooling::halving(Shape::new(3, 7, 5));
    let table = [
        ("overlapping max-pool", Trial::MaxPool(overlapping, DROPPED)),
        ("overlapping max-pool gradient", Trial::MaxPoolGradient(overlapping, EVERYTHING)),
        ("odd max-pool", Trial::MaxPool(leftover, PLAIN)),
        ("odd max-pool gradient", Trial::MaxPoolGradient(leftover, RELU)),
        ("odd relu", Trial::Activate { size: 37, add: false, fusion: RELU }),
        (
            "dropout alone",
            Trial::Activate { size: 37, add: false, fusion: Fusion { relu: false, ..DROPPED } },
        ),
        ("add and relu", Trial::Activate { size: 40, add: true, fusion: RELU }),
        ("fused pool gradient", Trial::SendBack(Shape::new(3, 2, 6), EVERYTHING)),
        ("saturated cross-entropy", saturated(101, 3000.0, Some(Loss::CrossEntropy))),
        ("saturated margins", saturated(3, 3000.0, None)),
        ("log-odds", saturated(10, 50.0, Some(Loss::LogOdds))),
    ];
    table.map(|(name, trial)| case(name, AWKWARD, trial)).into()
}

fn steps() -> Vec<Case> {
    use crate::kernel::Aim;

    let shape = Shape::new(3, 5, 4);
    let usual = Limits { size: 40, norm: Norm::Linf, clip: true, region: false };
    let unclipped = Limits { size: 37, clip: false, ..usual };
    let (confined, euclidean) =
        (Limits { region: true, ..usual }, Limits { norm: Norm::L2, ..unclipped });
    let confined_euclidean = Limits { norm: Norm::L2, ..confined };
    let noise = |limits, noise, numbered| Step::Noise { limits, noise, numbered };
    let ascend = |limits, stop, descend| Step::Ascend { limits, stop, descend };
    let objective = |name, classes, gradient| Step::Objective { name, classes, gradient };
    let lbfgs = |limits, aim, losses| Step::Lbfgs { limits, aim, losses };
    let square = |limits, shape: Shape, numbered| Step::Square {
        limits: Limits { size: shape.size(), ..limits },
        shape,
        numbered,
    };
    let squeeze = |squeezer, soft| Step::Squeeze { shape, squeezer, soft };
    let table = [
        ("cross-entropy of 2 classes", Step::Loss { classes: 2, loss: Some(Loss::CrossEntropy) }),
        ("margins", Step::Loss { classes: 10, loss: None }),
        ("log-odds objective", objective("log-odds", 7, true)),
        ("margin objective", objective("margin", 7, false)),
        ("lead objective", objective("lead", 7, true)),
        ("ratio loss", objective("ratio", 7, true)),
        ("ratio loss of 3 classes", objective("ratio", 3, true)),
        ("label's logit", objective("label", 7, true)),
        ("other logits", objective("others", 7, true)),
        ("divergence", Step::Divergence { classes: 7, weighted: true }),
        ("direction of the divergence", Step::Divergence { classes: 7, weighted: false }),
        ("unclipped sign noise", noise(unclipped, Noise::Signs, false)),
        ("random start", noise(usual, Noise::Uniform, false)),
        ("random start in a region", noise(confined, Noise::Uniform, true)),
        ("random start in L2", noise(euclidean, Noise::Uniform, false)),
        ("random start in L2 in a region", noise(confined_euclidean, Noise::Uniform, true)),
        ("pgd step", ascend(usual, true, false)),
        ("targeted pgd step in a region", ascend(confined, true, true)),
        ("unclipped step", ascend(unclipped, false, false)),
        ("step in L2", ascend(euclidean, false, false)),
        ("targeted step in L2 in a region", ascend(confined_euclidean, true, true)),
        ("l-bfgs", lbfgs(euclidean, Aim::Lambda, 1)),
        ("l-bfgs on two models", lbfgs(usual, Aim::Confidence, 2)),
        ("l-bfgs in a region", lbfgs(confined_euclidean, Aim::Distance(1.0), 1)),
        ("apgd", Step::Apgd(usual)),
        ("apgd in L2", Step::Apgd(euclidean)),
        ("apgd in L2 in a region", Step::Apgd(confined_euclidean)),
        ("square", square(usual, shape, true)),
        ("unclipped square in L2", square(euclidean, Shape::new(3, 11, 13), false)),
        ("square in L2 in a region", square(confined_euclidean, shape, true)),
        ("deepfool", Step::DeepFool(euclidean)),
        ("deepfool in L∞ in a region", Step::DeepFool(confined)),
        ("carlini-wagner in a region", Step::CarliniWagner(confined_euclidean)),
        ("unclipped carlini-wagner in L∞", Step::CarliniWagner(unclipped)),
        ("jsma in a region", Step::Jsma(confined_euclidean)),
        ("unclipped jsma in L∞", Step::Jsma(unclipped)),
        ("1-bit squeeze", squeeze(Squeezer::Bits(1), false)),
        ("soft 3-bit squeeze", squeeze(Squeezer::Bits(3), true)),
        ("median squeeze", squeeze(Squeezer::Median, false)),
        ("2-bit squeeze gradient", Step::SqueezeGradient(shape, Squeezer::Bits(2))),
        ("median squeeze gradient", Step::SqueezeGradient(shape, Squeezer::Median)),
        ("odd adam", Step::Adam(1001)),
        ("gather bytes", Step::Gather { size: 40, bytes: true }),
        ("gather odd bytes", Step::Gather { size: 37, bytes: true }),
        ("gather floats", Step::Gather { size: 40, bytes: false }),
        ("schedule", Step::LookUp),
        ("tick", Step::Tick),
        ("swap rows", Step::SwapRows),
    ];
    table.map(|(name, step)| case(name, AWKWARD, Trial::Step(step))).into()
}

fn unweighted() -> Vec<Case> {
    let (odd, even) = (Shape::new(3, 7, 5), Shape::new(8, 6, 4));
    let dilated = Window { size: [3, 2], stride: [2, 1], dilation: [1, 2], padding: [2, 0, 1, 2] };
    let whole = Window { size: [6, 4], stride: [6, 4], ..Window::square(1) };
    let average = |input, window, counted| {
        Unweighted::Average(Averaging { pooling: Pooling { input, window }, counted })
    };
    let table = [
        ("dilated average pool", average(odd, dilated, [0; 4]), PLAIN, ADDED),
        (
            "average pool that counts padding",
            average(even, dilated, [2, 0, 1, 1]),
            PLAIN,
            EVERYTHING,
        ),
        ("global average pool", average(even, whole, [0; 4]), PLAIN, RELU),
        ("leaky relu", Unweighted::Curve(Curve::LeakyRelu(0.2), odd, 1.0), DROPPED, EVERYTHING),
        ("sigmoid", Unweighted::Curve(Curve::Sigmoid, even, 6.0), PLAIN, POOLED),
        ("saturated sigmoid", Unweighted::Curve(Curve::Sigmoid, odd, 200.0), PLAIN, PLAIN),
        ("tanh", Unweighted::Curve(Curve::Tanh, odd, 2.0), RELU, ADDED),
        ("tanh near zero", Unweighted::Curve(Curve::Tanh, even, 1e-4), PLAIN, PLAIN),
        ("saturated tanh", Unweighted::Curve(Curve::Tanh, even, 200.0), PLAIN, PLAIN),
        ("scale", Unweighted::Scale(even), DROPPED, EVERYTHING),
        ("odd scale", Unweighted::Scale(odd), PLAIN, RELU),
        ("rearrange", Unweighted::Rearrange(even), RELU, EVERYTHING),
    ];
    let pairs = table.map(|(name, layer, rule, before)| {
        [
            case(name, AWKWARD, Trial::Unweighted(layer, rule)),
            case(format!("{name} gradient"), AWKWARD, Trial::UnweightedGradient(layer, before)),
        ]
    });
    pairs.concat()
}

/// The backward passes that visit only a pool's winners, where the kernels have them.
fn winners(kernels: &Kernels) -> Vec<Case> {
    let unpadded = Window { size: [3, 4], padding: [0, 3, 1, 0], ..Window::square(1) };
    let table = [
        ("conv1", same(Shape::new(1, 28, 28), 32, 5)),
        ("conv2", same(Shape::new(32, 14, 14), 64, 5)),
        ("odd 3×3", same(Shape::new(3, 6, 4), 7, 3)),
        ("lopsided", Convolution::new(Shape::new(8, 7, 6), 12, unpadded)),
        ("grouped 1×1", Convolution { groups: 2, ..same(Shape::new(10, 4, 4), 6, 1) }),
    ];
    let pair = |(name, geometry)| {
        [("input", false), ("weight", true)].map(|(of, weights)| {
            case(
                format!("{name} {of} gradient of the winners"),
                AWKWARD,
                Trial::Winners { geometry, weights },
            )
        })
    };
    let table = table.into_iter().filter(|(_, geometry)| kernels.visits_winners(geometry));
    let mut cases: Vec<_> = table.flat_map(pair).collect();
    // The lopsided layer again, under every tiling, since the tuner may choose any.
    let lopsided: Vec<_> =
        cases.iter().filter(|it| it.name.starts_with("lopsided")).cloned().collect();
    for tiling in kernels.tilings().into_iter().filter(|tiling| !tiling.is_one_row()) {
        cases.extend(lopsided.iter().map(|it| Case {
            name: format!("{tiling} {}", it.name),
            tiling: Some(tiling),
            ..it.clone()
        }));
    }
    cases
}

/// Each tiling on a layer that crosses its edges, alternately whole and split.
fn tilings(kernels: &Kernels) -> Vec<Case> {
    let geometry = same(Shape::new(36, 6, 6), 76, 2);
    let cases = kernels
        .tilings()
        .into_iter()
        .filter(|tiling| tiling.schedule == kernels.schedule())
        .enumerate()
        .flat_map(|(index, tiling)| {
            let views =
                layer(&format!("{tiling}"), AWKWARD, geometry, POOLED, (geometry.input, RELU));
            views.into_iter().zip(index..).map(move |(case, turn)| Case {
                tiling: Some(Tiling { parts: [1, 9][turn % 2], ..tiling }),
                ..case
            })
        });
    cases.collect()
}
