//! How to grade.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::attack::{Attack, Norm, Recipe, Search};
use crate::error::ensure;
use crate::model::DEFAULT_RADIUS;

/// The name, the images and the queries of the short run of Square that looks for masked gradients.
const PROBE: (&str, usize, usize) = ("square-probe", 100, 500);

/// How to grade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grading {
    /// The attacks to run, besides the clean and the noisy images.
    pub attacks: Vec<Attack>,
    /// Whether Square also gets 500 queries on each of the first 100 images.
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
    /// The iterative attacks take only this many images, from the first on.
    pub iterative_limit: Option<usize>,
    /// Decides the noise and the random starts.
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
            seed: 0,
            batch_size: None,
        }
    }
}

/// One row of the result.
pub(super) struct Condition {
    pub name: &'static str,
    pub attack: Option<Attack>,
    /// There is none for the clean images.
    pub recipe: Option<Recipe>,
    pub images: usize,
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
        self.conditions(1).iter().flat_map(|it| &it.recipe).try_for_each(Recipe::check)
    }

    /// What an attack does under these settings.
    pub fn search(&self, attack: Attack) -> Search {
        attack.within(self.epsilon, self.steps, self.step_size.filter(|_| attack != Attack::Cw))
    }

    /// Whether anything stronger than one step is tried.
    pub(crate) fn is_iterative(&self) -> bool {
        self.attacks.iter().any(|&attack| attack != Attack::Fgsm)
    }

    /// The most forward and backward passes that grading this many images takes.
    pub(crate) fn most_passes(&self, images: usize) -> usize {
        let steps =
            |it: &Condition| it.recipe.as_ref().map_or(0, |recipe| recipe.search.effort().steps);
        self.conditions(images).iter().map(|it| it.images * (1 + 2 * steps(it))).sum()
    }

    pub(super) fn recipe(&self, search: Search) -> Recipe {
        let Self { norm, clip, restarts, seed, batch_size, .. } = *self;
        Recipe { norm, clip, restarts, seed, batch_size, ..Recipe::new(search) }
    }

    pub(super) fn iterative_images(&self, images: usize) -> usize {
        images.min(self.iterative_limit.filter(|_| self.is_iterative()).unwrap_or(images))
    }

    pub(super) fn conditions(&self, images: usize) -> Vec<Condition> {
        let changed = |name, attack, search, images| Condition {
            name,
            attack,
            recipe: Some(self.recipe(search)),
            images,
        };
        let mut conditions = vec![
            Condition { name: "clean", attack: None, recipe: None, images },
            changed("noise", None, Search::Noise(self.zeta), images),
        ];
        for &attack in &self.attacks {
            let images =
                if attack == Attack::Fgsm { images } else { self.iterative_images(images) };
            if conditions.iter().all(|it| it.attack != Some(attack)) {
                conditions.push(changed(attack.name(), Some(attack), self.search(attack), images));
            }
        }
        if self.probe {
            let (name, most, queries) = PROBE;
            let search = Attack::Square.within(self.epsilon, Some(queries), None);
            conditions.push(changed(
                name,
                Some(Attack::Square),
                search,
                self.iterative_images(images).min(most),
            ));
        }
        conditions
    }
}
