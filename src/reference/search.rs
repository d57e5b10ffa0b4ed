//! What the searches share, and the turns of APGD, DeepFool, Carlini–Wagner and JSMA.

use super::Optimizing;
use crate::kernel::Update;
use crate::model::Norm;

/// Where one image may go.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub original: &'a [f64],
    /// Whether each value may move.
    pub region: &'a [bool],
    pub radius: f64,
    pub norm: Norm,
    pub clip: bool,
}

impl Budget<'_> {
    /// The lowest and the highest that value `i` may be.
    pub(super) fn bounds(&self, i: usize) -> (f64, f64) {
        let reach = match self.norm {
            _ if !self.region[i] => 0.0,
            Norm::Linf => self.radius,
            Norm::L2 => f64::INFINITY,
        };
        let low = self.original[i] - reach;
        let high = self.original[i] + reach;
        if self.clip { (low.max(0.0), high.min(1.0)) } else { (low, high) }
    }

    /// Whether value `i` can leave `value` in this direction.
    pub(super) fn can_move(&self, i: usize, value: f64, direction: f64) -> bool {
        let (low, high) = self.bounds(i);
        if direction > 0.0 { value < high } else { value > low }
    }

    /// The image with these values, each held within its bounds.
    pub(super) fn clamped(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let clamp = |i| {
            let (low, high) = self.bounds(i);
            value(i).clamp(low, high)
        };
        (0..self.original.len()).map(clamp).collect()
    }

    /// The image with these values, clamped and then scaled into an L2 budget.
    pub(super) fn projected(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let image = self.clamped(value);
        let share = self.radius / self.squared_distance(&image).sqrt();
        if self.norm == Norm::Linf || share >= 1.0 {
            return image;
        }
        self.clamped(|i| self.original[i] + share * (image[i] - self.original[i]))
    }

    pub(super) fn squared_distance(&self, image: &[f64]) -> f64 {
        image.iter().zip(self.original).map(|(value, original)| (value - original).powi(2)).sum()
    }

    /// The steepest direction in the budget's norm, without the values that a bound stops.
    fn steepest(&self, image: &[f64], gradient: &[f64]) -> Vec<f64> {
        let direction = |(i, &slope): (usize, &f64)| match self.norm {
            _ if slope == 0.0 || !self.can_move(i, image[i], slope) => 0.0,
            Norm::Linf => slope.signum(),
            Norm::L2 => slope,
        };
        gradient.iter().enumerate().map(direction).collect()
    }
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// An image, and what a model made of it.
pub struct Turn<'a> {
    pub image: &'a [f64],
    /// The margin in each phase, which is above zero where the model is fooled. For L-BFGS, the losses.
    pub scores: Vec<f64>,
    /// The gradient in each phase.
    pub gradients: Vec<&'a [f64]>,
}

/// One technique's own state.
pub trait Strategy {
    /// Judges the turn's image, and returns the next one to try.
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64>;
}

/// How one image's search stands.
pub struct Search<'a> {
    pub(super) budget: Budget<'a>,
    pub(super) most_turns: usize,
    pub(super) turns: usize,
    pub(super) best: Vec<f64>,
    /// Whether the best image meets the goal, and then its merit.
    rank: (bool, f64),
    pub finished: bool,
}

impl<'a> Search<'a> {
    pub fn new(budget: Budget<'a>, most_turns: usize) -> Self {
        Self { budget, most_turns, turns: 0, best: Vec::new(), rank: (false, 0.0), finished: false }
    }

    /// What replaces the turn's image: the next one to try, or at the end the best.
    pub fn advance(&mut self, strategy: &mut dyn Strategy, turn: &Turn) -> Vec<f64> {
        if self.finished {
            return turn.image.to_vec();
        }
        let next = strategy.next(self, turn);
        if self.finished { self.budget.projected(|i| self.best[i]) } else { next }
    }

