//! The matrix product under every convolution and attention: a view of the data, a schedule and a
//! tiling.

use std::sync::Arc;

use super::epilogue::Step;
use super::tiling::{Extent, Tiling};
use super::views::{View, Viewed};
use super::{Batch, Epilogue, INVOCATIONS, Kernels, Schedule, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan, Span};
use crate::graph::Convolution;

/// What is multiplied, whatever the buffers and the tiling.
pub(super) trait Problem: Send + Sync {
    fn label(&self) -> &'static str;
    /// Names it in a table of tuned tilings.
    fn key(&self, images: usize) -> String;
    /// The size of one group's product, for one model.
    fn extent(&self, images: usize) -> Extent;
    fn operands(&self, batch: Batch) -> [Operand; 2];
    /// The results for one image or, in a batch of this size, for one model, and how many of them are
    /// neighbours in a row.
    fn result(&self, images: usize) -> (usize, usize);
    /// How many biases follow B, if the results take them.
    fn biases(&self) -> Option<usize> {
        None
    }
    /// For one image.
    fn flops(&self) -> u64;
    /// The operand that `f16` must scale into its range: `a`, `b` or neither.
    fn gradient_operand(&self) -> &'static str {
        ""
    }
    /// Names its template under `shaders/views`, and gives that its constants.
    fn bind(&self, dispatch: Dispatch) -> Dispatch;
}

/// Where a product's result goes.
#[derive(Clone)]
pub(super) enum Store {
    /// There is a result for each image.
    Epilogue(Epilogue),
    /// There is one for each model, such as the gradient of its parameters, and it is stored as it is.
    Whole(Buffer),
}

/// A product with its buffers, before its tiling is chosen.
#[derive(Clone)]
pub(crate) struct Product {
    problem: Arc<dyn Problem>,
    batch: Batch,
    /// A and B.
    operands: [Buffer; 2],
    store: Store,
}

/// How one operand lies in its buffer.
pub(super) struct Operand {
    /// Whether neighbours in memory are steps of the sum.
    pub along_k: bool,
    /// How many of them can be loaded together.
    pub width: usize,
    pub span: Span,
    /// Whether only training changes it.
    pub is_fixed: bool,
    /// Whether some of its elements lie nowhere in memory, as padding doesn't.
    pub has_gaps: bool,
    /// Whether some of those are the ones that a bias multiplies. The others are zeros.
    pub has_ones: bool,
}

impl Product {
    pub(super) fn new(
        problem: impl Problem + 'static,
        batch: Batch,
        operands: [&Buffer; 2],
        store: Store,
    ) -> Self {
        Self { problem: Arc::new(problem), batch, operands: operands.map(Buffer::clone), store }
    }

    pub(super) fn of_convolution(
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
        Ok(Self::new(Viewed { view, geometry: *geometry }, batch, operands, store))
    }

