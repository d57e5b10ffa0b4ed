//! The operators that move elements without changing them.

use super::Operator;
use super::constants::slices_named;
use crate::container::Parsed;
use crate::graph::{Axis, Border, Run, Strided, contiguous};
use crate::model::onnx::builder::Builder;
use crate::model::onnx::limits::size_of_tensor;
use crate::model::onnx::node::Node;
use crate::model::onnx::quoted;
use crate::model::onnx::shapes::{broadcast, index_among, marked_axes, sides, with_side};
use crate::model::onnx::tensor::Tensor;

pub fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Identity" => |_, n| n.input(0)?.copied_as(&n.written.output[0]),
        "Dropout" => dropout,
        "Flatten" => flatten,
        "Reshape" => reshape,
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Transpose" => transpose,
        "DepthToSpace" | "SpaceToDepth" => shuffle_pixels,
        "Expand" => |b, n| {
            let x = n.input(0)?;
            let expanded = b.expanded(x, &broadcast(&x.dims, &sides(&n.constant(1)?.ints()?)?)?)?;
            b.budget.spend(if x.is_constant() { expanded.size() } else { 0 }).map(|()| expanded)
        },
        "Tile" => tile,
        "Slice" => slice,
        "Split" => split,
        "Gather" => gather,
        "GatherND" => gather_slices,
        "Concat" => concat,
        "Pad" => pad,
        _ => return None,
    })
}

impl Builder<'_> {
    /// These places on one axis: as strides where they are evenly spaced, and otherwise by a table.
    pub fn indexed(
        &mut self,
        x: &Tensor,
        axis: usize,
        places: impl ExactSizeIterator<Item = usize>,
    ) -> Parsed<Tensor> {
        self.budget.spend(places.len())?;
        let places: Vec<_> = places.collect();
        let dims = with_side(&x.dims, axis, places.len());
        size_of_tensor(&dims)?;
        let start = places.first().copied().unwrap_or(0);
        let step = places.get(1).map_or(1, |second| second.saturating_sub(start));
        if step > 0 && places.iter().copied().eq((0..places.len()).map(|at| start + at * step)) {
            let mut runs = contiguous(&x.dims);
            let stride = runs[axis].stride;
            runs[axis] = Run { length: places.len(), stride: step * stride };
            return self.moved(x, &Strided::new(x.size(), start * stride, runs), dims);
        }
        let mut tables = vec![None; x.rank()];
        let sources = places.iter().map(|&place| Some(place as u32)).collect();
        tables[axis] = Some(Axis { inputs: x.dims[axis], sources });
        self.gather(x, &tables, 0.0)
    }
}

fn dropout(_: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["ratio", "seed", "is_test"]);
    let training = node.optional(2)?.is_some_and(|mode| mode.number() != Some(0.0));
    require!(!training, "it is in training mode: export the model after eval()");
    node.input(0).cloned()
}

fn flatten(_: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let axis = node.int("axis", 1)?;
    let at = if axis == x.rank() as i64 { x.rank() } else { index_among(axis, x.rank())? };
    x.reshaped(&[x.dims[..at].iter().product(), x.dims[at..].iter().product()])
}

fn reshape(_: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let wanted = node.constant(1)?.ints()?;
    let literal_zero = node.flag("allowzero")?;
    let side = |(axis, &side): (usize, &i64)| match side {
        -1 => 1,
        0 if !literal_zero => x.dims.get(axis).map_or(-1, |&side| side as i64),
        side => side,
    };
    let mut dims = sides(&wanted.iter().enumerate().map(side).collect::<Vec<_>>())?;
    let known = size_of_tensor(&dims)?;
    let open: Vec<_> = (0..wanted.len()).filter(|&axis| wanted[axis] == -1).collect();
    if let [axis] = open[..] {
        dims[axis] = x.size() / known.max(1);
    }
    let fits = open.len() <= 1 && size_of_tensor(&dims)? == x.size();
    require!(fits, "cannot reshape {:?} to {wanted:?}", x.dims);
    x.reshaped(&dims)
}

