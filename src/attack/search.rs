//! The attacks by name, and the settings that each takes.

use serde::{Deserialize, Serialize};

use super::{Lbfgs, Pgd};
use crate::kernel::CARLINI_WAGNER_ROUNDS;

/// AutoAttack's budgets.
const APGD_STEPS: usize = 100;
const SQUARE_QUERIES: usize = 5000;

/// The attacks by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Attack {
    /// One step of ε up the gradient
    Fgsm,
    /// Many smaller steps
    Bim,
    /// Many smaller steps, from a random start
    Pgd,
    /// PGD with momentum, which finds its own step size
    Apgd,
    /// APGD on the ratio loss, towards each of the nine likeliest wrong classes in turn
    ApgdT,
    /// A random search that needs no gradient
    Square,
    /// apgd, apgd-t and square, each on the images that survive so far
    Auto,
    /// The smallest change in L2 that reaches a target class with confidence
    Lbfgs,
    /// A small change that just crosses the nearest boundary
    Deepfool,
    /// Carlini and Wagner's search for the smallest change in L2
    Cw,
    /// A change to few values, chosen by their saliency
    Jsma,
}

impl Attack {
    /// Every attack.
    pub const ALL: [Self; 11] = {
        use Attack::*;
        [Fgsm, Bim, Pgd, Apgd, ApgdT, Square, Auto, Lbfgs, Deepfool, Cw, Jsma]
    };

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fgsm => "fgsm",
            Self::Bim => "bim",
            Self::Pgd => "pgd",
            Self::Apgd => "apgd",
            Self::ApgdT => "apgd-t",
            Self::Square => "square",
            Self::Auto => "auto",
            Self::Lbfgs => "lbfgs",
            Self::Deepfool => "deepfool",
            Self::Cw => "cw",
            Self::Jsma => "jsma",
        }
    }

    /// Whether it looks for the least change, and so needs no budget.
    pub fn seeks_least_change(self) -> bool {
        matches!(self, Self::Lbfgs | Self::Deepfool | Self::Cw | Self::Jsma)
    }

    /// Its search within a budget. Left out, the steps and their size are the usual ones. FGSM and
    /// `auto` always have their own.
    pub fn within(self, epsilon: f32, steps: Option<usize>, step_size: Option<f32>) -> Search {
        self.search(Some(epsilon), steps, step_size)
    }

    /// Its search with or without a budget. Only an attack that [seeks the least change](Self::seeks_least_change) can
    /// move without a budget.
    pub fn search(
        self,
        epsilon: Option<f32>,
        steps: Option<usize>,
        step_size: Option<f32>,
    ) -> Search {
        let radius = epsilon.unwrap_or(0.0);
        let pgd = |make: fn(usize) -> Pgd| Pgd { step_size, ..make(steps.unwrap_or(40)) };
        let bounded = |usual| Effort { steps: steps.unwrap_or(usual), epsilon: Some(radius) };
        let least = |usual| Effort { epsilon, ..bounded(usual) };
        match self {
            Self::Fgsm => Search::Pgd(Pgd::FGSM, radius),
            Self::Bim => Search::Pgd(pgd(Pgd::from_original), radius),
            Self::Pgd => Search::Pgd(pgd(Pgd::with_random_start), radius),
            Self::Apgd => Search::Apgd(bounded(APGD_STEPS)),
            Self::ApgdT => Search::TargetedApgd(bounded(APGD_STEPS)),
            Self::Square => Search::Square(bounded(SQUARE_QUERIES)),
            Self::Auto => Search::Auto(radius),
            Self::Lbfgs => {
                let usual = Lbfgs::default();
                Search::Lbfgs(Lbfgs { epsilon, steps: steps.unwrap_or(usual.steps), ..usual })
            }
            Self::Deepfool => Search::DeepFool(least(50)),
            Self::Cw => Search::CarliniWagner(least(200), step_size.unwrap_or(0.1)),
            Self::Jsma => Search::Jsma(least(200)),
        }
    }
}

/// How long a search runs, and how far it may go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    /// The most steps for each image, in one round.
    pub steps: usize,
    /// The budget, in the recipe's norm. APGD and Square need one.
    pub epsilon: Option<f32>,
}

/// How the images are changed.
#[derive(Clone)]
pub enum Search {
    /// Each value moves by plus or minus this ζ. It looks at no model.
    Noise(f32),
    /// FGSM, BIM or PGD, within this ε.
    Pgd(Pgd, f32),
    /// Auto-PGD on cross-entropy.
    Apgd(Effort),
    /// Auto-PGD on the ratio loss: a round for each of up to nine wrong classes, or for the target.
    TargetedApgd(Effort),
    /// Square Attack. A step is one query.
    Square(Effort),
    /// The three above at AutoAttack's budgets, within this ε.
    Auto(f32),
    /// L-BFGS.
    Lbfgs(Lbfgs),
    /// DeepFool, which weighs up to nine wrong classes at each step.
    DeepFool(Effort),
    /// Carlini and Wagner's L2 attack, with Adam's rate. It has nine rounds.
    CarliniWagner(Effort, f32),
    /// The saliency map attack. A step changes two values.
    Jsma(Effort),
}

impl Search {
    /// Its steps and its budget. For `Auto` the steps are those of all its stages.
    pub fn effort(&self) -> Effort {
        match *self {
            Self::Noise(zeta) => Effort { steps: 0, epsilon: Some(zeta) },
            Self::Pgd(Pgd { steps, .. }, epsilon) => Effort { steps, epsilon: Some(epsilon) },
            Self::Auto(epsilon) => {
                Effort { steps: 10 * APGD_STEPS + SQUARE_QUERIES, epsilon: Some(epsilon) }
            }
            Self::Lbfgs(Lbfgs { steps, epsilon, .. }) => Effort { steps, epsilon },
            Self::Apgd(effort)
            | Self::TargetedApgd(effort)
            | Self::Square(effort)
            | Self::DeepFool(effort)
            | Self::CarliniWagner(effort, _)
            | Self::Jsma(effort) => effort,
        }
    }

    /// Whether a restart can find something new.
    pub fn is_random(&self) -> bool {
        match self {
            Self::Pgd(pgd, _) => pgd.random_start,
            Self::Apgd(_) | Self::TargetedApgd(_) | Self::Square(_) | Self::Auto(_) => true,
            _ => false,
        }
    }

    /// The searches that it runs, in order.
    pub(super) fn stages(&self) -> Vec<Self> {
        let Self::Auto(epsilon) = *self else { return vec![self.clone()] };
        [Attack::Apgd, Attack::ApgdT, Attack::Square]
            .map(|it| it.within(epsilon, None, None))
            .into()
    }

    /// The most images that it has the model judge, for each original in one run.
    pub(super) fn turns(&self) -> usize {
        let steps = self.effort().steps;
        match self {
            Self::Noise(_) | Self::Pgd(..) | Self::Lbfgs(_) => steps,
            Self::CarliniWagner(..) => CARLINI_WAGNER_ROUNDS * steps + 1,
            _ => steps + 1,
        }
    }
}
