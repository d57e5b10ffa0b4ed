//! The searches that maximise an objective of the logits: APGD, Square, DeepFool, Carlini–Wagner, JSMA.

use super::rows::Turns;
use crate::Result;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{
    Ball, Batch, Clocks, Noise, Objective, Purpose, Rival, Searches, Status, Technique, Trials,
};
use crate::network::{Gradients, Mode, Pass};

/// One of them on the rows of a pass.
pub(super) struct Scored<'a> {
    pub pass: &'a Pass,
    pub searches: &'a Searches,
    pub mode: Mode<'a>,
    /// Where APGD's random start lies.
    pub ball: Ball<'a>,
    pub clocks: &'a Clocks,
    /// Whether the pass's labels are classes to reach, rather than to leave.
    pub targeted: bool,
    /// The classes that each image is measured against, and the one that targeted APGD is on.
    pub rivals: Option<Rival<'a>>,
}

impl Scored<'_> {
    /// One for each gradient that a turn takes.
    fn objectives(&self) -> Vec<Objective<'_>> {
        match (&self.searches.technique, self.rivals) {
            (Technique::Apgd, Some(rival)) => vec![Objective::Ratio(rival)],
            (Technique::Apgd, None) => vec![Objective::LogOdds],
            (Technique::DeepFool, Some(rival)) => (0..rival.columns)
                .map(|column| Objective::Lead(Rival { column, ..rival }))
                .collect(),
            (Technique::Jsma, _) => vec![Objective::Label, Objective::Others],
            _ => vec![Objective::Margin],
        }
    }
}

impl Turns for Scored<'_> {
    fn open(&self, batch: Batch) -> Result<()> {
        let kernels = self.pass.network().kernels();
        if let Technique::Apgd = self.searches.technique {
            kernels
                .add_noise(batch, self.ball, Noise::Uniform, &self.clocks.random(Purpose::Start))?
                .run()?;
        }
        Ok(())
    }

    fn plan(&self, batch: Batch) -> Result<Plan> {
        let Self { pass, searches, mode, targeted, .. } = *self;
        let kernels = pass.network().kernels();
        let objectives = self.objectives();
        let differentiates = !matches!(searches.technique, Technique::Square(_));
        let backward =
            pass.backward(batch, mode, Gradients { images: differentiates, parameters: None })?;
        let mut plan = pass.forward(batch, mode)?;
        for (phase, &objective) in objectives.iter().enumerate() {
            plan = plan
                .then(kernels.objective(
                    objective,
                    targeted,
                    batch,
                    pass.scores(),
                    &searches.scores,
                    differentiates.then_some(&pass.logit_gradient),
                )?)
                .then(backward.clone())
                .then(kernels.advance(batch, searches, trials(pass, (phase, objectives.len())))?);
        }
        Ok(plan)
    }

    fn state(&self) -> Vec<&Buffer> {
        let own = [&self.searches.records, &self.searches.vectors];
        own.into_iter().chain(self.rivals.map(|rival| rival.table)).collect()
    }

    fn status(&self) -> Result<Vec<Status>> {
        self.searches.status(self.pass.network().gpu())
    }
}

pub(super) fn trials(pass: &Pass, phase: (usize, usize)) -> Trials<'_> {
    Trials {
        originals: &pass.originals,
        images: &pass.images,
        gradient: &pass.image_gradient,
        phase,
    }
}
