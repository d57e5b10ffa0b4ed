//! Average pools, curves, scales and rearrangements, each forward and backward.

use super::rule::{Fusion, output, sink};
use crate::check::rig::Rig;
use crate::gpu::Plan;
use crate::kernel::Kernels;
use crate::model::{Affine, Averaging, Curve, Rearrangement};
use crate::{Result, Shape, reference};

/// A layer with no weights, and the shape of its input.
#[derive(Clone, Copy, Debug)]
pub enum Unweighted {
    Average(Averaging),
    /// The inputs reach plus or minus this much.
    Curve(Curve, Shape, f32),
    Scale(Shape),
    /// Some values are copied twice, some never, and some outputs are filled.
    Rearrange(Shape),
}

impl Unweighted {
    pub(super) fn forward(self, kernels: &Kernels, rig: &mut Rig, fusion: Fusion) -> Result<Plan> {
        let (batch, shape) = (rig.batch, self.input());
        let (size, input) = (shape.size(), rig.floats(batch, shape.size(), self.range())?);
        match self {
            Self::Average(it) => {
                let means = |at| reference::average_pool(&it, input.at(at));
                let output = output(rig, it.pooling.output(), fusion, means)?;
                kernels.average_pool(&it, batch, &input.buffer, &output)
            }
            Self::Curve(it, ..) => {
                let output = output(rig, shape, fusion, |at| reference::curve(it, input.at(at)))?;
                kernels.curve(it, size, batch, &input.buffer, &output)
            }
            Self::Scale(_) => {
                let it = affine(shape);
                let output = output(rig, shape, fusion, |at| reference::scale(&it, input.at(at)))?;
                kernels.scale(&it, size, batch, &input.buffer, &output)
            }
            Self::Rearrange(_) => {
                let it = moves(size);
                let moved = |at| reference::rearrange(&it, input.at(at));
                let output = output(rig, Shape::flat(it.sources.len()), fusion, moved)?;
                kernels.rearrange(&it, batch, &input.buffer, &output)
            }
        }
    }

    pub(super) fn backward(self, kernels: &Kernels, rig: &mut Rig, fusion: Fusion) -> Result<Plan> {
        let (batch, shape, size) = (rig.batch, self.input(), self.input().size());
        match self {
            Self::Average(it) => {
                let after = rig.images(it.pooling.output().size())?;
                let before = |at| reference::average_pool_gradient(&it, after.at(at));
                let sink = sink(rig, shape, fusion, before)?;
                kernels.average_pool_gradient(&it, batch, &after.buffer, &sink)
            }
            Self::Curve(it, ..) => {
                let (input, after) = (rig.floats(batch, size, self.range())?, rig.images(size)?);
                let before = |at| reference::curve_gradient(it, input.at(at), after.at(at));
                let sink = sink(rig, shape, fusion, before)?;
                kernels.curve_gradient(it, size, batch, &input.buffer, &after.buffer, &sink)
            }
            Self::Scale(_) => {
                let (it, after) = (affine(shape), rig.images(size)?);
                let before = |at| reference::scale_gradient(&it, after.at(at));
                let sink = sink(rig, shape, fusion, before)?;
                kernels.scale_gradient(&it, size, batch, &after.buffer, &sink)
            }
            Self::Rearrange(_) => {
                let it = moves(size);
                let after = rig.images(it.sources.len())?;
                let before = |at| reference::rearrange_gradient(&it, after.at(at));
                let sink = sink(rig, shape, fusion, before)?;
                kernels.rearrange_gradient(&it, batch, &after.buffer, &sink)
            }
        }
    }

    fn input(self) -> Shape {
        match self {
            Self::Average(averaging) => averaging.pooling.input,
            Self::Curve(_, shape, _) | Self::Scale(shape) | Self::Rearrange(shape) => shape,
        }
    }

    fn range(self) -> [f32; 2] {
        if let Self::Curve(.., reach) = self { [-reach, reach] } else { [-1.0, 1.0] }
    }
}

fn affine(shape: Shape) -> Affine {
    let ramp = |from: f32| (0..shape.channels).map(|channel| from + channel as f32 / 4.0).collect();
    Affine { scale: ramp(-0.625), shift: ramp(-0.375) }
}

fn moves(inputs: usize) -> Rearrangement {
    let sources = (0..inputs + 7).map(|at| (at % 5 > 0).then_some((at * at % inputs) as u32));
    Rearrangement { inputs, sources: sources.collect(), fill: 0.25 }
}
