//! The matrix product under every convolution: a view of the data, a schedule and a tiling.

use super::epilogue::{Access, Step};
use super::tiling::{Extent, Tiling};
use super::{Batch, Epilogue, INVOCATIONS, Kernels, Schedule, bind_window, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan, Span};
use crate::graph::{Convolution, Number, Window};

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

impl View {
    fn label(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::InputGradient => "input gradient",
            Self::WeightGradient => "weight gradient",
            Self::WinnersInputGradient => "input gradient of the winners",
            Self::WinnersWeightGradient => "weight gradient of the winners",
        }
    }
}

/// Where a product's result goes.
#[derive(Clone)]
pub(super) enum Store {
    /// There is a result for each image.
    Epilogue(Epilogue),
    /// There is one for each model, laid out like its parameters.
    Parameters(Buffer),
}

/// A product with its buffers, before its tiling is chosen.
#[derive(Clone)]
pub(crate) struct Product {
    view: View,
    geometry: Convolution,
    batch: Batch,
    /// A and B.
    operands: [Buffer; 2],
    store: Store,
}

/// How one operand lies in its buffer.
struct Operand {
    /// Whether neighbours in memory are steps of the sum.
    along_k: bool,
    /// How many of them can be loaded together.
    width: usize,
    span: Span,
}

/// Gives `common/convolution.wgsl` its constants.
pub(super) fn bind_convolution(dispatch: Dispatch, geometry: &Convolution) -> Dispatch {
    bind_window(dispatch, geometry.window, geometry.input, geometry.output())
        .constant("IN_CHANNELS", geometry.input.channels)
        .constant("OUT_CHANNELS", geometry.out_channels)
        .constant("GROUPS", geometry.groups)
        .constant("BIAS_ROWS", geometry.bias.into())
}

impl Product {
    pub(super) fn new(
        view: View,
        geometry: &Convolution,
        batch: Batch,
        operands: [&Buffer; 2],
        store: Store,
    ) -> Result<Self> {
        geometry.check()?;
        if let (Store::Epilogue(epilogue), false) = (&store, view == View::Forward) {
            epilogue.refuse_pool()?;
        }
        Ok(Self { view, geometry: *geometry, batch, operands: operands.map(Buffer::clone), store })
    }

