//! The state of a training run on the device.

use super::feed::Feed;
use super::optimizer::Optimizing;
use super::record::Settings;
use super::watch::Watch;
use crate::Result;
use crate::data::Dataset;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::graph::Wanted;
use crate::kernel::{Clock, Clocks};
use crate::model::{Hyperparameters, Method, Model, Training};
use crate::network::{Network, Pass, halving};

/// One term of the loss. Each has its own copy of the batch, and all go through the network at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Term {
    Clean,
    Adversarial,
    Noisy,
}

impl Term {
    /// The weight of its cross-entropy. TRADES takes that of its adversarial term on the clean images.
    pub fn weight(self, training: &Training) -> f32 {
        let moved = if training.method == Method::Trades { training.alpha() } else { 0.0 };
        match self {
            Self::Clean => training.clean_weight() + moved,
            Self::Adversarial => training.alpha() - moved,
            Self::Noisy => training.beta(),
        }
    }

    /// A term with no weight is left out, and so costs nothing.
    fn all_in(training: &Training) -> Vec<Self> {
        let needed = |term: &Self| {
            term.weight(training) > 0.0 || (*term == Self::Adversarial && training.alpha() > 0.0)
        };
        [Self::Clean, Self::Adversarial, Self::Noisy].into_iter().filter(needed).collect()
    }
}

/// Everything that training needs, on the device. [`Trainer::run`] drives it.
pub struct Trainer {
    pub(super) settings: Vec<Training>,
    /// Those of the first model, with its network and its data.
    pub(super) run: Settings,
    pub(super) class_names: Option<Vec<String>>,
    pub(super) feed: Feed,
    pub(super) watch: Option<Watch>,
    pub(super) terms: Vec<Term>,
    pub(super) pass: Pass,
    pub(super) clocks: Clocks,
    pub(super) gradients: Vec<Buffer>,
    pub(super) optimizing: Optimizing,
    /// Each row's weighted loss, summed over the steps since it was last cleared.
    pub(super) losses: Buffer,
    /// Each model's [`Hyperparameters`] for the step at hand.
    pub(super) radii: Buffer,
    pub(super) step_sizes: Buffer,
    pub(super) rates: Buffer,
    /// Each model's [`Hyperparameters`] for each step of the epoch, where they vary.
    pub(super) table: Option<Buffer>,
}

impl Trainer {
    /// Whether two models can be trained side by side. They must agree on what shapes the work:
    /// epochs, batch size, clipping, the held-out images, the attack, which terms have any weight, and
    /// the settings from the optimiser to the frozen parameters.
    pub fn can_share(one: &Training, other: &Training) -> bool {
        let work = |it: &Training| {
            let attack = (it.method.is_robust().then_some(it.method), it.norm, it.steps());
            let update = (it.optimizer, it.momentum, it.weight_decay, it.decay, it.ema);
            let recipe = (update, it.augment, it.label_smoothing, it.freeze.clone());
            (it.epochs, it.batch_size, it.no_clip, it.holdout, attack, Term::all_in(it), recipe)
        };
        work(one) == work(other)
    }

    /// Prepares to train a [trainable](Network::trainable) network's models in place, each with its own settings.
    pub fn new(network: &Network, data: &Dataset, settings: &[Training]) -> Result<Self> {
        let gpu = network.gpu();
        let models = network.models();
        ensure!(
            settings.len() == models,
            Mismatch,
            "{} settings for {models} models",
            settings.len()
        );
        network.check_trainable()?;
        settings.iter().try_for_each(Training::check)?;
        ensure!(
            settings.iter().all(|training| Self::can_share(training, &settings[0])),
            Setting,
            "models trained together must share their epochs, batch size, clipping, attack, \
             loss terms and recipe"
        );
        data.check_shape(network.architecture().input())?;
        data.check_labels(network.architecture().classes())?;
        let network = &network.with_frozen(&settings[0].freeze)?;

        let (watch, rest) = Watch::split(data, &settings[0])?;
        let feed = Feed::new(gpu, data, rest, &settings[0], models)?;
        let terms = Term::all_in(&settings[0]);
        let size = settings[0].batch_size.min(feed.count);
        let parts = size.div_ceil((network.most_images() / terms.len()).max(1));
        let pass = fitting(network, size.div_ceil(parts), |images| {
            Pass::new(network, terms.len() * images, Wanted::ALL)
        })?;
        ensure!(pass.graph().trains(), Setting, "there is no parameter to train that isn't frozen");
        let column = |pick: fn(Hyperparameters) -> f32| {
            gpu.upload(&settings.iter().map(|it| pick(it.at(0, 1))).collect::<Vec<_>>())
        };
        let varies = settings.iter().any(Training::varies);
        let mut trainer = Self {
            settings: settings.iter().map(Training::resolved).collect(),
            clocks: Clocks::new(gpu, &vec![Clock::default(); models])?,
            gradients: network.zeros_like_parameters()?,
            optimizing: Optimizing::new(network, &settings[0])?,
            losses: gpu.zeros(pass.batch().values(1))?,
            radii: column(|it| it.epsilon)?,
            step_sizes: column(|it| it.step_size)?,
            rates: column(|it| it.learning_rate)?,
            table: varies.then(|| gpu.zeros(3 * models * feed.count.div_ceil(size))).transpose()?,
            run: Settings::new(
                network.architecture().into(),
                data,
                &settings[0],
                network.kernels().precision(),
            )?,
            class_names: data.class_names().map(Vec::from),
            feed,
            watch,
            terms,
            pass,
        };
        trainer.go_to(0).map(|()| trainer)
    }

