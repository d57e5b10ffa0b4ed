//! Driving a trainer through its epochs, as many steps at a time as the caller likes.

use std::time::Instant;

use super::pace::Pace;
use super::{Epoch, Start, Trained, Trainer};
use crate::data::Dataset;
use crate::error::ensure;
use crate::gpu::Plan;
use crate::kernel::Kernels;
use crate::model::{Model, Training};
use crate::network::Network;
use crate::{Observer, Progress, Result};

/// What the host knows of one model's training.
#[derive(Clone, Default)]
pub(super) struct History {
    pub epochs: Vec<Epoch>,
    /// The epoch under way. Its loss is added to the sum that the device holds.
    pub current: Epoch,
    /// The epoch that did best on the held-out images, from 1, and its weights.
    pub best: Option<(usize, Model)>,
}

/// A training that is under way. It can be stepped, saved and resumed in any rhythm, and still ends
/// with the weights that [`train`](super::train) gives.
pub struct Run {
    pub(super) trainer: Trainer,
    pub(super) histories: Vec<History>,
    /// The model that is fine-tuned, as it was.
    original: Option<Model>,
    taken: usize,
    resumed_from_step: usize,
    /// Where it ends, which is sooner than its settings say only for a detector's twin.
    last_step: usize,
    full_step: Plan,
    /// For the images that an epoch has left over, if any.
    short_step: Option<Plan>,
    pace: Pace,
    /// The device's sum of losses at the last report.
    reported_loss: f64,
}

impl Trainer {
    /// Runs every epoch, and returns each model.
    pub fn run(self, observer: Observer) -> Result<Vec<Trained>> {
        self.run_for(usize::MAX, observer)
    }

    /// Like [`Trainer::run`], but stops after at most `steps` steps.
    pub(crate) fn run_for(self, steps: usize, observer: Observer) -> Result<Vec<Trained>> {
        let mut run = Run::from_start(self)?;
        run.last_step = run.last_step.min(steps);
        run.advance(steps, observer)?;
        run.finish_each(observer)
    }
}

