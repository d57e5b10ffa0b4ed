//! A training set on the device, and the order in which each model sees it.

use super::stream::Stream;
use crate::data::{Dataset, shuffled};
use crate::gpu::{Buffer, Gpu, Plan};
use crate::kernel::{Batch, Clocks, Drawn, Shard};
use crate::model::{Augment, Training};
use crate::network::Pass;
use crate::{Result, Shape};

pub(super) struct Feed {
    /// All the images or, with a stream, one window of them.
    shards: Vec<Shard>,
    /// For each model and each position in the epoch, the image's place in the shards.
    order: Buffer,
    stream: Option<Stream>,
    shape: Shape,
    augment: Augment,
    pub count: usize,
}

impl Feed {
    /// For those `images` of the data, which are in rising order.
    pub fn new(
        gpu: &Gpu,
        data: &Dataset,
        images: Vec<usize>,
        training: &Training,
        models: usize,
    ) -> Result<Self> {
        let count = images.len();
        let stream =
            data.is_on_disk().then(|| Stream::new(data, &images, training.batch_size, models));
        let held = stream.as_ref().map_or(count, |stream| models * stream.window);
        let feed = Self {
            shards: shards(gpu, data, held)?,
            order: gpu.zeros(models * count)?,
            stream,
            shape: data.shape(),
            augment: training.augment,
            count,
        };
        match &feed.stream {
            Some(stream) => gpu.write(&feed.order, 0, &stream.places(models))?,
            None if count == data.count() => fill(gpu, &feed.shards, data)?,
            None => fill(gpu, &feed.shards, &data.select(images)?)?,
        }
        Ok(feed)
    }

    pub fn streams(&self) -> bool {
        self.stream.is_some()
    }

    /// Gives each model the order that its seed has for this epoch.
    pub fn shuffle(
        &mut self,
        gpu: &Gpu,
        seeds: impl Iterator<Item = u64>,
        epoch: usize,
    ) -> Result<()> {
        let orders: Vec<_> = seeds.map(|seed| order(self.count, seed, epoch)).collect();
        match &mut self.stream {
            Some(stream) => stream.follow(orders),
            None => gpu.write(&self.order, 0, &orders.concat())?,
        }
        Ok(())
    }

    /// Makes sure that the device has the step at this position of the epoch. It returns how many
    /// images it has from there on.
    pub fn supply(&mut self, gpu: &Gpu, position: usize) -> Result<usize> {
        let left = self.count - position;
        let Some(stream) = &mut self.stream else { return Ok(left) };
        if let Some(window) = stream.move_to(position)? {
            fill(gpu, &self.shards, &window)?;
        }
        Ok(left.min(stream.window - position % stream.window))
    }

    /// Draws `images` images, and repeats them over `batch`.
    pub fn plan(&self, pass: &Pass, batch: Batch, images: usize, clocks: &Clocks) -> Result<Plan> {
        let network = pass.network();
        let into = Drawn {
            shape: self.shape,
            augment: self.augment,
            period: images,
            images: &pass.images,
            originals: &pass.originals,
            labels: &pass.labels,
        };
        self.shards.iter().try_fold(Plan::new(network.gpu()), |plan, shard| {
            Ok(plan.then(network.kernels().draw(batch, shard, &self.order, clocks, into)?))
        })
    }
}

/// Room for `count` images like the data's.
fn shards(gpu: &Gpu, data: &Dataset, count: usize) -> Result<Vec<Shard>> {
    let size = data.shape().size();
    let value_bytes = data.value_bytes();
    // A shader counts a shard's values, and its labels, in 32 bits.
    let per_shard = (gpu.largest_buffer() / size.next_multiple_of(4) * 4 / value_bytes).max(1);
    let shard = |first: usize| {
        let images = per_shard.min(count - first);
        let pixels = gpu.zeros((images * size * value_bytes).div_ceil(4))?;
        Ok(Shard { first, pixels, bytes: value_bytes == 1, labels: gpu.zeros(images)? })
    };
    (0..count).step_by(per_shard).map(shard).collect()
}

fn fill(gpu: &Gpu, shards: &[Shard], data: &Dataset) -> Result<()> {
    let pixels = data.pixels()?;
    let image_bytes = data.shape().size() * data.value_bytes();
    for Shard { first, pixels: room, labels, .. } in shards {
        let count = labels.size();
        gpu.write(room, 0, &pixels.as_bytes()[first * image_bytes..][..count * image_bytes])?;
        gpu.write(labels, 0, &data.labels()?[*first..][..count])?;
    }
    Ok(())
}

/// The order in which a model with this seed sees `count` images, in the epoch counted from 0.
pub fn order(count: usize, seed: u64, epoch: usize) -> Vec<u32> {
    // Stream 0 drew the first weights.
    shuffled(count, seed, 1 + epoch as u64)
}
