//! The operators that move values without changing them, worked out from the shapes alone.

use super::limits::{Budget, size_of_tensor};
use super::node::Node;
use super::value::{Constant, index_among, marked_axes, sides};
use crate::container::Parsed;

/// Which of its input's values an operator gives, and in what shape.
pub struct Move {
    pub dims: Vec<usize>,
    /// For each axis, what each step along it adds to the place in the input. With none, the
    /// values stay as they lie.
    pub offsets: Option<Vec<Vec<usize>>>,
}

impl Move {
    fn reshaping(dims: Vec<usize>) -> Self {
        Self { dims, offsets: None }
    }

    fn along(offsets: Vec<Vec<usize>>) -> Self {
        Self { dims: offsets.iter().map(Vec::len).collect(), offsets: Some(offsets) }
    }

    pub fn transposing(dims: &[usize], axes: &[usize], budget: &Budget) -> Parsed<Self> {
        let mut whole = offsets(dims, budget)?;
        Ok(Self::along(axes.iter().map(|&axis| std::mem::take(&mut whole[axis])).collect()))
    }

    /// Repeats a tensor of `dims` to fill `target`, which [`broadcast`] gave.
    pub fn expanding(dims: &[usize], target: &[usize], budget: &Budget) -> Parsed<Self> {
        budget.spend(target.iter().sum())?;
        let axes = offsets(&aligned(dims, target.len()), budget)?.into_iter().zip(target);
        let repeated = axes.map(|(own, &side)| if own.len() == side { own } else { vec![0; side] });
        Ok(Self::along(repeated.collect()))
    }

    pub fn applied(self, constant: &Constant, budget: &Budget) -> Parsed<Constant> {
        size_of_tensor(&self.dims)?;
        let Some(offsets) = self.offsets else {
            return Ok(Constant { dims: self.dims, ..constant.clone() });
        };
        let values = places(&offsets, budget)?.into_iter().map(|place| constant.values[place]);
        Ok(Constant::new(self.dims, values.collect(), constant.whole))
    }
}

/// Every sum of one offset from each axis, with the last axis changing fastest.
pub fn places(offsets: &[Vec<usize>], budget: &Budget) -> Parsed<Vec<usize>> {
    let size = size_of_tensor(&offsets.iter().map(Vec::len).collect::<Vec<_>>())?;
    budget.spend(size)?;
    Ok(offsets.iter().fold(vec![0; size.min(1)], |starts, axis| {
        starts.iter().flat_map(|start| axis.iter().map(move |offset| start + offset)).collect()
    }))
}

/// The offsets that take a whole tensor in its own order.
fn offsets(dims: &[usize], budget: &Budget) -> Parsed<Vec<Vec<usize>>> {
    budget.spend(dims.iter().sum())?;
    let along = |axis: usize| {
        let step: usize = dims[axis + 1..].iter().product();
        (0..dims[axis]).map(|index| index * step).collect()
    };
    Ok((0..dims.len()).map(along).collect())
}

/// `dims` with ones before them, to make `rank` axes.
pub fn aligned(dims: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(dims.len())], dims].concat()
}

/// The shape that two tensors give together, by NumPy's rule.
pub fn broadcast(a: &[usize], b: &[usize]) -> Parsed<Vec<usize>> {
    size_of_tensor(b)?;
    let sides = aligned(a, b.len()).into_iter().zip(aligned(b, a.len()));
    let joint = sides.map(|(a, b)| if a == 1 { Some(b) } else { (b == a || b == 1).then_some(a) });
    let dims: Vec<_> = joint
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{a:?} doesn't broadcast with {b:?}"))?;
    size_of_tensor(&dims).map(|_| dims)
}

