//! Accuracy when clean, noisy and attacked, and each image's worst case.

use serde::Serialize;

use super::predict;
use crate::attack::{Attack, Attacker, Recipe, Search};
use crate::data::Dataset;
use crate::error::ensure;
use crate::model::DEFAULT_RADIUS;
use crate::network::{Mode, Network, Pass, PlanForBatch};
use crate::{Observer, Progress, Result};

/// How to grade.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grading {
    /// The attacks to run, besides the clean and the noisy images.
    pub attacks: Vec<Attack>,
    /// The attacks' L∞ budget.
    pub epsilon: f32,
    /// The size of the noise.
    pub zeta: f32,
    /// Whether changed images are clipped to [0, 1].
    pub clip: bool,
    /// The steps of the iterative attacks. Left out, each has its usual number.
    pub steps: Option<usize>,
    /// The size of BIM's and PGD's. Left out, it is 2.5 ε / steps.
    pub step_size: Option<f32>,
    /// How many random starts PGD gets. An image must survive them all.
    pub restarts: usize,
    /// The iterative attacks take only this many images, from the first on.
    pub iterative_limit: Option<usize>,
    /// Decides the noise and the random starts.
    pub seed: u64,
    /// Images at a time. Left out, it suits the adapter.
    pub batch_size: Option<usize>,
}

impl Default for Grading {
    fn default() -> Self {
        Self {
            attacks: vec![Attack::Fgsm, Attack::Pgd],
            epsilon: DEFAULT_RADIUS,
            zeta: DEFAULT_RADIUS,
            clip: true,
            steps: None,
            step_size: None,
            restarts: 1,
            iterative_limit: Some(1000),
            seed: 0,
            batch_size: None,
        }
    }
}

impl Grading {
    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        ensure!(self.restarts > 0, Setting, "restarts must be at least 1");
        ensure!(self.iterative_limit != Some(0), Setting, "the limit must be at least 1 image");
        self.recipe(self.search(Attack::Pgd)).check()?;
        self.recipe(Search::Noise(self.zeta)).check()
    }

    /// What an attack does under these settings.
    pub fn search(&self, attack: Attack) -> Search {
        attack.within(self.epsilon, self.steps, self.step_size)
    }

    fn recipe(&self, search: Search) -> Recipe {
        Recipe {
            clip: self.clip,
            seed: self.seed,
            batch_size: self.batch_size,
            ..Recipe::new(search)
        }
    }

    /// Clean images are those with no noise.
    fn conditions(&self, images: usize) -> Vec<Condition> {
        let condition = |name, search, images, rounds| Condition {
            name,
            recipe: self.recipe(search),
            images,
            rounds,
        };
        let mut conditions = vec![
            condition("clean", Search::Noise(0.0), images, 1),
            condition("noise", Search::Noise(self.zeta), images, 1),
        ];
        for &attack in &self.attacks {
            let limit = self.iterative_limit.filter(|_| attack != Attack::Fgsm).unwrap_or(images);
            let rounds = if attack == Attack::Pgd { self.restarts } else { 1 };
            if conditions.iter().all(|it| it.name != attack.name()) {
                conditions.push(condition(
                    attack.name(),
                    self.search(attack),
                    images.min(limit),
                    rounds,
                ));
            }
        }
        conditions
    }
}

/// One row of the result.
struct Condition {
    name: &'static str,
    recipe: Recipe,
    images: usize,
    rounds: usize,
}

/// Which images one model got right under one condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grade {
    /// The condition's name, or `worst`.
    pub name: &'static str,
    /// For each image that was tried, from the first on.
    pub correct: Vec<bool>,
}

impl Grade {
    /// The number of images that it got right.
    pub fn count(&self) -> usize {
        self.correct.iter().filter(|&&correct| correct).count()
    }

    /// Their share.
    pub fn accuracy(&self) -> f64 {
        self.count() as f64 / self.correct.len() as f64
    }
}

/// One model's grades: clean, noise, each attack, and last the worst case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grades(pub Vec<Grade>);

impl Grades {
    /// Adds the worst case: right under every condition, on the images that all of them saw.
    fn with_worst(mut grades: Vec<Grade>) -> Self {
        let shared = grades.iter().map(|grade| grade.correct.len()).min().unwrap_or(0);
        let correct =
            (0..shared).map(|image| grades.iter().all(|grade| grade.correct[image])).collect();
        grades.push(Grade { name: "worst", correct });
        Self(grades)
    }

    /// The accuracy under the condition with this name, if it was graded.
    pub fn accuracy(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|grade| grade.name == name).map(Grade::accuracy)
    }
}

/// Grades each of the network's models.
pub fn evaluate(
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Vec<Grades>> {
    grading.check()?;
    let conditions = grading.conditions(data.count());
    let sizes = conditions.iter().map(|it| Attacker::batch_size(network, it.images, &it.recipe));
    let pass =
        Pass::new(network, sizes.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or(1))?;
    let mut models = vec![Vec::new(); network.models()];
    for condition in &conditions {
        for (grades, correct) in models.iter_mut().zip(grade(&pass, data, condition, observer)?) {
            grades.push(Grade { name: condition.name, correct });
        }
    }
    Ok(models.into_iter().map(Grades::with_worst).collect())
}

/// For each model, whether each image is classified correctly in every round.
fn grade(
    pass: &Pass,
    data: &Dataset,
    condition: &Condition,
    observer: Observer,
) -> Result<Vec<Vec<bool>>> {
    let Condition { name, ref recipe, images, rounds } = *condition;
    let (mut attacker, labels) = (Attacker::new(pass, data, recipe)?, data.labels()?);
    let mut forward = PlanForBatch::default();
    let mut correct = vec![vec![true; images]; pass.batch().models()];
    for round in 0..rounds {
        for (range, batch) in pass.batches(images) {
            attacker.run(range.clone(), batch, round)?;
            forward.get(batch, || pass.forward(batch, Mode::Inference))?.run()?;
            for (correct, answers) in correct.iter_mut().zip(predict::read(pass, range.clone())?) {
                for (image, answer) in range.clone().zip(answers) {
                    correct[image] &= answer.class == labels[image] as usize;
                }
            }
            observer(Progress::Working {
                task: name,
                done: round * images + range.end,
                total: rounds * images,
            });
        }
    }
    Ok(correct)
}
