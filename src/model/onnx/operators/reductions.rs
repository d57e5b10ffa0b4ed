//! Reductions, softmax and the norms.

use super::Operator;
use super::elementwise::along;
use crate::container::Parsed;
use crate::graph::Function::{Abs, IfPositive, Log, Sqrt};
use crate::graph::{BatchNorm, Block, Channelwise, Expr, Op, Reduction, Strided};
use crate::model::onnx::builder::Builder;
use crate::model::onnx::node::Node;
use crate::model::onnx::shapes::{index_among, marked_axes};
use crate::model::onnx::tensor::{Data, Tensor};

const X: Expr = Expr::X;

pub fn find(name: &str) -> Option<Operator> {
    use Reduction::{LogSumExp, Max, Sum};
    Some(match name {
        "ReduceSum" => |b, n| reduce(b, n, X, Sum, |_| X),
        "ReduceMean" | "GlobalAveragePool" => |b, n| reduce(b, n, X, Sum, |count| X / count),
        "ReduceMax" => |b, n| reduce(b, n, X, Max, |_| X),
        "ReduceMin" => |b, n| reduce(b, n, X * -1.0, Max, |_| X * -1.0),
        "ReduceL1" => |b, n| reduce(b, n, Abs.of([X]), Sum, |_| X),
        "ReduceL2" => |b, n| reduce(b, n, X * X, Sum, |_| Sqrt.of([X])),
        "ReduceSumSquare" => |b, n| reduce(b, n, X * X, Sum, |_| X),
        "ReduceLogSum" => |b, n| reduce(b, n, X, Sum, |_| Log.of([X])),
        "ReduceLogSumExp" => |b, n| reduce(b, n, X, LogSumExp, |_| X),
        "Softmax" => |b, n| softmax(b, n, Reduction::Softmax),
        "LogSoftmax" => |b, n| softmax(b, n, Reduction::LogSoftmax),
        "BatchNormalization" => batch_norm,
        "LayerNormalization" => layer_norm,
        "RMSNormalization" => root_mean_square_norm,
        "InstanceNormalization" | "GroupNormalization" => group_norm,
        "LpNormalization" => unit_length,
        _ => return None,
    })
}

impl Builder<'_> {
    /// A map that adds no node if it changes nothing.
    fn changed(&mut self, x: &Tensor, expr: &Expr) -> Parsed<Tensor> {
        if *expr == X { Ok(x.clone()) } else { self.map(expr, &[x]) }
    }

    /// Reduces `before` of each element, and then takes `after`, which is told a row's length.
    fn reduce_between(
        &mut self,
        x: &Tensor,
        reduced: &[bool],
        (before, reduction, after): (Expr, Reduction, impl Fn(f32) -> Expr),
    ) -> Parsed<Tensor> {
        let terms = self.changed(x, &before)?;
        let totals = self.reduce(reduction, &terms, reduced)?;
        self.changed(&totals, &after((x.size() / totals.size()) as f32))
    }
}

fn reduce(
    builder: &mut Builder,
    node: &Node,
    before: Expr,
    reduction: Reduction,
    after: fn(f32) -> Expr,
) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let axes = node.list("axes", 1)?.unwrap_or_default();
    let noop = node.flag("noop_with_empty_axes")?;
    let reduced = match node.operator {
        "GlobalAveragePool" => from_axis(2, x.rank()),
        _ if axes.is_empty() => vec![!noop; x.rank()],
        _ => marked_axes(&axes, x.rank())?,
    };
    let totals =
        builder.reduce_between(x, &reduced, (before, reduction, after))?.of_type(x.element);
    if node.int("keepdims", 1)? != 0 {
        return Ok(totals);
    }
    let kept = x.dims.iter().zip(reduced).filter(|(_, reduced)| !reduced);
    totals.reshaped(&Vec::from_iter(kept.map(|(&side, _)| side)))
}

fn from_axis(first: usize, rank: usize) -> Vec<bool> {
    (0..rank).map(|axis| axis >= first).collect()
}

fn softmax(builder: &mut Builder, node: &Node, reduction: Reduction) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let reduced = match node.opset {
        13.. => marked_axes(&[node.int("axis", -1)?], x.rank())?,
        _ => from_axis(index_among(node.int("axis", 1)?, x.rank())?, x.rank()),
    };
    builder.reduce(reduction, x, &reduced)
}

fn standardize(builder: &mut Builder, node: &Node, x: &Tensor, reduced: &[bool]) -> Parsed<Tensor> {
    node.ignore(&["stash_type"]);
    builder.reduce(Reduction::Standardize { epsilon: node.float("epsilon", 1e-5)? }, x, reduced)
}

/// The node's scale and its bias, if it has one, after its `standardized` input.
fn scale_and_shift(
    builder: &mut Builder,
    node: &Node,
    standardized: &Tensor,
    shaped: impl Fn(&Tensor) -> Parsed<Tensor>,
) -> Parsed<Tensor> {
    let scale = shaped(node.input(1)?)?;
    let shift = node.input(2).map_or(Ok(Tensor::scalar(0.0)), shaped)?;
    let result = builder.scaled(standardized, &scale, &shift)?;
    require!(result.dims == standardized.dims, "its scale doesn't suit {:?}", standardized.dims);
    Ok(result)
}