    /// The images in a full step.
    pub fn batch_size(&self) -> usize {
        self.settings[0].batch_size.min(self.feed.count)
    }

    /// The steps in all its epochs.
    pub fn total_steps(&self) -> usize {
        self.settings[0].epochs.saturating_mul(self.steps_per_epoch())
    }

    /// The latest step's images and logits: clean, adversarial and noisy, in that order.
    pub fn pass(&self) -> &Pass {
        &self.pass
    }

    /// The latest step's gradients, for [`Network::read_parameters`].
    pub fn gradients(&self) -> &[Buffer] {
        &self.gradients
    }

    /// Waits for the steps so far, and returns each model: its moving average, if it has one.
    pub fn download(&self) -> Result<Vec<Model>> {
        let network = self.pass.network();
        network.models_with(self.optimizing.average.as_deref().unwrap_or(network.parameters()))
    }

    /// Waits for the steps so far, and returns each model's loss, summed over those since the last call.
    pub fn take_losses(&self) -> Result<Vec<f64>> {
        let losses = self.read_losses()?;
        self.pass.network().gpu().write(&self.losses, 0, &vec![0.0f32; self.losses.size()])?;
        Ok(losses)
    }

    /// Like [`Trainer::take_losses`], but the sums go on. Their rounding then doesn't depend on when
    /// they are read.
    pub(super) fn read_losses(&self) -> Result<Vec<f64>> {
        let rows = self.pass.network().gpu().read::<f32>(&self.losses)?;
        let models = rows.chunks(self.pass.batch().capacity());
        Ok(models.map(|rows| rows.iter().copied().map(f64::from).sum()).collect())
    }

    pub(super) fn steps_per_epoch(&self) -> usize {
        self.feed.count.div_ceil(self.batch_size())
    }

    pub(super) fn images_at_once(&self) -> usize {
        self.pass.batch().capacity() / self.terms.len()
    }

    /// Prepared plans for a full step, and for the images that an epoch has left over, if any. While the
    /// device has no room for them, a step's images go through in twice as many parts.
    pub(super) fn prepare_steps(&mut self) -> Result<(Plan, Option<Plan>)> {
        let network = self.pass.network().clone();
        let left_over = self.feed.count % self.batch_size();
        fitting(&network, self.images_at_once(), |images| {
            if images < self.images_at_once() {
                let summed = self.read_losses()?[0] as f32;
                self.pass = Pass::new(&network, self.terms.len() * images, Wanted::ALL)?;
                self.losses = network.gpu().zeros(self.pass.batch().values(1))?;
                network.gpu().write(&self.losses, 0, &[summed])?;
            }
            let prepared =
                |images| self.step_on_feed(images).and_then(|plan| plan.prepare().map(|()| plan));
            Ok((
                prepared(self.batch_size())?,
                (left_over > 0).then(|| prepared(left_over)).transpose()?,
            ))
        })
    }

    /// Sets the clocks to a step, counted from 0, and gives the device its epoch's order and table.
    pub(super) fn go_to(&mut self, step: usize) -> Result<()> {
        let gpu = self.pass.network().gpu();
        let per_epoch = self.steps_per_epoch();
        let epoch = step / per_epoch;
        let position = (step % per_epoch * self.batch_size()) as u32;
        self.feed.shuffle(gpu, self.settings.iter().map(|it| it.seed), epoch)?;
        if let Some(table) = &self.table {
            let steps = || epoch * per_epoch..(epoch + 1) * per_epoch;
            let moments = self
                .settings
                .iter()
                .flat_map(|it| steps().map(|step| it.at(step, self.total_steps())));
            gpu.write(
                table,
                0,
                &moments.map(|it| [it.epsilon, it.step_size, it.learning_rate]).collect::<Vec<_>>(),
            )?;
        }
        self.clocks
            .set(gpu, &self.column(|it| Clock { seed: it.seed, step: step as u32, position }))
    }

    pub(super) fn column<T>(&self, setting: impl Fn(&Training) -> T) -> Vec<T> {
        self.settings.iter().map(setting).collect()
    }
}

/// Halves the images that one model takes at once, until `attempt` finds room. Several models fail
/// instead, since fewer of them can keep the whole batch, and so the bits that each would have alone.
fn fitting<T>(
    network: &Network,
    images: usize,
    mut attempt: impl FnMut(usize) -> Result<T>,
) -> Result<T> {
    if network.models() == 1 { halving(network.gpu(), images, attempt) } else { attempt(images) }
}
