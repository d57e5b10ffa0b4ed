//! Work as data: a list of dispatches that is built once and replayed.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::bind::{self, Bound};
use super::check_cache::Check;
use super::memory::{Arena, Needs};
use super::{Dispatch, Gpu, ShaderSource};
use crate::Result;

/// A submission ends at this much arithmetic. A slow integrated GPU needs half a second for it,
/// well inside the two seconds after which Windows resets the device.
pub(crate) const SUBMISSION_FLOPS: u64 = 50_000_000_000;
/// A submission also ends at this length, so that the device starts while the host records.
const SUBMISSION_DISPATCHES: usize = 128;
const SUBMISSIONS_IN_FLIGHT: usize = 3;

/// Labelled dispatches, in order.
///
/// A plan is only data until it is [prepared](Plan::prepare), which its first run does. Later runs
/// compile nothing, make no buffer and read nothing back. Printing it lists the dispatches with their
/// FLOPs and bytes, and the peak memory.
#[derive(Clone)]
#[must_use = "a plan does nothing until it is run"]
pub struct Plan {
    pub(super) gpu: Gpu,
    /// A dispatch may stand here several times, under any labels.
    pub(super) entries: Vec<(Arc<str>, Arc<Dispatch>)>,
    checks: Vec<Arc<Check>>,
    /// Left out, its scratch memory is its own.
    arena: Option<Arena>,
    bound: OnceLock<Vec<Arc<Bound>>>,
}

impl Dispatch {
    /// A plan for `workgroups` of this in each of `layers`.
    pub fn plan(self, gpu: &Gpu, workgroups: usize, layers: usize) -> Result<Plan> {
        let mut plan = Plan::new(gpu);
        if workgroups > 0 && layers > 0 {
            plan.entries
                .push((self.label.as_str().into(), self.with_grid(workgroups, layers)?.into()));
        }
        Ok(plan)
    }
}

