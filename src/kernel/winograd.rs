//! Winograd's F(4×4, 3×3) convolution, which takes a quarter of the multiplications.
//!
//! Tiles of the images, and the filters, are each transformed to 36 *planes*. Every plane is one
//! matrix product over the channels, and a last transform takes the results back to pixels.

use super::product::{Operand, Problem, Product, Store};
use super::tiling::Extent;
use super::views::View;
use super::{Batch, Channels, Epilogue, INVOCATIONS, Kernels, width_for};
use crate::gpu::{Buffer, Dispatch, Gpu, Plan};
use crate::graph::{Channelwise, Convolution, Window};
use crate::{Result, Shape};

const TRANSFORM: &str = "ops/winograd.wgsl";
const PLANES: usize = 36;
/// A tile's side, in pixels of the result.
const TILE: usize = 4;
/// The transforms cost as much for each channel, in or out, as this many pairs of channels save.
const BREAK_EVEN: usize = 24;
/// Filters that change are transformed at every step, which a batch needs this many tiles to repay.
const FEWEST_TILES: usize = 16;

/// Images, as a transform cuts them into tiles.
#[derive(Clone, Copy)]
struct Tiled {
    /// Which of the shader's matrices they take.
    role: &'static str,
    shape: Shape,
    /// The values from one image to the next.
    size: usize,
    tiles: [usize; 2],
    /// How far above and left of the image the first tile starts.
    margin: [usize; 2],
    /// Whether each tile is turned half round. That gives an input gradient the effect of turning
    /// the filters, and so lets it share their planes with the forward pass.
    flipped: bool,
}

impl Tiled {
    fn output(shape: Shape, flipped: bool) -> Self {
        let tiles = [shape.height, shape.width].map(|side| side.div_ceil(TILE));
        Self { role: "output", shape, size: shape.size(), tiles, margin: [0; 2], flipped }
    }

    /// What these outputs are computed from.
    fn input(self, shape: Shape, margin: [usize; 2]) -> Self {
        Self { role: "input", shape, size: shape.size(), margin, ..self }
    }

    fn filters(geometry: &Convolution) -> Self {
        let shape = Shape::new(geometry.input.channels * geometry.out_channels, 3, 3);
        Self { role: "filter", size: geometry.parameter_count(), ..Self::output(shape, false) }
    }

    fn count(self) -> usize {
        self.tiles[0] * self.tiles[1]
    }

    /// One model's values in one plane.
    fn in_a_plane(self, batch: Batch) -> usize {
        batch.images() * self.count() * self.shape.channels
    }

    fn in_all_planes(self, batch: Batch) -> usize {
        batch.models() * PLANES * self.in_a_plane(batch)
    }

    /// Plans a transform, whose buffers are bound, on `width` channels at a time.
    fn plan(self, gpu: &Gpu, dispatch: Dispatch, batch: Batch, width: usize) -> Result<Plan> {
        let workgroups = (self.in_a_plane(batch) / width).div_ceil(INVOCATIONS);
        (batch.bind(dispatch)?.part("role", self.role))
            .constant("INVOCATIONS", INVOCATIONS)
            .constant("WIDTH", width)
            .count("flipped", self.flipped.into())
            .count("height", self.shape.height)
            .count("width", self.shape.width)
            .count("channels", self.shape.channels)
            .count("image_size", self.size)
            .count("plane_size", self.in_a_plane(batch))
            .count("tiles", self.count())
            .count("tiles_across", self.tiles[1])
            .count("margin_top", self.margin[0])
            .count("margin_left", self.margin[1])
            .plan(gpu, workgroups, batch.models())
    }
}

/// The 36 products of one of a convolution's passes.
#[derive(Clone, Copy)]
struct Planes {
    view: View,
    geometry: Convolution,
}

impl Planes {
    /// The images that the filters slide over, and those that they give.
    fn sides(self) -> [Tiled; 2] {
        let Convolution { input, window: Window { padding: [top, left, ..], .. }, .. } =
            self.geometry;
        if self.view == View::InputGradient {
            let to = Tiled::output(input, true);
            return [to.input(self.geometry.output(), [2 - top, 2 - left]), to];
        }
        let to = Tiled::output(self.geometry.output(), false);
        [to.input(input, [top, left]), to]
    }
}

