//! What changed images did to a model, and how large the changes are.

use serde::Serialize;

use super::predict;
use crate::attack::Crafted;
use crate::data::Dataset;
use crate::network::Network;
use crate::{Observer, Result};

/// The size of one image's change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Norms {
    /// The number of values that differ.
    pub l0: usize,
    /// The Euclidean distance.
    pub l2: f64,
    /// The largest difference.
    pub linf: f64,
}

impl Norms {
    /// Of each image in `changed` against the one in `originals`.
    pub fn between(originals: &Dataset, changed: &Dataset) -> Vec<Self> {
        let of_image = |image: usize| {
            let pairs = originals
                .images(image..image + 1)
                .into_iter()
                .zip(changed.images(image..image + 1));
            let changes: Vec<_> =
                pairs.map(|(a, b)| f64::from(a - b).abs()).filter(|&change| change > 0.0).collect();
            let l2 = changes.iter().fold(0.0, |sum, change| sum + change * change).sqrt();
            Self { l0: changes.len(), l2, linf: changes.iter().copied().fold(0.0, f64::max) }
        };
        (0..originals.count().min(changed.count())).map(of_image).collect()
    }
}

/// What became of one image.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    /// Its true class.
    pub label: usize,
    /// The model's class for the original.
    pub original_class: usize,
    /// The class that the change was aimed at, if any.
    pub target: Option<usize>,
    /// The model's class for the changed image.
    pub class: usize,
    /// That class's probability.
    pub confidence: f32,
    /// Whether that is the target, or without one, whether it is wrong.
    pub success: bool,
    /// The size of the change.
    #[serde(flatten)]
    pub norms: Norms,
}

impl Outcome {
    /// Whether the model had the original right.
    pub fn was_correct(&self) -> bool {
        self.original_class == self.label
    }
}

/// Classifies the originals and the changed images afresh.
pub fn outcomes(
    network: &Network,
    originals: &Dataset,
    crafted: &Crafted,
    observer: Observer,
) -> Result<Vec<Outcome>> {
    let before = predict(network, originals, None, observer)?;
    let after = predict(network, &crafted.images, None, observer)?;
    let rows = before
        .iter()
        .zip(after)
        .zip(Norms::between(originals, &crafted.images))
        .zip(originals.labels()?);
    let outcomes = rows.enumerate().map(|(image, (((before, after), norms), &label))| {
        let label = label as usize;
        let class = after.class;
        let target = crafted.targets.as_ref().map(|targets| targets[image] as usize);
        let success = target.map_or(class != label, |target| class == target);
        Outcome {
            label,
            original_class: before.class,
            target,
            class,
            confidence: after.confidence,
            success,
            norms,
        }
    });
    Ok(outcomes.collect())
}

/// The share of successes among the images that the model had right, if there are any. An attack
/// on one class gets no credit for the images that already are of it.
pub fn success_rate(outcomes: &[Outcome]) -> Option<f64> {
    let is_own = |outcome: &Outcome| outcome.target == Some(outcome.label);
    let distortion = outcomes.iter().all(is_own);
    let counted: Vec<_> =
        outcomes.iter().filter(|it| it.was_correct() && (distortion || !is_own(it))).collect();
    (!counted.is_empty())
        .then(|| counted.iter().filter(|it| it.success).count() as f64 / counted.len() as f64)
}
