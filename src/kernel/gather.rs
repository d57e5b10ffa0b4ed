//! Drawing a batch from a data set that stays on the device.

use super::{Batch, Clocks, Kernels, Step, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};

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
pub struct Gathered<'a> {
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
    pub(crate) fn gather(
        &self,
        batch: Batch,
        shard: &Shard,
        order: &Buffer,
        clocks: &Clocks,
        into: Gathered,
    ) -> Result<Plan> {
        let Gathered { size, period, .. } = into;
        let (held, total) = (shard.labels.size(), order.size() / batch.models().max(1));
        ensure!(period > 0 && total > 0, Mismatch, "gather: there is no image to draw");
        let pixel_words = if shard.bytes { (held * size).div_ceil(4) } else { held * size };
        let dispatch = clocks
            .bind(Dispatch::new("gather", "ops/gather.wgsl"), batch.models())
            .flag("bytes", shard.bytes)
            .count("period", period)
            .count("total", total)
            .count("shard_first", shard.first)
            .count("shard_images", held)
            .reads("order", order, batch.models() * total)
            .reads("shard_pixels", &shard.pixels, pixel_words)
            .reads("shard_labels", &shard.labels, held)
            .writes("originals", into.originals, batch.values(size))
            .writes("images", into.images, batch.values(size))
            .writes("labels", into.labels, batch.values(1));
        self.checked(
            Step::Gather { size, bytes: shard.bytes },
            self.for_each(dispatch, batch, size, width_for(&[size])),
        )
    }
}
