//! Drawing a batch from a data set that stays on the device.

use super::{Batch, Clocks, Kernels, Step, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan, Span};

/// A run of a data set's images, small enough for one buffer.
#[derive(Clone, Debug)]
pub struct Shard {
    /// The place of its first image in the data set.
    pub first: usize,
    /// `[images][height][width][channels]`.
    pub pixels: Buffer,
    /// Whether the pixels are bytes, with 255 for 1, rather than `f32`.
    pub bytes: bool,
    /// A `u32` for each image.
    pub labels: Buffer,
}

/// Where drawn images go.
#[derive(Clone, Copy, Debug)]
pub struct Drawn<'a> {
    /// The values in one image.
    pub size: usize,
    /// How many images are drawn. A longer batch gets the same ones again.
    pub period: usize,
    /// Gets the images.
    pub images: &'a Buffer,
    /// Gets them too, as the centres for attacks and noise.
    pub originals: &'a Buffer,
    /// Gets their labels.
    pub labels: &'a Buffer,
}

impl Kernels {
    /// Copies out the images that `order`, a `[models][total]` list of `u32` indices, names from
    /// each clock's position on. Those in other shards are left for the calls on those.
    pub(crate) fn draw(
        &self,
        batch: Batch,
        shard: &Shard,
        order: &Buffer,
        clocks: &Clocks,
        into: Drawn,
    ) -> Result<Plan> {
        let Drawn { size, period, .. } = into;
        let held = shard.labels.size();
        let total = order.size() / batch.models().max(1);
        ensure!(period > 0 && total > 0, Mismatch, "draw: there is no image to draw");
        let pixel_words = if shard.bytes { (held * size).div_ceil(4) } else { held * size };
        // Of a buffer with this many words for this many images, it reads those that it draws.
        let drawn = |words: usize, images: usize| Span {
            used: words * batch.models() * period / images,
            ..words.into()
        };
        let dispatch = clocks
            .bind(Dispatch::new("draw", "ops/draw.wgsl"), batch.models())
            .flag("bytes", shard.bytes)
            .count("period", period)
            .count("total", total)
            .count("shard_first", shard.first)
            .count("shard_images", held)
            .reads("order", order, drawn(batch.models() * total, batch.models() * total))
            .reads("shard_pixels", &shard.pixels, drawn(pixel_words, held))
            .reads("shard_labels", &shard.labels, drawn(held, held))
            .writes("originals", into.originals, batch.span(size))
            .writes("images", into.images, batch.span(size))
            .writes("labels", into.labels, batch.span(1));
        self.checked(
            Step::Draw { size, bytes: shard.bytes },
            self.for_each(dispatch, batch, size, width_for(&[size])),
        )
    }
}