impl Problem for Planes {
    fn label(&self) -> &'static str {
        match self.view {
            View::Forward => "Winograd forward",
            View::InputGradient => "Winograd input gradient",
            _ => "Winograd weight gradient",
        }
    }

    fn key(&self, images: usize) -> String {
        let Extent { rows, columns, depth, .. } = self.extent(images);
        format!("Winograd {:?} {rows}×{depth} → {columns}", self.view)
    }

    fn extent(&self, images: usize) -> Extent {
        let [from, to] = self.sides();
        let mut rows = images * to.count();
        let mut depth = from.shape.channels;
        if self.view == View::WeightGradient {
            std::mem::swap(&mut rows, &mut depth);
        }
        Extent { rows, columns: to.shape.channels, depth, groups: PLANES, winners: false }
    }

    fn operands(&self, batch: Batch) -> [Operand; 2] {
        let operand = |tiled: Tiled, batch, along_k| Operand {
            along_k,
            width: 4,
            span: tiled.in_all_planes(batch).into(),
            is_fixed: tiled.role == "filter",
            has_gaps: false,
            has_ones: false,
        };
        let [from, to] = self.sides();
        if self.view == View::WeightGradient {
            return [operand(from, batch, false), operand(to, batch, false)];
        }
        let filters = Tiled::filters(&self.geometry);
        let is_transposed = self.view == View::InputGradient;
        [operand(from, batch, true), operand(filters, batch.for_models(), is_transposed)]
    }

    fn result(&self, images: usize) -> (usize, usize) {
        let Extent { rows, columns, .. } = self.extent(images);
        (PLANES * rows * columns, columns)
    }

    fn flops(&self) -> u64 {
        self.geometry.flops()
    }

    fn bind(&self, dispatch: Dispatch) -> Dispatch {
        let Extent { columns, depth, .. } = self.extent(1);
        (dispatch.part("view", "views/winograd.wgsl"))
            .flag("sums_tiles", self.view == View::WeightGradient)
            .constant("DEPTH", depth)
            .constant("COLUMNS", columns)
    }
}

impl Kernels {
    /// Whether this pass of a convolution is faster by Winograd's algorithm.
    pub(super) fn takes_winograd(&self, view: View, geometry: &Convolution, batch: Batch) -> bool {
        let Convolution { input, out_channels, window, groups, .. } = *geometry;
        let applies = (Window { padding: [0; 4], ..window }) == Window::square(3)
            && window.padding.iter().all(|&it| it <= 2)
            && groups == 1
            && width_for(&[input.channels, out_channels]) == 4;
        if !(applies && self.winograd && self.has_software_products()) {
            return false;
        }
        let sides = Planes { view, geometry: *geometry }.sides();
        let tiles = sides[1].count();
        let are_kept = self.kept_parameters.is_some() && view != View::WeightGradient;
        let are_half_full = 2 * sides[1].shape.pixels() >= TILE * TILE * tiles;
        let pays = input.channels * out_channels >= BREAK_EVEN * (input.channels + out_channels)
            && are_half_full
            && (are_kept || batch.planned() * tiles >= FEWEST_TILES);
        // The number of models plays no part, so that a model's bits don't depend on its company.
        let sizes = sides.map(|it| it.in_all_planes(Batch::of(batch.planned())));
        let filters = Tiled::filters(geometry).in_all_planes(Batch::of(1));
        pays && sizes.into_iter().fold(filters, usize::max) <= self.gpu.largest_buffer()
    }

    /// A convolution, or its input gradient.
    pub(super) fn winograd(
        &self,
        view: View,
        geometry: &Convolution,
        batch: Batch,
        [input, parameters]: [&Buffer; 2],
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        let problem = Planes { view, geometry: *geometry };
        let [from, to] = problem.sides();
        let label = problem.label();
        let mut plan = Plan::new(&self.gpu);
        let filters = self.filter_planes(label, geometry, batch, parameters, &mut plan)?;
        let tiles = self.gpu.scratch(from.in_all_planes(batch))?;
        plan.append(self.transform(label, from, batch, input, &tiles)?);
        let sums = self.gpu.scratch(to.in_all_planes(batch))?;
        let store = Store::Whole(sums.clone());
        plan.append(self.product(Product::new(problem, batch, [&tiles, &filters], store))?);
        let biases = (geometry.bias && view == View::Forward)
            .then_some((parameters, geometry.parameter_count()));
        Ok(plan.then(self.transform_back(label, to, batch, &sums, biases, epilogue)?))
    }

