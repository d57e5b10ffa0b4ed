//! The one table of kernel cases, which the tests, `verify` and the benchmarks share.

use std::sync::Arc;

use crate::Shape;
use crate::check::{Fusion, Layer, Trial};
use crate::graph::{
    Averaging, Axis, Border, Convolution, Expr, Function, Gather, MatMul, Op, Pooling, Reduction,
    Rows, Run, Strided, Window,
};
use crate::kernel::{Aim, Batch, Kernels, Limits, Loss, Noise, Squeezer, Step, Tiling};
use crate::model::{Augment, Norm, Optimizer};

const PLAIN: Fusion = Fusion { add: false, pool: false, relu: false, dropout: false };
const RELU: Fusion = Fusion { relu: true, ..PLAIN };
const POOLED: Fusion = Fusion { pool: true, ..RELU };
const DROPPED: Fusion = Fusion { dropout: true, ..RELU };
const EVERYTHING: Fusion = Fusion { add: true, pool: true, relu: true, dropout: true };
const ADDED: Fusion = Fusion { add: true, ..PLAIN };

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

fn forward(op: Op, after: Fusion) -> Trial {
    Trial::Layer(Layer::forward(op, after))
}

fn backward(op: Op, input: Shape, before: Fusion) -> Trial {
    Trial::Layer(Layer::backward(op, input, before))
}

/// The layers of `fusion` with no kernel to join, and their backward pass.
fn alone(shape: Shape, fusion: Fusion) -> [Trial; 2] {
    map(&Expr::X, &[], shape, 1.0, [fusion; 2])
}

/// An expression and its gradient, with the layers after it and before it.
fn map(
    expr: &Expr,
    constants: &[Vec<f32>],
    shape: Shape,
    reach: f32,
    [after, before]: [Fusion; 2],
) -> [Trial; 2] {
    [
        Layer::map(expr, constants, shape, reach, after),
        Layer::map_gradient(expr, constants, shape, reach, before),
    ]
    .map(Trial::Layer)
}

/// A case for an operation, and one for its gradient.
fn both_ways(name: &str, batch: Batch, [forward, backward]: [Trial; 2]) -> [Case; 2] {
    [case(name, batch, forward), case(format!("{name} gradient"), batch, backward)]
}

fn max_pool(pooling: Pooling, after: Fusion, before: Fusion) -> [Trial; 2] {
    [forward(Op::MaxPool(pooling), after), backward(Op::Unpool(pooling), pooling.input, before)]
}

/// A layer's three products. The layers of `after` follow it, and those of `before` made its input.
fn layer(
    name: &str,
    batch: Batch,
    geometry: Convolution,
    after: Fusion,
    before: (Shape, Fusion),
) -> [Case; 3] {
    [
        case(format!("{name} forward"), batch, forward(Op::Convolve(geometry), after)),
        case(
            format!("{name} input gradient"),
            batch,
            backward(Op::InputGradient(geometry), before.0, before.1),
        ),
        case(
            format!("{name} weight gradient"),
            batch,
            forward(Op::WeightGradient(geometry), PLAIN),
        ),
    ]
}

fn same(input: Shape, channels: usize, side: usize) -> Convolution {
    Convolution::new(input, channels, Window::square(side).with_same_padding(input))
}

