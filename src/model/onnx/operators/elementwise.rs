//! Activations, arithmetic, comparisons, casts and quantisation.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::Operator;
use super::constants::combine;
use crate::container::Parsed;
use crate::graph::Expr;
use crate::graph::Function::{self, Abs, Erf, Exp, IfPositive, Max, Min, Round, Sigmoid, Tanh};
use crate::model::onnx::builder::Builder;
use crate::model::onnx::node::Node;
use crate::model::onnx::proto::element;
use crate::model::onnx::quoted;
use crate::model::onnx::shapes::{index_among, with_side};
use crate::model::onnx::tensor::Tensor;

const X: Expr = Expr::X;
const Y: Expr = Expr::Input(1);
const ONE: Expr = Expr::Number(1.0);
const ZERO: Expr = Expr::Number(0.0);

pub fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Relu" => |b, n| each(b, n, Expr::relu()),
        "LeakyRelu" => |b, n| each(b, n, Expr::leaky_relu(n.float("alpha", 0.01)?)),
        "PRelu" => prelu,
        "ThresholdedRelu" => {
            |b, n| each(b, n, IfPositive.of([X - n.float("alpha", 1.0)?, X, ZERO]))
        }
        "Elu" => |b, n| each(b, n, elu(X, n.float("alpha", 1.0)?)),
        "Selu" => {
            |b, n| each(b, n, elu(X, n.float("alpha", 1.673_263_2)?) * n.float("gamma", 1.050_701)?)
        }
        "Celu" => |b, n| n.float("alpha", 1.0).and_then(|it| each(b, n, elu(X / it, 1.0) * it)),
        "Gelu" => gelu,
        "Swish" => |b, n| each(b, n, X * Sigmoid.of([X * n.float("alpha", 1.0)?])),
        "Mish" => |b, n| each(b, n, Expr::mish()),
        "HardSigmoid" => {
            |b, n| each(b, n, (X * n.float("alpha", 0.2)? + n.float("beta", 0.5)?).clamp(0.0, 1.0))
        }
        "HardSwish" => |b, n| each(b, n, X * (X * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0)),
        "Softsign" => |b, n| each(b, n, X / (Abs.of([X]) + 1.0)),
        "Softplus" => |b, n| each(b, n, Function::Softplus.of([X])),
        "Sigmoid" => |b, n| each(b, n, Sigmoid.of([X])),
        "Tanh" => |b, n| each(b, n, Tanh.of([X])),
        "Atan" => |b, n| each(b, n, Function::Atan.of([X])),
        "Erf" => |b, n| each(b, n, Erf.of([X])),
        "Exp" => |b, n| each(b, n, Exp.of([X])),
        "Log" => |b, n| each(b, n, Function::Log.of([X])),
        "Sqrt" => |b, n| each(b, n, Function::Sqrt.of([X])),
        "Reciprocal" => |b, n| each(b, n, ONE / X),
        "Neg" => |b, n| each(b, n, X * -1.0),
        "Abs" => |b, n| each(b, n, Abs.of([X])),
        "Round" => |b, n| each(b, n, Round.of([X])),
        "Clip" => clip,
        "Add" | "Sub" | "Mul" | "Div" => arithmetic,
        "Pow" => power,
        "Sum" => |b, n| joined(b, n, X + Y),
        "Mean" => |b, n| {
            let sum = joined(b, n, X + Y)?;
            b.map(&(X / n.inputs.len() as f32), &[&sum])
        },
        "Max" => |b, n| joined(b, n, Max.of([X, Y])),
        "Min" => |b, n| joined(b, n, Min.of([X, Y])),
        "Greater" => |b, n| test(b, n, (X - Y).is_positive()),
        "Less" => |b, n| test(b, n, (Y - X).is_positive()),
        "GreaterOrEqual" => |b, n| test(b, n, ONE - (Y - X).is_positive()),
        "LessOrEqual" => |b, n| test(b, n, ONE - (X - Y).is_positive()),
        "Equal" => equal,
        "And" => |b, n| test(b, n, X * Y),
        "Or" => |b, n| test(b, n, Max.of([X, Y])),
        "Xor" => |b, n| test(b, n, Abs.of([X - Y])),
        "Not" => |b, n| each(b, n, ONE - X),
        "Where" => choose,
        "Cast" => |b, n| cast(b, n, n.int("to", 0)?.try_into()?),
        "CastLike" => |b, n| cast(b, n, n.input(1)?.element),
        "QuantizeLinear" => quantize,
        "DequantizeLinear" => dequantize,
        _ => return None,
    })
}

