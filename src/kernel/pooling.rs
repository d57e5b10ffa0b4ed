//! Max-pooling with any window. The usual 2×2 pool can be fused into a convolution instead.

use super::{Batch, Kernels, Output, Sink, describe_window, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::Pooling;

impl Kernels {
    /// Pools `input`. Beside each output, `winners` gets the tap that held it as a `u32`
    /// (row × window width + column). A tie goes to the first, as in PyTorch.
    pub fn max_pool(
        &self,
        pooling: &Pooling,
        batch: Batch,
        input: &Buffer,
        winners: &Buffer,
        output: &Output,
    ) -> Result<Plan> {
        output.refuse_pool("max-pool")?;
        let dispatch = describe("max-pool", pooling)?;
        let size = pooling.output().size();
        let dispatch = dispatch.reads("input", input, batch.values(pooling.input.size())).writes(
            "winners",
            winners,
            batch.values(size),
        );
        let width = width_for(&[pooling.input.channels]);
        self.for_each(output.describe(dispatch, batch, size)?, batch, size, width)
    }

    /// Sends each output's gradient to its winner.
    pub fn max_pool_gradient(
        &self,
        pooling: &Pooling,
        batch: Batch,
        output_gradient: &Buffer,
        winners: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = describe("max-pool gradient", pooling)?;
        let (size, outputs) = (pooling.input.size(), batch.values(pooling.output().size()));
        let dispatch = dispatch
            .reads("output_gradient", output_gradient, outputs)
            .reads("winners", winners, outputs);
        self.for_each(
            sink.describe(dispatch, batch, size)?,
            batch,
            size,
            sink.width(pooling.input.channels),
        )
    }
}

fn describe(label: &str, pooling: &Pooling) -> Result<Dispatch> {
    pooling.check()?;
    let dispatch =
        Dispatch::new(label, "ops/max_pool.wgsl").constant("CHANNELS", pooling.input.channels);
    Ok(describe_window(dispatch, pooling.window, pooling.input, pooling.output()))
}
