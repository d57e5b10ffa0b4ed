//! Depthwise convolution. It does little arithmetic for each load, so a matrix product would waste
//! most of its tiles.

use std::collections::BTreeMap;

use super::{Batch, Epilogue, INVOCATIONS, Kernels, bind_window, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan, Record, Setting};
use crate::graph::{Convolution, Reduction, Rows, Window};

/// The shader spells out a row of taps, so a wider window would be slow to compile.
const WIDEST_WINDOW: usize = 32;
/// The most pixels in a tile. A GPU needs more invocations, and has fewer registers for each.
const SOFTWARE_TILE: usize = 8;
const GPU_TILE: usize = 4;
/// The tiles that an invocation sums over, for a weight gradient.
const SOFTWARE_TURNS: usize = 256;
const GPU_TURNS: usize = 16;

pub(super) fn suits(geometry: &Convolution) -> bool {
    let Window { size, stride, .. } = geometry.window;
    geometry.is_depthwise() && size[1] <= WIDEST_WINDOW && stride[1] <= GPU_TILE
}

impl Kernels {
    /// The convolution or, `backward`, its input gradient.
    pub(super) fn depthwise(
        &self,
        geometry: &Convolution,
        backward: bool,
        batch: Batch,
        [input, parameters]: [&Buffer; 2],
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        epilogue.refuse_pool()?;
        let mut shapes = [geometry.input, geometry.output()];
        shapes.rotate_left(backward.into());
        let [from, to] = shapes;
        let tile = self.tile_width(geometry, backward);
        let label = if backward { "depthwise input gradient" } else { "depthwise forward" };
        let dispatch = Dispatch::new(label, "ops/depthwise.wgsl").flag("backward", backward);
        let dispatch = bind_tiles(dispatch, geometry, batch, backward, tile);
        let width = epilogue.width(to.channels);
        let span = batch.models() * geometry.parameter_count();
        let dispatch = self.bind_readable(dispatch, "input", input, width, batch.span(from.size()));
        let dispatch = self.bind_parameters(dispatch, "parameters", parameters, width, span);
        let dispatch = epilogue.bind(self, dispatch, batch, to.size(), width)?;
        self.for_each(dispatch, batch, to.height * to.width.div_ceil(tile) * to.channels, width)
    }

    /// The gradient of the filters and biases, summed over the batch.
    pub(super) fn depthwise_weight_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        [input, output_gradient]: [&Buffer; 2],
        parameter_gradient: &Buffer,
    ) -> Result<Plan> {
        let output = geometry.output();
        let parameters = geometry.parameter_count();
        let tile = self.tile_width(geometry, false);
        let tiles = batch.planned() * output.height * output.width.div_ceil(tile);
        let turns = if self.is_software_schedule() { SOFTWARE_TURNS } else { GPU_TURNS };
        let shares = tiles.div_ceil(turns).min(self.gpu.largest_buffer() / parameters).max(1);
        let size = batch.models() * shares * parameters;
        let partial_sums = self.gpu.scratch(size)?;

        let width = width_for(&[output.channels]);
        let dispatch =
            Dispatch::new("depthwise weight gradient", "ops/depthwise_weight_gradient.wgsl");
        let dispatch = (batch.bind(bind_tiles(dispatch, geometry, batch, false, tile))?)
            .constant("INVOCATIONS", INVOCATIONS)
            .constant("WIDTH", width)
            .constant("SHARES", shares)
            .writes("partial_sums", &partial_sums, size);
        let [input_span, output_span] = [geometry.input, output].map(|it| batch.span(it.size()));
        let dispatch = self.bind_readable(dispatch, "input", input, width, input_span);
        let dispatch =
            self.bind_readable(dispatch, "output_gradient", output_gradient, width, output_span);
        let invocations = shares * geometry.window.size[0] * output.channels / width;
        let sums = dispatch.plan(&self.gpu, invocations.div_ceil(INVOCATIONS), batch.models())?;
        Ok(sums.then(self.reduce(
            Reduction::Sum,
            &Rows::new([(shares, true), (parameters, false)]),
            batch.for_models(),
            &[&partial_sums],
            &Epilogue::storing(parameter_gradient),
        )?))
    }

    /// The pixels in a tile of the output or, `backward`, of the input. A row's tiles are about even.
    fn tile_width(&self, geometry: &Convolution, backward: bool) -> usize {
        // Backward, every tile must meet the stride in the same phase.
        let unit = if backward { geometry.window.stride[1] } else { 1 };
        let width = if backward { geometry.input.width } else { geometry.output().width };
        let most = if self.is_software_schedule() { SOFTWARE_TILE } else { GPU_TILE };
        width.div_ceil(width.div_ceil(most / unit * unit)).next_multiple_of(unit)
    }
}

/// The options that both shaders take.
fn bind_tiles(
    dispatch: Dispatch,
    geometry: &Convolution,
    batch: Batch,
    backward: bool,
    tile: usize,
) -> Dispatch {
    let (margin, sources) = sources(geometry.window, backward, tile);
    bind_window(dispatch, geometry.window, geometry.input, geometry.output())
        .constant("CHANNELS", geometry.out_channels)
        .constant("BIAS_ROWS", geometry.bias.into())
        .constant("TILE", tile)
        .constant("MARGIN", margin)
        .list("sources", sources)
        .flops(geometry.flops() * (batch.models() * batch.images()) as u64)
}

/// How many columns a tile reaches to the left of its own, and each column that it reads, with the
/// pixels and taps that take it.
fn sources(window: Window, backward: bool, tile: usize) -> (usize, Vec<Record>) {
    let stride = window.stride[1] as isize;
    let mut columns = BTreeMap::<isize, Vec<Record>>::new();
    for pixel in 0..tile {
        for tap in 0..window.size[1] {
            let reach = (tap * window.dilation[1]) as isize - window.padding[1] as isize;
            let column = match pixel as isize {
                pixel if !backward => pixel * stride + reach,
                pixel if (pixel - reach) % stride == 0 => (pixel - reach) / stride,
                _ => continue,
            };
            columns
                .entry(column)
                .or_default()
                .push(vec![("pixel", pixel.into()), ("tap", tap.into())]);
        }
    }
    let leftmost = columns.keys().copied().fold(0, isize::min);
    let record = |(column, terms): (isize, _)| {
        vec![("column", column.abs_diff(leftmost).into()), ("terms", Setting::List(terms))]
    };
    (leftmost.unsigned_abs(), columns.into_iter().map(record).collect())
}
