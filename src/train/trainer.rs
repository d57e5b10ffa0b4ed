//! The state of a training run on the device, and the plan for one step.

use super::feed::Feed;
use crate::attack::{Budget, Climb};
use crate::data::Dataset;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Batch, Clock, Clocks, Loss, Moments, Noise, Purpose};
use crate::model::Training;
use crate::network::{Gradients, Mode, Network, Pass};
use crate::{Error, Result};

/// One term of the loss. Each has its own copy of the batch, and all go through the network at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Term {
    Clean,
    Adversarial,
    Noisy,
}

impl Term {
    fn weight(self, training: &Training) -> f32 {
        match self {
            Self::Clean => training.clean_weight(),
            Self::Adversarial => training.alpha(),
            Self::Noisy => training.beta(),
        }
    }

    /// A term with no weight is left out, and so costs nothing.
    fn all_in(training: &Training) -> Vec<Self> {
        let terms = [Self::Clean, Self::Adversarial, Self::Noisy];
        terms.into_iter().filter(|term| term.weight(training) > 0.0).collect()
    }
}

/// Everything that training needs, on the device. [`Trainer::run`] drives it.
pub struct Trainer {
    pub(super) settings: Vec<Training>,
    pub(super) feed: Feed,
    terms: Vec<Term>,
    pass: Pass,
    clocks: Clocks,
    gradients: Vec<Buffer>,
    moments: Vec<Moments>,
    /// Each row's weighted loss, summed over the steps since it was last taken.
    losses: Buffer,
}

impl Trainer {
    /// Prepares to train the network's models in place, each with its own settings. They must agree
    /// on what shapes the work: epochs, batch size, clipping, and which terms have any weight.
    pub fn new(network: &Network, data: &Dataset, settings: &[Training]) -> Result<Self> {
        let (gpu, models) = (network.gpu(), network.models());
        ensure!(
            settings.len() == models,
            Mismatch,
            "{} settings for {models} models",
            settings.len()
        );
        settings.iter().try_for_each(Training::check)?;
        let work = |it: &Training| (it.epochs, it.batch_size, it.no_clip, Term::all_in(it));
        ensure!(
            settings.iter().all(|training| work(training) == work(&settings[0])),
            Setting,
            "models trained together must share their epochs, batch size, clipping and loss terms"
        );
        data.check_shape(network.architecture().input())?;
        data.check_labels(network.architecture().classes())?;

        let terms = Term::all_in(&settings[0]);
        let pass = Pass::new(network, terms.len() * settings[0].batch_size.min(data.count()))?;
        let sizes = || network.parameters().iter().map(Buffer::size);
        let trainer = Self {
            settings: settings.iter().map(Training::resolved).collect(),
            feed: Feed::new(gpu, data, models)?,
            clocks: Clocks::new(gpu, &vec![Clock::default(); models])?,
            gradients: sizes().map(|size| gpu.zeros(size)).collect::<Result<_>>()?,
            moments: sizes().map(|size| Moments::zeros(gpu, size)).collect::<Result<_>>()?,
            losses: gpu.zeros(pass.batch().values(1))?,
            terms,
            pass,
        };
        trainer.start_epoch(0).map(|()| trainer)
    }

    /// The images in a full step.
    pub fn batch_size(&self) -> usize {
        self.pass.batch().capacity() / self.terms.len()
    }

    /// The latest step's images and activations: clean, adversarial and noisy, in that order.
    pub fn pass(&self) -> &Pass {
        &self.pass
    }

    /// The latest step's gradients, laid out like [`Network::parameters`].
    pub fn gradients(&self) -> &[Buffer] {
        &self.gradients
    }

