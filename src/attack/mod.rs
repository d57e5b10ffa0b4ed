//! Searching for adversarial images. An attack never grades itself.

mod attacker;
mod climb;
mod lbfgs;
mod region;
mod target;

pub(crate) use attacker::Attacker;
pub use attacker::{Crafted, craft};
pub use climb::{Budget, Climb};
pub use lbfgs::{Accomplice, Goal, Lbfgs};
pub use region::Region;
use serde::Serialize;
pub use target::Target;

use crate::Result;
use crate::error::{ensure, ensure_fraction};

/// The attacks by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Attack {
    /// One step of ε along the gradient's sign
    Fgsm,
    /// Many smaller steps
    Bim,
    /// Many smaller steps, from a random start
    Pgd,
    /// The smallest change, in L2, that reaches a target class
    Lbfgs,
}

impl Attack {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fgsm => "fgsm",
            Self::Bim => "bim",
            Self::Pgd => "pgd",
            Self::Lbfgs => "lbfgs",
        }
    }

    /// Its search within an L∞ budget. Left out, the steps and their size are the usual ones.
    pub fn within(self, epsilon: f32, steps: Option<usize>, step_size: Option<f32>) -> Search {
        let climb = |make: fn(usize) -> Climb| Climb { step_size, ..make(steps.unwrap_or(40)) };
        match self {
            Self::Fgsm => Search::Climb(Climb::FGSM, epsilon),
            Self::Bim => Search::Climb(climb(Climb::bim), epsilon),
            Self::Pgd => Search::Climb(climb(Climb::pgd), epsilon),
            Self::Lbfgs => {
                let usual = Lbfgs::default();
                Search::Lbfgs(Lbfgs {
                    epsilon: Some(epsilon),
                    steps: steps.unwrap_or(usual.steps),
                    ..usual
                })
            }
        }
    }
}

/// How the images are changed.
#[derive(Clone)]
pub enum Search {
    /// Each value moves by plus or minus this ζ. It looks at no model.
    Noise(f32),
    /// FGSM, BIM or PGD, within this ε.
    Climb(Climb, f32),
    /// L-BFGS.
    Lbfgs(Lbfgs),
}

impl Search {
    /// How often it evaluates the model on each image, at most.
    pub fn steps(&self) -> usize {
        match self {
            Self::Noise(_) => 0,
            Self::Climb(climb, _) => climb.steps,
            Self::Lbfgs(lbfgs) => lbfgs.steps,
        }
    }
}

/// Everything that decides the changed images.
#[derive(Clone)]
pub struct Recipe {
    /// How they are found.
    pub search: Search,
    /// The class to reach. Without one, any wrong class will do, and L-BFGS draws one.
    pub target: Option<Target>,
    /// The only pixels that may change.
    pub region: Option<Region>,
    /// Whether they are clipped to [0, 1].
    pub clip: bool,
    /// Decides noise, random starts and random targets.
    pub seed: u64,
    /// Images at a time. Left out, it suits the adapter.
    pub batch_size: Option<usize>,
}

impl Recipe {
    /// This search on whole images, clipped.
    pub fn new(search: Search) -> Self {
        Self { search, target: None, region: None, clip: true, seed: 0, batch_size: None }
    }

    /// The target that the search will use.
    pub fn effective_target(&self) -> Option<Target> {
        self.target.or(matches!(self.search, Search::Lbfgs(_)).then_some(Target::Random))
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        let looks = !matches!(self.search, Search::Noise(_));
        ensure!(
            !looks || (1..=100_000).contains(&self.search.steps()),
            Setting,
            "steps must lie between 1 and 100000"
        );
        match &self.search {
            Search::Noise(zeta) => ensure_fraction("zeta", *zeta),
            Search::Climb(climb, epsilon) => {
                ensure_fraction("epsilon", *epsilon).and(climb.check())
            }
            Search::Lbfgs(lbfgs) => lbfgs.check(),
        }
    }
}
