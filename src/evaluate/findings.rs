//! The host's share of grading: which images each stage takes, and what their answers add up to.

use super::grade::Break;
use super::grading::{CURVE, Condition, PROBE};
use super::{Example, Grade, Grades, Grading};
use crate::attack::Attack;

const MOST_EXAMPLES: usize = 12;

/// How one image fared in one stage.
#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub answer: usize,
    pub is_within_budget: bool,
    /// Whether the change came from a search that used no gradient.
    pub by_square: bool,
}

/// The trials so far. The first stage takes the clean images, and each other takes one condition.
pub(super) struct Findings<'a> {
    labels: &'a [u32],
    grading: Grading,
    conditions: Vec<Condition>,
    /// For each stage that has begun, a grade of just the images that it takes. Only the last can
    /// lack answers.
    stages: Vec<Grade>,
}

impl<'a> Findings<'a> {
    pub fn new(labels: &'a [u32], grading: &Grading, conditions: Vec<Condition>) -> Self {
        let clean =
            Grade { name: "clean", images: (0..labels.len()).collect(), ..Grade::default() };
        Self { labels, grading: grading.clone(), conditions, stages: vec![clean] }
    }

    pub fn stages(&self) -> &[Grade] {
        &self.stages
    }

    /// The stage under way, unless all have ended.
    pub fn current(&self) -> Option<&Grade> {
        self.stages.last().filter(|stage| stage.answers.len() < stage.images.len())
    }

    /// The condition of the latest stage, unless that is the clean one.
    pub fn condition(&self) -> Option<&Condition> {
        self.conditions[..self.stages.len() - 1].last()
    }

    /// The most trials that are still to come.
    pub fn most_left(&self) -> usize {
        let later: usize =
            self.conditions[self.stages.len() - 1..].iter().map(|it| it.images).sum();
        later + self.current().map_or(0, |stage| stage.images.len() - stage.answers.len())
    }

    /// Adds the trial of the current stage's next image. `pixels` is asked if it becomes an example.
    pub fn record(&mut self, trial: Trial, pixels: impl FnOnce() -> Vec<f32>) {
        let Trial { answer, is_within_budget, by_square } = trial;
        let last = self.stages.len() - 1;
        let image = self.stages[last].images[self.stages[last].answers.len()];
        let correct = answer == self.labels[image] as usize;
        let was_right = last > 0 && self.stages[0].correct[image];
        let stage = &mut self.stages[last];
        stage.answers.push(answer);
        stage.correct.push(correct);
        if was_right && !correct && is_within_budget {
            stage.broken.push(Break { image, answer, by_square });
            if stage.examples.len() < MOST_EXAMPLES {
                stage.examples.push(Example { image, answer, pixels: pixels() });
            }
        }
        // A stage that has no image left to attack ends as it begins.
        while self.current().is_none() && self.stages.len() <= self.conditions.len() {
            let index = self.stages.len() - 1;
            let Condition { name, attack, .. } = self.conditions[index];
            let images = self.images_for(index);
            self.stages.push(Grade { name, attack, images, ..Grade::default() });
        }
    }

    /// The rows of the result, once every stage has ended.
    pub fn grades(&self) -> Grades {
        let row = |(index, stage): (usize, &Grade)| match self.starting_point(index) {
            None => stage.clone(),
            Some(mut row) => {
                row.count_breaks(&stage.broken);
                let Grade { images, answers, correct, .. } = row;
                Grade { images, answers, correct, ..stage.clone() }
            }
        };
        let rows = self.stages[1..].iter().enumerate().filter(|(_, it)| it.name != CURVE).map(row);
        let worst = Grade { name: "worst", ..self.worst_before(self.conditions.len()) };
        Grades([self.stages[0].clone()].into_iter().chain(rows).chain([worst]).collect())
    }

    /// The images that the condition with this index changes. All before it have been graded.
    fn images_for(&self, index: usize) -> Vec<usize> {
        let Some(start) = self.starting_point(index) else {
            return self.grading.choose(self.labels.len(), self.conditions[index].images);
        };
        // The curve carries on with what its last budget left.
        let previous = Some(&self.stages[index]).filter(|stage| stage.name == CURVE);
        let survives = |&image: &usize| {
            start.has_right(image) && previous.is_none_or(|it| it.has_right(image))
        };
        start.images.iter().copied().filter(survives).collect()
    }

    /// The grade whose right images the condition with this index attacks. Noise and FGSM have none:
    /// they are plain accuracies, as in the literature, and can even mend a wrong answer.
    fn starting_point(&self, index: usize) -> Option<Grade> {
        let condition = &self.conditions[index];
        let from_worst = match (condition.name, condition.attack) {
            (CURVE, _) => condition.epsilon() >= self.grading.epsilon,
            (_, None | Some(Attack::Fgsm)) => return None,
            (name, _) => name == PROBE,
        };
        let images = self.grading.choose(self.labels.len(), condition.images);
        Some(match from_worst {
            true => part_of(&self.worst_before(index), images),
            false => part_of(&self.stages[0], images),
        })
    }

    /// The worst case over the conditions before the one with this index.
    fn worst_before(&self, index: usize) -> Grade {
        let count = self.labels.len();
        let images = self.grading.choose(count, self.grading.iterative_images(count));
        let mut worst = part_of(&self.stages[0], images);
        for (condition, stage) in self.conditions[..index].iter().zip(&self.stages[1..]) {
            if condition.name != CURVE || condition.epsilon() <= self.grading.epsilon {
                worst.count_breaks(&stage.broken);
            }
        }
        worst
    }
}

/// A grade's answers on some of its images.
fn part_of(grade: &Grade, images: Vec<usize>) -> Grade {
    let rows = images.iter().filter_map(|image| grade.images.binary_search(image).ok());
    let (answers, correct) = rows.map(|row| (grade.answers[row], grade.correct[row])).unzip();
    Grade { images, answers, correct, ..Grade::default() }
}
