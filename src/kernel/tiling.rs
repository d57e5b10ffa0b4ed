//! How a matrix product is shared out: a schedule for the hardware, and tiles for the size.

use std::fmt;

use serde::{Deserialize, Serialize};

/// No part of a sum is longer than this. Debian 12's lavapipe silently ends an invocation's loops
/// after 65,535 turns, and shorter sums round less.
const LONGEST_PART: usize = 16_384;

/// Of an H100. A smaller GPU loses little to the extra parts.
const MULTIPROCESSORS: usize = 132;

/// The way that a matrix product uses the hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    /// Tiles in workgroup memory. It runs everywhere, and suits GPUs.
    Portable,
    /// Large tiles in one subgroup's registers. It suits software adapters.
    Subgroup {
        /// The size of a subgroup.
        lanes: usize,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tiling {
    pub schedule: Schedule,
    pub rows: usize,
    pub columns: usize,
    /// Steps of the sum in one turn of the loop.
    pub depth: usize,
    /// The 4×4 blocks that one invocation holds, or the matrices that one subgroup does.
    pub blocks_down: usize,
    pub blocks_across: usize,
    /// The sum is split into this many parts, which a second dispatch adds.
    pub parts: usize,
}

impl Tiling {
    pub fn invocations(self) -> usize {
        let (side, sharers) = match self.schedule {
            Schedule::Matrix { side, lanes } => (side, lanes),
            Schedule::Portable | Schedule::Subgroup { .. } => (4, 1),
        };
        self.rows / (side * self.blocks_down)
            * (self.columns / (side * self.blocks_across))
            * sharers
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

    /// With enough parts to keep each under the limit.
    pub fn bounded(self, extent: Extent) -> Self {
        Self { parts: self.parts.max(extent.depth.div_ceil(LONGEST_PART)), ..self }
    }

    /// With enough parts to give about `workgroups`, none of them shorter than `shortest`.
    pub fn split(self, extent: Extent, workgroups: usize, shortest: usize) -> Self {
        Self {
            parts: (workgroups / extent.tiles(self).max(1)).min(extent.depth / shortest).max(1),
            ..self
        }
    }

    /// How many invocations of a workgroup share each block while the parts are added.
    pub fn helpers(self, extent: Extent, invocations: usize) -> usize {
        if let Schedule::Subgroup { .. } = self.schedule {
            return 1;
        }
        let idle = (1 << 16) / extent.blocks().max(1);
        (self.parts / 4).min(idle).next_power_of_two().min(invocations)
    }
}

impl Schedule {
    pub(super) fn template(self) -> &'static str {
        match self {
            Self::Portable => "schedules/portable.wgsl",
            Self::Subgroup { .. } => "schedules/subgroup.wgsl",
            Self::Matrix { .. } => "schedules/matrix.wgsl",
        }
    }

    /// Every tiling of this schedule, unsplit. Of those with one size, the first is the default.
    pub(crate) fn tilings(self) -> Vec<Tiling> {
        let table: &[[usize; 5]] = match self {
            Self::Portable => &[
                [64, 16, 16, 1, 1],
                [32, 32, 32, 1, 1],
                [32, 64, 16, 1, 1],
                [64, 32, 16, 1, 1],
                [128, 32, 16, 2, 1],
                [64, 64, 16, 2, 1],
                [128, 64, 16, 2, 2],
                [128, 128, 8, 2, 2],
                [32, 16, 32, 1, 1],
                [64, 32, 32, 1, 1],
                [64, 32, 16, 2, 1],
                [128, 32, 16, 2, 2],
                [256, 32, 16, 2, 2],
                [16, 64, 32, 1, 1],
                [64, 64, 16, 1, 1],
                [64, 64, 32, 1, 1],
                [64, 64, 16, 2, 2],
                [128, 64, 16, 2, 1],
                [128, 128, 16, 2, 2],
            ],
            Self::Subgroup { .. } => &[
                [1, 16, 1, 1, 16],
                [1, 12, 1, 1, 12],
                [1, 8, 1, 1, 8],
                [2, 8, 1, 2, 8],
                [2, 6, 1, 2, 6],
                [1, 4, 1, 1, 4],
                [2, 4, 1, 2, 4],
                [1, 2, 1, 1, 2],
                [2, 1, 1, 2, 1],
            ],
            Self::Matrix { .. } => &[
                [4, 1, 2, 1, 1],
                [2, 2, 2, 1, 1],
                [2, 4, 2, 1, 2],
                [4, 2, 2, 1, 2],
                [8, 2, 2, 2, 2],
                [4, 4, 2, 2, 2],
                [8, 4, 2, 4, 2],
                [8, 8, 2, 4, 2],
                [2, 2, 4, 1, 1],
                [4, 2, 4, 1, 1],
                [4, 4, 4, 2, 2],
                [4, 4, 2, 1, 2],
                [4, 4, 4, 1, 2],
                [8, 4, 2, 2, 2],
            ],
        };
        let [down, across, deep] = match self {
            Self::Portable => [1; 3],
            Self::Subgroup { lanes } => [4 * lanes, 4, 4],
            Self::Matrix { side, .. } => [side; 3],
        };
        let tiling = |&[rows, columns, depth, blocks_down, blocks_across]: &[usize; 5]| {
            let (rows, columns, depth) = (rows * down, columns * across, depth * deep);
            Tiling { schedule: self, rows, columns, depth, blocks_down, blocks_across, parts: 1 }
        };
        table.iter().map(tiling).collect()
    }

    /// The tiling for a product that has not been tuned.
    pub(super) fn default_tiling(self, extent: Extent) -> Tiling {
        let Extent { rows, columns, winners, .. } = extent;
        let tilings = self.tilings();
        let find = |wanted: [usize; 2], of: fn(&Tiling) -> [usize; 2]| {
            *tilings.iter().find(|it| of(it) == wanted).unwrap_or(&tilings[0])
        };
        if let Self::Subgroup { lanes } = self {
            let short = rows <= 4 * lanes;
            let blocks = match columns {
                ..=4 if !short => [2, 1],
                ..=8 => [1, 2],
                9..=16 => [if short { 1 } else { 2 }, 4],
                // A larger loop than this overflows the CPU's cache of decoded instructions.
                17.. if winners && rows > columns => [1, 8],
                17..=24 if !short => [2, 6],
                33..=48 if !winners => [1, 12],
                49..=64 if !winners => [1, 16],
                65.. if short && !winners => [1, 16],
                _ => [if short { 1 } else { 2 }, 8],
            };
            return find(blocks, |it| [it.blocks_down, it.blocks_across]).split(extent, 32, 1024);
        }
        // The largest tile that still gives every multiprocessor of a large GPU two workgroups.
        let sizes: &[[usize; 2]] = match (rows, columns) {
            (_, ..=16) => &[[64, 16]],
            (..=32, ..=32) => &[[32, 32]],
            (..=32, _) => &[[32, 64]],
            (_, ..=32) => &[[128, 32], [64, 32]],
            (_, ..=127) => &[[128, 64], [64, 64]],
            _ => &[[128, 128], [128, 64], [64, 64]],
        };
        let scale = if let Self::Matrix { side, .. } = self { 16 / side } else { 1 };
        let sized = sizes
            .iter()
            .map(|size| find(size.map(|side| side / scale), |it| [it.rows, it.columns]));
        let large_enough = sized.reduce(|larger, smaller| {
            if extent.tiles(larger) >= 2 * MULTIPROCESSORS { larger } else { smaller }
        });
        large_enough.unwrap_or(tilings[0]).split(extent, 4 * MULTIPROCESSORS, 64)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { schedule, rows, columns, depth, blocks_down, blocks_across, parts } = self;
        write!(f, "{schedule} {rows}×{columns}×{depth} by {blocks_down}×{blocks_across}")?;
        if *parts > 1 { write!(f, " in {parts} parts") } else { Ok(()) }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Subgroup { .. } => "subgroup",
            Self::Matrix { .. } => "matrix",
        })
    }
}