fn squeeze(_: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let gone = match node.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => marked_axes(&axes, x.rank())?,
        None => x.dims.iter().map(|&side| side == 1).collect(),
    };
    let kept = x.dims.iter().zip(gone).filter(|(_, gone)| !gone).map(|(&side, _)| side);
    x.reshaped(&kept.collect::<Vec<_>>())
}

fn unsqueeze(_: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let axes = node.needed_list("axes", 1)?;
    let mut old = x.dims.iter().copied();
    let new = marked_axes(&axes, x.rank() + axes.len())?.into_iter();
    x.reshaped(&Vec::from_iter(new.filter_map(|new| if new { Some(1) } else { old.next() })))
}

fn transpose(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let axes = node.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    let complete = marked_axes(&axes, x.rank())?.iter().all(|&named| named);
    require!(complete, "its perm leaves out an axis of {:?}", x.dims);
    builder.transposed(x, &sides(&axes)?)
}

fn shuffle_pixels(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let block = usize::try_from(node.int("blocksize", 0)?)?;
    let (&[n, c, h, w], 1..=0xffff) = (&x.dims[..], block) else {
        return Err(format!("blocks of {block} don't suit {:?}", x.dims).into());
    };
    let deep = c / (block * block);
    let spread = [n, deep, h * block, w * block];
    let split = [n, c, h / block, block, w / block, block];
    let packed = [n, c * block * block, h / block, w / block];
    let (before, axes, after) = match (node.operator, node.text("mode", "DCR")?) {
        ("DepthToSpace", "DCR") => ([n, block, block, deep, h, w], [0, 3, 4, 1, 5, 2], spread),
        ("DepthToSpace", "CRD") => ([n, deep, block, block, h, w], [0, 1, 4, 2, 5, 3], spread),
        (_, "DCR") => (split, [0, 3, 5, 1, 2, 4], packed),
        (_, "CRD") => (split, [0, 1, 3, 5, 2, 4], packed),
        (_, other) => return Err(format!("the mode {} is not supported", quoted(other)).into()),
    };
    builder.transposed(&x.reshaped(&before)?, &axes)?.reshaped(&after)
}

fn tile(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let repeats = sides(&node.constant(1)?.ints()?)?;
    require!(repeats.len() == x.rank(), "{repeats:?} repeats don't suit {:?}", x.dims);
    let axes = contiguous(&x.dims).into_iter().zip(repeats);
    let dims: Vec<_> = axes.clone().map(|(own, times)| own.length.saturating_mul(times)).collect();
    let size = size_of_tensor(&dims)?;
    builder.budget.spend(if x.is_constant() { size } else { 0 })?;
    let runs = axes.flat_map(|(own, length)| [Run { length, stride: 0 }, own]);
    builder.moved(x, &Strided::new(x.size(), 0, runs), dims)
}

fn slice(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let mut x = node.input(0)?.clone();
    let starts = node.needed_list("starts", 1)?;
    let ends = node.needed_list("ends", 2)?;
    let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let sound = [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len());
    require!(sound && !steps.contains(&0), "its starts, ends, axes and steps don't agree");
    marked_axes(&axes, x.rank())?;
    for (index, step) in steps.into_iter().enumerate() {
        let axis = index_among(axes[index], x.rank())?;
        let stride = usize::try_from(step.unsigned_abs())?;
        let side = x.dims[axis] as i64;
        let [start, end] =
            [starts[index], ends[index]].map(|at| if at < 0 { at + side } else { at });
        let range =
            |[low, high]: [i64; 2]| low.clamp(0, side) as usize..high.clamp(0, side) as usize;
        x = if step > 0 {
            builder.indexed(&x, axis, range([start, end]).step_by(stride))?
        } else {
            // Going backwards, the start is inside the range and the end is before it.
            let places = range([end, start.max(0)].map(|at| at.saturating_add(1)));
            builder.indexed(&x, axis, places.rev().step_by(stride))?
        };
    }
    Ok(x)
}

