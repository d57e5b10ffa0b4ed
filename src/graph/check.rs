//! Checking a forward operation against its inputs, for graphs that come from files.

use super::{Channelwise, LARGEST_TENSOR, Op, Scope, Type};
use crate::error::ensure;
use crate::{Error, Result};

/// With more, a map would need more buffers than WebGPU is sure to allow.
pub(crate) const MOST_MAP_INPUTS: usize = 5;

impl Op {
    /// Refuses sizes that make no sense, and inputs that don't suit it.
    pub(super) fn check(&self, inputs: &[&Type]) -> Result<()> {
        let image = |size| (Scope::Image, size);
        let given: Vec<_> = inputs.iter().map(|input| (input.scope, input.size())).collect();
        let has_image = given.iter().any(|&(scope, _)| scope == Scope::Image);
        // A constant may repeat until it is as long as `size`, in pieces of `unit`.
        let fills = |(scope, own): (Scope, usize), size: usize, unit: usize| match scope {
            Scope::Graph => size.is_multiple_of(own) && own.is_multiple_of(unit),
            _ => (scope, own) == image(size),
        };
        let suits = match self {
            Self::Constant(values) => {
                let is_finite = values.iter().all(|value| value.is_finite());
                ensure!(is_finite, NotFinite, "the constants come to NaN or infinity");
                size_of([values.len()]).map(|_| given.is_empty())?
            }
            Self::Convolve(it) => {
                it.check()?;
                given == [image(it.input.size()), (Scope::Model, it.parameter_count())]
            }
            Self::MatMul(it) => {
                for sides in [it.sides(0), it.sides(1), [it.rows, it.columns]] {
                    size_of([it.batches, sides[0], sides[1]])?;
                }
                let suits = |operand: usize| {
                    let size = it.operand_size(operand);
                    fills(given[operand], size, size / it.batches)
                };
                given.len() == 2 && has_image && suits(0) && suits(1)
            }
            Self::MaxPool(it) => it.check().map(|()| given == [image(it.input.size())])?,
            Self::AveragePool(it) => {
                it.check().map(|()| given == [image(it.pooling.input.size())])?
            }
            Self::Map(expr) => {
                expr.check(given.len())?;
                has_image
                    && given.len() <= MOST_MAP_INPUTS
                    && given.iter().all(|&input| fills(input, self.result(inputs).size(), 1))
            }
            Self::Reduce(reduction, rows) => {
                let recipe = reduction.recipe(1);
                let mut totals = recipe.passes.iter().flatten();
                totals.try_for_each(|total| total.finish.check(usize::MAX))?;
                reduction.inputs() == 1 && given == [image(size_of(rows.dims())?)]
            }
            &Self::Channelwise(Channelwise::BatchNorm(norm), channels) => {
                ensure!(
                    (0.0..f32::INFINITY).contains(&norm.epsilon)
                        && (0.0..=1.0).contains(&norm.momentum),
                    Mismatch,
                    "a batch norm's epsilon must be at least 0, and its momentum from 0 to 1"
                );
                let pair = (Scope::Model, 2 * size_of([channels])?);
                matches!(given[..], [(Scope::Image, size), affine, statistics]
                    if size.is_multiple_of(channels) && [affine, statistics] == [pair; 2])
            }
            &Self::Broadcast(size) => {
                let size = size_of([size])?;
                matches!(given[..], [(Scope::Model, own)] if size.is_multiple_of(own))
            }
            Self::Pick(it) | Self::Place(it) => {
                let size = size_of(it.runs.iter().map(|run| run.length))?;
                let is_sound = size_of([it.source]).map(|_| it.slices().is_some())?;
                match self {
                    Self::Pick(_) => is_sound && given == [image(it.source)],
                    _ => is_sound && !it.repeats() && given == [image(size)],
                }
            }
            Self::Gather(it) => {
                it.check()?;
                size_of(it.axes.iter().map(|axis| axis.outputs()))?;
                given == [image(size_of(it.axes.iter().map(|axis| axis.inputs))?)]
            }
            _ => return Err(Error::Mismatch("this operation is not for a forward pass".into())),
        };
        ensure!(suits, Mismatch, "the operation doesn't suit its inputs, which are {given:?}");
        Ok(())
    }
}

fn size_of(dims: impl IntoIterator<Item = usize>) -> Result<usize> {
    let size = dims.into_iter().fold(1, usize::saturating_mul);
    ensure!(
        (1..=LARGEST_TENSOR).contains(&size),
        Mismatch,
        "a tensor must hold between 1 and {LARGEST_TENSOR} values, not {size}"
    );
    Ok(size)
}