/// The cases that are also timed: the paper's network at batch 50, and a large matrix product.
pub fn timed() -> Vec<Case> {
    let batch = Batch::of(50);
    let image = Shape::new(1, 28, 28);
    let first = Shape::new(32, 14, 14);
    let second = Shape::new(64, 7, 7);
    let hidden = Convolution::dense(second.size(), 1024);
    let pooling = Pooling::halving(Shape::new(32, 28, 28));
    let limits = Limits { size: image.size(), norm: Norm::Linf, clip: true, region: false };
    let mut cases = [
        layer("conv1", batch, same(image, 32, 5), POOLED, (image, PLAIN)),
        layer("conv2", batch, same(first, 64, 5), POOLED, (first, POOLED)),
        layer("fc1", batch, hidden, DROPPED, (second, POOLED)),
        layer("fc2", batch, Convolution::dense(1024, 10), PLAIN, (Shape::flat(1024), DROPPED)),
    ]
    .concat();
    cases.extend([case(
        "matmul 1024×1024×1024",
        Batch::of(1024),
        forward(Op::Convolve(Convolution::matmul(1024, 1024)), PLAIN),
    )]);
    cases.extend(both_ways("max-pool", batch, max_pool(pooling, PLAIN, PLAIN)));
    cases.extend(both_ways("relu and dropout", batch, alone(Shape::flat(1024), DROPPED)));
    let steps = [
        ("cross-entropy", Step::Loss { classes: 10, loss: Some(Loss::CrossEntropy) }),
        ("adam", Step::Optimize(Optimizer::Adam, hidden.parameter_count())),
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
        depthwise(),
        matmuls(),
        reductions(),
        batch_norms(),
        strides(),
        limits(),
        losses(),
        steps(),
        windows(),
        maps(),
        moves(),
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
        (
            "two filters for each channel",
            grouped(5, same(Shape::new(5, 6, 6), 10, 3)),
            POOLED,
            PLAIN,
        ),
        ("odd dense", Convolution::dense(301, 67), DROPPED, DROPPED),
        ("matmul", Convolution::matmul(36, 20), PLAIN, ADDED),
        ("one value", Convolution::dense(1, 1), PLAIN, PLAIN),
    ];
    let layers = table.map(|(name, geometry, after, before)| {
        layer(name, AWKWARD, geometry, after, (geometry.input, before))
    });
    layers.concat()
}

fn depthwise() -> Vec<Case> {
    let lopsided = Window { size: [2, 4], stride: [1, 3], dilation: [2, 2], padding: [2, 0, 1, 5] };
    let strided = Window::square(5).with_stride(2).with_padding(2);
    let table = [
        ("depthwise 3×3", Shape::new(8, 5, 19), Window::square(3).with_padding(1), RELU, ADDED),
        ("depthwise with stride 2", Shape::new(12, 9, 21), strided, ADDED, RELU),
        ("lopsided depthwise", Shape::new(3, 6, 11), lopsided, DROPPED, PLAIN),
    ];
    let cases = table.map(|(name, input, window, after, before)| {
        let geometry = Convolution {
            groups: input.channels,
            ..Convolution::new(input, input.channels, window)
        };
        let trials = [
            forward(Op::Convolve(geometry), after),
            backward(Op::InputGradient(geometry), input, before),
        ];
        both_ways(name, AWKWARD, trials)
    });
    cases.concat()
}

fn matmuls() -> Vec<Case> {
    let product = |[batches, rows, depth, columns]: [usize; 4], transposed| MatMul {
        batches,
        rows,
        depth,
        columns,
        transposed,
    };
    let plain = |sizes, transposed, after| forward(Op::MatMul(product(sizes, transposed)), after);
    // Three heads of queries or keys, as they lie among those and the values of 37 tokens.
    let heads = |part: usize| {
        let runs = [(3, 8), (37, 72), (8, 1)].map(|(length, stride)| Run { length, stride });
        Strided::new(37 * 72, 24 * part, runs)
    };
    let scores =
        Layer::through_strides(product([3, 37, 8, 37], [false, true]), [heads(0), heads(1)], ADDED);
    let table = [
        ("attention's scores", Trial::Layer(scores)),
        ("batched matmul", plain([2, 70, 12, 68], [false, false], ADDED)),
        ("odd batched matmul, transposed", plain([3, 5, 7, 9], [true, false], PLAIN)),
        ("batched matmul of two transposes", plain([1, 8, 20, 12], [true, true], PLAIN)),
        ("batched matmul with a long sum", plain([2, 3, 17_000, 4], [false, false], PLAIN)),
    ];
    table.map(|(name, trial)| case(name, AWKWARD, trial)).into()
}

