//! A training set on the device, and the order in which each model sees it.

use crate::data::{Dataset, Pixels, shuffled};
use crate::gpu::{Buffer, Gpu, Plan};
use crate::kernel::{Batch, Clocks, Drawn, Shard};
use crate::model::Augment;
use crate::network::Pass;
use crate::{Result, Shape};

pub(super) struct Feed {
    shards: Vec<Shard>,
    order: Buffer,
    shape: Shape,
    augment: Augment,
    pub count: usize,
}

impl Feed {
    pub fn new(gpu: &Gpu, data: &Dataset, augment: Augment, models: usize) -> Result<Self> {
        let size = data.shape().size();
        let count = data.count();
        let (pixels, value_bytes) = match data.pixels() {
            Pixels::Bytes(bytes) => (&bytes[..], 1),
            Pixels::Floats(floats) => (bytemuck::cast_slice(floats), 4),
        };
        // A shader counts a shard's values, and its labels, in 32 bits.
        let per_shard = (gpu.largest_buffer() / size.next_multiple_of(4) * 4 / value_bytes).max(1);
        let shards =
            pixels.chunks(per_shard * size * value_bytes).zip(data.labels()?.chunks(per_shard));
        let shards = shards.enumerate().map(|(index, (pixels, labels))| {
            let pixels = gpu.upload(pixels)?;
            let labels = gpu.upload(labels)?;
            Ok(Shard { first: index * per_shard, pixels, bytes: value_bytes == 1, labels })
        });
        Ok(Self {
            shards: shards.collect::<Result<_>>()?,
            order: gpu.zeros(models * count)?,
            shape: data.shape(),
            augment,
            count,
        })
    }

    /// Gives each model the order that its seed has for this epoch.
    pub fn shuffle(&self, gpu: &Gpu, seeds: impl Iterator<Item = u64>, epoch: usize) -> Result<()> {
        for (model, seed) in seeds.enumerate() {
            gpu.write(&self.order, model * self.count, &order(self.count, seed, epoch))?;
        }
        Ok(())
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

/// The order in which a model with this seed sees `count` images, in the epoch counted from 0.
pub fn order(count: usize, seed: u64, epoch: usize) -> Vec<u32> {
    // Stream 0 drew the first weights.
    shuffled(count, seed, 1 + epoch as u64)
}
