//! What a model made of images when clean, noisy and attacked, and each image's worst case.

use crate::attack::Attack;
use crate::statistics::interval;

/// A changed image that the model got wrong, though it had the original right.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    /// Its place in the data.
    pub image: usize,
    /// The model's class for it.
    pub answer: usize,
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
    /// The places in the data of the images that it covers, in rising order.
    pub images: Vec<usize>,
    /// The model's class for each.
    pub answers: Vec<usize>,
    /// Whether each of those is right.
    pub correct: Vec<bool>,
    /// The first few failures.
    pub examples: Vec<Example>,
    /// The images that this condition made wrong by a change within the budget, in rising order.
    pub(super) broken: Vec<Break>,
}

/// An image that a change within the budget made wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Break {
    pub image: usize,
    pub answer: usize,
    /// Whether the change came from a search that used no gradient.
    pub by_square: bool,
}

impl Grade {
    /// A grade that only counts.
    pub fn of(correct: Vec<bool>) -> Self {
        Self { images: (0..correct.len()).collect(), correct, ..Self::default() }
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

    /// Whether it covers the image at this place in the data, and has it right.
    pub fn has_right(&self, image: usize) -> bool {
        self.images.binary_search(&image).is_ok_and(|row| self.correct[row])
    }

    pub(super) fn break_of(&self, image: usize) -> Option<Break> {
        self.broken.binary_search_by_key(&image, |it| it.image).ok().map(|row| self.broken[row])
    }

    /// Counts as wrong those of its images that are right so far, but were broken.
    pub(super) fn count_breaks(&mut self, breaks: &[Break]) {
        for Break { image, answer, .. } in breaks {
            if let Some(row) =
                self.images.binary_search(image).ok().filter(|&row| self.correct[row])
            {
                self.answers[row] = *answer;
                self.correct[row] = false;
            }
        }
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

    /// Right when clean and under every change within the budget, on the images that the iterative
    /// attacks took.
    pub fn worst(&self) -> &Grade {
        &self.0[self.0.len() - 1]
    }
}
