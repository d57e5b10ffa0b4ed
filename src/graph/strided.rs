//! Transposing, slicing and broadcasting as strides, which a kernel can follow as it loads.

use serde::{Deserialize, Serialize};

/// Elements at even distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// How many there are.
    pub length: usize,
    /// The distance between them. Zero repeats one element.
    pub stride: usize,
}

/// Elements of a source, in some order. Write a number's digits with the runs' lengths as their
/// bases: its element is at `offset`, plus each digit times its run's stride.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Strided {
    /// The elements in the source.
    pub source: usize,
    /// The place of the first element.
    pub offset: usize,
    /// The last runs fastest.
    pub runs: Vec<Run>,
}

/// One axis of a source, and the slice of it that a [`Strided`] takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    /// The axis: its length, and its stride in the source.
    pub axis: Run,
    pub start: usize,
    pub step: usize,
    /// The run that walks along it: its length, and its stride in the result.
    pub taken: Run,
}

/// The axes of a tensor whose elements lie in order.
pub(crate) fn contiguous(dims: &[usize]) -> Vec<Run> {
    let run = |axis: usize| Run { length: dims[axis], stride: dims[axis + 1..].iter().product() };
    (0..dims.len()).map(run).collect()
}

impl Strided {
    /// With as few runs as can say the same.
    pub fn new(source: usize, offset: usize, runs: impl IntoIterator<Item = Run>) -> Self {
        let mut merged: Vec<Run> = Vec::new();
        for run in runs.into_iter().filter(|run| run.length != 1) {
            match merged.last_mut() {
                _ if run.length == 0 => return Self { source, offset: 0, runs: vec![run] },
                Some(outer) if outer.stride == run.length * run.stride => {
                    *outer = Run { length: outer.length * run.length, ..run }
                }
                _ => merged.push(run),
            }
        }
        Self { source, offset, runs: merged }
    }

    /// Every element, in order.
    pub fn whole(size: usize) -> Self {
        Self::new(size, 0, [Run { length: size, stride: 1 }])
    }

    /// A tensor of `dims`, with its axes in the order of `axes`.
    pub fn transposing(dims: &[usize], axes: &[usize]) -> Self {
        let runs = contiguous(dims);
        Self::new(dims.iter().product(), 0, axes.iter().map(|&axis| runs[axis]))
    }

    /// Of a tensor of `dims`, the `length` places from `start` on one axis.
    pub fn slicing(dims: &[usize], axis: usize, start: usize, length: usize) -> Self {
        let mut runs = contiguous(dims);
        runs[axis].length = length;
        Self::new(dims.iter().product(), start * runs[axis].stride, runs)
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.runs.iter().map(|run| run.length).product()
    }

    pub(crate) fn is_whole(&self) -> bool {
        *self == Self::whole(self.source)
    }

    pub(crate) fn repeats(&self) -> bool {
        self.runs.iter().any(|run| run.stride == 0)
    }

    /// Each element once.
    pub(crate) fn without_repeats(&self) -> Self {
        Self::new(self.source, self.offset, self.runs.iter().copied().filter(|run| run.stride > 0))
    }

    /// Each run, with its stride in the result.
    pub(crate) fn with_result_strides(&self) -> impl DoubleEndedIterator<Item = (Run, usize)> {
        let lengths: Vec<_> = self.runs.iter().map(|run| run.length).collect();
        self.runs.iter().copied().zip(contiguous(&lengths).into_iter().map(|axis| axis.stride))
    }

