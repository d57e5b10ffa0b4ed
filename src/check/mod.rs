//! Running one kernel on made-up values, and comparing it with the reference. The self-check, the
//! tests, `verify` and the benchmarks all do it this way.

mod rig;
mod trials;

pub use rig::Rig;
pub use trials::{Fusion, Layer, Trial};

use crate::gpu::Gpu;
use crate::kernel::{Batch, Kernels, Step};
use crate::{Error, Result};

/// A driver that miscomputes is wrong by far more, and rounding over the largest sizes by far less.
const STEP_TOLERANCE: f64 = 1e-3;

/// Above this many values a search is tried on one image, since its state for three soon outgrows
/// a buffer. L-BFGS keeps far more than the others.
const LARGE_IMAGE: usize = 1_000_000;
const LARGE_IMAGE_FOR_LBFGS: usize = 100_000;

/// The self-check of one step.
pub fn step(kernels: &Kernels, step: Step) -> Result<()> {
    let is_large = match step {
        Step::Lbfgs { limits, .. } => limits.size > LARGE_IMAGE_FOR_LBFGS,
        Step::Apgd(limits)
        | Step::Square { limits, .. }
        | Step::DeepFool(limits)
        | Step::CarliniWagner(limits)
        | Step::Jsma(limits) => limits.size > LARGE_IMAGE,
        _ => false,
    };
    let batch = if is_large { Batch::of(1) } else { Batch::of(3).range(1, 2) };
    let mut rig = Rig::new(kernels.gpu(), batch);
    let plan = Trial::Step(step).prepare(kernels, &mut rig)?;
    plan.run()?;
    let error = rig.error()?;
    let kernel = format!("the kernel `{}`", plan.labels().next_back().unwrap_or_default());
    if error <= STEP_TOLERANCE { Ok(()) } else { Err(miscomputes(kernels.gpu(), &kernel, error)) }
}

/// The error for a self-check in which `what` was off by this share.
pub fn miscomputes(gpu: &Gpu, what: &str, error: f64) -> Error {
    let adapter = gpu.adapter();
    Error::Device(format!(
        "{adapter}, with the driver {}, gives wrong results: {what} differs from the CPU's by {:.1}%. \
         Update the driver, clear its shader cache, or choose another adapter",
        adapter.driver,
        100.0 * error.min(1.0)
    ))
}
