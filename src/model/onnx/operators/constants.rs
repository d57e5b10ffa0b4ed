//! The operators that make constants, and those that take nothing else: exporters use them for shapes,
//! masks and tables.

use super::Operator;
use crate::container::Parsed;
use crate::graph::contiguous;
use crate::model::onnx::builder::Builder;
use crate::model::onnx::limits::size_of_tensor;
use crate::model::onnx::node::Node;
use crate::model::onnx::proto::attribute;
use crate::model::onnx::proto::element::{BOOL, FLOAT, INT64};
use crate::model::onnx::shapes::{around, broadcast, index_among, sides};
use crate::model::onnx::tensor::Tensor;

pub fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Constant" => literal,
        "ConstantOfShape" => filled,
        "Shape" => shape,
        "Size" => |_, n| Ok(Tensor::scalar(n.input(0)?.size() as f64).of_type(INT64)),
        "Range" => range,
        "Floor" => |b, n| each(b, n, f64::floor),
        "Ceil" => |b, n| each(b, n, f64::ceil),
        "Sign" => |b, n| each(b, n, |x| if x == 0.0 { x } else { x.signum() }),
        "Sin" => |b, n| each(b, n, f64::sin),
        "Cos" => |b, n| each(b, n, f64::cos),
        "Tan" => |b, n| each(b, n, f64::tan),
        "IsNaN" => is_nan,
        "Mod" => remainder,
        "ReduceProd" => product,
        "CumSum" => running_sum,
        "Trilu" => triangle,
        "ScatterND" => scatter,
        _ => return None,
    })
}

/// A function of the elements at each place of some constants, once they are broadcast to one shape.
pub fn combine<const N: usize>(
    builder: &mut Builder,
    inputs: [&Tensor; N],
    function: impl Fn([f64; N]) -> f64,
) -> Parsed<Tensor> {
    let dims = inputs.iter().try_fold(Vec::new(), |dims, it| broadcast(&dims, &it.dims))?;
    let size = size_of_tensor(&dims)?;
    builder.budget.spend(size)?;
    let columns = inputs.iter().map(|input| builder.expanded(input, &dims)?.values());
    let columns = columns.collect::<Parsed<Vec<_>>>()?;
    let values = (0..size).map(|at| function(std::array::from_fn(|input| columns[input][at])));
    Ok(Tensor::constant(dims, values.collect(), inputs[0].element))
}

fn each(builder: &mut Builder, node: &Node, function: fn(f64) -> f64) -> Parsed<Tensor> {
    combine(builder, [node.constant(0)?], |[x]| function(x))
}

/// A copy of the first input's values, to change.
fn own_values(builder: &Builder, node: &Node) -> Parsed<Vec<f64>> {
    let x = node.constant(0)?;
    builder.budget.spend(x.size())?;
    Ok(x.values()?.to_vec())
}

fn tensor_attribute(builder: &Builder, node: &Node) -> Parsed<Option<Tensor>> {
    let stored = node.attribute("value", attribute::TENSOR)?.and_then(|it| it.tensor.as_ref());
    let tensor = stored.map(|tensor| builder.file.read(tensor)).transpose()?;
    builder.budget.earn(tensor.as_ref().map_or(0, Tensor::size)).map(|()| tensor)
}

fn literal(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let forms = [
        tensor_attribute(builder, node)?,
        node.floats("value_floats")?.map(|it| Tensor::list(it, FLOAT)),
        node.ints("value_ints")?.map(|it| Tensor::list(it.iter().map(|&it| it as f64), INT64)),
        node.optional_float("value_float")?.map(|it| Tensor::scalar(it.into())),
        node.optional_int("value_int")?.map(|it| Tensor::scalar(it as f64).of_type(INT64)),
    ];
    Ok(forms.into_iter().flatten().next().ok_or("it holds no dense tensor of numbers")?)
}

fn filled(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let value = tensor_attribute(builder, node)?.unwrap_or(Tensor::scalar(0.0));
    let dims = broadcast(&[], &sides(&node.constant(0)?.ints()?)?)?;
    builder.budget.spend(size_of_tensor(&dims)?)?;
    builder.expanded(&value.reshaped(&[])?, &dims)
}

fn shape(_: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let dims = &node.input(0)?.dims;
    let rank = dims.len() as i64;
    let [start, end] = [node.int("start", 0)?, node.int("end", rank)?]
        .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
    Ok(Tensor::list(dims[start..end.max(start)].iter().map(|&side| side as f64), INT64))
}