    /// Calls `visit` with the place of each element in the source.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(usize)) {
        fn walk(runs: &[Run], start: usize, visit: &mut impl FnMut(usize)) {
            match runs {
                [] => visit(start),
                [run] => (0..run.length).for_each(|at| visit(start + at * run.stride)),
                [run, inner @ ..] => {
                    (0..run.length).for_each(|at| walk(inner, start + at * run.stride, visit))
                }
            }
        }
        walk(&self.runs, self.offset, &mut visit);
    }

    /// The elements that `next` takes from these, if strides can say which they are.
    pub(crate) fn then(&self, next: &Self) -> Option<Self> {
        if next.size() == 0 {
            return Some(Self { source: self.source, ..next.clone() });
        }
        let own: Vec<_> = self.with_result_strides().collect();
        // The highest digit that `next` reaches on each run. Past a run's end it would carry.
        let mut digits: Vec<_> =
            own.iter().map(|(run, unit)| next.offset / unit % run.length).collect();
        let start: usize = own.iter().zip(&digits).map(|((run, _), at)| at * run.stride).sum();
        let mut runs = Vec::new();
        for &(mut rest) in next.runs.iter().rev() {
            while rest.stride > 0 && rest.length > 1 {
                let index = own.iter().position(|&(_, unit)| unit <= rest.stride)?;
                let (run, unit) = own[index];
                let step = exactly(rest.stride, unit)?;
                let fits = (rest.length - 1) * step < run.length;
                let length = if fits { rest.length } else { exactly(run.length, step)? };
                digits[index] += (length - 1) * step;
                runs.push(Run { length, stride: step * run.stride });
                rest = Run { length: exactly(rest.length, length)?, stride: rest.stride * length };
            }
            runs.push(rest);
        }
        let joint = Self::new(self.source, self.offset + start, runs.into_iter().rev());
        let carries = own.iter().zip(digits).any(|((run, _), digit)| digit >= run.length);
        (!carries && joint.slices().is_some()).then_some(joint)
    }

    /// For each axis of a result of `dims`, the runs that it is made of. There are none if a run
    /// straddles two axes unevenly.
    pub(crate) fn axes(&self, dims: &[usize]) -> Option<Vec<Vec<Run>>> {
        let mut rest = self.runs.clone();
        let mut axes = vec![Vec::new(); dims.len()];
        for (axis, &(mut missing)) in axes.iter_mut().zip(dims).rev() {
            while missing > 1 {
                let run = rest.pop()?;
                let length = run.length.min(missing);
                let outer =
                    Run { length: exactly(run.length, length)?, stride: run.stride * length };
                rest.extend((outer.length > 1).then_some(outer));
                axis.insert(0, Run { length, ..run });
                missing = exactly(missing, length)?;
            }
        }
        Some(axes)
    }

    /// The order in which its elements lie in the source, as a permutation of them. Repeats come
    /// after the run before them.
    pub(crate) fn memory_order(&self) -> Self {
        let mut key = usize::MAX;
        let mut runs = Vec::new();
        for (run, unit) in self.with_result_strides() {
            key = if run.stride > 0 { run.stride } else { key };
            runs.push((std::cmp::Reverse(key), Run { stride: unit, ..run }));
        }
        runs.sort_by_key(|(key, _)| *key);
        Self::new(self.size(), 0, runs.into_iter().map(|(_, run)| run))
    }

    /// What puts the elements back, if it takes each of the source's once.
    pub(crate) fn inverse(&self) -> Option<Self> {
        (self.size() == self.source && !self.repeats()).then(|| self.memory_order())
    }

    /// Axes for the source on which it is a slice, apart from their order and its repeats. There are
    /// none if it leaves the source, or its runs overlap.
    pub(crate) fn slices(&self) -> Option<Vec<Slice>> {
        let mut runs: Vec<_> = self.with_result_strides().filter(|it| it.0.stride > 0).collect();
        runs.sort_by_key(|(run, _)| std::cmp::Reverse(run.stride));
        // What lies between the elements of the densest run is one more axis.
        runs.push((Run { length: 1, stride: 1 }, 1));
        let mut slices = Vec::new();
        let mut span = self.source;
        for (run, unit) in runs {
            let stride = greatest_common_divisor(run.stride, span);
            let axis = Run { length: span / stride, stride };
            let start = self.offset.checked_rem(span)? / stride;
            let step = run.stride / stride;
            let last = run.length.checked_sub(1)?.checked_mul(step)?.checked_add(start)?;
            if last >= axis.length {
                return None;
            }
            let taken = Run { stride: unit, ..run };
            slices.extend((axis.length > 1).then_some(Slice { axis, start, step, taken }));
            span = stride;
        }
        (self.offset < self.source).then_some(slices)
    }

    /// Whether its elements come in aligned groups of `width` neighbours.
    pub(crate) fn moves_groups_of(&self, width: usize) -> bool {
        let Some((Run { length, stride: 1 }, outer)) = self.runs.split_last() else { return false };
        let steps = outer.iter().map(|run| run.stride).chain([self.source, self.offset, *length]);
        steps.into_iter().all(|step| step.is_multiple_of(width))
    }
}

fn exactly(dividend: usize, divisor: usize) -> Option<usize> {
    dividend.is_multiple_of(divisor).then(|| dividend / divisor)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn places(strided: &Strided) -> Vec<usize> {
        let mut places = Vec::new();
        strided.for_each(|place| places.push(place));
        places
    }

    /// A random reshape of `size` elements, sliced, transposed and perhaps repeated.
    fn random_move(size: usize, random: &mut ChaCha8Rng) -> Strided {
        let mut dims = vec![size];
        for factor in (0..4).map(|_| random.random_range(2..5)) {
            if dims[0].is_multiple_of(factor) {
                dims[0] /= factor;
                dims.push(factor);
            }
        }
        dims.shuffle(random);
        let mut runs = contiguous(&dims);
        let mut offset = 0;
        if random.random() {
            let run = &mut runs[random.random_range(0..dims.len())];
            let start = random.random_range(0..run.length);
            let step = random.random_range(1..3);
            offset = start * run.stride;
            *run = Run { length: (run.length - start).div_ceil(step), stride: run.stride * step };
        }
        runs.push(Run { length: random.random_range(1..3), stride: 0 });
        runs.shuffle(random);
        Strided::new(size, offset, runs)
    }

    #[test]
    fn two_moves_in_one_take_the_same_elements() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut joined = 0;
        for _ in 0..5000 {
            let first = random_move(144, &mut random);
            let second = random_move(first.size(), &mut random);
            assert!(first.slices().is_some(), "{first:?} is no slice");
            let Some(joint) = first.then(&second) else { continue };
            let expected: Vec<_> = places(&second).iter().map(|&at| places(&first)[at]).collect();
            assert_eq!(places(&joint), expected, "{first:?}, then {second:?}");
            if let Some(inverse) = joint.inverse() {
                assert!(joint.then(&inverse).is_some_and(|it| it.is_whole()));
            }
            joined += 1;
        }
        assert!(joined > 1000, "only {joined} could be joined");
    }
}
