//! Changing images under each condition, and grading them with a fresh forward pass.

use super::grade::Break;
use super::grading::{Condition, PROBE};
use super::predict::Classifier;
use super::{Example, Grade, Grades, Grading, Norms};
use crate::attack::{Attack, Norm, Recipe, craft_at};
use crate::data::Dataset;
use crate::network::Network;
use crate::{Observer, Progress, Result};

/// Images are changed and graded in parts of this many values, which bounds the memory.
const PART_VALUES: usize = 1 << 24;
const MOST_EXAMPLES: usize = 12;
/// How far rounding may take a change of exactly ε past it.
const ROUNDING: f64 = 1e-6;

/// Grades a network of one model.
pub fn evaluate(
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Grades> {
    evaluate_transfer(None, network, data, grading, observer)
}

/// Like [`evaluate`], but the attacks see only `source`, if there is one.
pub fn evaluate_transfer(
    source: Option<&Network>,
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Grades> {
    Grader::new(source, network, data, grading)?.grades(observer)
}

pub(super) struct Grader<'a> {
    /// The network that attacks see.
    attacked: &'a Network,
    is_transfer: bool,
    judge: Classifier,
    data: &'a Dataset,
    grading: &'a Grading,
}

impl<'a> Grader<'a> {
    pub fn new(
        source: Option<&'a Network>,
        network: &'a Network,
        data: &'a Dataset,
        grading: &'a Grading,
    ) -> Result<Self> {
        grading.check()?;
        let architecture = network.architecture();
        source.iter().try_for_each(|it| architecture.check_alike(it.architecture()))?;
        data.check_shape(architecture.input())?;
        data.check_labels(architecture.classes())?;
        // A saturated sigmoid would round a lead to a tie, and so hide an image that is broken.
        let judge = Classifier::new(&network.without_tail(), data.count(), grading.batch_size)?;
        Ok(Self {
            attacked: source.unwrap_or(network),
            is_transfer: source.is_some(),
            judge,
            data,
            grading,
        })
    }

    pub fn grades(&mut self, observer: Observer) -> Result<Grades> {
        let (count, grading) = (self.data.count(), self.grading);
        let clean = self.clean(observer)?;
        let mut worst = part_of(&clean, grading.choose(count, grading.iterative_images(count)));
        let mut rows = Vec::new();
        for condition in grading.conditions(count) {
            let images = grading.choose(count, condition.images);
            // Noise and FGSM are plain accuracies, as in the literature: they can even mend a wrong
            // answer. The others attack only what is still right.
            let row = match condition.attack {
                None | Some(Attack::Fgsm) => self.grade(&condition, &images, &clean, observer)?,
                Some(_) => {
                    let before =
                        part_of(if condition.name == PROBE { &worst } else { &clean }, images);
                    self.grade_survivors(&condition, before, &clean, observer)?
                }
            };
            worst.count_breaks(&row.broken);
            rows.push(row);
        }
        Ok(Grades([vec![clean], rows, vec![Grade { name: "worst", ..worst }]].concat()))
    }

    fn clean(&mut self, observer: Observer) -> Result<Grade> {
        let (labels, total) = (self.data.labels()?, self.data.count());
        let mut grade = Grade { name: "clean", images: (0..total).collect(), ..Grade::default() };
        for part in grade.images.chunks(self.part_size()) {
            grade.answers.extend(self.judge.answers(&self.data.select(part.iter().copied())?)?);
            observer(Progress::Working { task: grade.name, done: grade.answers.len(), total });
        }
        grade.correct = grade
            .answers
            .iter()
            .zip(labels)
            .map(|(&answer, &label)| answer == label as usize)
            .collect();
        Ok(grade)
    }

    /// The row that `before` becomes once its right images have been attacked.
    fn grade_survivors(
        &mut self,
        condition: &Condition,
        mut before: Grade,
        clean: &Grade,
        observer: Observer,
    ) -> Result<Grade> {
        let survivors: Vec<_> =
            before.images.iter().copied().filter(|&it| before.has_right(it)).collect();
        let attacked = self.grade(condition, &survivors, clean, observer)?;
        before.count_breaks(&attacked.broken);
        Ok(Grade {
            images: before.images,
            answers: before.answers,
            correct: before.correct,
            ..attacked
        })
    }

    /// Changes and grades the images at these places, which are in rising order.
    pub fn grade(
        &mut self,
        condition: &Condition,
        images: &[usize],
        clean: &Grade,
        observer: Observer,
    ) -> Result<Grade> {
        let Condition { name, attack, .. } = *condition;
        // An image that only just fools the source seldom fools another model.
        let recipe = Recipe { persists: self.is_transfer, ..condition.recipe.clone() };
        let labels = self.data.labels()?;
        let mut grade = Grade { name, attack, images: images.to_vec(), ..Grade::default() };
        for places in images.chunks(self.part_size()) {
            let originals = self.data.select(places.iter().copied())?;
            let crafted = craft_at(
                self.attacked,
                &originals,
                places,
                places.len(),
                &recipe,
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
            // Attacks keep to the budget by themselves.
            let noise = attack.is_none().then(|| Norms::between(&originals, &crafted.images));
            for (row, answer) in self.judge.answers(&crafted.images)?.into_iter().enumerate() {
                let image = places[row];
                let correct = answer == labels[image] as usize;
                let within = noise.as_ref().is_none_or(|norms| self.is_within_budget(norms[row]));
                if !correct && clean.correct[image] && within {
                    grade.broken.push(Break { image, answer, by_square: crafted.by_square[row] });
                    if grade.examples.len() < MOST_EXAMPLES {
                        grade.examples.push(Example {
                            image,
                            answer,
                            pixels: crafted.images.images(row..row + 1),
                        });
                    }
                }
                grade.answers.push(answer);
                grade.correct.push(correct);
            }
            observer(Progress::Working {
                task: name,
                done: grade.correct.len(),
                total: images.len(),
            });
        }
        Ok(grade)
    }

    fn is_within_budget(&self, change: Norms) -> bool {
        let size = if self.grading.norm == Norm::Linf { change.linf } else { change.l2 };
        let epsilon = f64::from(self.grading.epsilon);
        size <= epsilon + ROUNDING * epsilon.max(1.0)
    }

    fn part_size(&self) -> usize {
        (PART_VALUES / self.data.shape().size()).max(1)
    }
}

/// A grade's answers on some of its images.
fn part_of(grade: &Grade, images: Vec<usize>) -> Grade {
    let rows = images.iter().filter_map(|image| grade.images.binary_search(image).ok());
    let (answers, correct) = rows.map(|row| (grade.answers[row], grade.correct[row])).unzip();
    Grade { images, answers, correct, ..Grade::default() }
}
