//! Pooling with any window. The usual 2×2 max-pool can be fused into a convolution instead.

use super::epilogue::{bits, checked};
use super::{Batch, Epilogue, Kernels, bind_window};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::graph::{Averaging, Number, Pooling};

impl Kernels {
    /// The largest value under each window. [`Epilogue::ARGMAX`] is the tap that held it, as
    /// row × window width + column. A tie goes to the first, as in PyTorch.
    pub fn max_pool(
        &self,
        pooling: &Pooling,
        batch: Batch,
        input: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        self.pool(
            Dispatch::new("max-pool", "ops/max_pool.wgsl"),
            pooling,
            false,
            batch,
            input,
            &epilogue.into(),
        )
    }

    /// Sends each output's gradient to its argmax, which is stored as this type of number.
    pub fn max_pool_gradient(
        &self,
        pooling: &Pooling,
        batch: Batch,
        output_gradient: &Buffer,
        (argmax, number): (&Buffer, Number),
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        pooling.check()?;
        let dispatch = Dispatch::new("max-pool gradient", "ops/max_pool.wgsl")
            .constant("ARGMAX_BITS", bits(checked(number)?))
            .reads("argmax", argmax, batch.span(number.words(pooling.output().size())));
        self.pool(dispatch, pooling, true, batch, output_gradient, &epilogue.into())
    }

    /// Averages `input` over each window.
    pub fn average_pool(
        &self,
        averaging: &Averaging,
        batch: Batch,
        input: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        self.pool(
            bind_average(averaging)?,
            &averaging.pooling,
            false,
            batch,
            input,
            &epilogue.into(),
        )
    }

    /// Shares each output's gradient among its window.
    pub fn average_pool_gradient(
        &self,
        averaging: &Averaging,
        batch: Batch,
        output_gradient: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        let dispatch = bind_average(averaging)?.noting("gradient");
        self.pool(dispatch, &averaging.pooling, true, batch, output_gradient, &epilogue.into())
    }

    /// `backward`, it goes from the pool's output to its input.
    fn pool(
        &self,
        dispatch: Dispatch,
        pooling: &Pooling,
        backward: bool,
        batch: Batch,
        input: &Buffer,
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        pooling.check()?;
        self.check_loop(pooling.window.taps(), 1, "taps in a pool's window")?;
        let [from, to] = if backward {
            [pooling.output(), pooling.input]
        } else {
            [pooling.input, pooling.output()]
        };
        let dispatch = bind_window(dispatch, pooling.window, pooling.input, pooling.output())
            .constant("CHANNELS", to.channels)
            .flag("backward", backward);
        let width = epilogue.width(to.channels);
        let kernels = self.for_reading(batch.planned() * from.size());
        let dispatch =
            kernels.bind_readable(dispatch, "input", input, width, batch.span(from.size()));
        self.for_each_result(dispatch, batch, to.size(), to.channels, epilogue)
    }
}

fn bind_average(averaging @ Averaging { counted, .. }: &Averaging) -> Result<Dispatch> {
    averaging.check()?;
    Ok(Dispatch::new("average pool", "ops/average_pool.wgsl")
        .constant("COUNTED_TOP", counted[0])
        .constant("COUNTED_LEFT", counted[1])
        .constant("COUNTED_BOTTOM", counted[2])
        .constant("COUNTED_RIGHT", counted[3]))
}