    /// This product on buffers of its own that hold made-up values, so that it can run without the
    /// rest of its plan. Also gives those in which it stores floats.
    pub fn standing_alone(&self, gpu: &Gpu) -> Result<(Self, Vec<Buffer>)> {
        let mut alone = self.clone();
        let mut buffers = Vec::from_iter(alone.operands.iter_mut().map(|it| (it, false)));
        match &mut alone.store {
            Store::Whole(buffer) => buffers.push((buffer, true)),
            Store::Epilogue(epilogue) => {
                buffers.extend(epilogue.steps.iter_mut().filter_map(|step| match step {
                    Step::Apply(_) => None,
                    Step::Access(it, access) => Some((it, access.stores_floats())),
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
        self.problem.key(self.batch.planned())
    }

    /// The size that its tiling is chosen for.
    pub fn planned_extent(&self) -> Extent {
        self.problem.extent(self.batch.planned())
    }

    /// Plans `product.wgsl` under this tiling. With split-K, one dispatch multiplies and a second
    /// adds the splits and stores. Otherwise one does both.
    pub fn plan(&self, kernels: &Kernels, tiling: Tiling) -> Result<Plan> {
        let gpu = &kernels.gpu;
        let batch = self.batch;
        let planned = self.planned_extent();
        let room = (gpu.largest_buffer() / (16 * planned.blocks()).max(1)).max(1);
        let tiling = Tiling { splits: tiling.splits.min(room), ..tiling }.bounded(planned);
        let extent = self.problem.extent(batch.images());
        let split_depth =
            extent.depth.div_ceil(tiling.splits).next_multiple_of(tiling.depth).max(1);
        let splits = extent.depth.div_ceil(split_depth).max(1);
        let is_split = tiling.splits > 1;

        let dispatch = batch.bind(Dispatch::new(self.problem.label(), "product.wgsl"))?;
        let common = (self.problem.bind(dispatch))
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
            return self.bind_store(multiplying, kernels)?.plan(gpu, workgroups, batch.models());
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
        if let Some(biases) = self.problem.biases() {
            let [_, parameters] = self.problem.operands(batch);
            let span = Span { used: batch.models() * biases, ..parameters.span };
            adding = adding.reads("parameters", &self.operands[1], span);
        }
        let sums = multiplying.writes("partial_sums", &partial_sums, size).plan(
            gpu,
            workgroups,
            batch.models(),
        )?;
        let workgroups = extent.blocks().div_ceil(INVOCATIONS / helpers);
        Ok(sums.then(self.bind_store(adding, kernels)?.plan(gpu, workgroups, batch.models())?))
    }

    /// How many neighbouring results it stores at once.
    fn width(&self) -> usize {
        let (_, run) = self.problem.result(self.batch.images());
        match &self.store {
            Store::Epilogue(epilogue) => epilogue.width(run),
            Store::Whole(_) => width_for(&[run]),
        }
    }

    fn bind_store(&self, dispatch: Dispatch, kernels: &Kernels) -> Result<Dispatch> {
        let (size, _) = self.problem.result(self.batch.images());
        match &self.store {
            Store::Whole(buffer) => {
                Ok(dispatch.writes("result", buffer, self.batch.models() * size))
            }
            Store::Epilogue(epilogue) => {
                let size = if epilogue.pool { size / 4 } else { size };
                epilogue.bind(kernels, dispatch, self.batch, size, self.width())
            }
        }
    }

    fn bind_operands(&self, dispatch: Dispatch, kernels: &Kernels, tiling: Tiling) -> Dispatch {
        let [a, b] = self.problem.operands(self.batch);
        // Any number of images then fills its last stage too, so a short batch compiles nothing.
        let whole_stages =
            self.batch.images() > 0 && self.problem.extent(1).depth.is_multiple_of(tiling.depth);
        let mut dispatch = (dispatch.part("schedule", tiling.template()))
            .flag("winners", self.planned_extent().winners)
            .flag("shuffles", matches!(tiling.schedule, Schedule::Subgroup { shuffles: true, .. }))
            .flag("a_along_k", a.along_k)
            .flag("b_along_k", b.along_k)
            .flag("a_has_gaps", a.has_gaps)
            .flag("b_has_gaps", b.has_gaps)
            .flag("a_has_ones", a.has_ones)
            .flag("b_has_ones", b.has_ones)
            .flag("deferred", tiling.deferred)
            .flag("whole_stages", whole_stages)
            .constant("A_RUN", a.width)
            .constant("B_RUN", b.width)
            .constant("INVOCATIONS", tiling.invocations())
            .constant("TILE_ROWS", tiling.rows)
            .constant("TILE_COLUMNS", tiling.columns)
            .constant("TILE_DEPTH", tiling.depth)
            .constant("BLOCKS_DOWN", tiling.blocks_down)
            .constant("BLOCKS_ACROSS", tiling.blocks_across)
            .flops(self.problem.flops() * (self.batch.models() * self.batch.images()) as u64);
        if let Schedule::Matrix { side, lanes } = tiling.schedule {
            dispatch = (dispatch.constant("SIDE", side).constant("LANES", lanes))
                .part("gradient_operand", self.problem.gradient_operand())
                .number("gradient_scale", kernels.gradient_scale);
        }
        let named = ["a", "b"].into_iter().zip([a, b]).zip(&self.operands);
        named.fold(dispatch, |dispatch, ((name, it), buffer)| match it.is_fixed {
            true => kernels.bind_parameters(dispatch, name, buffer, it.width, it.span),
            false => kernels.bind_readable(dispatch, name, buffer, it.width, it.span),
        })
    }
}