/// An expression of the first input.
fn each(builder: &mut Builder, node: &Node, expr: Expr) -> Parsed<Tensor> {
    let x = node.input(0)?;
    Ok(builder.map(&expr, &[x])?.of_type(x.element))
}

/// An expression of two inputs, applied in turn to all of them.
fn joined(builder: &mut Builder, node: &Node, expr: Expr) -> Parsed<Tensor> {
    let first = node.input(0)?;
    (1..node.inputs.len()).try_fold(first.clone(), |so_far, index| {
        Ok(builder.map(&expr, &[&so_far, node.input(index)?])?.of_type(first.element))
    })
}

fn test(builder: &mut Builder, node: &Node, expr: Expr) -> Parsed<Tensor> {
    Ok(builder.map(&expr, &[node.input(0)?, node.input(1)?])?.of_type(element::BOOL))
}

/// Constants may be infinite, and then have no difference to test.
fn equal(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let inputs = [node.input(0)?, node.input(1)?];
    if inputs.iter().all(|it| it.is_constant()) {
        return Ok(combine(builder, inputs, |[a, b]| (a == b).into())?.of_type(element::BOOL));
    }
    test(builder, node, ONE - Abs.of([X - Y]).is_positive())
}

/// The minimum keeps the exponential, and its gradient, finite where it isn't chosen.
fn elu(x: Expr, alpha: f32) -> Expr {
    IfPositive.of([x.clone(), x.clone(), (Exp.of([Min.of([x, ZERO])]) - 1.0) * alpha])
}

fn gelu(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let step = match node.text("approximate", "none")? {
        "none" => Erf.of([X * FRAC_1_SQRT_2]),
        "tanh" => Tanh.of([(X + X * X * X * 0.044_715) * FRAC_2_PI.sqrt()]),
        other => return Err(format!("the approximation {} is unknown", quoted(other)).into()),
    };
    each(builder, node, X * ((step + 1.0) * 0.5))
}

fn prelu(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let slope = node.input(1)?;
    // Before broadcasting came, a list of slopes was one for each channel.
    let slope = if node.opset < 7 { along(slope, 1, x.rank())? } else { slope.clone() };
    builder.map(&IfPositive.of([X, X, X * Y]), &[x, &slope])
}

fn clip(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let mut clipped = node.input(0)?.clone();
    for (index, name, function) in [(1, "min", Max), (2, "max", Min)] {
        let stated = node.optional_float(name)?.map(|bound| Tensor::scalar(bound.into()));
        if let Some(bound) = node.input(index).ok().or(stated.as_ref()) {
            clipped =
                builder.map(&function.of([X, Y]), &[&clipped, bound])?.of_type(clipped.element);
        }
    }
    Ok(clipped)
}

/// A tensor whose axes start at `axis` of `rank`, where broadcasting would line them up with the last.
pub fn along(tensor: &Tensor, axis: usize, rank: usize) -> Parsed<Tensor> {
    let trailing = if tensor.size() == 1 { 0 } else { rank.saturating_sub(axis + tensor.rank()) };
    tensor.reshaped(&[&tensor.dims[..], &vec![1; trailing]].concat())
}

fn arithmetic(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let a = node.input(0)?;
    let b = &match node.optional_int("axis")? {
        Some(axis) => along(node.input(1)?, index_among(axis, a.rank())?, a.rank())?,
        None => node.input(1)?.clone(),
    };
    let expr = match node.operator {
        "Add" => X + Y,
        "Sub" => X - Y,
        "Mul" => X * Y,
        _ if a.is_whole() => return combine(builder, [a, b], |[a, b]| (a / b).trunc()),
        _ => X / Y,
    };
    if node.operator == "Div" && !a.is_constant() && b.is_constant() {
        builder.budget.spend(b.size())?;
        require!(!b.values()?.contains(&0.0), "it divides by zero");
    }
    if node.operator == "Add" && a.is_constant() != b.is_constant() {
        check_mask(builder, if a.is_constant() { a } else { b }, f64::NEG_INFINITY)?;
    }
    let is_list = |it: &Tensor| it.is_constant() && it.size() > 1 && it.dims.contains(&it.size());
    let [zero, one] = [0.0, 1.0].map(Tensor::scalar);
    let (x, [scale, shift]) = match node.operator {
        _ if a.is_constant() == b.is_constant() => {
            return Ok(builder.map(&expr, &[a, b])?.of_type(a.element));
        }
        "Add" | "Sub" if is_list(b) => (a, [one, builder.map(&expr, &[&zero, b])?]),
        "Mul" | "Div" if is_list(b) => (a, [builder.map(&expr, &[&one, b])?, zero]),
        "Add" if is_list(a) => (b, [one, a.clone()]),
        "Mul" if is_list(a) => (b, [a.clone(), zero]),
        _ => return builder.map(&expr, &[a, b]),
    };
    builder.scaled(x, &scale, &shift)
}

