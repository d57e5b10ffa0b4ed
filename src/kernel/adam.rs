//! The optimiser.

use super::{Batch, Clocks, Kernels, Step, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan};

/// Adam's running averages, each laid out like the parameters.
#[derive(Clone, Debug)]
pub struct Moments {
    /// Of the gradient.
    pub means: Buffer,
    /// Of its square.
    pub variances: Buffer,
}

impl Moments {
    /// The state before the first step, for `size` parameters over all models.
    pub fn zeros(gpu: &Gpu, size: usize) -> Result<Self> {
        Ok(Self { means: gpu.zeros(size)?, variances: gpu.zeros(size)? })
    }
}

impl Kernels {
    /// One step of Adam (β₁ = 0.9, β₂ = 0.999, ε = 1e-8) on `size` parameters of each model.
    /// There are as many models as `learning_rates`, and each one's clock counts its earlier steps.
    pub fn adam(
        &self,
        size: usize,
        gradient: &Buffer,
        learning_rates: &Buffer,
        clocks: &Clocks,
        moments: &Moments,
        parameters: &Buffer,
    ) -> Result<Plan> {
        let models = learning_rates.size();
        let dispatch = clocks
            .bind(Dispatch::new("adam", "ops/adam.wgsl"), models)
            .reads("gradient", gradient, models * size)
            .reads("learning_rates", learning_rates, models)
            .writes("means", &moments.means, models * size)
            .writes("variances", &moments.variances, models * size)
            .writes("parameters", parameters, models * size);
        // With each run of `width` values as an image, layers of any size share a shader.
        let width = width_for(&[size]);
        self.checked(
            Step::Adam(999 * width),
            self.for_each(dispatch, Batch::new(models, size / width), width, width),
        )
    }
}
