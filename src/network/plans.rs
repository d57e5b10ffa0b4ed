//! Keeping a plan while the batch stays the same.

use crate::Result;
use crate::gpu::Plan;
use crate::kernel::Batch;

/// The plan for the latest batch. Most runs are many full batches and one short one.
#[derive(Default)]
pub(crate) struct PlanForBatch(Option<(Batch, Plan)>);

impl PlanForBatch {
    pub fn get(&mut self, batch: Batch, make: impl FnOnce() -> Result<Plan>) -> Result<&Plan> {
        let kept = self.0.take().filter(|(planned, _)| *planned == batch);
        let current = kept.map_or_else(|| make().map(|plan| (batch, plan)), Ok)?;
        Ok(&self.0.insert(current).1)
    }
}