/// What a node does with its first input, if it only moves values. `batch` is the length of a first
/// axis that must stay.
pub fn of(node: &Node, batch: Option<usize>, budget: &Budget) -> Parsed<Option<Move>> {
    let dims = node.input(0)?.dims();
    Ok(Some(match node.operator {
        "Identity" => Move::reshaping(dims.into()),
        "Dropout" => {
            node.ignore(&["ratio", "seed", "is_test"]);
            let training =
                node.optional(2)?.is_some_and(|mode| mode.values.iter().any(|&it| it != 0.0));
            require!(!training, "it is in training mode: export the model after eval()");
            Move::reshaping(dims.into())
        }
        "Flatten" => {
            let axis = node.int("axis", 1)?;
            let at =
                if axis == dims.len() as i64 { dims.len() } else { index_among(axis, dims.len())? };
            Move::reshaping(vec![dims[..at].iter().product(), dims[at..].iter().product()])
        }
        "Reshape" => Move::reshaping(reshape(node, dims)?),
        "Squeeze" => {
            let single = |(axis, &side)| side == 1 && (axis > 0 || batch.is_none());
            let gone = match node.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
                Some(axes) => marked_axes(&axes, dims.len())?,
                None => dims.iter().enumerate().map(single).collect(),
            };
            let sides = dims.iter().copied().zip(gone);
            let singles = sides.clone().all(|(side, gone)| side == 1 || !gone);
            require!(singles, "it squeezes an axis of {dims:?} that is longer than 1");
            Move::reshaping(sides.filter(|(_, gone)| !gone).map(|(side, _)| side).collect())
        }
        "Unsqueeze" => {
            let axes = node.needed_list("axes", 1)?;
            let mut old = dims.iter().copied();
            let new = marked_axes(&axes, dims.len() + axes.len())?.into_iter();
            Move::reshaping(new.filter_map(|new| if new { Some(1) } else { old.next() }).collect())
        }
        "Transpose" => {
            let axes = node.ints("perm")?.unwrap_or_else(|| (0..dims.len() as i64).rev().collect());
            let complete = marked_axes(&axes, dims.len())?.iter().all(|&named| named);
            require!(complete, "its perm leaves out an axis of {dims:?}");
            Move::transposing(dims, &sides(&axes)?, budget)?
        }
        "Expand" => {
            let target = broadcast(dims, &sides(&node.constant(1)?.ints()?)?)?;
            Move::expanding(dims, &target, budget)?
        }
        "Gather" => {
            let axis = index_among(node.int("axis", 0)?, dims.len())?;
            let indices = node.constant(1)?;
            let mut offsets = offsets(dims, budget)?;
            let picked = indices
                .ints()?
                .into_iter()
                .map(|index| index_among(index, dims[axis]).map(|at| offsets[axis][at]));
            offsets[axis] = picked.collect::<Parsed<_>>()?;
            Move {
                dims: [&dims[..axis], &indices.dims, &dims[axis + 1..]].concat(),
                offsets: Some(offsets),
            }
        }
        "Slice" => Move::along(slice(node, offsets(dims, budget)?)?),
        _ => return Ok(None),
    }))
}

fn reshape(node: &Node, dims: &[usize]) -> Parsed<Vec<usize>> {
    let wanted = node.constant(1)?.ints()?;
    let literal_zero = node.flag("allowzero")?;
    let side = |(axis, &side): (usize, &i64)| match side {
        -1 => 1,
        0 if !literal_zero => dims.get(axis).map_or(-1, |&side| side as i64),
        side => side,
    };
    let mut new = sides(&wanted.iter().enumerate().map(side).collect::<Vec<_>>())?;
    let size = size_of_tensor(dims)?;
    let known = size_of_tensor(&new)?;
    let open: Vec<_> = (0..wanted.len()).filter(|&axis| wanted[axis] == -1).collect();
    if let [axis] = open[..] {
        new[axis] = size / known.max(1);
    }
    let fits = open.len() <= 1 && size_of_tensor(&new)? == size;
    require!(fits, "cannot reshape {dims:?} to {wanted:?}");
    Ok(new)
}

fn slice(node: &Node, mut offsets: Vec<Vec<usize>>) -> Parsed<Vec<Vec<usize>>> {
    let starts = node.needed_list("starts", 1)?;
    let ends = node.needed_list("ends", 2)?;
    let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let sound = [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len());
    require!(sound && !steps.contains(&0), "its starts, ends, axes and steps don't agree");
    marked_axes(&axes, offsets.len())?;
    for (index, step) in steps.into_iter().enumerate() {
        let axis = index_among(axes[index], offsets.len())?;
        let all = &offsets[axis];
        let stride = usize::try_from(step.unsigned_abs())?;
        let side = all.len() as i64;
        let [start, end] =
            [starts[index], ends[index]].map(|at| if at < 0 { at + side } else { at });
        // Going backwards, the start is inside the range and the end is before it.
        let range = if step > 0 {
            [start, end]
        } else {
            [end, start.max(0)].map(|at| at.saturating_add(1))
        };
        let [low, high] = range.map(|at| at.clamp(0, side) as usize);
        let run = all[low..high.max(low)].iter().copied();
        offsets[axis] = if step > 0 {
            run.step_by(stride).collect()
        } else {
            run.rev().step_by(stride).collect()
        };
    }
    Ok(offsets)
}
