//! The tile sizes of each schedule, and which of them a product gets when it has not been tuned.

use super::tiling::{Extent, Schedule, Tiling};

/// Of an H100. A smaller GPU loses little to the extra splits.
const MULTIPROCESSORS: usize = 132;

/// Rows, columns and depth, then an invocation's blocks down and across. The first seven are the
/// defaults, which fit WebGPU's default limits. The others are for the tuner.
#[rustfmt::skip]
const PORTABLE: [[usize; 5]; 19] = [
    [64, 16, 16, 1, 1], [32, 32, 32, 1, 1], [32, 64, 16, 1, 1], [64, 32, 16, 1, 1],
    [128, 32, 16, 2, 1], [64, 64, 16, 2, 1], [128, 64, 16, 2, 2], [128, 128, 8, 2, 2],
    [32, 16, 32, 1, 1], [64, 32, 32, 1, 1], [64, 32, 16, 2, 1], [128, 32, 16, 2, 2],
    [256, 32, 16, 2, 2], [16, 64, 32, 1, 1], [64, 64, 16, 1, 1], [64, 64, 32, 1, 1],
    [64, 64, 16, 2, 2], [128, 64, 16, 2, 1], [128, 128, 16, 2, 2],
];

/// Rows, columns and depth, counted in matrices, then a subgroup's matrices down and across.
#[rustfmt::skip]
const MATRIX: [[usize; 5]; 14] = [
    [4, 1, 2, 1, 1], [2, 2, 2, 1, 1], [2, 4, 2, 1, 2], [4, 2, 2, 1, 2],
    [8, 2, 2, 2, 2], [4, 4, 2, 2, 2], [8, 4, 2, 4, 2], [8, 8, 2, 4, 2],
    [2, 2, 4, 1, 1], [4, 2, 4, 1, 1], [4, 4, 4, 2, 2], [4, 4, 2, 1, 2],
    [4, 4, 4, 1, 2], [8, 4, 2, 2, 2],
];

/// A lane's blocks down and across. Larger tiles are no faster, and take many seconds to compile.
const SUBGROUP: [[usize; 2]; 10] =
    [[1, 16], [1, 12], [1, 8], [2, 8], [2, 6], [1, 4], [2, 4], [2, 3], [1, 2], [2, 1]];

impl Schedule {
    /// Every tiling of this schedule, unsplit.
    pub(crate) fn tilings(self) -> Vec<Tiling> {
        let scaled = |unit: usize| {
            move |[rows, columns, depth, down, across]: [usize; 5]| {
                self.tiling([rows, columns, depth].map(|it| it * unit), [down, across])
            }
        };
        match self {
            Self::Portable => PORTABLE.map(scaled(1)).into(),
            Self::Matrix { side, .. } => MATRIX.map(scaled(side)).into(),
            Self::Subgroup { lanes, .. } => {
                let usual = SUBGROUP.map(|blocks| self.of_lanes(lanes, blocks));
                [&usual[..], &[self.one_row(lanes)]].concat()
            }
        }
    }

    pub(super) fn default_tiling(self, extent: Extent) -> Tiling {
        match self {
            Self::Portable => self.gpu_default(extent, 1),
            Self::Matrix { side, .. } => self.gpu_default(extent, 16 / side),
            Self::Subgroup { lanes, .. }
                if extent.rows <= 4 && extent.columns > 32 && !extent.winners =>
            {
                self.one_row(lanes).split(extent, 32, 1024)
            }
            Self::Subgroup { lanes, .. } => {
                self.of_lanes(lanes, software_blocks(extent, lanes)).split(extent, 32, 1024)
            }
        }
    }

    /// What measured fastest on an H100: the largest tile that the rows mostly fill, with the sum
    /// split until every multiprocessor has as many workgroups as it can hold.
    fn gpu_default(self, extent: Extent, shrink: usize) -> Tiling {
        let Extent { rows, columns, .. } = extent;
        let fills_128 = 10 * rows >= 7 * rows.next_multiple_of(128);
        let (size, each) = match (rows, columns) {
            (_, ..=16) => ([64, 16], 4),
            (..=32, ..=32) => ([32, 32], 6),
            (..=32, _) => ([32, 64], 6),
            (_, ..=32) if fills_128 => ([128, 32], if self == Self::Portable { 7 } else { 3 }),
            (_, ..=32) => ([64, 32], 4),
            _ if fills_128 => ([128, 64], if self == Self::Portable { 3 } else { 4 }),
            _ => ([64, 64], if self == Self::Portable { 4 } else { 2 }),
        };
        let tilings = self.tilings();
        let chosen =
            tilings.iter().find(|it| [it.rows, it.columns] == size.map(|side| side / shrink));
        chosen.unwrap_or(&tilings[0]).split(extent, each * MULTIPROCESSORS, 32)
    }

    fn one_row(self, lanes: usize) -> Tiling {
        self.tiling([4, 4 * lanes * 4, 4], [1, 4])
    }

    fn of_lanes(self, lanes: usize, [down, across]: [usize; 2]) -> Tiling {
        self.tiling([4 * lanes * down, 4 * across, 4], [down, across])
    }

    fn tiling(
        self,
        [rows, columns, depth]: [usize; 3],
        [blocks_down, blocks_across]: [usize; 2],
    ) -> Tiling {
        Tiling {
            schedule: self,
            rows,
            columns,
            depth,
            blocks_down,
            blocks_across,
            splits: 1,
            deferred: false,
        }
    }
}

/// What measured fastest on lavapipe.
fn software_blocks(
    Extent { rows, columns, depth, groups, winners }: Extent,
    lanes: usize,
) -> [usize; 2] {
    let down = if rows <= 4 * lanes { 1 } else { 2 };
    match (down, columns) {
        (2, ..=4) => [2, 1],
        (_, ..=8) => [1, 2],
        (2, ..=12) => [2, 3],
        (_, ..=16) => [down, 4],
        _ if winners && rows > columns => [1, 8],
        (2, ..=24) if winners => [2, 6],
        (2, ..=24) => [1, 8],
        _ if winners => [down, 8],
        // A deep network has dozens of such products, and this tile compiles in a quarter of the time.
        (2, 65..) if rows > 20 * lanes => [1, 8],
        (_, 25..) if groups > 1 => [1, 8],
        (2, 25..=32) if depth <= 32 => [1, 8],
        (2, 49..=64) if depth <= 512 && rows >= 64 * lanes => [2, 8],
        (_, 33..=48) => [1, 12],
        (_, 49..=64) | (1, 65..) => [1, 16],
        // Taller tiles would be too empty.
        _ if 8 * rows.next_multiple_of(8 * lanes) > 9 * rows.next_multiple_of(4 * lanes) => [1, 8],
        _ => [down, 8],
    }
}
