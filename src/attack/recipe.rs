//! Everything that decides the changed images.

use super::{Norm, Region, Search, Target};
use crate::Result;
use crate::error::{ensure, ensure_fraction};

const MOST_STEPS: usize = 1_000_000;
const MOST_RESTARTS: usize = 10_000;

/// Everything that decides the changed images.
#[derive(Clone)]
pub struct Recipe {
    /// How they are found.
    pub search: Search,
    /// What the budget is measured in. DeepFool also seeks the least change in it.
    pub norm: Norm,
    /// The class to reach. Without one, any wrong class will do, and L-BFGS draws one.
    pub target: Option<Target>,
    /// The only pixels that may change.
    pub region: Option<Region>,
    /// Whether they are clipped to [0, 1].
    pub clip: bool,
    /// How often a random search starts, on the images that survive so far.
    pub restarts: usize,
    /// Whether a search within a budget takes all its steps. Without this it stops just across the
    /// boundary, which settles a grade sooner, but gives images that any defence undoes.
    pub persists: bool,
    /// Decides noise, random starts and random targets.
    pub seed: u64,
    /// Images at a time. Left out, it suits the adapter.
    pub batch_size: Option<usize>,
}

impl Recipe {
    /// This search on whole images, clipped. A budget is in L∞, and with none the norm is L2.
    pub fn new(search: Search) -> Self {
        let norm = if search.effort().epsilon.is_some() { Norm::Linf } else { Norm::L2 };
        Self {
            search,
            norm,
            target: None,
            region: None,
            clip: true,
            restarts: 1,
            persists: true,
            seed: 0,
            batch_size: None,
        }
    }

    /// The target that the search will use.
    pub fn effective_target(&self) -> Option<Target> {
        self.target.or(matches!(self.search, Search::Lbfgs(_)).then_some(Target::Random))
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        if let Search::Noise(zeta) = self.search {
            return ensure_fraction("zeta", zeta);
        }
        let effort = self.search.effort();
        ensure!(
            (1..=MOST_STEPS).contains(&effort.steps),
            Setting,
            "steps must lie between 1 and {MOST_STEPS}"
        );
        ensure!(
            (1..=MOST_RESTARTS).contains(&self.restarts),
            Setting,
            "restarts must be at least 1, and at most {MOST_RESTARTS}"
        );
        effort
            .epsilon
            .iter()
            .try_for_each(|&epsilon| self.norm.check_length("epsilon", epsilon))?;
        match &self.search {
            Search::Pgd(pgd, _) => pgd.check(self.norm)?,
            Search::Lbfgs(lbfgs) => lbfgs.check()?,
            Search::DeepFool(_) => {
                ensure!(
                    self.target.is_none(),
                    Setting,
                    "deepfool crosses the nearest boundary, so it takes no target"
                );
            }
            Search::CarliniWagner(_, rate) => {
                ensure!(
                    *rate > 0.0 && *rate <= 1.0,
                    Setting,
                    "the step size must lie above 0 and at most at 1, but is {rate}"
                );
            }
            Search::Apgd(_) | Search::TargetedApgd(_) | Search::Square(_) => {
                ensure!(effort.epsilon.is_some(), Setting, "APGD and Square need an epsilon");
            }
            Search::Noise(_) | Search::Auto(_) | Search::Jsma(_) => {}
        }
        Ok(())
    }

    /// A distortion starts in its target class, so stopping there would change nothing.
    pub(super) fn goes_on(&self) -> bool {
        self.persists || self.distorts()
    }

    pub(super) fn distorts(&self) -> bool {
        self.target == Some(Target::Own)
    }
}
