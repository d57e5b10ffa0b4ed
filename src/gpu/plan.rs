//! Work as a value: a list of dispatches that is built once and replayed.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::Gpu;
use super::mirror::Mirror;
use super::shader::Program;
use crate::Result;

/// A submission ends at this much arithmetic. A slow integrated GPU needs half a second for it,
/// well inside the two seconds after which Windows resets the device.
pub(crate) const SUBMISSION_FLOPS: u64 = 50_000_000_000;
/// A submission also ends at this length, so that the device starts while the host records.
const SUBMISSION_DISPATCHES: usize = 128;
const SUBMISSIONS_IN_FLIGHT: usize = 3;

/// A dispatch with its shader compiled and its buffers bound.
#[derive(Clone)]
pub(super) struct Bound {
    pub label: String,
    pub program: Arc<Program>,
    pub bindings: wgpu::BindGroup,
    pub mirrors: Vec<Mirror>,
    pub workgroups: [u32; 3],
    pub flops: u64,
    pub bytes: u64,
}

impl Bound {
    pub fn fill_mirrors(&self, encoder: &mut wgpu::CommandEncoder) {
        self.mirrors.iter().for_each(|mirror| mirror.fill(encoder));
    }

    pub fn record(&self, pass: &mut wgpu::ComputePass) {
        let [x, y, z] = self.workgroups;
        pass.set_pipeline(&self.program.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(x, y, z);
    }
}

/// Labelled dispatches, in order. Running a plan compiles nothing, makes no buffer and reads
/// nothing back. Printing it lists the dispatches.
#[derive(Clone)]
#[must_use = "a plan does nothing until it is run"]
pub struct Plan {
    pub(super) gpu: Gpu,
    pub(super) dispatches: Vec<Bound>,
}

impl Plan {
    /// A plan that does nothing yet.
    pub fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), dispatches: Vec::new() }
    }

    pub(super) fn push(&mut self, dispatch: Bound) {
        self.dispatches.push(dispatch);
    }

    /// Adds another plan's work after this one's.
    pub fn append(&mut self, other: Plan) {
        self.dispatches.extend(other.dispatches);
    }

    /// This plan, then another.
    pub fn then(mut self, other: Plan) -> Self {
        self.append(other);
        self
    }

    /// This plan, `times` over.
    pub fn repeated(self, times: usize) -> Self {
        let count = self.dispatches.len() * times;
        Self { dispatches: self.dispatches.iter().cycle().take(count).cloned().collect(), ..self }
    }

    /// Puts `name` before every label.
    pub fn named(mut self, name: &str) -> Self {
        for dispatch in &mut self.dispatches {
            dispatch.label = format!("{name}: {}", dispatch.label);
        }
        self
    }

    /// The number of dispatches.
    pub fn dispatch_count(&self) -> usize {
        self.dispatches.len()
    }

    /// The floating-point operations in its matrix products, counted as if they were dense.
    pub fn flops(&self) -> u64 {
        self.dispatches.iter().map(|dispatch| dispatch.flops).sum()
    }

    /// Submits the work. It may still be running on return; [`Gpu::read`] waits for it, and fails
    /// if the device dropped any.
    pub fn run(&self) -> Result<()> {
        self.run_times(1)
    }

    /// Submits the work `times` over, in submissions short enough for any watchdog.
    pub fn run_times(&self, times: usize) -> Result<()> {
        let count = self.dispatches.len() * times;
        let mut remaining = self.dispatches.iter().cycle().take(count).peekable();
        let mut in_flight = VecDeque::new();
        while remaining.peek().is_some() {
            let (mut submission, mut flops) = (Vec::new(), 0);
            while let Some(dispatch) = remaining.next_if(|next| {
                submission.is_empty()
                    || (flops + next.flops <= SUBMISSION_FLOPS
                        && submission.len() < SUBMISSION_DISPATCHES)
            }) {
                flops += dispatch.flops;
                submission.push(dispatch);
            }
            in_flight.push_back(self.gpu.submit(&submission, |_| {})?.index);
            if in_flight.len() > SUBMISSIONS_IN_FLIGHT {
                self.gpu.wait_for(in_flight.pop_front().flatten())?;
            }
        }
        self.gpu.check()
    }

    /// Records the work into the caller's own command encoder.
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        encode(&self.dispatches.iter().collect::<Vec<_>>(), encoder);
    }
}

/// Records as few compute passes as it can. Only the filling of a mirror has to end one.
pub(super) fn encode(dispatches: &[&Bound], encoder: &mut wgpu::CommandEncoder) {
    for run in dispatches.chunk_by(|_, next| next.mirrors.is_empty()) {
        run[0].fill_mirrors(encoder);
        let mut pass = encoder.begin_compute_pass(&Default::default());
        run.iter().for_each(|dispatch| dispatch.record(&mut pass));
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dispatches.iter().try_for_each(|dispatch| writeln!(f, "{}", dispatch.label))
    }
}
