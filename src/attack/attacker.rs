//! Running a recipe over a data set, batch by batch.

use std::ops::Range;

use super::lbfgs::Descent;
use super::{Budget, Climb, Recipe, Search, Target};
use crate::data::{Dataset, Pixels};
use crate::error::ensure;
use crate::gpu::Buffer;
use crate::kernel::{Ball, Batch, Clock, Clocks, Minimiser, Noise, Purpose};
use crate::network::{Network, Pass, PlanForBatch};
use crate::{Observer, Progress, Result};

/// Changed images. Whether they fool anything is for [`crate::evaluate`] to say.
#[derive(Clone, Debug)]
pub struct Crafted {
    /// One for each original, in order, with its label. A search that failed gives its best try.
    pub images: Dataset,
    /// The class that each was aimed at, if there was one.
    pub targets: Option<Vec<u32>>,
    /// For L-BFGS, the λ at which each was found.
    pub lambdas: Option<Vec<f32>>,
}

/// Changes every image of `data`, against a network of one model.
pub fn craft(
    network: &Network,
    data: &Dataset,
    recipe: &Recipe,
    observer: Observer,
) -> Result<Crafted> {
    ensure!(network.models() == 1, Mismatch, "images are made against a network of one model");
    let (total, size) = (data.count(), data.shape().size());
    let pass = Pass::new(network, Attacker::batch_size(network, total, recipe)?)?;
    let mut attacker = Attacker::new(&pass, data, recipe)?;
    let (mut images, mut lambdas) = (Vec::with_capacity(total * size), Vec::new());
    for (range, batch) in pass.batches(total) {
        lambdas.extend(attacker.run(range.clone(), batch, 0)?);
        images.extend(&network.gpu().read::<f32>(&pass.images)?[..range.len() * size]);
        observer(Progress::Working { task: "attacking", done: range.end, total });
    }
    Ok(Crafted {
        images: Dataset::unchecked(
            data.shape(),
            Pixels::Floats(images),
            Some(data.labels()?.to_vec()),
        ),
        targets: attacker.targets,
        lambdas: Some(lambdas).filter(|lambdas| !lambdas.is_empty()),
    })
}

/// A recipe at work on a pass.
pub(crate) struct Attacker<'a> {
    pass: &'a Pass,
    data: &'a Dataset,
    recipe: &'a Recipe,
    targets: Option<Vec<u32>>,
    region: Option<Buffer>,
    clocks: Clocks,
    plan: PlanForBatch,
    descent: Option<Descent>,
}

impl<'a> Attacker<'a> {
    /// How many of `images` to take at once.
    pub fn batch_size(network: &Network, images: usize, recipe: &Recipe) -> Result<usize> {
        let size = network.batch_size(images, recipe.batch_size)?;
        let Search::Lbfgs(lbfgs) = &recipe.search else { return Ok(size) };
        let state = Minimiser::STATE_PER_VALUE * network.architecture().input().size();
        let size = size.min(network.gpu().largest_buffer() / state).max(1);
        lbfgs
            .accomplice
            .as_ref()
            .map_or(Ok(size), |other| other.network.batch_size(images, Some(size)))
    }

    pub fn new(pass: &'a Pass, data: &'a Dataset, recipe: &'a Recipe) -> Result<Self> {
        let (gpu, architecture) = (pass.network().gpu(), pass.network().architecture());
        recipe.check()?;
        data.check_shape(architecture.input())?;
        data.check_labels(architecture.classes())?;
        let targets = recipe
            .effective_target()
            .map(|it| it.classes(data.labels()?, architecture.classes(), recipe.seed));
        let region = recipe.region.as_ref().map(|region| {
            gpu.upload(&region.values(data.shape())?.into_iter().map(f32::from).collect::<Vec<_>>())
        });
        let region = region.transpose()?;
        let descent = match &recipe.search {
            Search::Lbfgs(lbfgs) => Some(Descent::new(lbfgs, pass, recipe.clip, region.clone())?),
            Search::Noise(_) | Search::Climb(..) => None,
        };
        let clocks = Clocks::new(gpu, &vec![Clock::default(); pass.batch().models()])?;
        Ok(Self {
            pass,
            data,
            recipe,
            targets: targets.transpose()?,
            region,
            clocks,
            plan: PlanForBatch::default(),
            descent,
        })
    }

    /// Leaves the changed images of `range` in the pass. Each `round` draws other random numbers.
    /// L-BFGS returns each image's λ.
    pub fn run(&mut self, range: Range<usize>, batch: Batch, round: usize) -> Result<Vec<f32>> {
        let Self { pass, data, recipe, clocks, .. } = self;
        let (kernels, gpu) = (pass.network().kernels(), pass.network().gpu());
        let classes = &self.targets.as_deref().map_or(data.labels(), Ok)?[range.clone()];
        pass.load(&data.images(range.clone()), classes)?;
        // Random numbers follow an image's place in the data, so the batch size doesn't change them.
        // Counting down keeps clear of the noise that training drew with the same seed.
        let clock =
            Clock { seed: recipe.seed, step: !(round as u32), position: range.start as u32 };
        clocks.set(gpu, &vec![clock; batch.models()])?;

        let (clip, region) = (recipe.clip, self.region.as_ref());
        let plan = match recipe.search {
            Search::Noise(zeta) => self.plan.get(batch, || {
                let radii = gpu.upload(&vec![zeta; batch.models()])?;
                kernels.add_noise(
                    batch,
                    Ball { region, ..pass.ball(&radii, clip) },
                    Noise::Signs,
                    &clocks.random(Purpose::Noise),
                )
            }),
            Search::Climb(climb, epsilon) => self.plan.get(batch, || {
                let budget = Budget { epsilons: &vec![epsilon; batch.models()], clip, region };
                // A distortion starts in its target class, so stopping there would change nothing.
                let stop_when_fooled = climb.stop_when_fooled && recipe.target != Some(Target::Own);
                Climb { targeted: self.targets.is_some(), stop_when_fooled, ..climb }
                    .plan(pass, batch, budget, clocks)
            }),
            Search::Lbfgs(_) => {
                return self
                    .descent
                    .as_mut()
                    .map_or(Ok(Vec::new()), |it| it.run(pass, batch, classes));
            }
        };
        plan?.run().map(|()| Vec::new())
    }
}
