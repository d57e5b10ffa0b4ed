//! One task's share of a grid.

use std::fmt;
use std::str::FromStr;

use crate::Result;
use crate::error::ensure;

/// Every `count`-th cell, from the one at `index` on. It is written `I/N`, where `N/N` is `0/N`, so
/// tasks may count from 0 or from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// The whole grid.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// This task's share in a Slurm job array, or outside one, the whole grid.
    pub fn from_slurm() -> Result<Self> {
        let variable = |name: &str| {
            std::env::var(format!("SLURM_ARRAY_TASK_{name}")).ok()?.parse::<usize>().ok()
        };
        let Some(id) = variable("ID") else { return Ok(Self::WHOLE) };
        let first = variable("MIN").unwrap_or(0);
        let step = variable("STEP").unwrap_or(1).max(1);
        let count = variable("COUNT").unwrap_or(0);
        let place = |id: usize| id.saturating_sub(first) / step;
        let even = place(id) <= count
            && count > 0
            && variable("MAX").is_none_or(|last| place(last) + 1 == count);
        ensure!(
            even,
            Setting,
            "this job array's tasks aren't evenly spaced, or their count is unknown: give \
             `Sweep::shard` = I/N"
        );
        Ok(Self { index: place(id) % count, count })
    }

    pub(super) fn takes(self, place: usize) -> bool {
        place % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.parse::<usize>(), count.parse())) {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => {
                Ok(Self { index: index % count, count })
            }
            _ => Err("expected I/N, with I from 0 to N − 1 or from 1 to N"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
