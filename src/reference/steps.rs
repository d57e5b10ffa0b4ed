//! Losses, random numbers and changes to images.

use crate::kernel::{Clock, Noise, Purpose};
use crate::model::Norm;

/// Softmax cross-entropy, and its gradient for the logits.
pub fn cross_entropy(logits: &[f64], label: usize) -> (f64, Vec<f64>) {
    let (normaliser, mut gradient) = softmax(logits);
    gradient[label] = 0.0;
    gradient[label] = -gradient.iter().sum::<f64>();
    (normaliser - logits[label], gradient)
}

/// Cross-entropy against a label with this share of its weight spread over all classes.
pub fn smoothed_cross_entropy(logits: &[f64], label: usize, share: f32) -> (f64, Vec<f64>) {
    let (mut loss, mut gradient) = cross_entropy(logits, label);
    let moved = f64::from(share) / logits.len() as f64;
    for (class, logit) in logits.iter().enumerate() {
        loss += moved * (logits[label] - logit);
        gradient[label] += moved;
        gradient[class] -= moved;
    }
    (loss, gradient)
}

/// The log-odds against the label, and their gradient for the logits.
pub fn log_odds(logits: &[f64], label: usize) -> (f64, Vec<f64>) {
    let (normaliser, mut gradient) = softmax(&without(logits, label));
    gradient[label] = -1.0;
    (normaliser - logits[label], gradient)
}

/// KL(softmax(`clean`) ‖ softmax(`changed`)), and its gradients for the two.
pub fn divergence(clean: &[f64], changed: &[f64]) -> (f64, [Vec<f64>; 2]) {
    let (clean_normaliser, p) = softmax(clean);
    let (normaliser, q) = softmax(changed);
    let log_ratio = |i: usize| (clean[i] - clean_normaliser) - (changed[i] - normaliser);
    let value: f64 = (0..p.len()).map(|i| p[i] * log_ratio(i)).sum();
    let for_clean = (0..p.len()).map(|i| p[i] * (log_ratio(i) - value)).collect();
    (value, [for_clean, q.iter().zip(&p).map(|(q, p)| q - p).collect()])
}

/// The rival's lead over the label, as a share of the spread of the four best logits, and its
/// gradient times that spread.
pub fn ratio(logits: &[f64], label: usize, rival: usize) -> (f64, Vec<f64>) {
    let mut order: Vec<_> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let spread = [(order[0], 1.0), (order[2], -0.5), (order[3], -0.5)];
    let value = (logits[rival] - logits[label])
        / spread.iter().map(|&(class, weight)| weight * logits[class]).sum::<f64>();
    let mut gradient = vec![0.0; logits.len()];
    for (class, slope) in spread
        .map(|(class, weight)| (class, -value * weight))
        .into_iter()
        .chain([(rival, 1.0), (label, -1.0)])
    {
        gradient[class] += slope;
    }
    (value, gradient)
}

/// The best wrong logit minus the label's.
pub fn margin(logits: &[f64], label: usize) -> f64 {
    largest(&without(logits, label)) - logits[label]
}

fn without(logits: &[f64], label: usize) -> Vec<f64> {
    let mut others = logits.to_vec();
    others[label] = f64::NEG_INFINITY;
    others
}

/// The logarithm of the normaliser, and the probabilities.
fn softmax(logits: &[f64]) -> (f64, Vec<f64>) {
    let top = largest(logits);
    let normaliser = top + logits.iter().map(|logit| (logit - top).exp()).sum::<f64>().ln();
    (normaliser, logits.iter().map(|logit| (logit - normaliser).exp()).collect())
}

fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

/// The uniform numbers for each element of the image at `row` of a pass.
pub fn random(clock: Clock, purpose: Purpose, row: usize) -> impl Iterator<Item = f64> {
    let key = random_key(clock, purpose, clock.position + row as u32);
    (0..).map(move |element| f64::from(scramble(scramble(element) ^ key) >> 8) / f64::from(1 << 24))
}

/// What keys the random numbers of the image at this place in the data.
pub(super) fn random_key(Clock { seed, step, .. }: Clock, purpose: Purpose, place: u32) -> u32 {
    [seed as u32, (seed >> 32) as u32, purpose.code(), step, place].into_iter().fold(0, absorb)
}

/// MurmurHash3's finaliser.
pub(super) fn scramble(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

pub(super) fn absorb(key: u32, word: u32) -> u32 {
    scramble((key ^ word).wrapping_add(0x9e37_79b9))
}

/// What dropout multiplies each element by, given its uniform numbers.
pub fn dropout_factors(rate: f32, draws: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    let rate = f64::from(rate);
    draws.map(move |draw| if draw < rate { 0.0 } else { 1.0 / (1.0 - rate) })
}

/// A ball round one image.
#[derive(Clone, Copy, Debug)]
pub struct Ball<'a> {
    /// Its centre.
    pub original: &'a [f64],
    /// ε or ζ.
    pub radius: f64,
    /// What it is measured in.
    pub norm: Norm,
    /// Whether images also stay in [0, 1].
    pub clip: bool,
}

impl Ball<'_> {
    /// The original with noise made from these uniform numbers.
    pub fn noisy(&self, noise: Noise, draws: impl Iterator<Item = f64>) -> Vec<f64> {
        let offset = |draw: f64| match noise {
            Noise::Signs if draw < 0.5 => -1.0,
            Noise::Signs => 1.0,
            Noise::Uniform => 2.0 * draw - 1.0,
        };
        self.confine(
            self.original.iter().zip(draws).map(|(value, draw)| value + self.radius * offset(draw)),
        )
    }

    /// `image` after a step up the gradient. In L2, values that a bound stops get no share of it.
    pub fn ascend(&self, image: &[f64], gradient: &[f64], step: f64) -> Vec<f64> {
        let stopped = |value: f64, slope: f64| {
            self.clip && if slope > 0.0 { value >= 1.0 } else { value <= 0.0 }
        };
        let free = image.iter().zip(gradient).filter(|(value, slope)| !stopped(**value, **slope));
        let length = free.map(|(_, slope)| slope * slope).sum::<f64>().sqrt();
        let direction = |slope: f64| match self.norm {
            _ if slope == 0.0 => 0.0,
            Norm::Linf => slope.signum(),
            Norm::L2 => slope / length,
        };
        self.confine(
            image.iter().zip(gradient).map(|(value, &slope)| value + step * direction(slope)),
        )
    }

    fn confine(&self, image: impl Iterator<Item = f64>) -> Vec<f64> {
        let boxed = image.map(|value| if self.clip { value.clamp(0.0, 1.0) } else { value });
        let changes: Vec<_> =
            boxed.zip(self.original).map(|(value, original)| value - original).collect();
        let distance = changes.iter().map(|change| change * change).sum::<f64>().sqrt();
        let allowed = |change: f64| match self.norm {
            Norm::Linf => change.clamp(-self.radius, self.radius),
            Norm::L2 => change * (self.radius / distance).min(1.0),
        };
        changes
            .into_iter()
            .zip(self.original)
            .map(|(change, original)| original + allowed(change))
            .collect()
    }
}