fn range(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["stash_type"]);
    let [start, limit, step] = [node.number(0)?, node.number(1)?, node.number(2)?];
    let count = size_of_tensor(&[((limit - start) / step).ceil() as usize])?;
    builder.budget.spend(count)?;
    Ok(Tensor::list((0..count).map(|index| start + index as f64 * step), node.input(0)?.element))
}

/// What depends on the image is taken to be a number, since gibbon refuses scores that aren't.
fn is_nan(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let answer = match x.is_constant() {
        true => combine(builder, [x], |[x]| x.is_nan().into())?,
        false => builder.expanded(&Tensor::scalar(0.0), &x.dims)?,
    };
    Ok(answer.of_type(BOOL))
}

fn remainder(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let whole_part = if node.flag("fmod")? { f64::trunc } else { f64::floor };
    combine(builder, [node.constant(0)?, node.constant(1)?], |[a, b]| a - whole_part(a / b) * b)
}

fn product(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let values = own_values(builder, node)?;
    let list = node.input(0)?;
    let whole_list = node.list("axes", 1)?.is_none_or(|axes| matches!(axes[..], [] | [0 | -1]));
    let reduces = list.rank() == 1 && whole_list && !node.flag("noop_with_empty_axes")?;
    require!(reduces, "only the product of a whole list is supported");
    let dims = vec![1; (node.int("keepdims", 1)? != 0).into()];
    Ok(Tensor::constant(dims, vec![values.iter().product()], list.element))
}

fn running_sum(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let mut values = own_values(builder, node)?;
    let x = node.input(0)?;
    let [_, length, inner] = around(&x.dims, index_among(node.number(1)? as i64, x.rank())?);
    let is_plain = !node.flag("exclusive")? && !node.flag("reverse")?;
    require!(is_plain, "an exclusive or reversed sum is not supported");
    for at in (0..values.len()).filter(|at| at / inner % length > 0) {
        values[at] += values[at - inner];
    }
    Ok(Tensor::constant(x.dims.clone(), values, x.element))
}

fn triangle(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let mut values = own_values(builder, node)?;
    let x = node.input(0)?;
    let &[rows, columns] = x.dims.last_chunk().ok_or("it needs matrices")?;
    let diagonal = node.input(1).map_or(Ok(0.0), |_| node.number(1))?;
    let side = if node.int("upper", 1)? != 0 { 1.0 } else { -1.0 };
    for (at, value) in values.iter_mut().enumerate() {
        let own = (at % columns) as f64 - (at / columns % rows) as f64;
        if side * (own - diagonal) < 0.0 {
            *value = 0.0;
        }
    }
    Ok(Tensor::constant(x.dims.clone(), values, x.element))
}

/// For GatherND and ScatterND: the number of the slice that each tuple of `indices` names, and the
/// dims of a slice.
pub fn slices_named<'a>(indices: &Tensor, dims: &'a [usize]) -> Parsed<(Vec<usize>, &'a [usize])> {
    let tuple = indices.dims.last().copied().filter(|length| (1..=dims.len()).contains(length));
    let (outer, inner) = dims.split_at(tuple.ok_or("its indices don't suit its data")?);
    let axes = contiguous(outer);
    let number = |tuple: &[i64]| {
        let steps = tuple.iter().zip(&axes);
        steps.map(|(&index, axis)| Ok(index_among(index, axis.length)? * axis.stride)).sum()
    };
    Ok((indices.ints()?.chunks(outer.len()).map(number).collect::<Parsed<_>>()?, inner))
}

fn scatter(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    require!(node.text("reduction", "none")? == "none", "a reduction is not supported");
    let mut values = own_values(builder, node)?;
    let x = node.input(0)?;
    let [indices, updates] = [node.constant(1)?, node.constant(2)?];
    builder.budget.spend(indices.size() + updates.size())?;
    let (slices, dims) = slices_named(indices, &x.dims)?;
    let length = dims.iter().product();
    let updates = updates.reshaped(&[slices.len(), length])?.values()?;
    for (update, slice) in slices.into_iter().enumerate() {
        values[slice * length..][..length].copy_from_slice(&updates[update * length..][..length]);
    }
    Ok(Tensor::constant(x.dims.clone(), values, x.element))
}