fn reductions() -> Vec<Case> {
    use Reduction::*;
    let [norm, norm_gradient] =
        [Standardize { epsilon: 1e-3 }, StandardizeGradient { epsilon: 1e-3 }];
    let groups = [(35, true), (3, false), (8, true)];
    let table: [(&str, _, &[_], _); 13] = [
        ("sum for each channel", Sum, &[(49, true), (24, false)], ADDED),
        ("sum of each row", Sum, &[(5, false), (40, true)], PLAIN),
        ("sum of 70,000 terms", Sum, &[(70_000, true), (3, false)], PLAIN),
        ("maximum", Max, &[(2, false), (9, true), (7, false)], RELU),
        ("log-sum-exp", LogSumExp, &[(3, true), (12, false)], PLAIN),
        ("softmax", Softmax, &[(6, false), (197, true)], PLAIN),
        ("softmax gradient", SoftmaxGradient, &[(6, false), (196, true)], ADDED),
        ("log-softmax across rows", LogSoftmax, &[(10, true), (8, false)], PLAIN),
        ("log-softmax gradient", LogSoftmaxGradient, &[(10, true), (7, false)], PLAIN),
        ("layer norm", norm, &[(13, false), (96, true)], ADDED),
        ("group norm", norm, &groups, PLAIN),
        ("group norm gradient", norm_gradient, &groups, ADDED),
        ("norm gradient of a long row", norm_gradient, &[(9000, true)], PLAIN),
    ];
    let trial = |reduction, axes: &[_], after| {
        forward(Op::Reduce(reduction, Rows::new(axes.iter().copied())), after)
    };
    table
        .map(|(name, reduction, axes, after)| case(name, AWKWARD, trial(reduction, axes, after)))
        .into()
}

/// Each move by itself, or in the loads of the map that reads it.
fn batch_norms() -> Vec<Case> {
    let shapes = [
        ("", Shape::new(8, 9, 7), Fusion { add: true, ..RELU }),
        ("odd ", Shape::new(3, 5, 4), PLAIN),
        ("flat ", Shape::flat(260), PLAIN),
        ("large ", Shape::new(4, 70, 60), PLAIN),
    ];
    let mut cases = Vec::new();
    for (kind, shape, fusion) in shapes {
        for (mode, in_training) in [("in training", true), ("with running statistics", false)] {
            let trials = [Layer::batch_norm, Layer::batch_norm_gradients]
                .map(|layer| Trial::Layer(layer(shape, in_training, fusion)));
            cases.extend(both_ways(&format!("{kind}batch norm {mode}"), AWKWARD, trials));
        }
        let scale = Trial::Layer(Layer::scale_of_channels(shape));
        cases.push(case(format!("{kind}learnt scale and its gradient"), AWKWARD, scale));
    }
    cases
}

fn strides() -> Vec<Case> {
    let runs = |offset, runs: &[(usize, usize)]| {
        Strided::new(240, offset, runs.iter().map(|&(length, stride)| Run { length, stride }))
    };
    let stepped = runs(13, &[(3, 2), (2, 96), (3, 12)]);
    let channels = Strided::slicing(&[10, 24], 1, 8, 12);
    let table = [
        ("transpose", Op::Pick(Strided::transposing(&[5, 6, 8], &[2, 0, 1])), PLAIN),
        ("slice of channels", Op::Pick(channels.clone()), ADDED),
        ("slice with steps", Op::Pick(stepped.clone()), RELU),
        ("broadcast", Op::Pick(runs(0, &[(30, 8), (7, 0), (8, 1)])), ADDED),
        ("part of a concatenation", Op::Place(channels), ADDED),
        ("gradient of a slice with steps", Op::Place(stepped), PLAIN),
    ];
    table.map(|(name, op, after)| case(name, AWKWARD, forward(op, after))).into()
}

/// Sums longer than lavapipe lets a loop run, and grids longer than a dispatch's row.
fn limits() -> Vec<Case> {
    let small = same(Shape::new(1, 28, 28), 4, 3);
    vec![
        case(
            "weight gradient at batch 1024",
            Batch::of(1024),
            forward(Op::WeightGradient(small), PLAIN),
        ),
        case(
            "a sum of 300,000 terms",
            Batch::of(2),
            forward(Op::Convolve(Convolution::dense(300_000, 3)), PLAIN),
        ),
        case(
            "a folded grid",
            Batch::of(8500),
            Trial::Layer(Layer::map(&Expr::X, &[], Shape::flat(1001), 1.0, PLAIN)),
        ),
    ]
}

