//! Arithmetic on axes and their lengths, by NumPy's rules.

use super::limits::size_of_tensor;
use crate::container::Parsed;

pub fn sides(numbers: &[i64]) -> Parsed<Vec<usize>> {
    let side =
        |&number| usize::try_from(number).map_err(|_| format!("the size {number} is negative"));
    Ok(numbers.iter().map(side).collect::<Result<_, _>>()?)
}

/// An index into `count` things, where a negative one counts from the end.
pub fn index_among(index: i64, count: usize) -> Parsed<usize> {
    let place = if index < 0 { index + count as i64 } else { index };
    require!((0..count as i64).contains(&place), "the axis or index {index} is outside 0..{count}");
    Ok(place as usize)
}

/// For each of `rank` axes, whether `axes` names it.
pub fn marked_axes(axes: &[i64], rank: usize) -> Parsed<Vec<bool>> {
    let mut marked = vec![false; rank];
    for &axis in axes {
        let twice = std::mem::replace(&mut marked[index_among(axis, rank)?], true);
        require!(!twice, "it names axis {axis} twice");
    }
    Ok(marked)
}

/// `dims` with ones before them, to make `rank` axes.
pub fn aligned(dims: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(dims.len())], dims].concat()
}

/// The shape that two tensors give together.
pub fn broadcast(a: &[usize], b: &[usize]) -> Parsed<Vec<usize>> {
    size_of_tensor(b)?;
    let sides = aligned(a, b.len()).into_iter().zip(aligned(b, a.len()));
    let joint = sides.map(|(a, b)| if a == 1 { Some(b) } else { (b == a || b == 1).then_some(a) });
    let dims: Vec<_> = joint
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{a:?} doesn't broadcast with {b:?}"))?;
    size_of_tensor(&dims).map(|_| dims)
}

/// The items in the order of `axes`.
pub fn permuted<T: Clone>(items: &[T], axes: &[usize]) -> Vec<T> {
    axes.iter().map(|&axis| items[axis].clone()).collect()
}

/// `dims` with another length on one axis.
pub fn with_side(dims: &[usize], axis: usize, side: usize) -> Vec<usize> {
    [&dims[..axis], &[side], &dims[axis + 1..]].concat()
}

/// The elements before an axis, along it, and after it.
pub fn around(dims: &[usize], axis: usize) -> [usize; 3] {
    [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
}
