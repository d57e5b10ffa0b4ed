//! Cases for the layers that are no products: reductions, norms, pools, maps and moves.

use std::sync::Arc;

use super::{
    ADDED, AWKWARD, Case, DROPPED, EVERYTHING, PLAIN, POOLED, RELU, alone, backward, both_ways,
    case, forward, map, max_pool,
};
use crate::Shape;
use crate::check::{Fusion, Layer, Trial};
use crate::graph::{
    Averaging, Axis, Border, Expr, Function, Gather, Op, Pooling, Reduction, Rows, Run, Strided,
    Window,
};

const ODD: Shape = Shape::new(3, 7, 5);
const EVEN: Shape = Shape::new(8, 6, 4);

pub fn reductions() -> Vec<Case> {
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

pub fn batch_norms() -> Vec<Case> {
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

/// Each move by itself, or in the loads of the map that reads it.
pub fn strides() -> Vec<Case> {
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

pub fn windows() -> Vec<Case> {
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

pub fn maps() -> Vec<Case> {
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

pub fn moves() -> Vec<Case> {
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