fn losses() -> Vec<Case> {
    let table = [
        ("saturated cross-entropy", 101, 3000.0, Some(Loss::CrossEntropy)),
        ("saturated margins", 3, 3000.0, None),
        ("log-odds", 10, 50.0, Some(Loss::LogOdds)),
    ];
    table
        .map(|(name, classes, spread, loss)| {
            case(name, AWKWARD, Trial::SaturatedLoss { classes, spread, loss })
        })
        .into()
}

fn steps() -> Vec<Case> {
    let shape = Shape::new(3, 5, 4);
    let usual = Limits { size: 40, norm: Norm::Linf, clip: true, region: false };
    let unclipped = Limits { size: 37, clip: false, ..usual };
    let confined = Limits { region: true, ..usual };
    let euclidean = Limits { norm: Norm::L2, ..unclipped };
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
    let draw = |shape, bytes, augment| Step::Draw { shape, bytes, augment };
    let all = Augment { crop: true, flip: true, cutout: true };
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
        ("odd adam", Step::Optimize(Optimizer::Adam, 1001)),
        ("adamw", Step::Optimize(Optimizer::AdamW, 1000)),
        ("odd adamw", Step::Optimize(Optimizer::AdamW, 1001)),
        ("sgd", Step::Optimize(Optimizer::Sgd, 1000)),
        ("odd sgd", Step::Optimize(Optimizer::Sgd, 1001)),
        ("average of the weights", Step::Average { size: 1000, warms_up: true }),
        ("running statistics", Step::Average { size: 14, warms_up: false }),
        ("label smoothing", Step::Loss { classes: 7, loss: Some(Loss::Smoothed(0.2)) }),
        ("draw bytes", draw(Shape::flat(40), true, Augment::default())),
        ("draw odd bytes", draw(Shape::flat(37), true, Augment::default())),
        ("draw floats", draw(Shape::flat(40), false, Augment::default())),
        ("crop, flip and cut out bytes", draw(Shape::new(3, 13, 22), true, all)),
        (
            "crop floats",
            draw(Shape::new(1, 16, 12), false, Augment { crop: true, ..Augment::default() }),
        ),
        ("schedule", Step::LookUp),
        ("tick", Step::Tick),
        ("swap rows", Step::SwapRows),
    ];
    table.map(|(name, step)| case(name, AWKWARD, Trial::Step(step))).into()
}

const ODD: Shape = Shape::new(3, 7, 5);
const EVEN: Shape = Shape::new(8, 6, 4);

fn windows() -> Vec<Case> {
    let pooling = |input, window| Pooling { input, window };
    let overlapping = Window::square(3).with_stride(2).with_padding(1);
    let dilated = Window { size: [3, 2], stride: [2, 1], dilation: [1, 2], padding: [2, 0, 1, 2] };
    let whole = |Shape { height, width, .. }| Window { size: [height, width], ..Window::square(1) };
    let average = |input, window, counted, before| {
        let averaging = Averaging { pooling: pooling(input, window), counted };
        [
            forward(Op::AveragePool(averaging), PLAIN),
            backward(Op::AverageUnpool(averaging), input, before),
        ]
    };
    let large = Shape::new(4, 17, 16);
    let table = [
        // Their argmaxes have 4, 2, 1, 8 and 32 bits.
        (
            "overlapping max-pool",
            max_pool(pooling(Shape::new(8, 7, 9), overlapping), DROPPED, EVERYTHING),
        ),
        ("odd max-pool", max_pool(Pooling::halving(ODD), PLAIN, RELU)),
        (
            "max-pool of pairs",
            max_pool(pooling(EVEN, Window { size: [1, 2], ..Window::square(1) }), PLAIN, PLAIN),
        ),
        ("global max-pool", max_pool(pooling(EVEN, whole(EVEN)), RELU, PLAIN)),
        ("large max-pool", max_pool(pooling(large, whole(large)), PLAIN, ADDED)),
        ("dilated average pool", average(ODD, dilated, [0; 4], ADDED)),
        ("average pool that counts padding", average(EVEN, dilated, [2, 0, 1, 1], EVERYTHING)),
        ("global average pool", average(EVEN, whole(EVEN), [0; 4], RELU)),
    ];
    table.map(|(name, trials)| both_ways(name, AWKWARD, trials)).concat()
}