    /// This product on buffers of its own that hold made-up values, so that it can run without the
    /// rest of its plan. Also gives those in which it stores floats.
    pub fn standing_alone(&self, gpu: &Gpu) -> Result<(Self, Vec<Buffer>)> {
        let mut alone = self.clone();
        let mut buffers = Vec::from_iter(alone.operands.iter_mut().map(|it| (it, false)));
        match &mut alone.store {
            Store::Parameters(buffer) => buffers.push((buffer, true)),
            Store::Epilogue(epilogue) => {
                buffers.extend(epilogue.steps.iter_mut().filter_map(|step| match step {
                    Step::Apply(_) => None,
                    Step::Access(
                        it,
                        Access::Load(_) | Access::LoadRepeating | Access::Store(_, Number::Bits(_)),
                    ) => Some((it, false)),
                    Step::Access(it, _) => Some((it, true)),
                }))
            }
        }
        let mut results = Vec::new();
        for (buffer, is_result) in buffers {
            *buffer = gpu.upload(&Vec::from_iter(
                (0..buffer.size()).map(|index| (index % 251) as f32 / 251.0 - 0.4),
            ))?;
            results.extend(is_result.then(|| buffer.clone()));
        }
        Ok((alone, results))
    }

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
        let inputs = geometry.group_inputs();
        let outputs = geometry.group_outputs();
        let output_pixels = images * geometry.output().pixels();
        let (rows, columns, depth) = match self.view {
            View::Forward => (output_pixels, outputs, geometry.weight_rows()),
            View::InputGradient => {
                let Window { size, padding, .. } = geometry.window;
                let step = geometry.window.tap_step();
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
        let images =
            |size, run| Operand { along_k: true, width: width_for(&[run]), span: batch.span(size) };
        let input = images(geometry.input.size(), geometry.group_inputs());
        let output = images(geometry.output().size(), geometry.group_outputs());
        let pooled = images(geometry.output().size() / 4, geometry.group_outputs());
        let parameters = Operand { span: self.parameter_count().into(), ..output };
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

    /// Over all models.
    fn parameter_count(&self) -> usize {
        self.batch.models() * self.geometry.parameter_count()
    }

    /// Plans `product.wgsl` under this tiling. With split-K, one dispatch multiplies and a second
    /// adds the splits and stores. Otherwise one does both.
    pub fn plan(&self, kernels: &Kernels, tiling: Tiling) -> Result<Plan> {
        let gpu = &kernels.gpu;
        let batch = self.batch;
        let planned = self.planned_extent();
        let room = (gpu.largest_buffer() / (16 * planned.blocks()).max(1)).max(1);
        let tiling = Tiling { splits: tiling.splits.min(room), ..tiling }.bounded(planned);
        let extent = self.extent(batch.images());
        let split_depth =
            extent.depth.div_ceil(tiling.splits).next_multiple_of(tiling.depth).max(1);
        let splits = extent.depth.div_ceil(split_depth).max(1);
        let is_split = tiling.splits > 1;

        let common = bind_convolution(
            batch.bind(Dispatch::new(self.view.label(), "product.wgsl"))?,
            &self.geometry,
        )
        .part("view", self.view().0)
        .flag("pool", matches!(&self.store, Store::Epilogue(epilogue) if epilogue.pool))
        .flag("split", is_split)
        .constant("WIDTH", self.width())
        .count("rows", extent.rows)
        .count("splits", splits)
        .count("split_depth", split_depth);
        let multiplying = self
            .bind_operands(common.clone(), kernels, tiling)
            .flag("multiplies", true)
            .flag("stores", !is_split);
        let workgroups = extent.tiles(tiling) * splits;
        if !is_split {
            return self.bind_store(multiplying)?.plan(gpu, workgroups, batch.models());
        }

        let size = batch.models() * splits * extent.blocks() * 16;
        let partial_sums = gpu.scratch(size)?;
        let helpers = tiling.helpers(planned, INVOCATIONS);
        let mut adding =
            (common.noting("(split-K sum)").flag("multiplies", false).flag("stores", true))
                .part("schedule", "schedules/split_k.wgsl")
                .constant("INVOCATIONS", INVOCATIONS)
                .constant("HELPERS", helpers)
                .reads("partial_sums", &partial_sums, size);
        if self.view == View::Forward {
            let biases = Span {
                used: batch.models() * self.geometry.out_channels,
                ..self.parameter_count().into()
            };
            adding = adding.reads("parameters", &self.operands[1], biases);
        }
        let sums = multiplying.writes("partial_sums", &partial_sums, size).plan(
            gpu,
            workgroups,
            batch.models(),
        )?;
        let workgroups = extent.blocks().div_ceil(INVOCATIONS / helpers);
        Ok(sums.then(self.bind_store(adding)?.plan(gpu, workgroups, batch.models())?))
    }

    /// How many neighbouring results it stores at once.
    fn width(&self) -> usize {
        match (&self.store, self.view) {
            (Store::Epilogue(epilogue), View::Forward) => {
                epilogue.width(self.geometry.group_outputs())
            }
            (Store::Epilogue(epilogue), _) => epilogue.width(self.geometry.group_inputs()),
            (Store::Parameters(_), View::WinnersWeightGradient) => 1,
            (Store::Parameters(_), _) => width_for(&[self.geometry.group_outputs()]),
        }
    }

    fn bind_store(&self, dispatch: Dispatch) -> Result<Dispatch> {
        let epilogue = match &self.store {
            Store::Parameters(buffer) => {
                return Ok(dispatch.writes("parameter_gradient", buffer, self.parameter_count()));
            }
            Store::Epilogue(epilogue) => epilogue,
        };
        let shape =
            if self.view == View::Forward { self.geometry.output() } else { self.geometry.input };
        epilogue.bind(
            dispatch,
            self.batch,
            if epilogue.pool { shape.size() / 4 } else { shape.size() },
        )
    }

    fn bind_operands(&self, dispatch: Dispatch, kernels: &Kernels, tiling: Tiling) -> Dispatch {
        let (_, [a, b], gradient_operand) = self.view();
        let [a_buffer, b_buffer] = &self.operands;
        let mirrored = matches!(tiling.schedule, Schedule::Subgroup { .. })
            && kernels.gpu.can_mirror(a_buffer, a.width)
            && kernels.gpu.can_mirror(b_buffer, b.width);
        let mut dispatch = (dispatch.part("schedule", tiling.template()))
            .flag("winners", self.planned_extent().winners)
            .flag("shuffles", matches!(tiling.schedule, Schedule::Subgroup { shuffles: true, .. }))
            .flag("mirrored", mirrored)
            .flag("a_along_k", a.along_k)
            .flag("b_along_k", b.along_k)
            .constant("A_RUN", a.width)
            .constant("B_RUN", b.width)
            .constant("INVOCATIONS", tiling.invocations())
            .constant("TILE_ROWS", tiling.rows)
            .constant("TILE_COLUMNS", tiling.columns)
            .constant("TILE_DEPTH", tiling.depth)
            .constant("BLOCKS_DOWN", tiling.blocks_down)
            .constant("BLOCKS_ACROSS", tiling.blocks_across)
            .flops(self.geometry.flops() * (self.batch.models() * self.batch.images()) as u64);
        if let Schedule::Matrix { side, lanes } = tiling.schedule {
            dispatch = (dispatch.constant("SIDE", side).constant("LANES", lanes))
                .part("gradient_operand", gradient_operand)
                .number("gradient_scale", kernels.gradient_scale);
        }
        if !mirrored {
            return dispatch.reads("a", a_buffer, a.span).reads("b", b_buffer, b.span);
        }
        let b_is_parameters = matches!(self.store, Store::Epilogue(_));
        let kept = kernels.kept_parameters.clone().filter(|_| b_is_parameters);
        dispatch
            .mirrors("a", a_buffer, a.width, a.span, None)
            .mirrors("b", b_buffer, b.width, b.span, kept)
    }
}
