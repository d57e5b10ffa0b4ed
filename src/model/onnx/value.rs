//! What a graph's names stand for during an import.

use std::rc::Rc;

use crate::container::Parsed;
use crate::model::tail::Tail;

#[derive(Clone)]
pub enum Value {
    Constant(Constant),
    Flow(Flow),
}

/// A tensor that is known at import. `f64` holds every index that a graph can use exactly.
#[derive(Clone)]
pub struct Constant {
    pub dims: Vec<usize>,
    pub values: Rc<Vec<f64>>,
    /// Whether its type is an integer's, whose division truncates.
    pub whole: bool,
}

/// A tensor that depends on the image.
#[derive(Clone)]
pub struct Flow {
    /// The drafted tensor that holds its values. Tensor 0 is the image.
    pub tensor: usize,
    /// Its axes as the graph sees them, with the batch.
    pub dims: Vec<usize>,
    /// Where each of an image's values lies in that tensor, counted with channels first. It is a
    /// permutation, and `None` where it would change nothing.
    pub order: Option<Rc<[usize]>>,
    /// What the graph has done to those values since, which no layer does.
    pub tail: Tail,
    /// The node from which on only the tail can grow.
    pub tail_opener: Option<String>,
}

impl Value {
    pub fn dims(&self) -> &[usize] {
        match self {
            Self::Constant(Constant { dims, .. }) | Self::Flow(Flow { dims, .. }) => dims,
        }
    }
}

impl Constant {
    pub fn new(dims: Vec<usize>, values: Vec<f64>, whole: bool) -> Self {
        Self { dims, values: Rc::new(values), whole }
    }

    pub fn list(values: impl IntoIterator<Item = f64>, whole: bool) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        Self::new(vec![values.len()], values, whole)
    }

    pub fn scalar(value: f64) -> Self {
        Self::new(Vec::new(), vec![value], false)
    }

    pub fn floats(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    pub fn ints(&self) -> Parsed<Vec<i64>> {
        require!(self.whole, "it needs whole numbers, but has a floating-point tensor");
        Ok(self.values.iter().map(|&value| value as i64).collect())
    }
}

impl Flow {
    /// A tensor in its own order.
    pub fn plain(tensor: usize, dims: Vec<usize>) -> Self {
        Self { tensor, dims, order: None, tail: Tail::default(), tail_opener: None }
    }

    /// This tensor in this order.
    pub fn ordered(self, order: Vec<usize>) -> Self {
        let changes = !order.iter().copied().eq(0..order.len());
        Self { order: changes.then(|| order.into()), ..self }
    }

    /// Where the graph's value at `index` lies.
    pub fn place(&self, index: usize) -> usize {
        self.order.as_ref().map_or(index, |order| order[index])
    }
}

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
