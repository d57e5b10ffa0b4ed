//! Cases for convolutions, dense layers and matrix products, and for each tiling.

use super::{
    ADDED, AWKWARD, Case, DROPPED, EVERYTHING, PLAIN, POOLED, RELU, case, forward, layer, same,
};
use crate::Shape;
use crate::check::{Fusion, Layer, Trial};
use crate::graph::{Convolution, Expr, MatMul, Op, Run, Strided, Window};
use crate::kernel::{Batch, Kernels, Tiling};

pub fn convolutions() -> Vec<Case> {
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
        ("wide stride 2", Convolution::new(Shape::new(32, 9, 8), 12, strided), PLAIN, RELU),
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

/// Layers that take Winograd's algorithm on a software adapter, with tiles that overhang their images.
pub fn winograd() -> Vec<Case> {
    let lopsided = Window { padding: [2, 0, 1, 1], ..Window::square(3) };
    let unbiased =
        Convolution { bias: false, ..Convolution::new(Shape::new(72, 6, 12), 40, lopsided) };
    // A ReLU after one would need sums that don't round.
    let after = Fusion { dropout: true, ..ADDED };
    let table = [
        ("wide 3×3", same(Shape::new(48, 10, 6), 52, 3), after, EVERYTHING),
        ("lopsided wide 3×3", unbiased, PLAIN, RELU),
    ];
    let layers = table.map(|(name, geometry, after, before)| {
        layer(name, AWKWARD, geometry, after, (geometry.input, before))
    });
    layers.concat()
}

pub fn depthwise() -> Vec<Case> {
    let lopsided = Window { size: [2, 4], stride: [1, 3], dilation: [2, 2], padding: [2, 0, 1, 5] };
    let strided = Window::square(5).with_stride(2).with_padding(2);
    let table = [
        ("depthwise 3×3", Shape::new(8, 5, 19), Window::square(3).with_padding(1), RELU, ADDED),
        ("depthwise with stride 2", Shape::new(12, 9, 21), strided, ADDED, RELU),
        ("lopsided depthwise", Shape::new(3, 6, 11), lopsided, DROPPED, PLAIN),
    ];
    let cases = table.map(|(name, input, window, after, before)| {
        layer(name, AWKWARD, depthwise_layer(input, window), after, (input, before))
    });
    cases.concat()
}

fn depthwise_layer(input: Shape, window: Window) -> Convolution {
    Convolution { groups: input.channels, ..Convolution::new(input, input.channels, window) }
}

pub fn matmuls() -> Vec<Case> {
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

/// Sums longer than lavapipe lets a loop run, and grids longer than a dispatch's row.
pub fn limits() -> Vec<Case> {
    let small = same(Shape::new(1, 28, 28), 4, 3);
    let unbiased =
        Convolution { bias: false, ..depthwise_layer(Shape::new(2, 28, 28), Window::square(3)) };
    vec![
        case(
            "depthwise weight gradient at batch 1024",
            Batch::of(1024),
            forward(Op::WeightGradient(unbiased), PLAIN),
        ),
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

/// The backward passes that visit only a pool's winners, where the kernels have them.
pub fn winners(kernels: &Kernels) -> Vec<Case> {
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

/// Each tiling on a layer that crosses its edges, alternately whole and split, and with either kind
/// of load.
pub fn tilings(kernels: &Kernels) -> Vec<Case> {
    let geometry = same(Shape::new(36, 6, 6), 76, 2);
    let cases = kernels
        .tilings()
        .into_iter()
        .filter(|tiling| tiling.schedule == kernels.schedule())
        .enumerate()
        .flat_map(|(index, tiling)| {
            let views = layer("", AWKWARD, geometry, POOLED, (geometry.input, RELU));
            views.into_iter().zip(index..).map(move |(view, turn)| {
                let tiling = tiling.deferring(turn % 4 < 2);
                let name = format!("{tiling}{}", view.name);
                Case { name, tiling: Some(Tiling { splits: [1, 9][turn % 2], ..tiling }), ..view }
            })
        });
    cases.collect()
}
