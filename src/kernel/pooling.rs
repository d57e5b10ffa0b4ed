//! Pooling with any window. The usual 2×2 max-pool can be fused into a convolution instead.

use super::{Batch, Kernels, Output, Sink, bind_window, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::{Averaging, Pooling};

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
        let dispatch = bind(Dispatch::new("max-pool", "ops/max_pool.wgsl"), pooling)?;
        let size = pooling.output().size();
        let dispatch = dispatch.reads("input", input, batch.values(pooling.input.size())).writes(
            "winners",
            winners,
            batch.values(size),
        );
        let width = width_for(&[pooling.input.channels]);
        self.for_each(output.bind(dispatch, batch, size)?, batch, size, width)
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
        let dispatch = bind(Dispatch::new("max-pool gradient", "ops/max_pool.wgsl"), pooling)?;
        let (size, outputs) = (pooling.input.size(), batch.values(pooling.output().size()));
        let dispatch = dispatch
            .reads("output_gradient", output_gradient, outputs)
            .reads("winners", winners, outputs);
        self.for_each(
            sink.bind(dispatch, batch, size)?,
            batch,
            size,
            sink.width(pooling.input.channels),
        )
    }

    /// Averages `input` over each window.
    pub fn average_pool(
        &self,
        averaging: &Averaging,
        batch: Batch,
        input: &Buffer,
        output: &Output,
    ) -> Result<Plan> {
        output.refuse_pool("average pool")?;
        let (shape, dispatch) = (averaging.pooling.input, bind_average(averaging)?);
        let dispatch = dispatch.reads("input", input, batch.values(shape.size()));
        let (size, width) = (averaging.pooling.output().size(), width_for(&[shape.channels]));
        self.for_each(output.bind(dispatch, batch, size)?, batch, size, width)
    }

    /// Shares each output's gradient among its window.
    pub fn average_pool_gradient(
        &self,
        averaging: &Averaging,
        batch: Batch,
        output_gradient: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let (pooling, dispatch) = (averaging.pooling, bind_average(averaging)?.noting("gradient"));
        let dispatch =
            dispatch.reads("input", output_gradient, batch.values(pooling.output().size()));
        let (size, width) = (pooling.input.size(), sink.width(pooling.input.channels));
        self.for_each(sink.bind(dispatch, batch, size)?, batch, size, width)
    }
}

fn bind(dispatch: Dispatch, pooling: &Pooling) -> Result<Dispatch> {
    pooling.check()?;
    pooling.window.check_taps()?;
    let dispatch = dispatch.constant("CHANNELS", pooling.input.channels);
    Ok(bind_window(dispatch, pooling.window, pooling.input, pooling.output()))
}

fn bind_average(Averaging { pooling, counted }: &Averaging) -> Result<Dispatch> {
    let padding = pooling.window.padding;
    let within = counted.iter().zip(&padding).all(|(counted, padding)| counted <= padding);
    ensure!(within, Mismatch, "average pool: cannot count {counted:?} of the padding {padding:?}");
    Ok(bind(Dispatch::new("average pool", "ops/average_pool.wgsl"), pooling)?
        .constant("COUNTED_TOP", counted[0])
        .constant("COUNTED_LEFT", counted[1])
        .constant("COUNTED_BOTTOM", counted[2])
        .constant("COUNTED_RIGHT", counted[3]))
}
