//! How to grade.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::attack::{Attack, Norm, Recipe, Search};
use crate::data::{Dataset, draw};
use crate::error::ensure;
use crate::model::DEFAULT_RADIUS;

/// The name of the short run of Square that looks for masked gradients.
pub(super) const PROBE: &str = "square-probe";
const PROBE_IMAGES: usize = 100;
const PROBE_QUERIES: usize = 500;

/// The name of each attack that gives a point of the curve.
pub(super) const CURVE: &str = "curve";
/// The curve and the look at gradients take this many images.
const CURVE_IMAGES: usize = 200;
/// The curve's budgets, as multiples of ε.
const CURVE_BUDGETS: [f32; 7] = [0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0];

/// How the images are chosen where not all are graded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subset {
    /// At random from all of them.
    Drawn,
    /// The first ones. This misleads on sorted data, and serves only to finish a sweep that began so.
    First,
}

impl Subset {
    /// At most `limit` images, as [`Dataset::limited`] or [`Dataset::first`] takes them.
    pub fn limit(self, data: Dataset, limit: usize) -> Result<Dataset> {
        match self {
            Self::Drawn => data.limited(limit),
            Self::First => data.first(limit),
        }
    }

    /// Version 1 of a sweep's files doesn't have the setting.
    fn of_version_1() -> Self {
        Self::First
    }
}

/// How to grade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grading {
    /// The attacks to run, besides the clean and the noisy images.
    pub attacks: Vec<Attack>,
    /// Whether Square also gets 500 queries on those of 100 images that the attacks leave.
    pub probe: bool,
    /// What the attacks' budget is measured in.
    pub norm: Norm,
    /// Their budget.
    pub epsilon: f32,
    /// The size of the noise.
    pub zeta: f32,
    /// Whether changed images are clipped to [0, 1].
    pub clip: bool,
    /// The steps of the iterative attacks. Left out, each has its usual number.
    pub steps: Option<usize>,
    /// The size of BIM's and PGD's. Left out, it is 2.5 ε / steps.
    pub step_size: Option<f32>,
    /// How many starts the random attacks get. An image must survive them all.
    pub restarts: usize,
    /// The iterative attacks take only this many images.
    pub iterative_limit: Option<usize>,
    /// How they are chosen.
    #[serde(default = "Subset::of_version_1")]
    pub subset: Subset,
    /// Decides that choice, the noise and the random starts.
    pub seed: u64,
    /// Images at a time. Left out, it suits the adapter.
    pub batch_size: Option<usize>,
}

impl Default for Grading {
    fn default() -> Self {
        Self {
            attacks: vec![Attack::Fgsm, Attack::Pgd],
            probe: false,
            norm: Norm::Linf,
            epsilon: DEFAULT_RADIUS,
            zeta: DEFAULT_RADIUS,
            clip: true,
            steps: None,
            step_size: None,
            restarts: 1,
            iterative_limit: Some(1000),
            subset: Subset::Drawn,
            seed: 0,
            batch_size: None,
        }
    }
}

/// One row of the result, or one point of the curve.
pub(super) struct Condition {
    pub name: &'static str,
    pub attack: Option<Attack>,
    pub recipe: Recipe,
    /// The most images that it takes.
    pub images: usize,
}

impl Condition {
    /// Its budget.
    pub fn epsilon(&self) -> f32 {
        self.recipe.search.effort().epsilon.unwrap_or(f32::MAX)
    }
}

impl Grading {
    /// What `gibbon eval` runs unless it is told otherwise: FGSM, PGD, APGD and the probe.
    pub fn for_audit() -> Self {
        Self {
            attacks: vec![Attack::Fgsm, Attack::Pgd, Attack::Apgd],
            probe: true,
            ..Self::default()
        }
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        ensure!(self.iterative_limit != Some(0), Setting, "the limit must be at least 1 image");
        self.recipe(self.search(Attack::Pgd)).check()?;
        self.conditions(1).iter().try_for_each(|it| it.recipe.check())
    }