fn split(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["num_outputs"]);
    builder.budget.spend(node.written.output.len())?;
    let x = node.input(0)?;
    let axis = index_among(node.int("axis", 0)?, x.rank())?;
    let side = x.dims[axis];
    let mut bounds = [node.output(), node.output() + 1];
    if let Some(lengths) = node.list("split", 1)?.map(|it| sides(&it)).transpose()? {
        let total = lengths.iter().copied().fold(0, usize::saturating_add);
        require!(
            lengths.len() == node.written.output.len() && total == side,
            "cannot split {side} as {lengths:?}"
        );
        bounds = bounds.map(|parts| lengths[..parts].iter().sum());
    } else {
        bounds = bounds.map(|parts| side.min(parts * side.div_ceil(node.written.output.len())));
    }
    builder.indexed(x, axis, bounds[0]..bounds[1])
}

fn gather(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let axis = index_among(node.int("axis", 0)?, x.rank())?;
    let indices = node.constant(1)?;
    let places = indices.ints()?.into_iter().map(|index| index_among(index, x.dims[axis]));
    let picked = builder.indexed(x, axis, places.collect::<Parsed<Vec<_>>>()?.into_iter())?;
    picked.reshaped(&[&x.dims[..axis], &indices.dims, &x.dims[axis + 1..]].concat())
}

fn gather_slices(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    require!(node.int("batch_dims", 0)? == 0, "batch_dims is not supported");
    let x = node.input(0)?;
    let indices = node.constant(1)?;
    let (slices, dims) = slices_named(indices, &x.dims)?;
    let count = x.dims[..x.rank() - dims.len()].iter().product();
    let picked =
        builder.indexed(&x.reshaped(&[&[count], dims].concat())?, 0, slices.into_iter())?;
    picked.reshaped(&[&indices.dims[..indices.rank() - 1], dims].concat())
}

fn concat(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let first = node.input(0)?;
    let axis = index_among(node.int("axis", 0)?, first.rank())?;
    let parts =
        (0..node.inputs.len()).map(|index| node.input(index)).collect::<Parsed<Vec<_>>>()?;
    for part in &parts {
        let fits = part.rank() == first.rank()
            && with_side(&part.dims, axis, first.dims[axis]) == first.dims;
        require!(fits, "cannot join {:?} to {:?} on axis {axis}", part.dims, first.dims);
    }
    builder.concatenate(&parts, axis)
}

fn pad(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let mut x = node.input(0)?.clone();
    let pads = node.needed_list("pads", 1)?;
    let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    require!(pads.len() == 2 * axes.len(), "the pads {pads:?} don't suit {:?}", x.dims);
    marked_axes(&axes, x.rank())?;
    let border = match node.text("mode", "constant")? {
        "constant" => Border::Constant,
        "reflect" => Border::Reflect,
        "edge" => Border::Edge,
        "wrap" => Border::Wrap,
        other => return Err(format!("the mode {} is not supported", quoted(other)).into()),
    };
    let stated = node.optional_float("value")?.map(f64::from);
    let fill = node.input(2).map_or(Ok(stated.unwrap_or(0.0)), |_| node.number(2))?;

    let mut tables = vec![None; x.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        let axis = index_among(axis, x.rank())?;
        let amounts = [pads[index], pads[index + axes.len()]];
        // A negative amount cuts.
        let [start, cut] = amounts.map(|amount| amount.min(0).unsigned_abs() as usize);
        x = builder.indexed(&x, axis, start..x.dims[axis].saturating_sub(cut))?;
        let amounts = amounts.map(|amount| amount.max(0) as usize);
        require!(x.size() > 0, "its input is empty");
        builder.budget.spend(amounts[0].saturating_add(amounts[1]))?;
        tables[axis] = (amounts != [0, 0]).then(|| Axis::padded(x.dims[axis], amounts, border));
    }
    if tables.iter().all(Option::is_none) { Ok(x) } else { builder.gather(&x, &tables, fill) }
}
