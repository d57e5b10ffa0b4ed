//! Driving an audit through its stages, as many images at a time as the caller likes.

use std::cell::OnceCell;

use super::checkpoint::Settings;
use super::findings::Findings;
use super::grader::Grader;
use super::{Audit, Grades, Grading};
use crate::data::Dataset;
use crate::error::ensure;
use crate::network::Network;
use crate::{Observer, Progress, Result};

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
    let grader = Grader::new(source, network, data, grading)?;
    let findings = Findings::new(data.labels()?, grading, grading.conditions(data.count()));
    let mut run = Run { grader, findings, settings: OnceCell::new() };
    run.advance(usize::MAX, observer)?;
    Ok(run.findings.grades())
}

/// Audits a network of one model. With a `source`, the attacks see only that.
pub fn audit(
    source: Option<&Network>,
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    observer: Observer,
) -> Result<Audit> {
    let mut run = Run::new(source, network, data, grading)?;
    run.advance(usize::MAX, observer)?;
    run.finish()
}

/// An audit that is under way. It can be stepped, saved and resumed in any rhythm, and still ends
/// with the result that [`audit`] gives.
///
/// It goes through stages: the clean images, noise, each attack, and each budget of the curve. An
/// image counts once for each stage that takes it.
pub struct Run<'a> {
    pub(super) grader: Grader<'a>,
    pub(super) findings: Findings<'a>,
    pub(super) settings: OnceCell<Settings>,
}

/// How far a [`Run`] is in one of its stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// The name of its [`Grade`](super::Grade), or `curve` for each of the curve's budgets.
    pub name: &'static str,
    /// The images that it has graded.
    pub done: usize,
    /// The images that it takes.
    pub total: usize,
}

impl<'a> Run<'a> {
    /// Prepares to audit a network of one model. With a `source`, the attacks see only that.
    pub fn new(
        source: Option<&'a Network>,
        network: &'a Network,
        data: &'a Dataset,
        grading: &Grading,
    ) -> Result<Self> {
        let grader = Grader::new(source, network, data, grading)?;
        let mut conditions = grading.conditions(data.count());
        conditions.extend(grading.curve_conditions(data.count()));
        let findings = Findings::new(data.labels()?, grading, conditions);
        Ok(Self { grader, findings, settings: OnceCell::new() })
    }

    /// The stage under way, unless all have ended.
    pub fn stage(&self) -> Option<Stage> {
        let grade = self.findings.current()?;
        Some(Stage { name: grade.name, done: grade.answers.len(), total: grade.images.len() })
    }

    /// The images graded so far, over all stages, those before a resumption included.
    pub fn images_done(&self) -> usize {
        self.findings.stages().iter().map(|stage| stage.answers.len()).sum()
    }

    /// The most images that are still to grade, which is zero only at the end. It can fall faster
    /// than images are graded, since attacks skip those that are already wrong.
    pub fn images_left(&self) -> usize {
        self.findings.most_left()
    }

    /// Grades this many images, or all that are left. Each call sets its attack up anew, so a few
    /// large steps are faster than many small ones. After an error, the run can still be saved.
    pub fn advance(&mut self, mut images: usize, observer: Observer) -> Result<()> {
        while let Some(stage) = self.findings.current().filter(|_| images > 0) {
            let step = self.grader.step(&stage.images, stage.answers.len(), images);
            let (seen, trials) = self.grader.grade(self.findings.condition(), &step, observer)?;
            let done = stage.answers.len() + trials.len();
            observer(Progress::Working { task: stage.name, done, total: stage.images.len() });
            images -= trials.len();
            for (row, trial) in trials.into_iter().enumerate() {
                self.findings.record(trial, || seen.images(row..row + 1));
            }
        }
        Ok(())
    }

    /// Gives the result, after one FGSM step on the curve's images that looks for zero gradients.
    /// An unfinished run would flatter the model, so it is refused, and can still go on.
    pub fn finish(&self) -> Result<Audit> {
        let left = self.images_left();
        ensure!(left == 0, Mismatch, "the audit is unfinished, with up to {left} images to grade");
        Audit::new(&self.grader, &self.findings)
    }
}
