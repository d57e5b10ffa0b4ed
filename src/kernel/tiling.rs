//! How a matrix product is shared out: a schedule for the hardware, and tiles for the size.

use std::fmt;

use serde::Serialize;

/// No split of a sum is longer than this. Shorter sums round less, and stay within a software adapter's
/// limit on loops.
const LONGEST_SPLIT: usize = 16_384;

/// The way that a matrix product uses the hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    /// Tiles in workgroup memory. It runs everywhere, and suits GPUs.
    Portable,
    /// Large tiles in one subgroup's registers. It suits software adapters.
    Subgroup {
        /// The size of a subgroup.
        lanes: usize,
        /// Whether the lanes share their loads, which needs the subgroup feature.
        shuffles: bool,
    },
    /// Cooperative matrices, with `f16` operands and `f32` sums.
    Matrix {
        /// The side of one matrix.
        side: usize,
        /// The size of a subgroup.
        lanes: usize,
    },
}

/// The size of a product, of which there are `groups`.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Extent {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub groups: usize,
    /// Whether B has four candidates at each step, which only the subgroup schedule can take.
    pub winners: bool,
}

impl Extent {
    pub fn blocks(self) -> usize {
        self.groups * self.rows.div_ceil(4) * self.columns.div_ceil(4)
    }

    pub fn tiles(self, tiling: Tiling) -> usize {
        self.groups * self.rows.div_ceil(tiling.rows) * self.columns.div_ceil(tiling.columns)
    }
}

/// A variant of the matrix product: the share that one workgroup takes, and how it takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Tiling {
    pub schedule: Schedule,
    pub rows: usize,
    pub columns: usize,
    /// Steps of the sum in one turn of the loop.
    pub depth: usize,
    /// The 4×4 blocks that one invocation holds, or the matrices that one subgroup does.
    pub blocks_down: usize,
    pub blocks_across: usize,
    /// Split-K: the sum is taken in this many pieces, which a second dispatch adds.
    #[serde(rename = "parts")]
    pub splits: usize,
    /// Whether a GPU's schedule loads with no branch, and fills in padding a stage later. Otherwise
    /// each load is guarded by a branch.
    pub deferred: bool,
}

impl Tiling {
    /// With deferred loads or guarded ones. The subgroup schedule stages nothing, and has no choice.
    pub fn deferring(self, deferred: bool) -> Self {
        Self { deferred: deferred && !matches!(self.schedule, Schedule::Subgroup { .. }), ..self }
    }

    pub fn invocations(self) -> usize {
        let (side, sharers) = match self.schedule {
            Schedule::Matrix { side, lanes } => (side, lanes),
            Schedule::Portable | Schedule::Subgroup { .. } => (4, 1),
        };
        self.rows / (side * self.blocks_down)
            * (self.columns / (side * self.blocks_across))
            * sharers
    }

    pub(super) fn template(self) -> &'static str {
        match self.schedule {
            Schedule::Portable => "schedules/portable.wgsl",
            Schedule::Subgroup { .. } if self.is_one_row() => "schedules/row.wgsl",
            Schedule::Subgroup { .. } => "schedules/subgroup.wgsl",
            Schedule::Matrix { .. } => "schedules/matrix.wgsl",
        }
    }

    /// Whether its tile is one row of blocks. Such a tile can't visit only the winners.
    pub fn is_one_row(self) -> bool {
        self.rows == 4
    }

    /// The workgroup memory that it may need.
    pub fn workgroup_bytes(self) -> usize {
        let Self { rows, columns, depth, .. } = self;
        match self.schedule {
            Schedule::Portable => 4 * depth * (rows + columns + 8),
            Schedule::Subgroup { .. } => 0,
            Schedule::Matrix { side, lanes } => {
                let staged = |outer: usize| 2 * (outer * depth + 8 * outer.max(depth));
                let strip = 4 * side * (side * self.blocks_across + 4);
                staged(rows) + staged(columns) + self.invocations() / lanes * strip
            }
        }
    }

    /// With enough splits to keep each under the limit.
    pub fn bounded(self, extent: Extent) -> Self {
        Self { splits: self.splits.max(extent.depth.div_ceil(LONGEST_SPLIT)), ..self }
    }

    /// With enough splits to give about `workgroups`, none of them shorter than `shortest`.
    pub fn split(self, extent: Extent, workgroups: usize, shortest: usize) -> Self {
        Self {
            splits: (workgroups / extent.tiles(self).max(1)).min(extent.depth / shortest).max(1),
            ..self
        }
    }

    /// How many invocations of a workgroup share each block while the splits are added.
    pub fn helpers(self, extent: Extent, invocations: usize) -> usize {
        if let Schedule::Subgroup { .. } = self.schedule {
            return 1;
        }
        let idle = (1 << 16) / extent.blocks().max(1);
        (self.splits / 4).min(idle).next_power_of_two().min(invocations)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { schedule, rows, columns, depth, blocks_down, blocks_across, splits, .. } = self;
        write!(f, "{schedule} {rows}×{columns}×{depth} by {blocks_down}×{blocks_across}")?;
        if self.deferred {
            f.write_str(" deferred")?;
        }
        if *splits > 1 { write!(f, " in {splits} parts") } else { Ok(()) }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Subgroup { shuffles: true, .. } => "subgroup",
            Self::Subgroup { shuffles: false, .. } => "unshared",
            Self::Matrix { .. } => "matrix",
        })
    }
}
