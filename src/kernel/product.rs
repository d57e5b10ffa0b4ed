//! The matrix product under every convolution: a view of the data, a schedule and a tiling.

use std::ops::Range;

use super::tiling::{Extent, Tiling};
use super::{Batch, INVOCATIONS, Kernels, Schedule, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan};
use crate::model::{Convolution, Window};

/// Which of a convolution's products is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    Forward,
    InputGradient,
    WeightGradient,
    /// The two gradients from a tagged, pooled output gradient.
    WinnersInputGradient,
    WinnersWeightGradient,
}

/// A product with its buffers, before its tiling is chosen.
#[derive(Clone)]
pub(crate) struct Product {
    pub(super) view: View,
    pub(super) geometry: Convolution,
    pub(super) batch: Batch,
    /// A and B.
    pub(super) operands: [Buffer; 2],
    /// With the geometry and the store described.
    pub(super) dispatch: Dispatch,
    /// How many values it stores at once.
    pub(super) width: usize,
    /// What it stores to.
    pub result: Buffer,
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

impl Product {
    /// Names the problem, for a table of tuned tilings. It leaves out the number of models, so that
    /// a model's bits don't depend on its company.
    pub fn key(&self) -> String {
        let Convolution { input, out_channels, window, groups, .. } = self.geometry;
        let Window { size: [height, width], stride, dilation, padding } = window;
        let mut key = format!("{:?} {}×{input} → {out_channels}", self.view, self.batch.planned());
        if window != Window::square(1) || groups > 1 {
            key += &format!(", {height}×{width} {stride:?} {dilation:?} {padding:?} /{groups}");
        }
        key
    }

    /// The size that its tiling is chosen for.
    pub fn planned_extent(&self) -> Extent {
        self.extent(self.batch.planned())
    }

    /// The size of one group's product, for one model.
    fn extent(&self, images: usize) -> Extent {
        let geometry = &self.geometry;
        let (inputs, outputs) = (geometry.group_inputs(), geometry.group_outputs());
        let output_pixels = images * geometry.output().pixels();
        let (rows, columns, depth) = match self.view {
            View::Forward => (output_pixels, outputs, geometry.weight_rows()),
            View::InputGradient => {
                let (Window { size, padding, .. }, step) =
                    (geometry.window, geometry.window.tap_step());
                let squares = |axis: usize, side: usize| {
                    (side + padding[axis] % step[axis]).div_ceil(step[axis])
                };
                let rows =
                    images * squares(0, geometry.input.height) * squares(1, geometry.input.width);
                (
                    rows,
                    step[0] * step[1] * inputs,
                    size[0].div_ceil(step[0]) * size[1].div_ceil(step[1]) * outputs,
                )
            }
            View::WeightGradient => (geometry.parameter_rows(), outputs, output_pixels),
            View::WinnersInputGradient => {
                let Window { size, padding, .. } = geometry.window;
                let squares = |axis: usize, side: usize| {
                    (side + (padding[axis] + size[axis] + 1) % 2).div_ceil(2)
                };
                let rows =
                    images * squares(0, geometry.input.height) * squares(1, geometry.input.width);
                (rows, 4 * inputs, (size[0] / 2 + 1) * (size[1] / 2 + 1) * outputs)
            }
            View::WinnersWeightGradient => (outputs, geometry.parameter_rows(), output_pixels / 4),
        };
        let winners = matches!(self.view, View::WinnersInputGradient | View::WinnersWeightGradient);
        Extent { rows, columns, depth, groups: geometry.groups, winners }
    }

    /// The view's template, how it finds A and B in memory, and which of them is a gradient.
    fn view(&self) -> (&'static str, [Operand; 2], &'static str) {
        let Self { geometry, batch, .. } = self;
        let images = |size, run| Operand {
            along_k: true,
            width: width_for(&[run]),
            size: batch.values(size),
            used: batch.span(size),
        };
        let input = images(geometry.input.size(), geometry.group_inputs());
        let output = images(geometry.output().size(), geometry.group_outputs());
        let pooled = images(geometry.output().size() / 4, geometry.group_outputs());
        let size = batch.models() * geometry.parameter_count();
        let parameters = Operand { size, used: 0..size, ..output };
        let across = |operand| Operand { along_k: false, ..operand };
        match self.view {
            View::Forward => ("views/forward.wgsl", [input, across(parameters)], ""),
            View::InputGradient if geometry.window.tap_step() != [1, 1] => {
                ("views/strided_input_gradient.wgsl", [output, parameters], "a")
            }
            View::InputGradient => ("views/input_gradient.wgsl", [output, parameters], "a"),
            View::WinnersInputGradient => {
                ("views/winners_input_gradient.wgsl", [pooled, parameters], "a")
            }
            View::WinnersWeightGradient => {
                ("views/winners_weight_gradient.wgsl", [across(pooled), across(input)], "a")
            }
            View::WeightGradient => {
                ("views/weight_gradient.wgsl", [across(input), across(output)], "b")
            }
        }
    }

