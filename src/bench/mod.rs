//! Checking the kernels against the reference, and timing them.

pub mod cache;
pub mod cases;
mod ceiling;
mod tune;
mod variants;
pub mod workloads;

use std::time::Duration;

pub use cases::Case;
pub use ceiling::Ceiling;

use serde::Serialize;
pub use tune::{Finding, tune};

pub use variants::shader_variants;

use crate::check::Rig;
use crate::error::ensure;
use crate::gpu::{Gpu, Plan};
use crate::kernel::{Kernels, Schedule};
use crate::{Observer, Progress, Result};

/// The most that a kernel may differ from the reference, as a share of its largest result.
pub fn tolerance(schedule: Schedule) -> f64 {
    match schedule {
        // Rounding in a sum of 16,384 terms comes to about a fifth of this.
        Schedule::Portable | Schedule::Subgroup { .. } => 2e-5,
        // Each of two operands is rounded by up to 2⁻¹¹.
        Schedule::Matrix { .. } => 1e-3,
    }
}

/// How one case compared with the reference.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The case's name.
    pub name: String,
    /// The schedule that ran it.
    pub schedule: String,
    /// See [`relative_error`](crate::reference::relative_error). A touched guard makes it infinite.
    pub error: f64,
    /// Whether that is within [`tolerance`].
    pub passed: bool,
}

/// How fast one case ran.
#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    /// The case's name.
    pub name: String,
    /// Seconds for one run.
    pub seconds: f64,
    /// The rate of its matrix products, if it has any.
    pub gflops: Option<f64>,
    /// Seconds for the reference, which is a plain `f64` loop on one thread.
    pub reference_seconds: f64,
}

impl Case {
    /// Runs the case once, and compares it with the reference.
    pub fn check(&self, kernels: &Kernels) -> Result<Check> {
        self.run(kernels).map(|(check, ..)| check)
    }

    /// Checks the case, and then times it for about `budget`.
    pub fn time(&self, kernels: &Kernels, budget: Duration) -> Result<KernelTime> {
        let (Check { name, error, passed, .. }, plan, reference_seconds) = self.run(kernels)?;
        ensure!(passed, Device, "{name} differs from the reference by {error:.1e}");
        let seconds = plan.time(budget)?;
        let gflops = (plan.flops() > 0).then(|| plan.flops() as f64 / seconds / 1e9);
        Ok(KernelTime { name, seconds, gflops, reference_seconds })
    }

    fn prepare(&self, kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
        let kernels =
            self.tiling.map_or_else(|| kernels.clone(), |tiling| kernels.with_tiling(tiling));
        self.trial.prepare(&kernels, rig)
    }

    fn run(&self, kernels: &Kernels) -> Result<(Check, Plan, f64)> {
        let mut rig = Rig::new(kernels.gpu(), self.batch);
        let plan = self.prepare(kernels, &mut rig)?;
        plan.run()?;
        let name = self.name.clone();
        let schedule = kernels.schedule().to_string();
        let error = rig.error()?;
        Ok((
            Check { name, schedule, error, passed: error <= tolerance(kernels.schedule()) },
            plan,
            rig.reference_seconds,
        ))
    }
}

/// Checks every case under every schedule that the device can run.
pub fn verify(gpu: &Gpu, observer: Observer) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for kernels in Kernels::every_schedule(gpu) {
        let schedule = kernels.schedule();
        let task = schedule.to_string();
        let cases = cases::all(&kernels);
        for (index, case) in cases.iter().enumerate() {
            checks.push(case.check(&kernels)?);
            observer(Progress::Working { task: &task, done: index + 1, total: cases.len() });
        }
    }
    Ok(checks)
}