fn batch_norm(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["spatial", "is_test"]);
    // ONNX counts the share that stays, and PyTorch the share that moves.
    let momentum = (1.0 - node.float("momentum", 0.9)?).clamp(0.0, 1.0);
    let x = node.input(0)?;
    let by_channel = |list: &Tensor| {
        let suits = list.rank() > 0 && x.dims.get(1..).is_some_and(|it| it.starts_with(&list.dims));
        require!(suits, "{:?} statistics don't suit a {:?} input", list.dims, x.dims);
        along(list, 1, x.rank())
    };
    if node.flag("training_mode")? || node.written.output.len() > 1 {
        // That is how weight standardisation is exported.
        require!(x.is_constant(), "it is in training mode: export the model after eval()");
        let reduced: Vec<_> = (0..x.rank()).map(|axis| axis != 1).collect();
        let standardized = standardize(builder, node, x, &reduced)?;
        return scale_and_shift(builder, node, &standardized, by_channel);
    }
    let [gain, bias, mean, variance] = [1, 2, 3, 4].map(|index| by_channel(node.constant(index)?));
    let [gain, bias, mean, variance] = [gain?, bias?, mean?, variance?];
    let epsilon = node.float("epsilon", 1e-5)?;
    let divides = variance.values()?.iter().all(|it| it + f64::from(epsilon) > 0.0);
    require!(divides, "its variances must be above 0");
    if !x.is_constant() && [&gain, &bias, &mean, &variance].iter().all(|it| it.size() == x.dims[1])
    {
        return trainable_batch_norm(
            builder,
            node,
            BatchNorm { epsilon, momentum, in_training: false },
        );
    }
    let scale = builder.map(&(X / Sqrt.of([Expr::Input(1) + epsilon])), &[&gain, &variance])?;
    let shift = builder.map(&(X - Expr::Input(1) * Expr::Input(2)), &[&bias, &mean, &scale])?;
    builder.scaled(x, &scale, &shift)
}

fn trainable_batch_norm(builder: &mut Builder, node: &Node, norm: BatchNorm) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let mut axes = x.axes_in_memory(|_| false);
    axes.sort_by_key(|&axis| axis == 1);
    let order = Strided::transposing(&x.dims, &axes);
    let mut inputs = vec![builder.arranged(x, &order)?];
    let lists = (1..=4).map(|index| node.parameter(builder, index)).collect::<Parsed<Vec<_>>>()?;
    let blocks = Block::of_batch_norm(&builder.layer_of(&lists[0]), x.dims[1]);
    for (block, pair) in blocks.into_iter().zip(lists.chunks(2)) {
        inputs.push(Data::Variable(builder.declare(block, &[&pair[0], &pair[1]])?));
    }
    let op = Op::Channelwise(Channelwise::BatchNorm(norm), x.dims[1]);
    Ok(Tensor::lying(builder.apply(op, &inputs, x.size())?, &order, x.dims.clone()))
}

fn layer_norm(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let reduced = from_axis(index_among(node.int("axis", -1)?, x.rank())?, x.rank());
    let standardized = standardize(builder, node, x, &reduced)?;
    scale_and_shift(builder, node, &standardized, |it| Ok(it.clone()))
}

fn root_mean_square_norm(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["stash_type"]);
    let x = node.input(0)?;
    let reduced = from_axis(index_among(node.int("axis", -1)?, x.rank())?, x.rank());
    let epsilon = node.float("epsilon", 1e-5)?;
    let root = |count| Sqrt.of([X / count + epsilon]);
    let divisor = builder.reduce_between(x, &reduced, (X * X, Reduction::Sum, root))?;
    builder.map(&(X / Expr::Input(1) * Expr::Input(2)), &[x, &divisor, node.input(1)?])
}

/// An instance norm has a group for each channel.
fn group_norm(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let &[batch, channels] = x.dims.first_chunk().ok_or("its input has no channels")?;
    let groups = usize::try_from(node.int("num_groups", channels as i64)?)?.max(1);
    let pixels = x.dims[2..].iter().product();
    let grouped = x.reshaped(&[batch, groups, channels / groups, pixels])?;
    let standardized = standardize(builder, node, &grouped, &from_axis(2, 4))?;
    // Opset 18 has a scale for each group, and later ones for each channel.
    let shaped = |list: &Tensor| list.reshaped(&[groups, list.size() / groups, 1]);
    scale_and_shift(builder, node, &standardized, shaped)?.reshaped(&x.dims)
}

fn unit_length(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let reduced = marked_axes(&[node.int("axis", -1)?], x.rank())?;
    let (before, after) = match node.int("p", 2)? {
        1 => (Abs.of([X]), X),
        2 => (X * X, Sqrt.of([X])),
        other => return Err(format!("p = {other} is not supported").into()),
    };
    // A row of zeros stays as it is.
    let divisor = |_| IfPositive.of([X, after.clone(), 1.0.into()]);
    let lengths = builder.reduce_between(x, &reduced, (before, Reduction::Sum, divisor))?;
    builder.map(&(X / Expr::Input(1)), &[x, &lengths])
}
