//! Watching a held-out slice under PGD, to keep the best weights and to notice a collapse.

use serde::{Deserialize, Serialize};

use super::run::History;
use crate::attack::Attack;
use crate::data::{Dataset, draw};
use crate::error::ensure;
use crate::evaluate::{Grading, evaluate};
use crate::kernel::Kernels;
use crate::model::{Model, Training};
use crate::network::Network;
use crate::{Observer, Progress, Result};

const USUAL_IMAGES: usize = 1000;
const PGD_STEPS: usize = 20;
/// Robustness has collapsed when it falls to half of its best, if that was at least this.
const WORTH_LOSING: f64 = 0.2;
/// A model has learnt nothing if it gives this share of the images one class, when the labels don't.
const ONE_CLASS: f64 = 0.98;

/// How a model did on the images that training doesn't see.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldOut {
    /// The accuracy on them as they are.
    pub clean: f64,
    /// The share that also survive 20 steps of PGD at the full ε.
    pub pgd: f64,
    /// Whether it gives nearly all of them one class.
    pub one_class: bool,
    /// Whether it has lost half of its best accuracy under PGD, or has fallen back to one class, or
    /// ends the run there.
    pub collapsed: bool,
}

/// How many of `count` images are held out, where any are and the user hasn't said.
pub(super) fn usual_holdout(count: usize) -> usize {
    USUAL_IMAGES.min(count / 10)
}

pub(super) struct Watch(Dataset);

impl Watch {
    /// Splits off the held-out images, if the method has any, and returns the indices of the rest.
    pub fn split(data: &Dataset, training: &Training) -> Result<(Option<Self>, Vec<usize>)> {
        let count = data.count();
        let usual = if training.method.is_robust() { usual_holdout(count) } else { 0 };
        let held = training.holdout.unwrap_or(usual);
        ensure!(
            held < count,
            Setting,
            "a holdout of {held} leaves none of the {count} images to train on"
        );
        // The seed is fixed, because models that train side by side share their images.
        let [held_out, rest] = draw(count, held, 0);
        Ok(((held > 0).then(|| data.select(held_out).map(Self)).transpose()?, rest))
    }

    /// How a model does on them, whatever came before it.
    pub fn grade(&self, kernels: &Kernels, model: &Model, training: &Training) -> Result<HeldOut> {
        let grading = Grading {
            attacks: vec![Attack::Pgd],
            norm: training.norm,
            epsilon: training.epsilon,
            zeta: 0.0,
            clip: !training.no_clip,
            steps: Some(PGD_STEPS),
            iterative_limit: None,
            ..Grading::default()
        };
        let grades = evaluate(&Network::new(kernels, model)?, &self.0, &grading, &mut |_| {})?;
        let labels: Vec<_> = self.0.labels()?.iter().map(|&label| label as usize).collect();
        Ok(HeldOut {
            clean: grades.clean().accuracy(),
            pgd: grades.worst().accuracy(),
            one_class: is_nearly_constant(&grades.clean().answers) && !is_nearly_constant(&labels),
            collapsed: false,
        })
    }

    /// Grades the weights that end the history's last epoch.
    pub fn review(
        &self,
        kernels: &Kernels,
        model: Model,
        training: &Training,
        history: &mut History,
        observer: Observer,
    ) -> Result<()> {
        let grade @ HeldOut { clean, pgd, one_class, .. } =
            self.grade(kernels, &model, training)?;
        let epoch = history.epochs.len();
        let best = history.best.as_ref().and_then(|(epoch, _)| history.epochs[epoch - 1].held_out);
        let learnt = best.filter(|best| !best.one_class);
        // With no adversarial term, whatever survives PGD is chance, and must not choose the epoch.
        let robustness = |it: HeldOut| if training.alpha() > 0.0 { it.pgd } else { 0.0 };
        let collapsed = (one_class && (learnt.is_some() || epoch == training.epochs))
            || learnt.is_some_and(|best| robustness(best) >= WORTH_LOSING && pgd <= best.pgd / 2.0);

        // A constant answer survives every attack, but it is no model.
        let rank = |it: HeldOut| (!it.one_class, robustness(it), it.clean);
        if best.is_none_or(|best| rank(grade) >= rank(best)) {
            history.best = Some((epoch, model));
        }
        history.epochs[epoch - 1].held_out = Some(HeldOut { collapsed, ..grade });
        observer(Progress::Reviewed { epoch, clean, pgd, collapsed });
        Ok(())
    }
}

fn is_nearly_constant(classes: &[usize]) -> bool {
    let mut sorted = classes.to_vec();
    sorted.sort_unstable();
    sorted.chunk_by(|a, b| a == b).any(|run| run.len() as f64 >= ONE_CLASS * classes.len() as f64)
}
