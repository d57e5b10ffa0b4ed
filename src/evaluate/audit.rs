//! The grades, and what an expert would ask next.

use std::collections::BTreeMap;

use serde::Serialize;

use super::grade::grade;
use super::grading::Condition;
use super::masking::signs;
use super::{Grade, Grades, Grading, Norms, Sign, evaluate_transfer};
use crate::attack::{Attack, Norm, Recipe, craft};
use crate::data::Dataset;
use crate::network::Network;
use crate::{Observer, Result};

/// The curve and the look at gradients take this many images.
const CLOSER_IMAGES: usize = 200;
/// The curve's budgets, as multiples of ε.
const CURVE: [f32; 7] = [0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0];

/// Accuracy against ε.
#[derive(Clone, Debug, Serialize)]
pub struct Curve {
    /// PGD, or FGSM where nothing stronger was asked for.
    pub attack: Attack,
    /// How many images it took, from the first on.
    pub images: usize,
    /// The budgets, rising.
    pub epsilons: Vec<f32>,
    /// The share of images that survive each and all before it.
    pub accuracy: Vec<f64>,
}

/// How one class did, among the images of the worst case.
#[derive(Clone, Debug, Serialize)]
pub struct ClassResult {
    /// The class.
    pub class: usize,
    /// How many of the images are of it.
    pub images: usize,
    /// Their accuracy as they are.
    pub clean: f64,
    /// Their accuracy in the worst case.
    pub worst: f64,
}

/// A model's grades, with what explains them.
#[derive(Clone, Debug)]
pub struct Audit {
    /// As from [`evaluate`](super::evaluate).
    pub grades: Grades,
    /// Accuracy against ε.
    pub curve: Curve,
    /// Each class that has images.
    pub classes: Vec<ClassResult>,
    /// The number of images with each (label, answer), in the worst case.
    pub confusion: BTreeMap<(usize, usize), usize>,
    /// The signs of masked gradients that were found.
    pub signs: Vec<Sign>,
}

/// Audits a network of one model. With a `source`, the attacks see only that.
pub fn audit(
    source: Option<&Network>,
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Audit> {
    let grades = evaluate_transfer(source, network, data, grading, observer)?;
    let few = data.select(0..grades.worst().correct.len().min(CLOSER_IMAGES))?;
    let labels = data.labels()?;
    let mut confusion = BTreeMap::new();
    for (&label, &answer) in labels.iter().zip(&grades.worst().answers) {
        *confusion.entry((label as usize, answer)).or_default() += 1;
    }
    Ok(Audit {
        curve: curve(source, network, &few, grades.clean(), grading, observer)?,
        classes: by_class(&grades, labels),
        // Another model's gradients say nothing of this one's.
        signs: if source.is_some() {
            Vec::new()
        } else {
            signs(&grades, &flat_images(network, &few)?)
        },
        confusion,
        grades,
    })
}

fn curve(
    source: Option<&Network>,
    network: &Network,
    data: &Dataset,
    clean: &Grade,
    grading: &Grading,
    observer: Observer,
) -> Result<Curve> {
    let attack = if grading.is_iterative() { Attack::Pgd } else { Attack::Fgsm };
    let most = if grading.norm == Norm::Linf { 1.0 } else { f32::MAX };
    let mut epsilons = CURVE.map(|times| (times * grading.epsilon).min(most)).to_vec();
    epsilons.dedup();
    let mut survivors: Vec<_> = (0..data.count()).filter(|&image| clean.correct[image]).collect();
    let mut accuracy = Vec::new();
    for &epsilon in &epsilons {
        if epsilon > 0.0 && !survivors.is_empty() {
            let recipe =
                Some(Recipe { restarts: 1, ..grading.recipe(attack.within(epsilon, None, None)) });
            let condition =
                Condition { name: "curve", attack: None, recipe, images: survivors.len() };
            let (networks, tried) =
                ([source.unwrap_or(network), network], data.select(survivors.clone())?);
            let mut correct = grade(
                networks,
                source.is_some(),
                &tried,
                &condition,
                None,
                grading.batch_size,
                observer,
            )?
            .correct
            .into_iter();
            survivors.retain(|_| correct.next() == Some(true));
        }
        accuracy.push(survivors.len() as f64 / data.count() as f64);
    }
    Ok(Curve { attack, images: data.count(), epsilons, accuracy })
}

fn by_class(grades: &Grades, labels: &[u32]) -> Vec<ClassResult> {
    let mut counts = BTreeMap::<u32, [usize; 3]>::new();
    for ((&label, &clean), &worst) in
        labels.iter().zip(&grades.clean().correct).zip(&grades.worst().correct)
    {
        let [images, right, robust] = counts.entry(label).or_default();
        (*images, *right, *robust) =
            (*images + 1, *right + usize::from(clean), *robust + usize::from(worst));
    }
    let result = |(class, [images, clean, worst]): (u32, [usize; 3])| ClassResult {
        class: class as usize,
        images,
        clean: clean as f64 / images as f64,
        worst: worst as f64 / images as f64,
    };
    counts.into_iter().map(result).collect()
}

/// Whether each image's gradient is zero. Unclipped FGSM moves every other.
fn flat_images(network: &Network, data: &Dataset) -> Result<Vec<bool>> {
    let recipe = Recipe { clip: false, ..Recipe::new(Attack::Fgsm.within(0.1, None, None)) };
    let moved = craft(network, data, &recipe, &mut |_| {})?.images;
    Ok(Norms::between(data, &moved).iter().map(|norms| norms.l0 == 0).collect())
}