/// Refuses a constant mask with a row that is all `hiding`. A softmax over such a row is NaN or zero
/// in a framework, but here it would be even.
pub fn check_mask(builder: &Builder, mask: &Tensor, hiding: f64) -> Parsed<()> {
    if mask.is_constant() {
        builder.budget.spend(mask.size())?;
        let length = mask.dims.last().map_or(1, |&length| length.max(1));
        let hides_row = mask.values()?.chunks(length).any(|row| row.iter().all(|&it| it == hiding));
        require!(!hides_row, "its mask hides a whole row");
    }
    Ok(())
}

fn power(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let base = node.input(0)?;
    let exponent = node.input(1)?;
    let expr = match exponent.number() {
        _ if base.is_whole() => {
            return combine(builder, [base, exponent], |[a, b]| a.powf(b).trunc());
        }
        Some(0.5) => Function::Sqrt.of([X]),
        Some(1.0) => X,
        Some(2.0) => X * X,
        Some(3.0) => X * X * X,
        _ => Function::Power.of([X, Y]),
    };
    builder.map(&expr, &[base, exponent])
}

fn choose(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let [condition, then, otherwise] = [node.input(0)?, node.input(1)?, node.input(2)?];
    // Attention is exported with a guard against NaN, which never acts on finite scores.
    if condition.number() == Some(0.0) && then.size() == 1 && condition.dims == otherwise.dims {
        return Ok(otherwise.clone());
    }
    for (branch, hiding, other) in [(then, 1.0, otherwise), (otherwise, 0.0, then)] {
        if branch.number() == Some(f64::NEG_INFINITY) && !other.is_constant() {
            check_mask(builder, condition, hiding)?;
        }
    }
    let expr = IfPositive.of([X, Y, Expr::Input(2)]);
    Ok(builder.map(&expr, &[condition, then, otherwise])?.of_type(then.element))
}

fn cast(builder: &mut Builder, node: &Node, to: i32) -> Parsed<Tensor> {
    node.ignore(&["saturate", "round_mode"]);
    let x = node.input(0)?;
    let cast = match to {
        _ if element::FLOATING.contains(&to) || x.element == to => x.clone(),
        element::BOOL => builder.map(&Abs.of([X]).is_positive(), &[x])?,
        _ if element::range(to).is_none() => {
            return Err(format!("cannot cast to {}", element::name(to)).into());
        }
        _ => {
            require!(x.is_constant(), "a cast to whole numbers has no gradient");
            combine(builder, [x], |[x]| x.trunc())?
        }
    };
    Ok(cast.of_type(to))
}

/// The scale and the zero point, in shapes that broadcast with the input.
fn grid(builder: &mut Builder, node: &Node) -> Parsed<[Tensor; 2]> {
    node.ignore(&["saturate", "precision"]);
    let x = node.input(0)?;
    let axis = node.int("axis", 1)?;
    let block = usize::try_from(node.int("block_size", 0)?)?;
    let zero = Tensor::scalar(0.0);
    let [scale, zero] = [node.constant(1)?, node.optional(2)?.unwrap_or(&zero)].map(|it| {
        if it.size() == 1 {
            return it.reshaped(&[]);
        }
        let axis = index_among(axis, x.rank())?;
        if block == 0 {
            return along(it, axis, x.rank());
        }
        let blocks = with_side(&x.dims, axis, x.dims[axis].div_ceil(block));
        let sources = (0..x.dims[axis]).map(|place| place / block);
        builder.indexed(&it.reshaped(&blocks)?, axis, sources)
    });
    Ok([scale?, zero?])
}

fn quantize(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let stated = Some(i32::try_from(node.int("output_dtype", 0)?)?).filter(|&it| it != 0);
    let to = node.optional(2)?.map(|zero| zero.element).or(stated).unwrap_or(element::UINT8);
    let [least, most] =
        element::range(to).ok_or_else(|| format!("cannot quantise to {}", element::name(to)))?;
    let [scale, zero] = grid(builder, node)?;
    let expr = (Round.of([X / Y]) + Expr::Input(2)).clamp(least, most);
    Ok(builder.map(&expr, &[node.input(0)?, &scale, &zero])?.of_type(to))
}

fn dequantize(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["output_dtype"]);
    let x = node.input(0)?;
    let [scale, zero] = grid(builder, node)?;
    builder.map(&((X - Expr::Input(2)) * Y), &[x, &scale, &zero])
}
