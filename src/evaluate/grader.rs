//! The device's share of grading: changing images, and classifying them with a fresh forward pass.

use std::ops::Range;

use super::findings::Trial;
use super::grading::Condition;
use super::predict::Classifier;
use super::{Grading, Norms};
use crate::attack::{Norm, Recipe, craft_at};
use crate::data::Dataset;
use crate::network::Network;
use crate::{Observer, Progress, Result};

/// Images are changed and graded in parts of this many values, which bounds the memory.
const PART_VALUES: usize = 1 << 24;
/// How far rounding may take a change of exactly ε past it.
const ROUNDING: f64 = 1e-6;

pub(super) struct Grader<'a> {
    /// The network that attacks see, if it isn't the one that is graded.
    pub source: Option<&'a Network>,
    pub network: &'a Network,
    pub data: &'a Dataset,
    pub grading: Grading,
    judge: Classifier,
}

/// The images to grade next, as some rows of one part.
pub(super) struct Step<'a> {
    /// The places in the data of the part's images. A stage is cut into the same parts in any
    /// rhythm, so whatever rounding depends on is taken from the part and never from the rows.
    part: &'a [usize],
    rows: Range<usize>,
}

impl Step<'_> {
    fn places(&self) -> &[usize] {
        &self.part[self.rows.clone()]
    }
}

impl<'a> Grader<'a> {
    pub fn new(
        source: Option<&'a Network>,
        network: &'a Network,
        data: &'a Dataset,
        grading: &Grading,
    ) -> Result<Self> {
        grading.check()?;
        let architecture = network.architecture();
        source.iter().try_for_each(|it| architecture.check_alike(it.architecture()))?;
        data.check_shape(architecture.input())?;
        data.check_labels(architecture.classes())?;
        // A saturated sigmoid would round a lead to a tie, and so hide an image that is broken.
        let judge = Classifier::new(&network.without_tail(), data.count(), grading.batch_size)?;
        Ok(Self { source, network, data, grading: grading.clone(), judge })
    }

    /// Up to `most` of a stage's `images`, from the first that isn't `done` to the end of its part.
    pub fn step<'b>(&self, images: &'b [usize], done: usize, most: usize) -> Step<'b> {
        let size = (PART_VALUES / self.data.shape().size()).max(1);
        let first = done % size;
        let rest = &images[done - first..];
        let part = &rest[..size.min(rest.len())];
        Step { part, rows: first..first + most.min(part.len() - first) }
    }

    /// Returns the images as the model saw them, and how each fared. With no condition they are clean.
    pub fn grade(
        &mut self,
        condition: Option<&Condition>,
        step: &Step,
        observer: Observer,
    ) -> Result<(Dataset, Vec<Trial>)> {
        let originals = self.data.select(step.places().iter().copied())?;
        let Some(condition) = condition else {
            let trial = |answer| Trial { answer, is_within_budget: true, by_square: false };
            let trials = self.judge.answers(&originals)?.into_iter().map(trial).collect();
            return Ok((originals, trials));
        };
        let (changed, by_square) = self.change(condition, &originals, step, &mut |progress| {
            if let Progress::Working { task, done, total } = progress {
                let task = &task.replacen("attacking", condition.name, 1);
                observer(Progress::Working { task, done, total });
            }
        })?;
        // Attacks keep to the budget by themselves.
        let noise = condition.attack.is_none().then(|| Norms::between(&originals, &changed));
        let answers = self.judge.answers(&changed)?;
        let trials = answers.into_iter().enumerate().map(|(row, answer)| Trial {
            answer,
            is_within_budget: noise.as_ref().is_none_or(|norms| self.is_within_budget(norms[row])),
            by_square: by_square[row],
        });
        Ok((changed, trials.collect()))
    }

    /// Returns the changed images, and whether each came from a search that used no gradient.
    fn change(
        &self,
        condition: &Condition,
        originals: &Dataset,
        step: &Step,
        observer: Observer,
    ) -> Result<(Dataset, Vec<bool>)> {
        let attacked = self.source.unwrap_or(self.network);
        // An image that only just fools the source seldom fools another model.
        let recipe = Recipe { persists: self.source.is_some(), ..condition.recipe.clone() };
        let crafted =
            craft_at(attacked, originals, step.places(), step.part.len(), &recipe, observer)?;
        Ok((crafted.images, crafted.by_square))
    }

    fn is_within_budget(&self, change: Norms) -> bool {
        let size = if self.grading.norm == Norm::Linf { change.linf } else { change.l2 };
        let epsilon = f64::from(self.grading.epsilon);
        size <= epsilon + ROUNDING * epsilon.max(1.0)
    }
}
