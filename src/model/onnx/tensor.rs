//! What a graph's names stand for during an import.

use std::rc::Rc;

use super::limits::size_of_tensor;
use super::parameters::Origin;
use super::proto::element;
use crate::container::Parsed;
use crate::graph::compute::moves::pick;
use crate::graph::{Run, Strided, Value, contiguous};

/// Elements as they lie in memory.
#[derive(Clone)]
pub enum Data {
    /// They are known at import. `f64` holds every index that a graph can use exactly.
    Constant(Rc<Vec<f64>>, Origin),
    /// They depend on the image. The batch's images count as lying one after another.
    Variable(Value),
}

impl Data {
    /// A constant that comes from no parameter.
    pub fn fixed(values: Vec<f64>) -> Self {
        Self::Constant(values.into(), Origin::Fixed)
    }

    /// How many elements it has that are known at import.
    pub fn known(&self) -> usize {
        if let Self::Constant(values, _) = self { values.len() } else { 0 }
    }
}

/// A tensor as the file sees it. Reshapes, transposes, slices and broadcasts change only this view.
#[derive(Clone)]
pub struct Tensor {
    pub data: Data,
    /// Where its elements lie in the data.
    pub strided: Strided,
    /// With the batch, wherever that is.
    pub dims: Vec<usize>,
    /// Its number type in the file.
    pub element: i32,
}

impl Tensor {
    /// Floats whose data holds them in `order`.
    pub fn lying(data: Data, order: &Strided, dims: Vec<usize>) -> Self {
        let strided = order.inverse().unwrap_or_else(|| order.clone());
        Self { data, strided, dims, element: element::FLOAT }
    }

    pub fn constant(dims: Vec<usize>, values: Vec<f64>, element: i32) -> Self {
        let order = Strided::whole(values.len());
        Self::lying(Data::fixed(values), &order, dims).of_type(element)
    }

    pub fn list(values: impl IntoIterator<Item = f64>, element: i32) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        Self::constant(vec![values.len()], values, element)
    }

    pub fn scalar(value: f64) -> Self {
        Self::constant(Vec::new(), vec![value], element::FLOAT)
    }

    pub fn of_type(self, element: i32) -> Self {
        Self { element, ..self }
    }

    pub fn size(&self) -> usize {
        self.strided.size()
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.data, Data::Constant(..))
    }

    pub fn is_whole(&self) -> bool {
        !element::FLOATING.contains(&self.element)
    }

    pub fn reshaped(&self, dims: &[usize]) -> Parsed<Self> {
        let fits = size_of_tensor(dims)? == self.size();
        require!(fits, "cannot reshape {:?} to {dims:?}", self.dims);
        Ok(Self { dims: dims.into(), ..self.clone() })
    }

    /// A constant's elements, in its own order.
    pub fn values(&self) -> Parsed<Rc<Vec<f64>>> {
        let Data::Constant(values, _) = &self.data else {
            return Err("a tensor that must be constant depends on the image".into());
        };
        Ok(if self.strided.is_whole() {
            values.clone()
        } else {
            pick(&self.strided, values).into()
        })
    }

    /// The one number that it holds everywhere, if it is made of one.
    pub fn number(&self) -> Option<f64> {
        let Data::Constant(values, _) = &self.data else { return None };
        let is_uniform = self.strided.without_repeats().size() == 1;
        values.get(self.strided.offset).copied().filter(|_| is_uniform)
    }

    pub fn ints(&self) -> Parsed<Vec<i64>> {
        require!(self.is_whole(), "it needs whole numbers, but has a floating-point tensor");
        Ok(self.values()?.iter().map(|&value| value as i64).collect())
    }

    /// Its axes, from the one whose steps in memory are longest. One of length 1 has no steps: it
    /// stands before the next if it is the first or about to `grow`, and otherwise at the end.
    pub fn axes_in_memory(&self, grows: impl Fn(usize) -> bool) -> Vec<usize> {
        let in_order = || contiguous(&self.dims).into_iter().map(|run| vec![run]).collect();
        let runs: Vec<Vec<Run>> = self.strided.axes(&self.dims).unwrap_or_else(in_order);
        let mut steps = vec![0; self.rank()];
        let mut next = 0;
        for (axis, runs) in runs.iter().enumerate().rev() {
            let longest = runs.iter().filter(|run| run.length > 1).map(|run| run.stride).max();
            next = longest.unwrap_or(next);
            steps[axis] = match longest {
                None if axis == 0 => usize::MAX,
                None if !grows(axis) => 0,
                _ => next,
            };
        }
        let mut axes: Vec<_> = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(steps[axis]));
        axes
    }
}