fn maps() -> Vec<Case> {
    let of = |function: Function, shape, reach, around| {
        map(&function.of([Expr::X]), &[], shape, reach, around)
    };
    let plain = |expr: Expr, reach| map(&expr, &[], EVEN, reach, [PLAIN; 2]);
    let power = |base, exponent: f32| Function::Power.of([base, exponent.into()]);
    let square = || Expr::X * Expr::X + 2.0;
    let scale = |shape: Shape, around| {
        let ramp =
            |from: f32| (0..shape.channels).map(|channel| from + channel as f32 / 4.0).collect();
        map(&Expr::affine(), &[ramp(-0.625), ramp(-0.375)], shape, 1.0, around)
    };
    let table = [
        ("odd relu", alone(Shape::flat(37), RELU)),
        ("dropout alone", alone(Shape::flat(37), Fusion { relu: false, ..DROPPED })),
        ("add and relu", alone(Shape::flat(40), Fusion { add: true, ..RELU })),
        ("leaky relu", map(&Expr::leaky_relu(0.2), &[], ODD, 1.0, [DROPPED, EVERYTHING])),
        ("sigmoid", of(Function::Sigmoid, EVEN, 6.0, [PLAIN, POOLED])),
        ("saturated sigmoid", of(Function::Sigmoid, ODD, 200.0, [PLAIN; 2])),
        ("tanh", of(Function::Tanh, ODD, 2.0, [RELU, ADDED])),
        ("tanh near zero", of(Function::Tanh, EVEN, 1e-4, [PLAIN; 2])),
        ("saturated tanh", of(Function::Tanh, EVEN, 200.0, [PLAIN; 2])),
        ("softplus", of(Function::Softplus, EVEN, 8.0, [PLAIN; 2])),
        ("erf", of(Function::Erf, EVEN, 4.0, [PLAIN; 2])),
        ("erf near zero", of(Function::Erf, ODD, 1e-3, [PLAIN; 2])),
        ("exp", of(Function::Exp, ODD, 5.0, [PLAIN; 2])),
        ("rounding to a range", plain(Function::Round.of([Expr::X]).clamp(-3.0, 4.0), 6.0)),
        ("powers", plain(power(Expr::X, 5.0) - power(Function::Abs.of([Expr::X]), 1.5), 2.0)),
        (
            "root and logarithm",
            plain(Function::Sqrt.of([square()]) / Function::Log.of([square()]), 3.0),
        ),
        ("scale", scale(EVEN, [DROPPED, EVERYTHING])),
        ("odd scale", scale(ODD, [PLAIN, RELU])),
    ];
    table.map(|(name, trials)| both_ways(name, AWKWARD, trials)).concat()
}

fn moves() -> Vec<Case> {
    let padded = |input: Shape, channels, border| {
        let sides = [(input.height, [1, 3]), (input.width, [5, 0]), (input.channels, channels)];
        (input, sides.map(|(side, amounts)| Axis::padded(side, amounts, border)).to_vec())
    };
    // Some elements are copied twice, some never, and some outputs are filled.
    let inputs = EVEN.size();
    let sources =
        (0..inputs + 7).map(|at| (at % 5 > 0).then_some((at * at % inputs) as u32)).collect();
    let table = [
        ("gather", (EVEN, vec![Axis { inputs, sources }]), RELU, EVERYTHING),
        ("padding", padded(ODD, [2, 1], Border::Constant), PLAIN, ADDED),
        ("reflected padding", padded(EVEN, [0, 0], Border::Reflect), DROPPED, RELU),
    ];
    let cases = table.map(|(name, (input, axes), after, before)| {
        let gather = Arc::new(Gather { axes, fill: 0.25 });
        both_ways(
            name,
            AWKWARD,
            [
                forward(Op::Gather(gather.clone()), after),
                backward(Op::ScatterAdd(gather), input, before),
            ],
        )
    });
    cases.concat()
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
                Trial::Layer(Layer::behind_a_pool(geometry, weights)),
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
                tiling: Some(Tiling { splits: [1, 9][turn % 2], ..tiling }),
                ..case
            })
        });
    cases.collect()
}
