//! Accuracy when clean, noisy and attacked, and each image's worst case.

use super::grading::Condition;
use super::{Grading, predict};
use crate::attack::{Attack, Recipe, craft_from};
use crate::data::Dataset;
use crate::network::Network;
use crate::statistics::interval;
use crate::{Observer, Progress, Result};

/// Images are changed and graded in parts of this many values, which bounds the memory.
const PART_VALUES: usize = 1 << 24;
const MOST_EXAMPLES: usize = 12;

/// A changed image that the model got wrong, though it had the original right.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    /// Its place in the data.
    pub image: usize,
    /// Its values, channels last.
    pub pixels: Vec<f32>,
}

/// What a model made of the images under one condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grade {
    /// The condition's name, or `worst`.
    pub name: &'static str,
    /// The attack, if it is one.
    pub attack: Option<Attack>,
    /// The model's class for each image that was tried, from the first on.
    pub answers: Vec<usize>,
    /// Whether each of those is right.
    pub correct: Vec<bool>,
    /// The first few failures.
    pub examples: Vec<Example>,
    pub(super) by_square: Vec<bool>,
}

impl Grade {
    /// A grade that only counts.
    pub fn of(correct: Vec<bool>) -> Self {
        Self { correct, ..Self::default() }
    }

    /// The number of images that it got right.
    pub fn count(&self) -> usize {
        self.correct.iter().filter(|&&correct| correct).count()
    }

    /// Their share.
    pub fn accuracy(&self) -> f64 {
        self.count() as f64 / self.correct.len() as f64
    }

    /// The 95% confidence interval of that share, over the choice of images.
    pub fn interval(&self) -> [f64; 2] {
        interval(self.count(), self.correct.len())
    }

    pub(super) fn fails(&self, image: usize) -> bool {
        self.correct.get(image) == Some(&false)
    }
}

/// One model's grades: clean, noise, each attack, and last the worst case.
#[derive(Clone, Debug, PartialEq)]
pub struct Grades(pub Vec<Grade>);

impl Grades {
    /// The accuracy under the condition with this name, if it was graded.
    pub fn accuracy(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|grade| grade.name == name).map(Grade::accuracy)
    }

    /// The grade on the images as they are.
    pub fn clean(&self) -> &Grade {
        &self.0[0]
    }

    /// Right under every condition, on the images that the iterative attacks took.
    pub fn worst(&self) -> &Grade {
        &self.0[self.0.len() - 1]
    }
}

/// Grades a network of one model.
pub fn evaluate(
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Grades> {
    evaluate_transfer(None, network, data, grading, observer)
}

/// The same, where the attacks see only `source`, if there is one.
pub fn evaluate_transfer(
    source: Option<&Network>,
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Grades> {
    grading.check()?;
    let architecture = network.architecture();
    source.iter().try_for_each(|it| architecture.check_alike(it.architecture()))?;
    data.check_shape(architecture.input())?;
    data.check_labels(architecture.classes())?;

    let mut grades = Vec::new();
    for condition in grading.conditions(data.count()) {
        grades.push(grade(
            [source.unwrap_or(network), network],
            source.is_some(),
            data,
            &condition,
            grades.first(),
            grading.batch_size,
            observer,
        )?);
    }
    let verdict = |image: usize| {
        let deciding = grades.iter().find(|grade| grade.fails(image)).unwrap_or(&grades[0]);
        (deciding.answers[image], deciding.correct[image])
    };
    let (answers, correct) = (0..grading.iterative_images(data.count())).map(verdict).unzip();
    grades.push(Grade { name: "worst", answers, correct, ..Grade::default() });
    Ok(Grades(grades))
}

/// Changes the images against the first network, and grades them on the second.
pub(super) fn grade(
    [source, network]: [&Network; 2],
    persists: bool,
    data: &Dataset,
    condition: &Condition,
    clean: Option<&Grade>,
    batch_size: Option<usize>,
    observer: Observer,
) -> Result<Grade> {
    let Condition { name, attack, ref recipe, images: total } = *condition;
    let (labels, part_size) = (data.labels()?, (PART_VALUES / data.shape().size()).max(1));
    let mut grade = Grade { name, attack, ..Grade::default() };
    for first in (0..total).step_by(part_size) {
        let mut part = data.select(first..total.min(first + part_size))?;
        if let Some(recipe) = recipe {
            let crafted = craft_from(
                source,
                &part,
                first,
                &Recipe { persists, ..recipe.clone() },
                &mut |progress| {
                    if let Progress::Working { task, done, total } = progress {
                        observer(Progress::Working {
                            task: &task.replacen("attacking", name, 1),
                            done,
                            total,
                        });
                    }
                },
            )?;
            part = crafted.images;
            grade.by_square.extend(crafted.by_square);
        }
        for (row, answer) in
            predict(network, &part, batch_size, &mut |_| {})?.into_iter().enumerate()
        {
            let (image, correct) = (first + row, answer.class == labels[first + row] as usize);
            if !correct
                && clean.is_some_and(|it| it.correct[image])
                && grade.examples.len() < MOST_EXAMPLES
            {
                grade.examples.push(Example { image, pixels: part.images(row..row + 1) });
            }
            grade.answers.push(answer.class);
            grade.correct.push(correct);
        }
        observer(Progress::Working { task: name, done: grade.correct.len(), total });
    }
    Ok(grade)
}
