//! Depthwise convolution. It does little arithmetic for each load, so a matrix product would waste
//! most of its tiles.

use std::collections::BTreeMap;

use super::{Batch, Epilogue, Kernels, bind_window};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan, Record, Setting};
use crate::graph::{Convolution, Window};

/// The shader spells out a row of taps, so a wider window would be slow to compile.
const WIDEST_WINDOW: usize = 32;
/// The most pixels in a tile. A GPU needs more invocations, and has fewer registers for each.
const SOFTWARE_TILE: usize = 8;
const GPU_TILE: usize = 4;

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
        // Backward, every tile must meet the stride in the same phase.
        let unit = if backward { geometry.window.stride[1] } else { 1 };
        let most = if self.is_software_schedule() { SOFTWARE_TILE } else { GPU_TILE };
        let tiles = to.width.div_ceil(most / unit * unit);
        let tile = to.width.div_ceil(tiles).next_multiple_of(unit);
        let (margin, sources) = sources(geometry.window, backward, tile);

        let label = if backward { "depthwise input gradient" } else { "depthwise forward" };
        let dispatch = Dispatch::new(label, "ops/depthwise.wgsl");
        let dispatch = bind_window(dispatch, geometry.window, geometry.input, geometry.output())
            .constant("CHANNELS", to.channels)
            .constant("BIAS_ROWS", geometry.bias.into())
            .constant("TILE", tile)
            .constant("MARGIN", margin)
            .flag("backward", backward)
            .list("sources", sources)
            .flops(geometry.flops() * (batch.models() * batch.images()) as u64);
        let width = epilogue.width(to.channels);
        let buffers = vec![
            ("input", input, batch.span(from.size()), false),
            ("parameters", parameters, (batch.models() * geometry.parameter_count()).into(), true),
        ];
        let dispatch =
            epilogue.bind(self.bind_readable(dispatch, width, buffers), batch, to.size())?;
        self.for_each(dispatch, batch, to.height * to.width.div_ceil(tile) * to.channels, width)
    }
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