impl Plan {
    /// A plan that does nothing yet.
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.clone(),
            entries: Vec::new(),
            checks: Vec::new(),
            arena: None,
            bound: OnceLock::new(),
        }
    }

    /// Adds another plan's work after this one's.
    pub fn append(&mut self, other: Plan) {
        self.entries.extend(other.entries);
        self.checks.extend(other.checks);
        self.arena = self.arena.take().or(other.arena);
        self.bound.take();
    }

    /// This plan, then another.
    pub fn then(mut self, other: Plan) -> Self {
        self.append(other);
        self
    }

    /// This plan, `times` over.
    pub fn repeated(self, times: usize) -> Self {
        let entries =
            self.entries.iter().cycle().take(self.entries.len() * times).cloned().collect();
        Self { entries, bound: OnceLock::new(), ..self }
    }

    /// Puts `name` before every label.
    pub fn named(mut self, name: &str) -> Self {
        self.entries.iter_mut().for_each(|(label, _)| *label = format!("{name}: {label}").into());
        self
    }

    /// Takes its scratch memory from `arena`.
    pub(crate) fn sharing(self, arena: &Arena) -> Self {
        Self { arena: Some(arena.clone()), bound: OnceLock::new(), ..self }
    }

    /// Has `check` vouch for this plan's shaders before they first run. It returns false if it can
    /// neither pass nor fail them. A pass is cached for these shaders and this `subject`.
    pub(crate) fn checked_by(
        mut self,
        subject: &str,
        check: impl Fn() -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let dispatches = self.entries.iter().map(|(_, dispatch)| dispatch.clone()).collect();
        self.checks
            .push(Check { dispatches, subject: subject.into(), run: Box::new(check) }.into());
        self
    }

    /// The label of each dispatch.
    pub fn labels(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.entries.iter().map(|(label, _)| &**label)
    }

    /// The number of dispatches.
    pub fn dispatch_count(&self) -> usize {
        self.entries.len()
    }

    /// The floating-point operations in its matrix products, counted as if they were dense.
    pub fn flops(&self) -> u64 {
        self.entries.iter().map(|(_, dispatch)| dispatch.flops).sum()
    }

    /// The least memory traffic of a run, in bytes: every value that a dispatch uses, counted once
    /// for that dispatch.
    pub fn bytes_moved(&self) -> u64 {
        self.entries.iter().map(|(_, dispatch)| dispatch.bytes()).sum()
    }

    /// The bytes of all the buffers and textures that it uses, once its scratch buffers are shared.
    pub fn peak_bytes(&self) -> Result<usize> {
        Needs::of(&self.dispatches()).map(|needs| needs.bytes())
    }

    /// The text of each of its shaders.
    pub fn shaders(&self) -> Result<BTreeSet<ShaderSource>> {
        let distinct: HashSet<_> =
            self.entries.iter().map(|(_, dispatch)| &dispatch.shader).collect();
        distinct.into_iter().map(|shader| shader.source()).collect()
    }

    /// Compiles and checks the shaders, and allocates and binds the buffers, unless that is done.
    pub fn prepare(&self) -> Result<()> {
        self.bound().map(drop)
    }

    /// Submits the work. It may still be running on return; [`Gpu::read`] waits for it, and fails
    /// if the device dropped any.
    pub fn run(&self) -> Result<()> {
        self.run_times(1)
    }

    /// Submits the work `times` over, in submissions short enough for any watchdog.
    pub fn run_times(&self, times: usize) -> Result<()> {
        self.gpu.replay(self.bound()?, times)
    }

    /// Records the work into the caller's own command encoder.
    ///
    /// # Panics
    ///
    /// If [`Plan::prepare`] fails. Call that first to get the error instead.
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        let bound = self.bound().unwrap_or_else(|error| panic!("{error}"));
        bind::encode(&Vec::from_iter(bound.iter().map(Arc::as_ref)), encoder);
    }

    pub(super) fn bound(&self) -> Result<&[Arc<Bound>]> {
        if let Some(bound) = self.bound.get() {
            return Ok(bound);
        }
        let dispatches = self.dispatches();
        self.gpu.compile_all(dispatches.iter().map(|it| &it.shader))?;
        self.checks.iter().try_for_each(|check| check.run_once(&self.gpu))?;
        let bound = bind::bind(&self.gpu, &dispatches, &self.arena.clone().unwrap_or_default())?;
        Ok(self.bound.get_or_init(|| bound))
    }

    fn dispatches(&self) -> Vec<&Dispatch> {
        self.entries.iter().map(|(_, dispatch)| &**dispatch).collect()
    }
}

impl Gpu {
    pub(super) fn replay(&self, dispatches: &[Arc<Bound>], times: usize) -> Result<()> {
        let mut remaining = dispatches.iter().cycle().take(dispatches.len() * times).peekable();
        let mut in_flight = VecDeque::new();
        while remaining.peek().is_some() {
            let mut submission = Vec::new();
            let mut flops = 0;
            while let Some(dispatch) = remaining.next_if(|next| {
                submission.is_empty()
                    || (flops + next.flops <= SUBMISSION_FLOPS
                        && submission.len() < SUBMISSION_DISPATCHES)
            }) {
                flops += dispatch.flops;
                submission.push(&**dispatch);
            }
            in_flight.push_back(self.submit(&submission, |_| {})?.index);
            if in_flight.len() > SUBMISSIONS_IN_FLIGHT {
                self.wait_for(in_flight.pop_front().flatten())?;
            }
        }
        self.check()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>14} {:>12}  dispatch", "FLOP", "bytes")?;
        for (label, dispatch) in &self.entries {
            writeln!(f, "{:>14} {:>12}  {label}", dispatch.flops, dispatch.bytes())?;
        }
        writeln!(
            f,
            "{:>14} {:>12}  in {} dispatches",
            self.flops(),
            self.bytes_moved(),
            self.entries.len()
        )?;
        match self.peak_bytes() {
            Ok(bytes) => writeln!(f, "{bytes:>27}  of memory at the peak"),
            Err(cause) => writeln!(f, "{cause}"),
        }
    }
}
