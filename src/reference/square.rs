//! The turns of Square Attack.

use super::search::{Budget, Search, Strategy, Turn, dot};
use super::steps::{absorb, random_key, scramble};
use crate::Shape;
use crate::kernel::{Clock, Purpose};
use crate::model::Norm;

/// Square Attack on one image.
#[derive(Clone, Copy)]
pub struct Square {
    shape: Shape,
    /// Keys the random numbers.
    key: u32,
}

impl Square {
    /// For the image at this place in the data.
    pub fn new(shape: Shape, clock: Clock, purpose: Purpose, place: u32) -> Self {
        Self { shape, key: random_key(clock, purpose, place) }
    }

    /// The row, the column and the channel of value `i`.
    fn place(&self, i: usize) -> [usize; 3] {
        let Shape { channels, width, .. } = self.shape;
        [i / channels / width, i / channels % width, i % channels]
    }

    fn sign(&self, name: usize) -> f64 {
        if scramble(scramble(name as u32) ^ self.key) >> 31 == 1 { 1.0 } else { -1.0 }
    }

    fn side(&self, search: &Search) -> usize {
        let Shape { height, width, .. } = self.shape;
        let progress = search.turns as f64 * (5000.0 / search.most_turns as f64).max(1.0);
        let schedule = [10.0, 50.0, 200.0, 500.0, 1000.0, 2000.0, 4000.0, 6000.0, 8000.0];
        let halvings = schedule.iter().filter(|&&turn| progress > turn).count();
        let area = 0.8 * (height * width) as f64 / f64::from(1 << halvings);
        let side = area.sqrt().round() as usize;
        let side = if search.budget.norm == Norm::L2 { side.max(3) | 1 } else { side.max(1) };
        side.min(height).min(width)
    }

    /// For each value inside the turn's square with this number, its row and column there.
    fn square(&self, number: u32, side: usize) -> impl Fn(usize) -> Option<[usize; 2]> {
        let top = absorb(self.key, 2 * number) as usize % (self.shape.height - side + 1);
        let left = absorb(self.key, 2 * number + 1) as usize % (self.shape.width - side + 1);
        move |i| {
            let [row, column, _] = self.place(i);
            Some([row.checked_sub(top)?, column.checked_sub(left)?])
                .filter(|inside| inside.iter().all(|&it| it < side))
        }
    }

    /// Two peaks of opposite sign, side by side in a square.
    fn peaks(&self, [row, column]: [usize; 2], side: usize) -> f64 {
        let turned = absorb(self.key, 4) & 1 == 1;
        let along = if turned { column } else { row };
        let across = if turned { row } else { column };
        let half = side / 2;
        let centre = if along < half { half / 2 } else { half + (side - half) / 2 };
        let ring = along.abs_diff(centre).max(across.abs_diff(half)).min(half + 1);
        // Close to Σ 1/k² from j on.
        let tail = |j: f64| 1.0 / j + 1.0 / (2.0 * j * j) + 1.0 / (6.0 * j * j * j);
        let height = tail(ring as f64 + 1.0) - tail(half as f64 + 2.0);
        if along < half { height } else { -height }
    }

    /// Vertical stripes in L∞, and a grid of peaks in L2.
    fn opening(&self, budget: Budget) -> Vec<f64> {
        let Shape { channels, height, width } = self.shape;
        let side = (height.min(width) / 5).max(1);
        budget.projected(|i| {
            let [row, column, channel] = self.place(i);
            let tile = (row / side * width + column / side) * channels + channel;
            let pattern = match budget.norm {
                Norm::Linf => self.sign(column * channels + channel),
                Norm::L2 => self.sign(tile) * self.peaks([row % side, column % side], side),
            };
            budget.original[i] + budget.radius * pattern
        })
    }

    /// The best image with one square at a corner of the L∞ ball, where that changes it.
    fn painted(&self, search: &Search) -> Vec<f64> {
        let Search { budget, best, .. } = search;
        let square = self.square(0, self.side(search));
        let paint = |change: f64| {
            let painted = |i: usize| budget.original[i] + change * self.sign(self.place(i)[2]);
            budget.clamped(|i| square(i).map_or(best[i], |_| painted(i)))
        };
        Some(paint(budget.radius)).filter(|it| it != best).unwrap_or_else(|| paint(-budget.radius))
    }

    /// The best image with two squares emptied, and all the free L2 budget spent on the first.
    fn shifted(&self, search: &Search) -> Vec<f64> {
        let Search { budget, best, .. } = search;
        let side = self.side(search);
        let square = self.square(0, side);
        let donor = self.square(1, side);
        let each = |value: &dyn Fn(usize) -> f64| (0..best.len()).map(value).collect::<Vec<_>>();
        let unit = |values: Vec<f64>| {
            let length = dot(&values, &values).sqrt().max(1e-12);
            each(&|i| values[i] / length)
        };
        let change = |i: usize| best[i] - budget.original[i];
        let peak = |i, inside| self.sign(self.place(i)[2]) * self.peaks(inside, side);
        let fresh = unit(each(&|i| square(i).map_or(0.0, |inside| peak(i, inside))));
        let kept = unit(each(&|i| square(i).map_or(0.0, |_| change(i))));
        let blend = unit(each(&|i| fresh[i] + kept[i]));
        let outside = each(&|i| square(i).or(donor(i)).map_or(change(i), |_| 0.0));
        let spare = (budget.radius.powi(2) - dot(&outside, &outside)).max(0.0).sqrt();
        budget.projected(|i| budget.original[i] + outside[i] + spare * blend[i])
    }
}

impl Strategy for Square {
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64> {
        let margin = turn.scores[0];
        // The opening pattern always replaces the first image.
        let merit = if search.turns == 0 { f64::MIN } else { margin };
        search.judge(turn, margin > 0.0, merit);
        search.finished |= margin > 0.0;
        let draws = Self { key: absorb(self.key, search.turns as u32), ..*self };
        match search.budget.norm {
            _ if search.turns == 1 => draws.opening(search.budget),
            Norm::Linf => draws.painted(search),
            Norm::L2 => draws.shifted(search),
        }
    }
}
