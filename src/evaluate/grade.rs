//! Accuracy when clean, noisy and attacked, and each image's worst case.

use std::ops::Range;

use serde::Serialize;

use super::{for_each_batch, predict};
use crate::attack::{Attack, Budget};
use crate::data::Dataset;
use crate::error::{ensure, ensure_fraction};
use crate::gpu::Plan;
use crate::kernel::{Batch, Clock, Clocks, Noise, Purpose};
use crate::model::DEFAULT_RADIUS;
use crate::network::{Mode, Network, Pass};
use crate::{Observer, Progress, Result};

/// What is done to the images before they are classified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Nothing.
    Clean,
    /// Each value moves by plus or minus ζ.
    Noise,
    /// An attack within ε.
    Attack(Attack),
}

impl Condition {
    /// `clean`, `noise` or the attack's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clean => "clean",
            Self::Noise => "noise",
            Self::Attack(attack) => attack.name(),
        }
    }
}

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
    /// The steps of BIM and PGD.
    pub steps: usize,
    /// Their size. Left out, it is 2.5 ε / steps.
    pub step_size: Option<f32>,
    /// How many random starts PGD gets. An image must survive them all.
    pub restarts: usize,
    /// BIM and PGD take only this many images, from the first on.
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
            steps: 40,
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
        ensure_fraction("epsilon", self.epsilon)?;
        ensure_fraction("zeta", self.zeta)?;
        ensure!(self.restarts > 0, Setting, "restarts must be at least 1");
        ensure!(self.iterative_limit != Some(0), Setting, "the limit must be at least 1 image");
        Attack::Pgd.climb(self.steps, self.step_size).check()
    }

    fn conditions(&self) -> Vec<Condition> {
        let mut conditions = vec![Condition::Clean, Condition::Noise];
        for &attack in &self.attacks {
            if !conditions.contains(&Condition::Attack(attack)) {
                conditions.push(Condition::Attack(attack));
            }
        }
        conditions
    }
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
    let grader = Grader::new(network, data, grading)?;
    let mut models = vec![Vec::new(); network.models()];
    for condition in grading.conditions() {
        let rows = grader.grade(condition, observer)?;
        for (grades, correct) in models.iter_mut().zip(rows) {
            grades.push(Grade { name: condition.name(), correct });
        }
    }
    Ok(models.into_iter().map(Grades::with_worst).collect())
}

/// The images, channels last, that [`evaluate`] shows the first model under a condition.
pub fn changed_images(
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    condition: Condition,
) -> Result<Vec<f32>> {
    let grader = Grader::new(network, data, grading)?;
    let mut images = Vec::new();
    let change = |batch| grader.change(condition, batch);
    for_each_batch(&grader.pass, data, data.count(), change, |range, plan| {
        grader.run(plan, &range, 0)?;
        let values = network.gpu().read::<f32>(&grader.pass.images)?;
        images.extend(&values[..range.len() * data.shape().size()]);
        Ok(())
    })?;
    Ok(images)
}

struct Grader<'a> {
    pass: Pass,
    clocks: Clocks,
    data: &'a Dataset,
    grading: &'a Grading,
}

impl<'a> Grader<'a> {
    fn new(network: &Network, data: &'a Dataset, grading: &'a Grading) -> Result<Self> {
        grading.check()?;
        data.check_shape(network.architecture().input())?;
        data.check_labels(network.architecture().classes())?;
        let fewest = data.count().min(grading.iterative_limit.unwrap_or(usize::MAX));
        let pass = Pass::new(network, network.batch_size(fewest, grading.batch_size)?)?;
        let clocks = Clocks::new(network.gpu(), &vec![Clock::default(); network.models()])?;
        Ok(Self { pass, clocks, data, grading })
    }

    /// For each model, whether each image is classified correctly.
    fn grade(&self, condition: Condition, observer: Observer) -> Result<Vec<Vec<bool>>> {
        let Self { pass, data, grading, .. } = self;
        let (limit, rounds) = match condition {
            Condition::Attack(Attack::Pgd) => (grading.iterative_limit, grading.restarts),
            Condition::Attack(Attack::Bim) => (grading.iterative_limit, 1),
            _ => (None, 1),
        };
        let (count, labels) = (data.count().min(limit.unwrap_or(usize::MAX)), data.labels()?);
        let mut correct = vec![vec![true; count]; pass.batch().models()];
        let plan =
            |batch| Ok(self.change(condition, batch)?.then(pass.forward(batch, Mode::Inference)?));
        for round in 0..rounds {
            for_each_batch(pass, data, count, plan, |range, plan| {
                self.run(plan, &range, round)?;
                for (correct, answers) in
                    correct.iter_mut().zip(predict::read(pass, range.clone())?)
                {
                    for (image, answer) in range.clone().zip(answers) {
                        correct[image] &= answer.class == labels[image] as usize;
                    }
                }
                let (done, total) = (round * count + range.end, rounds * count);
                observer(Progress::Working { task: condition.name(), done, total });
                Ok(())
            })?;
        }
        Ok(correct)
    }

    fn change(&self, condition: Condition, batch: Batch) -> Result<Plan> {
        let Self { pass, clocks, grading, .. } = self;
        let network = pass.network();
        match condition {
            Condition::Clean => Ok(Plan::new(network.gpu())),
            Condition::Noise => {
                let radii = network.gpu().upload(&vec![grading.zeta; batch.models()])?;
                let (ball, random) =
                    (pass.ball(&radii, grading.clip), clocks.random(Purpose::Noise));
                network.kernels().add_noise(batch, ball, Noise::Signs, &random)
            }
            Condition::Attack(attack) => {
                let budget =
                    Budget { epsilons: &vec![grading.epsilon; batch.models()], clip: grading.clip };
                attack.climb(grading.steps, grading.step_size).plan(pass, batch, budget, clocks)
            }
        }
    }

    /// Random numbers follow an image's place in the data, so the batch size doesn't change them.
    fn run(&self, plan: &Plan, range: &Range<usize>, round: usize) -> Result<()> {
        // Counting down keeps clear of the noise that training drew with the same seed.
        let clock =
            Clock { seed: self.grading.seed, step: !(round as u32), position: range.start as u32 };
        self.clocks.set(self.pass.network().gpu(), &vec![clock; self.pass.batch().models()])?;
        plan.run()
    }
}
