//! From scores with known answers to a threshold and a confidence curve.

use serde::{Deserialize, Serialize};

use crate::statistics::wilson;

use super::Verdict;

/// The normal quantile for a one-sided 95% bound.
const Z: f64 = 1.645;
/// The curve's steps hold at least this many scores, since a bound on fewer says little.
const SMALLEST_STEP: usize = 30;

/// What a score means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// A score above this raises the alarm.
    pub threshold: f32,
    /// The corners of a rising line from scores to the confidence that an input is an attack.
    pub curve: Vec<(f32, f32)>,
}

/// A run of neighbouring scores.
#[derive(Clone, Copy)]
struct Step {
    start: f32,
    end: f32,
    attacks: usize,
    benign: usize,
}

impl Calibration {
    /// A new benign input then raises the alarm with a probability of at most `false_alarms`, if
    /// there are at least 1 / `false_alarms` benign scores.
    pub fn fit(attacks: &[f32], benign: &[f32], false_alarms: f32) -> Self {
        let mut sorted = benign.to_vec();
        sorted.sort_by(|a, b| b.total_cmp(a));
        // The new input is as likely to take any of the n + 1 ranks.
        let allowed = ((benign.len() + 1) as f32 * false_alarms) as usize;
        let threshold =
            sorted.get(allowed.min(benign.len()).saturating_sub(1)).copied().unwrap_or(1.0);

        let steps = rising_steps(attacks, benign);
        let mut ceiling = 1.0;
        let curve = steps.iter().rev().flat_map(|step| {
            let caught = wilson(step.attacks, attacks.len(), -Z);
            let confidence = caught / (caught + wilson(step.benign, benign.len(), Z));
            ceiling = confidence.min(ceiling);
            [step.end, step.start].map(|score| (score, ceiling as f32))
        });
        let mut curve: Vec<_> = curve.collect();
        curve.reverse();
        Self { threshold, curve }
    }

    /// A low estimate of the probability of an attack, if attacks were half of all inputs. It never
    /// falls as the score rises.
    pub fn confidence(&self, score: f32) -> f32 {
        let (below, above) =
            self.curve.split_at(self.curve.partition_point(|&(at, _)| at <= score));
        match (below.last(), above.first()) {
            (Some(&(x0, y0)), Some(&(x1, y1))) => {
                (y0 + (y1 - y0) * (score - x0) / (x1 - x0)).min(y1)
            }
            (end, start) => end.or(start).map_or(0.0, |&(_, confidence)| confidence),
        }
    }

    /// The verdict on a score, where M gives its class this probability.
    pub fn verdict(&self, probability: f32, score: f32, gate: f32) -> Verdict {
        match (probability >= gate, score > self.threshold) {
            (false, _) => Verdict::Uncertain,
            (true, false) => Verdict::Benign,
            (true, true) => Verdict::Adversarial,
        }
    }
}

/// Every score in rising order, with whether it is an attack's.
fn ranked(attacks: &[f32], benign: &[f32]) -> Vec<(f32, bool)> {
    let mut scores: Vec<_> =
        attacks.iter().map(|&it| (it, true)).chain(benign.iter().map(|&it| (it, false))).collect();
    scores.sort_by(|a, b| a.0.total_cmp(&b.0));
    scores
}

/// Isotonic regression: a step joins the one before until the share of attacks rises.
fn rising_steps(attacks: &[f32], benign: &[f32]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let scores = ranked(attacks, benign);
    let mut groups = scores.chunk_by(|a, b| a.0 == b.0).peekable();
    while let Some(equal) = groups.next() {
        let attacks = equal.iter().filter(|(_, attack)| *attack).count();
        let mut step =
            Step { start: equal[0].0, end: equal[0].0, attacks, benign: equal.len() - attacks };
        let small = |step: &Step| step.attacks + step.benign < SMALLEST_STEP;
        let last = groups.peek().is_none();
        while let Some(before) = steps.pop_if(|before| {
            before.attacks * step.benign >= step.attacks * before.benign
                || small(before)
                || (last && small(&step))
        }) {
            step = Step {
                start: before.start,
                end: step.end,
                attacks: before.attacks + step.attacks,
                benign: before.benign + step.benign,
            };
        }
        steps.push(step);
    }
    steps
}

/// The corners of the ROC curve, as (share of false alarms, share of attacks caught), from (0, 0).
pub fn roc(attacks: &[f32], benign: &[f32]) -> Vec<(f64, f64)> {
    let mut points = vec![[0, 0]];
    let mut counts = [0, 0];
    for equal in ranked(attacks, benign).chunk_by(|a, b| a.0 == b.0).rev() {
        equal.iter().for_each(|&(_, attack)| counts[usize::from(attack)] += 1);
        if matches!(points[..], [.., before, last] if (0..2).any(|axis| before[axis] == last[axis] && last[axis] == counts[axis]))
        {
            points.pop();
        }
        points.push(counts);
    }
    let share = |count: usize, all: &[f32]| count as f64 / all.len().max(1) as f64;
    points
        .into_iter()
        .map(|[alarms, caught]| (share(alarms, benign), share(caught, attacks)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(count: usize, low: f32, high: f32) -> Vec<f32> {
        (0..count).map(|index| low + (high - low) * index as f32 / count as f32).collect()
    }

    #[test]
    fn the_threshold_keeps_to_the_rate_of_false_alarms() {
        let benign = spread(999, 0.0, 1.0);
        for (rate, alarms) in [(0.0, 0), (0.01, 9), (0.05, 49)] {
            let threshold = Calibration::fit(&[1.0], &benign, rate).threshold;
            assert_eq!(benign.iter().filter(|&&score| score > threshold).count(), alarms);
        }
    }

    #[test]
    fn the_confidence_rises_and_stays_under_the_truth() {
        // Between 0.4 and 0.6 the two sides are equally dense, whatever their numbers.
        let calibration = Calibration::fit(&spread(600, 0.4, 1.0), &spread(3000, 0.0, 0.6), 0.01);
        let confidences: Vec<_> =
            spread(200, -1.0, 1.0).iter().map(|&score| calibration.confidence(score)).collect();
        assert!(confidences.is_sorted());
        assert!(calibration.confidence(0.2) < 1e-6);
        assert!((0.3..0.5).contains(&calibration.confidence(0.5)));
        assert!((0.99..1.0).contains(&calibration.confidence(0.9)));
    }

    #[test]
    fn the_roc_curve_has_only_corners_and_crosses_ties_diagonally() {
        let curve = roc(&[0.9, 0.8, 0.5, 0.2], &[0.5, 0.1]);
        assert_eq!(curve, [(0.0, 0.0), (0.0, 0.5), (0.5, 0.75), (0.5, 1.0), (1.0, 1.0)]);
    }
}
