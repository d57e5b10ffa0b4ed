//! How a matrix product is shared out: the schedule for the hardware, and the tiles for the size.

use std::fmt;

use serde::Serialize;

use crate::gpu::Gpu;

/// No part of a sum is longer than this. Debian 12's lavapipe silently ends an invocation's loops
/// after 65,535 turns, and shorter sums round less.
const LONGEST_PART: usize = 16_384;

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
    },
}

/// The size of a product, of which there are `groups`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub groups: usize,
}

impl Extent {
    pub fn blocks(self) -> usize {
        self.groups * self.rows.div_ceil(4) * self.columns.div_ceil(4)
    }

    pub fn tiles(self, tiling: Tiling) -> usize {
        self.groups * self.rows.div_ceil(tiling.rows) * self.columns.div_ceil(tiling.columns)
    }
}

/// The share of a product that one workgroup takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Tiling {
    /// Rows of the result.
    pub rows: usize,
    /// Columns of the result.
    pub columns: usize,
    /// Steps of the sum in one turn of the loop.
    pub depth: usize,
    /// Blocks of 4×4 that one invocation holds, down the tile.
    pub blocks_down: usize,
    /// The same, across it.
    pub blocks_across: usize,
    /// The sum is split into this many parts, which a second dispatch adds.
    pub parts: usize,
}

impl Tiling {
    pub(crate) const fn new(
        [rows, columns, depth]: [usize; 3],
        [blocks_down, blocks_across]: [usize; 2],
    ) -> Self {
        Self { rows, columns, depth, blocks_down, blocks_across, parts: 1 }
    }

    /// With enough parts to keep each under the limit.
    pub(super) fn bounded(self, extent: Extent) -> Self {
        Self { parts: self.parts.max(extent.depth.div_ceil(LONGEST_PART)), ..self }
    }

    /// With enough parts to give about `workgroups`, none of them shorter than `shortest`.
    fn split(self, extent: Extent, workgroups: usize, shortest: usize) -> Self {
        Self {
            parts: (workgroups / extent.tiles(self).max(1)).min(extent.depth / shortest).max(1),
            ..self
        }
    }
}

impl Schedule {
    /// The schedules that a device can run, the fastest first.
    pub(super) fn available(gpu: &Gpu) -> Vec<Self> {
        match gpu.subgroup_size() {
            Some(lanes) if gpu.adapter().software => vec![Self::Subgroup { lanes }, Self::Portable],
            _ => vec![Self::Portable],
        }
    }

    pub(super) fn template(self) -> &'static str {
        match self {
            Self::Portable => "schedules/portable.wgsl",
            Self::Subgroup { .. } => "schedules/subgroup.wgsl",
        }
    }

    /// The workgroup size of kernels that have no tiles.
    pub(super) fn invocations(self) -> usize {
        128
    }

    /// How many invocations share each block while the parts are added.
    pub(super) fn helpers(self, extent: Extent, tiling: Tiling) -> usize {
        match self {
            Self::Portable => {
                let idle = (1 << 16) / extent.blocks().max(1);
                (tiling.parts / 4).min(idle).next_power_of_two().min(self.invocations())
            }
            Self::Subgroup { .. } => 1,
        }
    }

    /// Every tiling that this schedule may choose.
    pub(crate) fn tilings(self) -> Vec<Tiling> {
        match self {
            Self::Portable => vec![
                Tiling::new([64, 16, 16], [1, 1]),
                Tiling::new([32, 32, 16], [1, 1]),
                Tiling::new([128, 32, 16], [2, 1]),
                Tiling::new([64, 64, 16], [2, 1]),
            ],
            Self::Subgroup { lanes } => [[1, 16], [2, 8], [1, 3]]
                .map(|[down, across]| {
                    Tiling::new([4 * lanes * down, 4 * across, 4], [down, across])
                })
                .into(),
        }
    }

    pub(super) fn tiling(self, extent: Extent) -> Tiling {
        match self {
            Self::Portable => {
                let tiling = match (extent.rows, extent.columns) {
                    (_, ..=16) => Tiling::new([64, 16, 16], [1, 1]),
                    (..=32, ..=32) => Tiling::new([32, 32, 16], [1, 1]),
                    (_, ..=32) => Tiling::new([128, 32, 16], [2, 1]),
                    _ => Tiling::new([64, 64, 16], [2, 1]),
                };
                tiling.split(extent, 528, 64)
            }
            Self::Subgroup { lanes } => {
                let across = extent.columns.div_ceil(4).min(16);
                let down = if extent.rows > 4 * lanes && across <= 8 { 2 } else { 1 };
                Tiling::new([4 * lanes * down, 4 * across, 4], [down, across])
                    .split(extent, 32, 1024)
            }
        }
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, depth, blocks_down, blocks_across, .. } = self;
        write!(f, "{rows}×{columns}×{depth} by {}×{}", 4 * blocks_down, 4 * blocks_across)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Subgroup { .. } => "subgroup",
        })
    }
}
