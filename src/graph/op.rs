//! The operations, and the type of each one's result.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Averaging, Channelwise, Convolution, Expr, Gather, MatMul, Number, Pooling, Reduction, Rows,
    Scope, Strided, Type,
};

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
    /// In training, what the batch has in place of the running statistics in that block.
    Statistics(usize),
    /// An input of a graph that isn't a network, such as the trial of one kernel.
    Operand(usize),
    /// An output of such a graph.
    Result(usize),
}

/// What a node computes. Each family of operations has one kind of kernel.
///
/// The files of imported models hold the forward operations under these names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    /// A value from outside.
    #[serde(skip)]
    Input(Port, Type),
    /// Numbers that training leaves as they are.
    Constant(#[serde(with = "in_hex")] Arc<[f32]>),

    /// Product: a convolution or dense layer, of an input and a block of parameters.
    Convolve(Convolution),
    /// Product: the gradient of that input, from the output's gradient and the parameters.
    InputGradient(Convolution),
    /// Product: the gradient of the parameters, from the input and the output's gradient.
    WeightGradient(Convolution),
    /// Product: matrices of two values.
    MatMul(MatMul),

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

    /// Reduce: totals over rows, and what is made of them.
    Reduce(Reduction, Rows),

    /// Batch: work on each of this many channels, over all images.
    Channelwise(Channelwise, usize),

    /// Move: a block of parameters for each image, repeated until it has this many elements.
    Broadcast(usize),
    /// Move: the elements that the strides reach, as in a transpose, a slice or a broadcast.
    Pick(Strided),
    /// Move: zeros, with the input at the places that the strides reach. A concatenation is a sum
    /// of these.
    Place(Strided),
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
            Self::MatMul(it) => floats(vec![it.batches, it.rows, it.columns], Scope::Image),
            Self::Reduce(reduction, _) if reduction.keeps_size() => inputs[0].clone(),
            Self::Reduce(_, rows) => floats(vec![rows.starts().size()], Scope::Image),
            Self::Channelwise(operation, channels) => match operation.formula() {
                formula if formula.terms.is_empty() => inputs[0].clone(),
                formula => Type::of_model(formula.results.len() * channels),
            },
            Self::Broadcast(size) => floats(vec![*size], Scope::Image),
            Self::Pick(strided) => floats(vec![strided.size()], Scope::Image),
            Self::Place(strided) => floats(vec![strided.source], Scope::Image),
            Self::Gather(gather) => {
                floats(gather.axes.iter().map(|it| it.outputs()).collect(), Scope::Image)
            }
            Self::ScatterAdd(gather) => {
                floats(gather.axes.iter().map(|it| it.inputs).collect(), Scope::Image)
            }
        }
    }

    /// What listings call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(..) => "input",
            Self::Constant(_) => "constant",
            Self::Convolve(it) if it.is_depthwise() => "depthwise",
            Self::Convolve(it) if it.input.pixels() == 1 => "dense",
            Self::Convolve(_) => "conv",
            Self::InputGradient(_) => "input gradient",
            Self::WeightGradient(_) => "weight gradient",
            Self::MatMul(_) => "matmul",
            Self::MaxPool(_) => "max-pool",
            Self::Argmax(_) => "argmax",
            Self::Unpool(_) => "max-pool gradient",
            Self::AveragePool(_) => "average-pool",
            Self::AverageUnpool(_) => "average-pool gradient",
            Self::Map(expr) if *expr == Expr::relu() => "relu",
            Self::Map(expr) if *expr == Expr::affine() => "scale",
            Self::Map(expr) if *expr == Expr::sum() => "add",
            Self::Map(expr) if expr.is_dropout() => "dropout",
            Self::Map(_) => "map",
            Self::Reduce(reduction, _) => reduction.name(),
            Self::Channelwise(operation, _) => operation.name(),
            Self::Broadcast(_) => "broadcast",
            Self::Pick(_) => "pick",
            Self::Place(_) => "place",
            Self::Gather(_) => "gather",
            Self::ScatterAdd(_) => "scatter-add",
        }
    }

    /// The floating-point operations for one image, if it is a product. Other work is memory traffic.
    pub fn flops(&self) -> u64 {
        match self {
            Self::Convolve(it) | Self::InputGradient(it) | Self::WeightGradient(it) => it.flops(),
            Self::MatMul(it) => it.flops(),
            _ => 0,
        }
    }

    /// Whether an epilogue can do all of its work.
    pub(crate) fn is_elementwise(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Broadcast(_) | Self::Pick(_) | Self::Place(_))
    }

    pub(crate) fn is_dropout(&self) -> bool {
        matches!(self, Self::Map(expr) if expr.is_dropout())
    }

    pub(crate) fn is_map(&self, expr: &Expr) -> bool {
        matches!(self, Self::Map(own) if own == expr)
    }
}

/// A transformer has millions of constants, which would take far more room as decimals.
mod in_hex {
    use serde::de::Error;

    use super::*;

    pub fn serialize<S: serde::Serializer>(values: &[f32], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&hex::encode(bytemuck::cast_slice::<_, u8>(values)))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<[f32]>, D::Error> {
        let bytes = hex::decode(String::deserialize(from)?).map_err(Error::custom)?;
        Ok(bytemuck::pod_collect_to_vec(&bytes).into())
    }
}