    /// What an attack does under these settings.
    pub fn search(&self, attack: Attack) -> Search {
        attack.within(self.epsilon, self.steps, self.step_size.filter(|_| attack != Attack::Cw))
    }

    /// Whether an attack takes several steps to make the most of the budget. One step can miss
    /// nearly every weakness, and so can a search for the least change.
    pub fn measures_robustness(&self) -> bool {
        let is_strong = |&attack: &Attack| {
            !attack.seeks_least_change() && self.search(attack).effort().steps > 1
        };
        self.attacks.iter().any(is_strong)
    }

    /// Whether anything but FGSM is tried.
    pub(crate) fn is_iterative(&self) -> bool {
        self.attacks.iter().any(|&attack| attack != Attack::Fgsm)
    }

    /// The most forward and backward passes that grading this many images takes.
    pub(crate) fn most_passes(&self, images: usize) -> usize {
        let passes = |it: &Condition| it.images * (1 + 2 * it.recipe.search.effort().steps);
        images + self.conditions(images).iter().map(passes).sum::<usize>()
    }

    fn recipe(&self, search: Search) -> Recipe {
        let Self { norm, clip, restarts, seed, batch_size, .. } = *self;
        Recipe { norm, clip, restarts, seed, batch_size, persists: false, ..Recipe::new(search) }
    }

    /// The places of `wanted` of `count` images, in rising order. A smaller choice is part of a larger.
    pub(super) fn choose(&self, count: usize, wanted: usize) -> Vec<usize> {
        if self.subset == Subset::First || wanted >= count {
            return (0..wanted.min(count)).collect();
        }
        let [drawn, _] = draw(count, wanted, self.seed);
        drawn
    }

    pub(super) fn iterative_images(&self, images: usize) -> usize {
        images.min(self.iterative_limit.filter(|_| self.is_iterative()).unwrap_or(images))
    }

    /// Every row but the clean one.
    pub(super) fn conditions(&self, images: usize) -> Vec<Condition> {
        let changed = |name, attack, search, images| Condition {
            name,
            attack,
            recipe: self.recipe(search),
            images,
        };
        let mut conditions = vec![changed("noise", None, Search::Noise(self.zeta), images)];
        for &attack in &self.attacks {
            let images =
                if attack == Attack::Fgsm { images } else { self.iterative_images(images) };
            if conditions.iter().all(|it| it.attack != Some(attack)) {
                conditions.push(changed(attack.name(), Some(attack), self.search(attack), images));
            }
        }
        if self.probe {
            let search = Attack::Square.within(self.epsilon, Some(PROBE_QUERIES), None);
            let images = self.iterative_images(images).min(PROBE_IMAGES);
            conditions.push(changed(PROBE, Some(Attack::Square), search, images));
        }
        conditions
    }

    /// The curve's points after zero.
    pub(super) fn curve_conditions(&self, images: usize) -> Vec<Condition> {
        let attack = self.curve_attack();
        let point = |epsilon| {
            let recipe = self.recipe(attack.within(epsilon, None, None));
            // With the audit's own seed, PGD at ε would only repeat its row.
            let recipe = Recipe { restarts: 1, seed: !self.seed, ..recipe };
            let images = self.curve_images(images);
            Condition { name: CURVE, attack: Some(attack), recipe, images }
        };
        self.curve_epsilons().into_iter().skip(1).map(point).collect()
    }

    pub(super) fn curve_attack(&self) -> Attack {
        if self.is_iterative() { Attack::Pgd } else { Attack::Fgsm }
    }

    pub(super) fn curve_images(&self, images: usize) -> usize {
        self.iterative_images(images).min(CURVE_IMAGES)
    }

    /// The curve's budgets, rising from zero.
    pub(super) fn curve_epsilons(&self) -> Vec<f32> {
        let most = if self.norm == Norm::Linf { 1.0 } else { f32::MAX };
        let mut epsilons = CURVE_BUDGETS.map(|times| (times * self.epsilon).min(most)).to_vec();
        epsilons.dedup();
        epsilons
    }
}
