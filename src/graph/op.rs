//! The operations, and the type of each one's result.

use std::sync::Arc;

use super::{Averaging, Convolution, Expr, Gather, Number, Pooling, Scope, Type};

/// Where a value enters or leaves a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    /// What the network reads.
    Images,
    /// What it gives.
    Logits,
    /// Where the backward pass starts.
    LogitGradient,
    /// The gradient of the images.
    ImageGradient,
    /// The parameters in the [`Block`](super::Block) with this index.
    Block(usize),
    /// Their gradient, summed over the images.
    BlockGradient(usize),
    /// An input of a graph that isn't a network, such as the trial of one kernel.
    Operand(usize),
    /// An output of such a graph.
    Result(usize),
}

/// What a node computes. Each family of operations has one kind of kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// A value from outside.
    Input(Port, Type),
    /// Numbers that training leaves as they are.
    Constant(Arc<[f32]>),

    /// Product: a convolution or dense layer, of an input and a block of parameters.
    Convolve(Convolution),
    /// Product: the gradient of that input, from the output's gradient and the parameters.
    InputGradient(Convolution),
    /// Product: the gradient of the parameters, from the input and the output's gradient.
    WeightGradient(Convolution),

    /// Window: the largest element under each.
    MaxPool(Pooling),
    /// Window: the first tap that holds it, as row × window width + column.
    Argmax(Pooling),
    /// Window: from the gradient of the maxima and their argmax, that of the pool's input.
    Unpool(Pooling),
    /// Window: the mean of each.
    AveragePool(Averaging),
    /// Window: from the gradient of the means, that of the pool's input.
    AverageUnpool(Averaging),

    /// Map: an expression on the elements at each place. A constant repeats until it is long enough.
    Map(Expr),

    /// Move: each element is a copy of one of the input's, or a fill.
    Gather(Arc<Gather>),
    /// Move: for each element of a gather's input, the sum of its copies' gradients.
    ScatterAdd(Arc<Gather>),
}

impl Op {
    /// The type of its result.
    pub(super) fn result(&self, inputs: &[&Type]) -> Type {
        let floats = |dims, scope| Type { dims, number: Number::F32, scope };
        match self {
            Self::Input(_, result) => result.clone(),
            Self::Constant(values) => floats(vec![values.len()], Scope::Graph),
            Self::Convolve(geometry) => Type::of_image(geometry.output()),
            Self::InputGradient(geometry) => Type::of_image(geometry.input),
            Self::WeightGradient(geometry) => Type::of_model(geometry.parameter_count()),
            Self::MaxPool(pooling) | Self::AveragePool(Averaging { pooling, .. }) => {
                Type::of_image(pooling.output())
            }
            Self::Argmax(pooling) => Type {
                number: Number::below(pooling.window.taps()),
                ..Type::of_image(pooling.output())
            },
            Self::Unpool(pooling) | Self::AverageUnpool(Averaging { pooling, .. }) => {
                Type::of_image(pooling.input)
            }
            Self::Map(_) => {
                let varying =
                    inputs.iter().find(|it| it.scope == Scope::Image).unwrap_or(&inputs[0]);
                floats(varying.dims.clone(), varying.scope)
            }
            Self::Gather(gather) => {
                floats(gather.axes.iter().map(|it| it.outputs()).collect(), Scope::Image)
            }
            Self::ScatterAdd(gather) => {
                floats(gather.axes.iter().map(|it| it.inputs).collect(), Scope::Image)
            }
        }
    }

    /// Whether a kernel has to compute it.
    pub(crate) fn is_computed(&self) -> bool {
        !matches!(self, Self::Input(..) | Self::Constant(_))
    }

    pub(crate) fn is_dropout(&self) -> bool {
        matches!(self, Self::Map(expr) if expr.is_dropout())
    }

    pub(super) fn is_map(&self, expr: &Expr) -> bool {
        matches!(self, Self::Map(own) if own == expr)
    }
}
