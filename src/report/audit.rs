//! An audit in words and tables, for the terminal and the page alike.

use super::{Table, percent};
use crate::attack::Attack;
use crate::data::Dataset;
use crate::evaluate::{Audit, ClassResult, Grade, Grading, Sign};
use crate::model::show_fraction;

/// A table of classes shows at most this many, the weakest.
pub(super) const MOST_CLASSES: usize = 20;

/// An audit, with what it was made from.
#[derive(Clone, Copy)]
pub struct Findings<'a> {
    /// The result.
    pub audit: &'a Audit,
    /// Its settings.
    pub grading: &'a Grading,
    /// Its images.
    pub data: &'a Dataset,
    /// Whether the attacks saw only another model.
    pub transfer: bool,
}

impl Findings<'_> {
    /// The headline, and then what limits it.
    pub fn verdict(&self) -> Vec<String> {
        let Grading { norm, epsilon, attacks, .. } = self.grading;
        let worst = self.audit.grades.worst();
        let result = format!(
            "{} of {} images (95% interval {})",
            percent(worst.accuracy()),
            worst.correct.len(),
            range(worst)
        );
        if !self.grading.measures_robustness() {
            let weak = match attacks.iter().any(|attack| attack.seeks_least_change()) {
                true => {
                    "A search for the least change doesn't make the most of the budget, so its accuracy"
                }
                false => "Accuracy after one step",
            };
            let advice =
                format!("{weak} is not robustness: add --attack pgd or auto. It leaves {result}.");
            return vec!["Robustness was not measured.".to_owned(), advice];
        }
        let limit = match (self.transfer, attacks.contains(&Attack::Auto)) {
            (true, _) => {
                "The attacks saw only the source model. An attacker who has this one does better."
            }
            (false, true) => {
                "It includes the auto ensemble, but a stronger attack may still lower it."
            }
            (false, false) => "A stronger attack may lower it: quote the result of --attack auto.",
        };
        vec![
            format!("Robust accuracy within {norm} ε = {}: {result}.", show_fraction(*epsilon)),
            format!(
                "It counts the images that nothing broke within that budget, so for these images it is an upper bound. The interval allows for other images. {limit}"
            ),
        ]
    }

    /// The signs of masked gradients.
    pub fn warnings(&self) -> Vec<String> {
        let describe = |sign: &Sign| match *sign {
            Sign::FgsmFarAboveIterative { fgsm, iterative } => {
                format!(
                    "FGSM leaves {}, but an iterative attack only {}.",
                    percent(fgsm),
                    percent(iterative)
                )
            }
            Sign::SquareBeatsGradients { images, of } => {
                format!(
                    "Square, which uses no gradient, fooled {images} of {of} images that the gradient attacks left."
                )
            }
            Sign::ZeroGradients { images, of } => {
                format!("The gradient is zero at {images} of {of} images.")
            }
        };
        self.audit
            .signs
            .iter()
            .map(|sign| format!("warning: a sign of masked gradients. {}", describe(sign)))
            .collect()
    }

    /// A row for each condition.
    pub fn grades(&self) -> Table {
        let row = |grade: &Grade| {
            vec![
                grade.name.to_owned(),
                percent(grade.accuracy()),
                range(grade),
                grade.count().to_string(),
                grade.correct.len().to_string(),
            ]
        };
        Table::new(
            &["Images", "Accuracy", "95% interval", "Correct", "Of"],
            1,
            self.audit.grades.0.iter().map(row),
        )
    }

    /// What the curve shows.
    pub fn curve_title(&self) -> String {
        let curve = &self.audit.curve;
        format!(
            "Accuracy against ε on {} images, under {} and, from the budget on, all that the worst case counts:",
            curve.images,
            curve.attack.name()
        )
    }

    /// Accuracy against ε.
    pub fn curve(&self) -> Table {
        let curve = &self.audit.curve;
        let row =
            |(epsilon, accuracy): (&f32, &f64)| vec![show_fraction(*epsilon), percent(*accuracy)];
        Table::new(&["ε", "Accuracy"], 0, curve.epsilons.iter().zip(&curve.accuracy).map(row))
    }

    /// A row for each class, or where there are many, for the weakest.
    pub fn classes(&self) -> Table {
        let classes = self.shown_classes();
        let title =
            if classes.len() < self.audit.classes.len() { "Weakest classes" } else { "Class" };
        let row = |it: &ClassResult| {
            vec![
                self.class_name(it.class),
                it.images.to_string(),
                percent(it.clean),
                percent(it.worst),
            ]
        };
        Table::new(&[title, "Images", "Clean", "Worst"], 1, classes.into_iter().map(row))
    }

    /// The commonest wrong answers in the worst case.
    pub(super) fn confusions(&self) -> Table {
        let mut wrong: Vec<_> =
            self.audit.confusion.iter().filter(|((label, answer), _)| label != answer).collect();
        wrong.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let rows = wrong.into_iter().take(MOST_CLASSES).map(|(&(label, answer), count)| {
            vec![self.class_name(label), self.class_name(answer), count.to_string()]
        });
        Table::new(&["True class", "Taken for", "Images"], 2, rows)
    }

    fn shown_classes(&self) -> Vec<&ClassResult> {
        let mut classes: Vec<_> = self.audit.classes.iter().collect();
        classes.sort_by(|a, b| a.worst.total_cmp(&b.worst));
        classes.truncate(MOST_CLASSES);
        classes.sort_by_key(|it| it.class);
        classes
    }

    pub(super) fn class_name(&self, class: usize) -> String {
        let named = self.data.class_names().and_then(|names| names.get(class));
        named.cloned().unwrap_or_else(|| class.to_string())
    }
}

fn range(grade: &Grade) -> String {
    let [low, high] = grade.interval().map(|share| 100.0 * share);
    format!("{low:.1}–{high:.1}%")
}