    /// Counts a turn, and returns whether its image is the best so far.
    pub(super) fn judge(&mut self, turn: &Turn, meets_goal: bool, merit: f64) -> bool {
        let better = self.turns == 0 || (meets_goal, merit) > self.rank;
        if better {
            self.rank = (meets_goal, merit);
            self.best = turn.image.to_vec();
        }
        self.turns += 1;
        self.finished |= self.turns >= self.most_turns;
        better
    }

    /// Judges by the last phase's margin, and finishes once the model is fooled.
    fn judge_margin(&mut self, turn: &Turn) -> bool {
        let margin = turn.scores[turn.scores.len() - 1];
        self.finished |= margin > 0.0;
        self.judge(turn, margin > 0.0, margin)
    }
}

/// Auto-PGD.
#[derive(Default)]
pub struct Apgd {
    halvings: i32,
    checkpoints: usize,
    just_halved: bool,
    /// For each turn since the last checkpoint: whether it beat the turn before, and whether all.
    gains: Vec<(bool, bool)>,
    last_score: f64,
    best_gradient: Vec<f64>,
    previous: Vec<f64>,
}

impl Apgd {
    /// Whether this turn is a checkpoint that halves the step.
    fn stalled(&mut self, most_turns: usize) -> bool {
        let share = (0.22 - 0.03 * self.checkpoints as f64).max(0.06);
        if (self.gains.len() as f64) < (share * (most_turns - 1) as f64).round().max(1.0) {
            return false;
        }
        let gains = std::mem::take(&mut self.gains);
        let oscillates = 4 * gains.iter().filter(|it| it.0).count() < 3 * gains.len();
        self.just_halved = oscillates || !(self.just_halved || gains.iter().any(|it| it.1));
        self.halvings += i32::from(self.just_halved);
        self.checkpoints += 1;
        self.just_halved
    }
}

impl Strategy for Apgd {
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64> {
        let budget = search.budget;
        let better = search.judge_margin(turn);
        if better {
            self.best_gradient = turn.gradients[0].to_vec();
        }
        if search.turns > 1 {
            self.gains.push((turn.scores[0] > self.last_score, better));
        }
        let goes_back = self.stalled(search.most_turns);
        self.last_score = if goes_back { search.rank.1 } else { turn.scores[0] };
        let point = if goes_back { &search.best } else { turn.image };
        let gradient = if goes_back { &self.best_gradient } else { turn.gradients[0] };

        let direction = budget.steepest(point, gradient);
        let length = match budget.norm {
            Norm::Linf => 1.0,
            Norm::L2 => dot(&direction, &direction).sqrt().max(1e-18),
        };
        let step = 2.0 * budget.radius * 0.5f64.powi(self.halvings) / length;
        let ahead = budget.projected(|i| point[i] + step * direction[i]);
        let previous = std::mem::replace(&mut self.previous, point.to_vec());
        if search.turns == 1 {
            return ahead;
        }
        budget.projected(|i| {
            point[i] + 0.75 * (ahead[i] - point[i]) + 0.25 * (point[i] - previous[i])
        })
    }
}

/// DeepFool, with a phase for each rival class.
pub struct DeepFool;

impl Strategy for DeepFool {
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64> {
        let budget = search.budget;
        search.judge_margin(turn);
        let crossing = |(lead, gradient): (&f64, &&[f64])| {
            let direction = budget.steepest(turn.image, gradient);
            let steepness = dot(&direction, gradient).max(1e-20);
            let multiple = (-lead).max(0.0) / steepness;
            let distance = multiple * if budget.norm == Norm::L2 { steepness.sqrt() } else { 1.0 };
            (distance, direction.iter().map(|it| multiple * it).collect::<Vec<_>>())
        };
        let crossings = turn.scores.iter().zip(&turn.gradients).map(crossing);
        let (_, step) = crossings.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        let is_long = dot(&step, &step) > 0.01 * budget.squared_distance(turn.image);
        let share = if is_long { 0.5 } else { 1.02 };
        budget.clamped(|i| turn.image[i] + share * step[i])
    }
}

