//! Drawing a batch from a data set that stays on the device.

use super::{Batch, Clocks, Kernels, Purpose, Step, width_for};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan, Span};
use crate::model::Augment;
use crate::{Result, Shape};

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
    /// The shape of one image.
    pub shape: Shape,
    /// What happens to each on the way.
    pub augment: Augment,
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
        let Drawn { shape, augment, period, .. } = into;
        let size = shape.size();
        let held = shard.labels.size();
        let total = order.size() / batch.models().max(1);
        ensure!(period > 0 && total > 0, Mismatch, "draw: there is no image to draw");
        let pixel_words = if shard.bytes { (held * size).div_ceil(4) } else { held * size };
        // Of a buffer with this many words for this many images, it reads those that it draws.
        let drawn = |words: usize, images: usize| Span {
            used: words * batch.models() * period / images,
            ..words.into()
        };
        let augments = augment != Augment::default();
        let dispatch = Dispatch::new("draw", "ops/draw.wgsl").flag("augments", augments);
        let dispatch = match augments {
            true => {
                bind_augment(clocks.random(Purpose::Augment).bind(dispatch, batch), augment, shape)
            }
            false => clocks.bind(dispatch, batch.models()),
        };
        let dispatch = dispatch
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
        // A shift or a flip breaks up the runs of four.
        let width = if augments { 1 } else { width_for(&[size]) };
        let step = Step::Draw { shape, bytes: shard.bytes, augment };
        self.checked(step, self.for_each(dispatch, batch, size, width))
    }
}

fn bind_augment(dispatch: Dispatch, augment: Augment, shape: Shape) -> Dispatch {
    let [pad_down, pad_across] = augment.padding(shape);
    let [patch_height, patch_width] = augment.patch(shape);
    dispatch
        .constant("ROWS", shape.height)
        .constant("COLUMNS", shape.width)
        .constant("PAD_DOWN", pad_down)
        .constant("PAD_ACROSS", pad_across)
        .constant("PATCH_ROWS", patch_height)
        .constant("PATCH_COLUMNS", patch_width)
        .constant("MIRRORINGS", 1 + usize::from(augment.flip))
}
