//! The grades, and what an expert would ask next.

use std::collections::BTreeMap;

use serde::Serialize;

use super::grader::Grader;
use super::grading::Condition;
use super::masking::signs;
use super::{Grade, Grades, Grading, Norms, Sign};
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
    /// How many images it took, of those that the worst case covers.
    pub images: usize,
    /// The budgets, rising.
    pub epsilons: Vec<f32>,
    /// The share of images that survive each and all before it. From ε on, they must survive the
    /// audit's other attacks too.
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
    /// As from [`evaluate`](super::evaluate), except that the worst case also counts what the curve
    /// broke within the budget.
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
    let mut grader = Grader::new(source, network, data, grading)?;
    let mut grades = grader.grades(observer)?;
    let few = grading.choose(data.count(), grades.worst().images.len().min(CLOSER_IMAGES));
    let curve = curve(&mut grader, &few, &mut grades, grading, observer)?;
    let (labels, worst) = (data.labels()?, grades.worst());
    let mut confusion = BTreeMap::new();
    for (&image, &answer) in worst.images.iter().zip(&worst.answers) {
        *confusion.entry((labels[image] as usize, answer)).or_default() += 1;
    }
    // Another model's gradients say nothing of this one's.
    let signs = match source {
        Some(_) => Vec::new(),
        None => signs(&grades, &flat_images(network, data, &few, grades.clean())?),
    };
    Ok(Audit { curve, classes: by_class(&grades, labels), signs, confusion, grades })
}

/// Attacks the survivors among `images` at each budget in turn, and adds to the worst case.
fn curve(
    grader: &mut Grader,
    images: &[usize],
    grades: &mut Grades,
    grading: &Grading,
    observer: Observer,
) -> Result<Curve> {
    let attack = if grading.is_iterative() { Attack::Pgd } else { Attack::Fgsm };
    let most = if grading.norm == Norm::Linf { 1.0 } else { f32::MAX };
    let mut epsilons = CURVE.map(|times| (times * grading.epsilon).min(most)).to_vec();
    epsilons.dedup();
    // With the audit's own seed, PGD at ε would only repeat its row.
    let seed = !grading.seed;

    let mut survivors = images.to_vec();
    let mut accuracy = Vec::new();
    for &epsilon in &epsilons {
        let so_far = if epsilon < grading.epsilon { grades.clean() } else { grades.worst() };
        survivors.retain(|&image| so_far.has_right(image));
        if epsilon > 0.0 {
            let recipe =
                Recipe { restarts: 1, seed, ..grading.recipe(attack.within(epsilon, None, None)) };
            let condition =
                Condition { name: "curve", attack: Some(attack), recipe, images: images.len() };
            let grade = grader.grade(&condition, &survivors, grades.clean(), observer)?;
            survivors.retain(|&image| grade.has_right(image));
            if let Some(worst) = grades.0.last_mut().filter(|_| epsilon <= grading.epsilon) {
                worst.count_breaks(&grade.broken);
            }
        }
        accuracy.push(survivors.len() as f64 / images.len() as f64);
    }
    Ok(Curve { attack, images: images.len(), epsilons, accuracy })
}

fn by_class(grades: &Grades, labels: &[u32]) -> Vec<ClassResult> {
    let mut counts = BTreeMap::<u32, [usize; 3]>::new();
    for (&image, &worst) in grades.worst().images.iter().zip(&grades.worst().correct) {
        let clean = grades.clean().correct[image];
        let [images, right, robust] = counts.entry(labels[image]).or_default();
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

/// For each of `images` that the model has right, whether its gradient is zero. Unclipped FGSM moves
/// every other.
fn flat_images(
    network: &Network,
    data: &Dataset,
    images: &[usize],
    clean: &Grade,
) -> Result<Vec<bool>> {
    let right: Vec<_> = images.iter().copied().filter(|&image| clean.correct[image]).collect();
    if right.is_empty() {
        return Ok(Vec::new());
    }
    let data = data.select(right)?;
    let recipe = Recipe { clip: false, ..Recipe::new(Attack::Fgsm.within(0.1, None, None)) };
    let moved = craft(network, &data, &recipe, &mut |_| {})?.images;
    Ok(Norms::between(&data, &moved).iter().map(|norms| norms.l0 == 0).collect())
}