/// The first rounds of Carlini and Wagner's attack, none of which ends early.
pub struct CarliniWagner {
    rate: f64,
    round_steps: u32,
    c: f64,
    failed: f64,
    succeeded: Option<f64>,
    fooled: bool,
    point: Vec<f64>,
    adam: Optimizing,
}

impl CarliniWagner {
    pub fn new(rate: f64, round_steps: u32) -> Self {
        Self {
            rate,
            round_steps,
            c: 0.1,
            failed: 0.0,
            succeeded: None,
            fooled: false,
            point: Vec::new(),
            adam: Optimizing::new(Update::adam(0)),
        }
    }

    fn begin_round(&mut self, budget: Budget) {
        let start = |i| {
            let (low, high) = budget.bounds(i);
            let share = (budget.original[i] - low) / (high - low).max(1e-12);
            if budget.clip { (0.999 * (2.0 * share - 1.0)).atanh() } else { 0.0 }
        };
        self.point = (0..budget.original.len()).map(start).collect();
        self.adam = Optimizing::new(Update::adam(self.point.len()));
        self.fooled = false;
    }

    /// The image's value `i`, and its derivative by the point's.
    fn value(&self, budget: Budget, i: usize) -> (f64, f64) {
        if !budget.clip {
            return (budget.original[i] + 0.5 * self.point[i], 0.5);
        }
        let (low, high) = budget.bounds(i);
        let half = 0.5 * (high - low);
        let tanh = self.point[i].tanh();
        (low + half * (1.0 + tanh), half * (1.0 - tanh * tanh))
    }
}

impl Strategy for CarliniWagner {
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64> {
        let budget = search.budget;
        let fooled = turn.scores[0] > 0.0;
        let merit = if fooled { -budget.squared_distance(turn.image) } else { turn.scores[0] };
        search.judge(turn, fooled, merit);
        self.fooled |= fooled;
        if search.turns == 1 {
            search.finished |= fooled;
            self.begin_round(budget);
        } else if self.adam.steps + 1 == self.round_steps {
            if self.fooled {
                self.succeeded = Some(self.c);
            } else {
                self.failed = self.c;
            }
            self.c = self.succeeded.map_or(10.0 * self.c, |it| 0.5 * (self.failed + it));
            self.begin_round(budget);
        } else {
            let pull = if fooled { 0.0 } else { self.c };
            let slope = |i: usize| {
                let change = turn.image[i] - budget.original[i];
                (2.0 * change - pull * turn.gradients[0][i]) * self.value(budget, i).1
            };
            let gradient: Vec<_> = (0..self.point.len()).map(slope).collect();
            self.adam.step(&mut self.point, &gradient, self.rate);
        }
        budget.clamped(|i| self.value(budget, i).0)
    }
}

/// The saliency map attack.
pub struct Jsma;

impl Strategy for Jsma {
    fn next(&mut self, search: &mut Search, turn: &Turn) -> Vec<f64> {
        let budget = search.budget;
        search.judge_margin(turn);
        let Turn { image, gradients, .. } = turn;
        let ends = budget.clamped(|i| image[i] + (gradients[0][i] + gradients[1][i]).signum());
        let gain = |i: usize, phase: usize| (ends[i] - image[i]) * gradients[phase][i];
        let partner = |other: Option<usize>| {
            let saliency = |i| {
                let both =
                    [0, 1].map(|phase| gain(i, phase) + other.map_or(0.0, |j| gain(j, phase)));
                let gains_twice = both[0] > 0.0 && both[1] > 0.0;
                (gains_twice, if gains_twice { both[0] * both[1] } else { both[0] + both[1] })
            };
            (0..image.len())
                .filter(|&i| image[i] == budget.original[i] && ends[i] != image[i])
                .filter(|&i| Some(i) != other)
                .reduce(|best, i| if saliency(i) > saliency(best) { i } else { best })
        };
        let first = partner(partner(partner(None)));
        let pair = [first, partner(first)];
        search.finished |= pair == [None; 2];
        budget.clamped(|i| if pair.contains(&Some(i)) { ends[i] } else { image[i] })
    }
}