impl Run {
    /// Prepares to train a new model of an architecture, or to fine-tune a model.
    pub fn new<'a>(
        kernels: &Kernels,
        start: impl Into<Start<'a>>,
        data: &Dataset,
        training: &Training,
    ) -> Result<Self> {
        let start = start.into();
        let network = Network::trainable(kernels, &start.model(training.seed))?;
        let trainer = Trainer::new(&network, data, std::slice::from_ref(training))?;
        Ok(Self::from_start(trainer)?.started_from(start))
    }

    pub(super) fn started_from(mut self, start: Start) -> Self {
        self.original = start.given().cloned();
        self.trainer.run.start_sha256 = start.given().map(Model::fingerprint);
        self
    }

    fn from_start(trainer: Trainer) -> Result<Self> {
        let histories = vec![History::default(); trainer.settings.len()];
        Self::after(0, trainer, histories)
    }

    /// For a trainer whose state is that after `taken` steps.
    pub(super) fn after(
        taken: usize,
        mut trainer: Trainer,
        histories: Vec<History>,
    ) -> Result<Self> {
        let (full_step, short_step) = trainer.prepare_steps()?;
        trainer.go_to(taken)?;
        Ok(Self {
            histories,
            original: None,
            taken,
            resumed_from_step: taken,
            last_step: trainer.total_steps(),
            full_step,
            short_step,
            pace: Pace::new(),
            reported_loss: trainer.read_losses()?.iter().sum(),
            trainer,
        })
    }

    /// The steps taken so far, those before a resumption included.
    pub fn steps_taken(&self) -> usize {
        self.taken
    }

    /// The steps that are still to take.
    pub fn steps_left(&self) -> usize {
        self.last_step.saturating_sub(self.taken)
    }

    /// The epochs that have ended.
    pub fn epochs(&self) -> &[Epoch] {
        &self.histories[0].epochs
    }

    /// Takes this many steps, or all that are left.
    pub fn advance(&mut self, steps: usize, observer: Observer) -> Result<()> {
        let until = self.taken + steps.min(self.steps_left());
        while self.taken < until {
            self.advance_briefly(until - self.taken, observer)?;
        }
        Ok(())
    }

    /// Ends the run where it stands, which may be before its last step.
    pub fn finish(self, observer: Observer) -> Result<Trained> {
        Ok(self.finish_each(observer)?.swap_remove(0))
    }

    /// Takes between one and `most` steps: about a quarter of a second's worth, within one epoch.
    pub(super) fn advance_briefly(&mut self, most: usize, observer: Observer) -> Result<()> {
        let count = self.trainer.feed.count;
        let size = self.trainer.batch_size();
        let per_epoch = self.trainer.steps_per_epoch();
        let epoch = self.taken / per_epoch;
        let place = self.taken % per_epoch;
        let start = Instant::now();
        let supplied = self.trainer.feed.supply(self.trainer.pass.network().gpu(), place * size)?;
        let (plan, steps, images) = match &self.short_step {
            Some(short) if place == count / size => (short, 1, count % size),
            _ => {
                let steps = self.pace.steps.min(supplied / size).min(most);
                (&self.full_step, steps, steps * size)
            }
        };
        plan.run_times(steps)?;
        let loss = self.recent_loss()? / steps as f64;
        let number = epoch + 1;
        ensure!(
            loss.is_finite(),
            NotFinite,
            "the loss became {loss} in epoch {number}: lower the learning rate"
        );
        let seconds = self.pace.record(start, steps, images);
        self.histories.iter_mut().for_each(|history| history.current.seconds += seconds);
        self.taken += steps;

        let images_after = |step: usize| {
            (step / per_epoch).saturating_mul(count).saturating_add(step % per_epoch * size)
        };
        observer(Progress::Training {
            epoch: number,
            done: images_after(self.taken),
            total: images_after(self.last_step),
            loss,
        });
        if self.taken.is_multiple_of(per_epoch) {
            self.end_epoch(per_epoch, observer)?;
            self.trainer.go_to(self.taken)?;
        }
        Ok(())
    }

    /// Waits for the device, and returns the loss summed since the last call, as a mean over the models.
    fn recent_loss(&mut self) -> Result<f64> {
        let summed: f64 = self.trainer.read_losses()?.iter().sum();
        let earlier = std::mem::replace(&mut self.reported_loss, summed);
        Ok((summed - earlier) / self.histories.len() as f64)
    }

    fn finish_each(mut self, observer: Observer) -> Result<Vec<Trained>> {
        let steps_into_epoch = self.taken % self.trainer.steps_per_epoch();
        if steps_into_epoch > 0 {
            self.end_epoch(steps_into_epoch, observer)?;
        }
        let Self { trainer, histories, original, taken, resumed_from_step, pace, .. } = self;
        let latest = trainer.download()?;
        let kernels = trainer.pass().network().kernels();
        let before = trainer.watch.as_ref().zip(original.as_ref());
        let before =
            before.map(|(watch, it)| watch.grade(kernels, it, &trainer.settings[0])).transpose()?;
        let result = |((latest, training), history): ((Model, &Training), History)| {
            let (kept_epoch, mut model) = history.best.unwrap_or((history.epochs.len(), latest));
            model.training = Some(training.clone());
            model.class_names.clone_from(&trainer.class_names);
            original.iter().for_each(|original| model.descend_from(original));
            let images_per_second = pace.images_per_second();
            let trained = Trained {
                model,
                kept_epoch,
                epochs: history.epochs,
                before,
                images_per_second,
                resumed_from_step,
            };
            // Only a whole run may later be taken for finished.
            match taken == trainer.total_steps() {
                true => trained.with_record(trainer.run.with(training), taken),
                false => trained,
            }
        };
        Ok(latest.into_iter().zip(&trainer.settings).zip(histories).map(result).collect())
    }

    fn end_epoch(&mut self, steps: usize, observer: Observer) -> Result<()> {
        for (history, loss) in self.histories.iter_mut().zip(self.trainer.take_losses()?) {
            let epoch = std::mem::take(&mut history.current);
            history.epochs.push(Epoch { loss: (epoch.loss + loss) / steps as f64, ..epoch });
        }
        self.reported_loss = 0.0;
        if let Some(watch) = &self.trainer.watch {
            let kernels = self.trainer.pass().network().kernels();
            let models = self.trainer.download()?.into_iter().zip(&self.trainer.settings);
            for ((model, training), history) in models.zip(&mut self.histories) {
                watch.review(kernels, model, training, history, observer)?;
            }
        }
        if let [History { epochs, .. }] = &self.histories[..]
            && let Some(&Epoch { loss, seconds, held_out }) = epochs.last()
        {
            let held_out = held_out.map(|it| [it.clean, it.pgd]);
            observer(Progress::EpochEnded { epoch: epochs.len(), loss, seconds, held_out });
        }
        Ok(())
    }
}