    /// One step on the next `images` images, at most [`Trainer::batch_size`]. Each run of the plan
    /// takes a further step.
    pub fn step(&self, images: usize) -> Result<Plan> {
        let Self { pass, clocks, terms, .. } = self;
        let (kernels, clip) = (pass.network().kernels(), !self.settings[0].no_clip);
        let full = self.batch_size();
        ensure!(
            (1..=full).contains(&images),
            Mismatch,
            "a step takes 1 to {full} images, not {images}"
        );
        let copies = |first: usize, count: usize| {
            pass.batch().range(first * images, count * full).shortened(count * images)
        };
        let copy_for =
            |wanted| terms.iter().position(|&term| term == wanted).map(|first| copies(first, 1));
        let all = copies(0, terms.len());

        let mut plan = self.feed.plan(pass, all, images, clocks)?;
        let mut fresh = all;
        if let Some(adversarial) = copy_for(Term::Adversarial) {
            // FGSM's forward pass over the clean copy is also the start of the clean term's.
            let twin = copy_for(Term::Clean).inspect(|_| fresh = copies(1, terms.len() - 1));
            let budget = Budget { epsilons: &self.column(|it| it.epsilon), clip, region: None };
            let attack = Climb::FGSM.plan_beside(
                pass,
                adversarial,
                twin.unwrap_or(adversarial),
                budget,
                clocks,
            )?;
            plan.append(attack.named("fgsm"));
        }
        if let Some(noisy) = copy_for(Term::Noisy) {
            let radii = kernels.gpu().upload(&self.column(|it| it.zeta))?;
            plan.append(kernels.add_noise(
                noisy,
                pass.ball(&radii, clip),
                Noise::Signs,
                &clocks.random(Purpose::Noise),
            )?);
        }
        let mode = Mode::Training(clocks);
        let weights = self.row_weights(all, images)?;
        let wanted = Gradients { images: false, parameters: Some(&self.gradients) };
        Ok(plan
            .then(pass.forward_reusing(all, fresh, mode)?)
            .then(kernels.loss(
                Loss::CrossEntropy,
                all,
                pass.scores(),
                &weights,
                &self.losses,
                &pass.loss_sink(mode),
            )?)
            .then(pass.backward(all, mode, wanted)?)
            .then(self.update()?)
            .then(kernels.tick(clocks, images)?))
    }

    /// Waits for the steps so far, and returns each model's loss, summed over those since the last call.
    pub fn take_losses(&self) -> Result<Vec<f64>> {
        let gpu = self.pass.network().gpu();
        let rows = gpu.read::<f32>(&self.losses)?;
        gpu.write(&self.losses, 0, &vec![0.0f32; rows.len()])?;
        let models = rows.chunks(self.pass.batch().capacity());
        Ok(models.map(|rows| rows.iter().copied().map(f64::from).sum()).collect())
    }

    /// Shuffles the data for the epoch counted from 0, and sets the clocks to its first step.
    pub(super) fn start_epoch(&self, epoch: usize) -> Result<()> {
        let gpu = self.pass.network().gpu();
        let step = (epoch * self.feed.count.div_ceil(self.batch_size())) as u32;
        self.feed.shuffle(gpu, self.settings.iter().map(|it| it.seed), epoch)?;
        self.clocks.set(gpu, &self.column(|it| Clock { seed: it.seed, step, position: 0 }))
    }

    /// Checks the device's own count, because wgpu doesn't report the work that macOS's watchdog kills.
    pub(super) fn confirm_position(&self, expected: usize) -> Result<()> {
        match self.clocks.read(self.pass.network().gpu())?[0].position as usize {
            position if position == expected => Ok(()),
            position => Err(Error::Device(format!(
                "it trained on {position} images of {expected}, and dropped the rest"
            ))),
        }
    }

    fn column<T>(&self, setting: impl Fn(&Training) -> T) -> Vec<T> {
        self.settings.iter().map(setting).collect()
    }

    /// Each row's share of its model's loss.
    fn row_weights(&self, batch: Batch, images: usize) -> Result<Buffer> {
        let weights = self.settings.iter().flat_map(|training| {
            let weight = |term: &Term| term.weight(training) / images as f32;
            (0..batch.capacity()).map(move |row| self.terms.get(row / images).map_or(0.0, weight))
        });
        self.pass.network().gpu().upload(&weights.collect::<Vec<_>>())
    }

    fn update(&self) -> Result<Plan> {
        let network = self.pass.network();
        let rates = network.gpu().upload(&self.column(|it| it.learning_rate))?;
        let mut plan = Plan::new(network.gpu());
        for (index, (layer, _)) in network.architecture().weighted().enumerate() {
            let (gradient, moments) = (&self.gradients[index], &self.moments[index]);
            let (size, parameters) =
                (gradient.size() / network.models(), &network.parameters()[index]);
            plan.append(
                network
                    .kernels()
                    .adam(size, gradient, &rates, &self.clocks, moments, parameters)?
                    .named(&layer.name),
            );
        }
        Ok(plan)
    }
}
