//! The turns of projected L-BFGS on loss + λ·‖x − x₀‖².

use super::search::{Budget, Search, Strategy, Turn, dot};
use crate::kernel::Aim;

/// The turn at which a search for λ first moves it.
const FIRST_ROUND: usize = 6;

/// An image that the line search has accepted.
struct Point {
    image: Vec<f64>,
    loss: f64,
    gradient: Vec<f64>,
}

/// The first seven turns of L-BFGS, none of which stalls.
pub struct Lbfgs {
    aim: Aim,
    lambda: f64,
    /// The most pairs that it uses.
    history: usize,
    points: Vec<Point>,
    direction: Vec<f64>,
    step: f64,
}

impl Lbfgs {
    pub fn new(aim: Aim, lambda: f64, history: usize) -> Self {
        Self { aim, lambda, history, points: Vec::new(), direction: Vec::new(), step: 1.0 }
    }

    fn objective(&self, budget: Budget, point: &Point) -> f64 {
        point.loss + self.lambda * budget.squared_distance(&point.image)
    }

    /// The objective's gradient.
    fn slope(&self, budget: Budget, point: &Point) -> Vec<f64> {
        let penalty = |i: usize| 2.0 * self.lambda * (point.image[i] - budget.original[i]);
        point.gradient.iter().enumerate().map(|(i, slope)| slope + penalty(i)).collect()
    }

    /// The two-loop recursion, over the values that are free to move downhill.
    fn find_direction(&self, budget: Budget) -> Vec<f64> {
        let slopes: Vec<_> = self.points.iter().map(|it| self.slope(budget, it)).collect();
        let last = self.points.len() - 1;
        let can_move = |i| budget.can_move(i, self.points[last].image[i], -slopes[last][i]);
        let free: Vec<_> = (0..budget.original.len()).map(can_move).collect();
        let difference = |a: &[f64], b: &[f64]| -> Vec<f64> {
            (0..free.len()).map(|i| if free[i] { a[i] - b[i] } else { 0.0 }).collect()
        };
        let pair = |k: usize| {
            let s = difference(&self.points[k + 1].image, &self.points[k].image);
            let y = difference(&slopes[k + 1], &slopes[k]);
            let curvature = dot(&s, &y);
            (curvature > 0.0).then_some((s, y, curvature))
        };
        let newest_first: Vec<_> = (0..last).rev().take(self.history).filter_map(pair).collect();

        let mut direction = difference(&vec![0.0; free.len()], &slopes[last]);
        let scale = match newest_first.first() {
            Some((_, y, curvature)) => curvature / dot(y, y),
            None => 1.0 / dot(&direction, &direction).sqrt().max(2.0 * self.lambda),
        };
        let mut alphas = Vec::new();
        for (s, y, curvature) in &newest_first {
            let alpha = dot(s, &direction) / curvature;
            direction.iter_mut().zip(y).for_each(|(it, y)| *it -= alpha * y);
            alphas.push(alpha);
        }
        direction.iter_mut().for_each(|it| *it *= scale);
        for ((s, y, curvature), alpha) in newest_first.iter().zip(alphas).rev() {
            let weight = alpha - dot(y, &direction) / curvature;
            direction.iter_mut().zip(s).for_each(|(it, s)| *it += weight * s);
        }
        direction
    }

    /// The share of the step to keep, unless the trial meets Armijo's condition.
    fn backtrack(&self, budget: Budget, trial: &Point) -> Option<f64> {
        let point = self.points.last()?;
        let slope = self.slope(budget, point);
        let promised = dot(&slope, &trial.image) - dot(&slope, &point.image);
        let rise = self.objective(budget, trial) - self.objective(budget, point);
        (rise > 1e-4 * promised.min(0.0))
            .then(|| (0.5 * promised / (promised - rise).min(-1e-30)).clamp(0.1, 0.5))
    }
}

impl Strategy for Lbfgs {
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64> {
        let budget = search.budget;
        let trial = Point {
            image: turn.image.to_vec(),
            loss: turn.scores.iter().sum(),
            gradient: turn.gradients[0].to_vec(),
        };
        let distance = budget.squared_distance(turn.image).sqrt();
        let worst = turn.scores.iter().copied().fold(0.0, f64::max);
        match self.aim {
            Aim::Lambda => search.judge(turn, true, -self.objective(budget, &trial)),
            Aim::Confidence if worst <= 1.0 => search.judge(turn, true, -distance),
            Aim::Confidence => search.judge(turn, false, -worst),
            Aim::Distance(most) => search.judge(turn, distance <= most.into(), -trial.loss),
        };
        if let Some(share) = self.backtrack(budget, &trial) {
            self.step *= share;
        } else {
            let factor = match self.aim {
                Aim::Lambda => 1.0,
                Aim::Confidence => 0.9 / worst,
                Aim::Distance(most) => distance / f64::from(most) / 0.97,
            };
            if search.turns == FIRST_ROUND {
                self.lambda *= factor.clamp(0.25, 4.0);
            }
            self.points.push(trial);
            self.direction = self.find_direction(budget);
            self.step = 1.0;
            search.finished |= self.direction.iter().all(|&it| it == 0.0);
        }
        let point = &self.points[self.points.len() - 1].image;
        budget.clamped(|i| point[i] + self.step * self.direction[i])
    }
}
