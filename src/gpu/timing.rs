//! How long a plan takes, as a whole and dispatch by dispatch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::bind::Bound;
use super::{Fault, Plan};
use crate::Result;

/// Each figure is the median of this many samples.
const SAMPLES: usize = 5;

/// The time that a plan's dispatches with one label took on the device.
#[derive(Clone, Debug, Serialize)]
pub struct DispatchTime {
    /// Their label.
    pub label: String,
    /// How many of them there are.
    pub runs: usize,
    /// The sum of their median times.
    pub seconds: f64,
    /// Their share of [`Plan::flops`].
    pub flops: u64,
    /// Their share of [`Plan::bytes_moved`].
    pub bytes: u64,
}

impl Plan {
    /// Seconds for one run on the host's clock, with runs back to back: the median of five
    /// samples that together take about `budget`, after a warm-up.
    pub fn time(&self, budget: Duration) -> Result<f64> {
        // Some drivers compile at the first run.
        self.seconds_each(1)?;
        let sample = budget.as_secs_f64() / SAMPLES as f64;
        let mut times = 1;
        while self.seconds_each(times)? * (times as f64) < sample / 2.0 {
            times *= 2;
        }
        let samples: Result<_> = (0..SAMPLES).map(|_| self.seconds_each(times)).collect();
        samples.map(median)
    }

    /// Seconds for one run, from a few milliseconds of runs. It stops early above `hopeless`.
    pub(crate) fn quick_time(&self, hopeless: f64) -> Result<f64> {
        let sample = || match self.gpu.adapter.software {
            true => self.seconds_each(1),
            // The host's clock would add the wait for a submission, which is longer than a small kernel.
            false => match self.timestamp_seconds(&[&[self.bound()?; 4].concat()])? {
                Some(seconds) => Ok(seconds[0] / 4.0),
                None => self.seconds_each(16),
            },
        };
        self.seconds_each(1)?;
        let first = sample()?;
        if first > hopeless { Ok(first) } else { Ok(median(vec![first, sample()?, sample()?])) }
    }

    fn seconds_each(&self, times: usize) -> Result<f64> {
        self.seconds_of(self.bound()?, times)
    }

    fn seconds_of(&self, dispatches: &[Arc<Bound>], times: usize) -> Result<f64> {
        let start = Instant::now();
        self.gpu.replay(dispatches, times)?;
        self.gpu.wait_for(None)?;
        let seconds = start.elapsed().as_secs_f64();
        // Work that was dropped would look fast.
        self.gpu.wait().map(|()| seconds / times as f64)
    }

    /// The time of each dispatch, from the device's timestamps where it has any that work.
    pub fn profile(&self) -> Result<Vec<DispatchTime>> {
        self.run()?;
        let mut samples = vec![Vec::new(); self.entries.len()];
        let per_set = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;
        for _ in 0..SAMPLES {
            for (part, samples) in self.bound()?.chunks(per_set).zip(samples.chunks_mut(per_set)) {
                let times = self.time_passes(&part.chunks(1).collect::<Vec<_>>())?;
                samples.iter_mut().zip(times).for_each(|(samples, time)| samples.push(time));
            }
        }
        let mut rows: Vec<DispatchTime> = Vec::new();
        for ((label, dispatch), samples) in self.entries.iter().zip(samples) {
            let index = rows.iter().position(|row| row.label == **label).unwrap_or_else(|| {
                rows.push(DispatchTime {
                    label: label.to_string(),
                    runs: 0,
                    seconds: 0.0,
                    flops: 0,
                    bytes: 0,
                });
                rows.len() - 1
            });
            rows[index].runs += 1;
            rows[index].seconds += median(samples);
            rows[index].flops += dispatch.flops;
            rows[index].bytes += dispatch.bytes();
        }
        Ok(rows)
    }

    /// The seconds that each group of dispatches takes.
    fn time_passes(&self, passes: &[&[Arc<Bound>]]) -> Result<Vec<f64>> {
        // The host's clock also counts the submission and the wait.
        let alone = |pass: &&[Arc<Bound>]| self.seconds_of(pass, 1);
        self.timestamp_seconds(passes)?.map_or_else(|| passes.iter().map(alone).collect(), Ok)
    }

    /// Runs each group of dispatches in a compute pass of its own, between two timestamps. There is
    /// no result if the device has none, or if any of them makes no sense.
    fn timestamp_seconds(&self, passes: &[&[Arc<Bound>]]) -> Result<Option<Vec<f64>>> {
        let gpu = &self.gpu;
        if !gpu.device()?.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Ok(None);
        }
        let count = 2 * passes.len() as u32;
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let query_set = gpu.device()?.create_query_set(&descriptor);
        let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        let resolved = gpu.allocate(2 * count as usize, usage)?;
        gpu.submit(&[], |encoder| {
            for (dispatches, index) in passes.iter().zip(0..) {
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set: &query_set,
                    beginning_of_pass_write_index: Some(2 * index),
                    end_of_pass_write_index: Some(2 * index + 1),
                });
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                dispatches.iter().for_each(|dispatch| dispatch.fill_mirrors(encoder));
                let mut pass = encoder.begin_compute_pass(&descriptor);
                dispatches.iter().for_each(|dispatch| dispatch.record(&mut pass));
            }
        })?;
        // Metal can read zeros from timestamps that are resolved in the submission that writes them.
        gpu.wait()?;
        if !gpu.faults.strikes(Fault::ZeroTimestamps) {
            gpu.submit(&[], |encoder| {
                encoder.resolve_query_set(&query_set, 0..count, &resolved, 0)
            })?;
        }
        let seconds_per_tick = f64::from(gpu.queue()?.get_timestamp_period()) * 1e-9;
        let seconds = |&[start, end]: &[u64; 2]| {
            Some(end.checked_sub(start)? as f64 * seconds_per_tick)
                .filter(|&it| start > 0 && it > 0.0)
        };
        Ok(gpu.read::<[u64; 2]>(&resolved.into())?.iter().map(seconds).collect())
    }
}

fn median(samples: Vec<f64>) -> f64 {
    crate::statistics::median(samples).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::{Adapter, Gpu};

    #[test]
    fn timestamps_that_read_zero_give_way_to_the_hosts_clock() -> Result<()> {
        let gpu = Gpu::with_fault(Fault::ZeroTimestamps, 0..usize::MAX)?;
        // Tuning and sweeps use timestamps only on hardware.
        let gpu =
            Gpu { adapter: Arc::new(Adapter { software: false, ..gpu.adapter().clone() }), ..gpu };
        let plan = gpu.count_submission(&gpu.zeros(2)?)?;
        assert!(plan.quick_time(f64::INFINITY)? > 0.0 && plan.profile()?[0].seconds > 0.0);
        Ok(())
    }
}
