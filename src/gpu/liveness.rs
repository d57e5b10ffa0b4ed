//! Which scratch buffers can share memory: those whose values are never needed at the same time.
//!
//! Whole buffers are shared, never parts of one, since wgpu's barriers are per buffer, and one buffer
//! can't be both read-only and writable in a dispatch.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::shader::Access;
use super::{Buffer, Dispatch};
use crate::{Error, Result};

/// Real buffers for a plan's scratch buffers.
pub(super) struct Slots {
    /// The values in each, largest first.
    pub sizes: Vec<usize>,
    pub of: HashMap<Buffer, usize>,
}

/// A set of a plan's dispatches, with a bit for each.
#[derive(Clone)]
struct Times(Vec<u64>);

impl Times {
    fn insert(&mut self, times: Range<usize>) {
        times.for_each(|time| self.0[time / 64] |= 1 << (time % 64));
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }

    fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

/// What a walk from the end of a plan to its start has seen of one buffer.
struct Life {
    /// When it must keep its memory.
    times: Times,
    /// The values that later dispatches read, if no write has covered them yet.
    wanted: Option<Range<usize>>,
    /// The earliest dispatch that uses it, which of that one's bindings it is, and whether it writes.
    first_use: (usize, usize, bool),
}

/// Gives each scratch buffer, largest first, the first slot that is free throughout its life.
pub(super) fn share(dispatches: &[&Dispatch]) -> Result<Slots> {
    let mut lives = Vec::from_iter(lives(dispatches));
    lives.sort_by_key(|(buffer, life)| (Reverse(buffer.size()), life.first_use));
    let mut slots = Slots { sizes: Vec::new(), of: HashMap::new() };
    let mut taken: Vec<Times> = Vec::new();
    for (buffer, Life { times, first_use: (time, _, writes), .. }) in lives {
        if !writes {
            return Err(Error::Mismatch(format!(
                "`{}` reads values that nothing before it in the plan computes: \
                 append it to the plan that does",
                dispatches[time].label
            )));
        }
        let slot = taken.iter().position(|busy| !busy.overlaps(&times)).unwrap_or(taken.len());
        match taken.get_mut(slot) {
            Some(busy) => busy.add(&times),
            None => {
                taken.push(times);
                slots.sizes.push(buffer.size());
            }
        }
        slots.of.insert(buffer.clone(), slot);
    }
    Ok(slots)
}

/// A buffer is live from a write to the reads that follow. Only a write of all that they read starts
/// a new life, since the rows of a batch may be computed in several goes.
fn lives<'a>(dispatches: &[&'a Dispatch]) -> HashMap<&'a Buffer, Life> {
    let never = Times(vec![0; dispatches.len().div_ceil(64)]);
    let mut lives = HashMap::new();
    for (time, dispatch) in dispatches.iter().enumerate().rev() {
        for (binding, used) in
            dispatch.uses.iter().enumerate().filter(|(_, it)| it.buffer.is_scratch())
        {
            let writes = used.access == Access::Write;
            let first_use = (time, binding, writes);
            let life = (lives.entry(&used.buffer)).or_insert_with(|| Life {
                times: never.clone(),
                wanted: None,
                first_use,
            });
            let until = if life.wanted.is_some() { life.first_use.0 } else { time };
            life.times.insert(time..until + 1);
            life.first_use = first_use;

            let Range { start, end } = used.span.range;
            life.wanted = match life.wanted.take() {
                Some(wanted) if writes => {
                    Some(wanted).filter(|it| it.start < start || it.end > end)
                }
                Some(wanted) => Some(wanted.start.min(start)..wanted.end.max(end)),
                None => (!writes).then_some(start..end),
            };
        }
    }
    lives
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::{Gpu, Span, StandIn};

    /// A step reads a buffer, and writes some rows of another.
    type Step = (Option<usize>, Option<(usize, Range<usize>)>);

    /// The slot of each of three buffers of two rows.
    fn slots(steps: &[Step]) -> Result<Vec<usize>> {
        let gpu = Gpu::stand_in(StandIn::Gpu);
        let buffers = [gpu.scratch(2)?, gpu.scratch(2)?, gpu.scratch(2)?];
        let dispatch = |(read, written): &Step| {
            let start = Dispatch::new("step", "");
            let reading = read.iter().fold(start, |it, &from| it.reads("from", &buffers[from], 2));
            written.iter().fold(reading, |it, (to, rows)| {
                it.writes("to", &buffers[*to], Span { range: rows.clone(), ..2.into() })
            })
        };
        let dispatches: Vec<_> = steps.iter().map(dispatch).collect();
        let shared = share(&Vec::from_iter(&dispatches))?;
        Ok(buffers.iter().map(|buffer| shared.of[buffer]).collect())
    }

    #[test]
    fn a_chain_needs_two_slots_however_often_it_is_repeated() -> Result<()> {
        let chain = [
            (None, Some((0, 0..2))),
            (Some(0), Some((1, 0..2))),
            (Some(1), Some((2, 0..2))),
            (Some(2), None),
        ];
        assert_eq!(slots(&[chain.clone(), chain].concat())?, [0, 1, 0]);
        Ok(())
    }

    #[test]
    fn rows_that_are_not_written_again_keep_their_memory() -> Result<()> {
        let others =
            [(None, Some((1, 0..2))), (Some(1), None), (None, Some((2, 0..2))), (Some(2), None)];
        let around = |rows| {
            [
                &[(None, Some((0, 0..2))), (Some(0), None)],
                &others[..],
                &[(None, Some((0, rows))), (Some(0), None)],
            ]
            .concat()
        };
        assert_eq!(slots(&around(0..2))?, [0, 0, 0]);
        assert_eq!(slots(&around(1..2))?, [0, 1, 1]);
        Ok(())
    }

    #[test]
    fn a_read_before_any_write_is_refused() {
        let message = slots(&[(Some(0), Some((1, 0..2)))]).unwrap_err().to_string();
        assert!(message.contains("nothing before it in the plan computes"), "{message}");
    }
}
