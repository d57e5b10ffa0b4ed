//! Submitting work, and finding out whether the device did it.
//!
//! Metal doesn't report a submission that its watchdog kills, and an attack that never ran makes a
//! model look robust. So the last dispatch of every submission adds to a count on the device, and
//! every read compares that count with the host's.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::bind::{Bound, encode};
use super::{Buffer, Dispatch, Fault, Gpu, Plan, device_error, locked};
use crate::Result;

/// Where `uploaded` lies in the shader's `Ledger`, in bytes.
const UPLOADED: u64 = 4;

#[derive(Default)]
pub(super) struct Ledger {
    /// The device's count, and the dispatch that adds to it.
    receipt: OnceLock<(Buffer, Arc<Bound>)>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    /// What the device's count will be once it has done everything submitted so far.
    expected: u32,
    /// Whether a write is waiting. wgpu sends those ahead of the next submission, in a command
    /// buffer of their own, which can be lost by itself.
    pub has_uploads: bool,
}

/// A submission that is under way.
pub(super) struct Submitted {
    pub index: Option<wgpu::SubmissionIndex>,
    /// The device's count after it, if nothing was lost.
    pub expected: u32,
}

impl Gpu {
    /// Submits these dispatches, and after them the copies or queries that `record` adds.
    pub(super) fn submit(
        &self,
        dispatches: &[&Bound],
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submitted> {
        self.submit_counting(!dispatches.is_empty(), dispatches, record)
    }

    /// Submits a copy that later work depends on, and so counts it as it would a dispatch.
    pub(super) fn submit_copy(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        self.submit_counting(true, &[], record).map(drop)
    }

    fn submit_counting(
        &self,
        counts: bool,
        dispatches: &[&Bound],
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submitted> {
        let (ledger, receipt) = self.receipt()?;
        let (device, queue) = self.handles()?;
        let mut encoder = device.create_command_encoder(&Default::default());
        // Held until the end, so that threads count in the order in which they submit.
        let mut tally = self.tally();
        let has_uploads = std::mem::take(&mut tally.has_uploads);
        if has_uploads && !self.faults.strikes(Fault::LostUploads) {
            queue.write_buffer(&self.resident(ledger)?, UPLOADED, bytemuck::bytes_of(&1u32));
        }
        if has_uploads || counts {
            // The receipt shares a compute pass with the work, and so shares its fate.
            encode(&[dispatches, &[&**receipt]].concat(), &mut encoder);
            tally.expected = tally.expected.wrapping_add(1 + u32::from(has_uploads));
        }
        record(&mut encoder);
        let index =
            queue.submit((!self.faults.strikes(Fault::LostCommands)).then(|| encoder.finish()));
        Ok(Submitted { index, expected: tally.expected })
    }

    /// The buffer whose first value is the device's count. The first call compiles the shader that
    /// adds to it.
    pub(super) fn ledger(&self) -> Result<&Buffer> {
        Ok(&self.receipt()?.0)
    }

    /// Fails, now and from now on, unless the count that was read back is the expected one.
    pub(super) fn confirm(&self, submitted: &Submitted, count: u32) -> Result<()> {
        if count != submitted.expected {
            let cause = format!(
                "{} dropped work without reporting it, as a watchdog does: use a smaller batch size",
                self.adapter.name
            );
            return Err(device_error(self.fault.get_or_init(|| cause)));
        }
        Ok(())
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        locked(&self.ledger.tally)
    }

    fn receipt(&self) -> Result<&(Buffer, Arc<Bound>)> {
        if let Some(receipt) = self.ledger.receipt.get() {
            return Ok(receipt);
        }
        let buffer = self.zeros(2)?;
        let bound = self.count_submission(&buffer)?.bound()?[0].clone();
        Ok(self.ledger.receipt.get_or_init(|| (buffer, bound)))
    }

    /// The plan that ends every submission.
    pub(crate) fn count_submission(&self, ledger: &Buffer) -> Result<Plan> {
        Dispatch::new("receipt", "ops/receipt.wgsl").writes("ledger", ledger, 2).plan(self, 1, 1)
    }
}
