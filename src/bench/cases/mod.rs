//! The one table of kernel cases, which the tests, `verify` and the benchmarks share.

mod layers;
mod products;
mod steps;

use crate::Shape;
use crate::check::{Fusion, Layer, Trial};
use crate::graph::{Convolution, Expr, Op, Pooling, Window};
use crate::kernel::{Batch, Kernels, Limits, Loss, Noise, Step, Tiling};
use crate::model::{Norm, Optimizer};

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
        products::convolutions(),
        products::winograd(),
        products::depthwise(),
        products::matmuls(),
        layers::reductions(),
        layers::batch_norms(),
        layers::strides(),
        products::limits(),
        steps::losses(),
        steps::steps(),
        layers::windows(),
        layers::maps(),
        layers::moves(),
        products::tilings(kernels),
        products::winners(kernels),
    ]
    .concat()
}
