//! The matrix product under every convolution: a view of the data, a schedule and a tiling.

use std::ops::Range;

use super::tiling::Extent;
use super::{Batch, Kernels, Schedule, Tiling, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::Convolution;

/// Which of a convolution's three products is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum View {
    Forward,
    InputGradient,
    WeightGradient,
}

#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub view: View,
    pub geometry: Convolution,
    pub batch: Batch,
}

impl Problem {
    /// The size of one group's product, for one model.
    fn extent(&self, images: usize) -> Extent {
        let geometry = &self.geometry;
        let (inputs, outputs) = (geometry.group_inputs(), geometry.group_outputs());
        let output_pixels = images * geometry.output().pixels();
        let (rows, columns, depth) = match self.view {
            View::Forward => (output_pixels, outputs, geometry.weight_rows()),
            View::InputGradient => {
                (images * geometry.input.pixels(), inputs, geometry.window.taps() * outputs)
            }
            View::WeightGradient => (geometry.parameter_rows(), outputs, output_pixels),
        };
        Extent { rows, columns, depth, groups: geometry.groups }
    }

    /// The view's template, and how it finds A and B in memory.
    fn view(&self) -> (&'static str, [Operand; 2]) {
        let Self { geometry, batch, .. } = self;
        let images = |size, run| Operand {
            along_k: true,
            width: width_for(&[run]),
            size: batch.values(size),
            used: batch.span(size),
        };
        let input = images(geometry.input.size(), geometry.group_inputs());
        let output = images(geometry.output().size(), geometry.group_outputs());
        let size = batch.models() * geometry.parameter_count();
        let parameters = Operand { size, used: 0..size, ..output };
        let across = |operand| Operand { along_k: false, ..operand };
        match self.view {
            View::Forward => ("views/forward.wgsl", [input, across(parameters)]),
            View::InputGradient => ("views/input_gradient.wgsl", [output, parameters]),
            View::WeightGradient => ("views/weight_gradient.wgsl", [across(input), across(output)]),
        }
    }
}

/// How one operand lies in its buffer.
struct Operand {
    /// Whether neighbours in memory are steps of the sum.
    along_k: bool,
    /// How many of them can be loaded together.
    width: usize,
    size: usize,
    used: Range<usize>,
}

impl Kernels {
    /// Plans `product.wgsl`, whose buffers `dispatch` has bound. It stores `width` values at once.
    pub(super) fn product(
        &self,
        dispatch: Dispatch,
        problem: Problem,
        buffers: [&Buffer; 2],
        width: usize,
    ) -> Result<Plan> {
        let batch = problem.batch;
        // The choice ignores the number of models, so a model's bits don't depend on its company.
        let planned = problem.extent(batch.planned());
        let tiling = self.tiling.unwrap_or_else(|| self.schedule.tiling(planned)).bounded(planned);
        let extent = problem.extent(batch.images());
        let part_depth = extent.depth.div_ceil(tiling.parts).next_multiple_of(tiling.depth).max(1);
        let parts = extent.depth.div_ceil(part_depth).max(1);

        let (view, [a, b]) = problem.view();
        let mut dispatch = batch
            .describe(dispatch)?
            .part("view", view)
            .flag("a_along_k", a.along_k)
            .flag("b_along_k", b.along_k)
            .constant("A_RUN", a.width)
            .constant("B_RUN", b.width)
            .constant("WIDTH", width)
            .count("rows", extent.rows)
            .count("parts", parts)
            .count("part_depth", part_depth);
        let mut finish = Plan::new(&self.gpu);
        if tiling.parts > 1 {
            let size = batch.models() * parts * extent.blocks() * 16;
            dispatch = dispatch.writes("partial_sums", &self.gpu.zeros(size)?, size);
            finish = self.finish(
                dispatch.clone(),
                batch,
                extent,
                self.schedule.helpers(planned, tiling),
            )?;
        }
        let operands = [("a", a, buffers[0]), ("b", b, buffers[1])];
        let mirrored = self.schedule != Schedule::Portable
            && operands
                .iter()
                .all(|(_, operand, buffer)| self.gpu.can_mirror(buffer, operand.width));
        dispatch = dispatch.flag("mirrored", mirrored);
        for (name, Operand { width, size, used, .. }, buffer) in operands {
            dispatch = match mirrored {
                true => dispatch.mirrors(name, buffer, width, used),
                false => dispatch.reads(name, buffer, size),
            };
        }
        let flops = problem.geometry.flops() * (batch.models() * batch.images()) as u64;
        let sums = describe_tiling(dispatch, self.schedule, tiling).flops(flops);
        Ok(sums.plan(&self.gpu, extent.tiles(tiling) * parts, batch.models())?.then(finish))
    }

    fn finish(
        &self,
        dispatch: Dispatch,
        batch: Batch,
        extent: Extent,
        helpers: usize,
    ) -> Result<Plan> {
        let invocations = self.schedule.invocations();
        dispatch
            .noting("(adding the parts)")
            .part("schedule", "schedules/finish.wgsl")
            .constant("INVOCATIONS", invocations)
            .constant("HELPERS", helpers)
            .plan(&self.gpu, extent.blocks().div_ceil(invocations / helpers), batch.models())
    }
}

fn describe_tiling(dispatch: Dispatch, schedule: Schedule, tiling: Tiling) -> Dispatch {
    dispatch
        .part("schedule", schedule.template())
        .constant("TILE_ROWS", tiling.rows)
        .constant("TILE_COLUMNS", tiling.columns)
        .constant("TILE_DEPTH", tiling.depth)
        .constant("BLOCKS_DOWN", tiling.blocks_down)
        .constant("BLOCKS_ACROSS", tiling.blocks_across)
}