    /// The transpose of the forward pass, as a function of the filters.
    pub(super) fn winograd_weight_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        [input, output_gradient]: [&Buffer; 2],
        parameter_gradient: &Buffer,
    ) -> Result<Plan> {
        let problem = Planes { view: View::WeightGradient, geometry: *geometry };
        let [from, to] = problem.sides();
        let label = problem.label();
        let filters = Tiled::filters(geometry);
        let models = batch.for_models();
        let inputs = self.gpu.scratch(from.in_all_planes(batch))?;
        let gradients = self.gpu.scratch(to.in_all_planes(batch))?;
        let sums = self.gpu.scratch(filters.in_all_planes(models))?;
        let store = Store::Whole(sums.clone());
        let mut plan = (self.transform(label, from, batch, input, &inputs)?)
            .then(self.transform(label, to, batch, output_gradient, &gradients)?)
            .then(self.product(Product::new(problem, batch, [&inputs, &gradients], store))?);

        let channels = geometry.out_channels;
        let bias_gradient = self.gpu.scratch(models.values(channels))?;
        if geometry.bias {
            let inputs = vec![output_gradient];
            let work = Channels { operation: Channelwise::Sum, channels, size: to.size, inputs };
            plan.append(self.sum_channels(&work, batch, &bias_gradient)?);
        }
        let biases = geometry.bias.then_some((&bias_gradient, channels));
        let epilogue = Epilogue::storing(parameter_gradient);
        Ok(plan.then(self.transform_back(label, filters, models, &sums, biases, &epilogue)?))
    }

    /// Filters that never change are transformed once. Others are in every run of `plan`.
    fn filter_planes(
        &self,
        label: &'static str,
        geometry: &Convolution,
        batch: Batch,
        parameters: &Buffer,
        plan: &mut Plan,
    ) -> Result<Buffer> {
        let filters = Tiled::filters(geometry);
        let models = batch.for_models();
        let size = filters.in_all_planes(models);
        if let Some(kept) = &self.kept_parameters {
            let source = parameters.clone();
            let planes = self.gpu.computed(size, move |gpu, planes| {
                Self::new(gpu).transform(label, filters, models, &source, planes)
            })?;
            return Ok(kept.derived(parameters, planes));
        }
        let planes = self.gpu.scratch(size)?;
        plan.append(self.transform(label, filters, models, parameters, &planes)?);
        Ok(planes)
    }

    fn transform(
        &self,
        label: &str,
        tiled: Tiled,
        batch: Batch,
        images: &Buffer,
        planes: &Buffer,
    ) -> Result<Plan> {
        let dispatch = Dispatch::new(format!("{label} ({} to planes)", tiled.role), TRANSFORM)
            .flag("to_planes", true)
            .writes("planes", planes, tiled.in_all_planes(batch));
        let dispatch = self.bind_readable(dispatch, "input", images, 4, batch.span(tiled.size));
        tiled.plan(&self.gpu, dispatch, batch, 4)
    }

    /// `biases` is a buffer, and how many values it has for each model. The last of them are added to
    /// an image's channels, or follow the filters.
    fn transform_back(
        &self,
        label: &str,
        tiled: Tiled,
        batch: Batch,
        planes: &Buffer,
        biases: Option<(&Buffer, usize)>,
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        epilogue.refuse_pool()?;
        let width = epilogue.width(tiled.shape.channels);
        let mut dispatch = Dispatch::new(format!("{label} (from planes)"), TRANSFORM)
            .flag("to_planes", false)
            .flag("biases", biases.is_some());
        if let Some((buffer, span)) = biases {
            dispatch =
                dispatch.count("biases_span", span).reads("biases", buffer, batch.models() * span);
        }
        let dispatch =
            self.bind_readable(dispatch, "input", planes, width, tiled.in_all_planes(batch));
        tiled.plan(
            &self.gpu,
            epilogue.bind(self, dispatch, batch, tiled.size, width)?,
            batch,
            width,
        )
    }
}