    /// Plans `product.wgsl` under this tiling.
    pub fn plan(&self, kernels: &Kernels, tiling: Tiling) -> Result<Plan> {
        let (gpu, batch, planned) = (&kernels.gpu, self.batch, self.planned_extent());
        let room = (gpu.largest_buffer() / (16 * planned.blocks()).max(1)).max(1);
        let tiling = Tiling { parts: tiling.parts.min(room), ..tiling }.bounded(planned);
        let extent = self.extent(batch.images());
        let part_depth = extent.depth.div_ceil(tiling.parts).next_multiple_of(tiling.depth).max(1);
        let parts = extent.depth.div_ceil(part_depth).max(1);

        let (view, operands, gradient_operand) = self.view();
        let mut dispatch = batch
            .bind(self.dispatch.clone())?
            .part("view", view)
            .flag("winners", extent.winners)
            .flag("shuffles", matches!(tiling.schedule, Schedule::Subgroup { shuffles: true, .. }))
            .constant("WIDTH", self.width)
            .count("rows", extent.rows)
            .count("parts", parts)
            .count("part_depth", part_depth);
        let mut finish = Plan::new(gpu);
        if tiling.parts > 1 {
            let size = batch.models() * parts * extent.blocks() * 16;
            dispatch = dispatch.writes("partial_sums", &gpu.zeros(size)?, size);
            let helpers = tiling.helpers(planned, INVOCATIONS);
            finish = (dispatch.clone().noting("(adding the parts)"))
                .part("schedule", "schedules/finish.wgsl")
                .constant("INVOCATIONS", INVOCATIONS)
                .constant("HELPERS", helpers)
                .plan(gpu, extent.blocks().div_ceil(INVOCATIONS / helpers), batch.models())?;
        }
        if let Schedule::Matrix { side, lanes } = tiling.schedule {
            dispatch = (dispatch.constant("SIDE", side).constant("LANES", lanes))
                .part("gradient_operand", gradient_operand)
                .number("gradient_scale", kernels.gradient_scale);
        }
        let sums = (self.bind_operands(dispatch, gpu, operands, tiling.schedule))
            .part("schedule", tiling.template())
            .constant("INVOCATIONS", tiling.invocations())
            .constant("TILE_ROWS", tiling.rows)
            .constant("TILE_COLUMNS", tiling.columns)
            .constant("TILE_DEPTH", tiling.depth)
            .constant("BLOCKS_DOWN", tiling.blocks_down)
            .constant("BLOCKS_ACROSS", tiling.blocks_across)
            .flops(self.geometry.flops() * (batch.models() * batch.images()) as u64);
        Ok(sums.plan(gpu, extent.tiles(tiling) * parts, batch.models())?.then(finish))
    }

    fn bind_operands(
        &self,
        dispatch: Dispatch,
        gpu: &Gpu,
        [a, b]: [Operand; 2],
        schedule: Schedule,
    ) -> Dispatch {
        let [a_buffer, b_buffer] = &self.operands;
        let mirrored = matches!(schedule, Schedule::Subgroup { .. })
            && gpu.can_mirror(a_buffer, a.width)
            && gpu.can_mirror(b_buffer, b.width);
        let dispatch = (dispatch.flag("mirrored", mirrored))
            .flag("a_along_k", a.along_k)
            .flag("b_along_k", b.along_k)
            .constant("A_RUN", a.width)
            .constant("B_RUN", b.width);
        match mirrored {
            true => dispatch
                .mirrors("a", a_buffer, a.width, a.used)
                .mirrors("b", b_buffer, b.width, b.used),
            false => dispatch.reads("a", a_buffer, a.size).reads("b", b_buffer, b.size),
        }
    }
}
