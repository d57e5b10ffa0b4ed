//! The grades, and what an expert would ask next.

use std::collections::BTreeMap;

use serde::Serialize;

use super::findings::Findings;
use super::grader::Grader;
use super::grading::CURVE;
use super::masking::signs;
use super::{Grade, Grades, Grading, Norms, Sign};
use crate::Result;
use crate::attack::{Attack, Recipe, craft};
use crate::data::Dataset;
use crate::network::Network;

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

impl Audit {
    /// From findings whose stages have all ended.
    pub(super) fn new(grader: &Grader, findings: &Findings) -> Result<Self> {
        let Grader { source, network, data, grading, .. } = grader;
        let grades = findings.grades();
        let labels = data.labels()?;
        let mut confusion = BTreeMap::new();
        for (&image, &answer) in grades.worst().images.iter().zip(&grades.worst().answers) {
            *confusion.entry((labels[image] as usize, answer)).or_default() += 1;
        }
        let few = grading.choose(data.count(), grading.curve_images(data.count()));
        // Another model's gradients say nothing of this one's.
        let signs = match source {
            Some(_) => Vec::new(),
            None => signs(&grades, &flat_images(network, data, &few, grades.clean())?),
        };
        let curve = curve(findings, &grades, &few, grading);
        Ok(Self { curve, classes: by_class(&grades, labels), signs, confusion, grades })
    }
}

fn curve(findings: &Findings, grades: &Grades, images: &[usize], grading: &Grading) -> Curve {
    // The first budget is zero, which needs no stage.
    let at_zero = if grading.epsilon > 0.0 { grades.clean() } else { grades.worst() };
    let first = images.iter().filter(|&&image| at_zero.has_right(image)).count();
    let others = findings.stages().iter().filter(|stage| stage.name == CURVE).map(Grade::count);
    let share = |survivors| survivors as f64 / images.len() as f64;
    Curve {
        attack: grading.curve_attack(),
        images: images.len(),
        epsilons: grading.curve_epsilons(),
        accuracy: [first].into_iter().chain(others).map(share).collect(),
    }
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
