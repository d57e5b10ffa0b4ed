//! How many images to take at once: from the plan's peak memory, and then from what the device gives.

use super::{Gradients, Mode, Network, Pass};
use crate::error::ensure;
use crate::gpu::{Gpu, SUBMISSION_FLOPS};
use crate::graph::{Scope, Wanted};
use crate::kernel::{Clock, Clocks};
use crate::{Error, Result};

/// More images than this make no adapter faster.
const MOST_IMAGES: usize = 2000;
/// What a batch may add to the peak memory. This fills a large GPU's multiprocessors, and leaves a
/// small GPU room.
const GPU_BUDGET: usize = 1 << 30;
/// A CPU gains nothing from a batch that outgrows its caches, unless the weights do too. Then the batch
/// may take as much as they do, so that each weight that is loaded serves more images.
const SOFTWARE_BUDGET: usize = 48 << 20;

impl Network {
    /// How many of `images` to take at once, in a pass with these gradients: as many as `stated`, or
    /// else as suit the adapter, and never more than its buffers hold.
    pub fn batch_size(
        &self,
        images: usize,
        stated: Option<usize>,
        wanted: Wanted,
    ) -> Result<usize> {
        ensure!(stated != Some(0), Setting, "the batch size must be at least 1");
        let mut size =
            stated.unwrap_or(MOST_IMAGES).min(self.most_images() / self.models).min(images).max(1);
        if stated.is_some() || size == 1 {
            return Ok(size);
        }
        let least = self.peak_bytes(1, wanted)?;
        let budget = match self.gpu().adapter().software {
            true => least.clamp(SOFTWARE_BUDGET, GPU_BUDGET),
            false => GPU_BUDGET,
        };
        loop {
            let added = self.peak_bytes(size, wanted)?.saturating_sub(least);
            if added <= budget {
                // Even batches keep the last from being nearly empty.
                return Ok(images.div_ceil(images.div_ceil(size)));
            }
            size = (size * budget / added).max(1);
        }
    }

    /// The peak memory of a forward pass on this many images for each model, and of a backward pass
    /// for these gradients. The parameters count too. Finding it allocates nothing.
    pub fn peak_bytes(&self, images: usize, wanted: Wanted) -> Result<usize> {
        let network = Self { kernels: self.kernels.without_device(), ..self.clone() };
        let pass = Pass::new(&network, images, wanted)?;
        let gradients = network.zeros_like_parameters()?;
        let gradients = Gradients {
            images: wanted.images,
            parameters: wanted.parameters.then_some(&gradients),
        };
        let clocks = Clocks::new(network.gpu(), &vec![Clock::default(); self.models])?;
        let mode = if pass.graph().mixes_images() { Mode::Training(&clocks) } else { Mode::Search };
        let forward = pass.forward(pass.batch(), mode)?;
        forward.then(pass.backward(pass.batch(), mode, gradients)?).peak_bytes()
    }

    /// The most images, over all models, whose values fit the adapter's buffers and whose dispatches
    /// each fit one submission.
    pub(crate) fn most_images(&self) -> usize {
        let types = self.graph.nodes().map(|(_, node)| &node.result);
        let largest =
            types.filter(|it| it.scope == Scope::Image).map(|it| it.size()).fold(1, usize::max);
        let heaviest = self.graph.nodes().map(|(_, node)| node.op.flops()).fold(1, u64::max);
        (self.gpu().largest_buffer() / largest).min((SUBMISSION_FLOPS / heaviest) as usize).max(1)
    }
}

/// Calls `attempt` with a batch size, and again with half of it for as long as the device runs out of
/// memory.
pub(crate) fn halving<T>(
    gpu: &Gpu,
    mut size: usize,
    mut attempt: impl FnMut(usize) -> Result<T>,
) -> Result<T> {
    loop {
        match attempt(size) {
            Err(Error::OutOfMemory(_)) if size > 1 => size = size.div_ceil(2),
            result => return result,
        }
        // wgpu frees what the attempt dropped only once the device is done with it.
        gpu.wait()?;
    }
}
