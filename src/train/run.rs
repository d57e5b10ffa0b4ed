//! Driving a trainer through its epochs.

use std::time::Instant;

use super::pace::Pace;
use super::{Epoch, Trained, Trainer};
use crate::error::ensure;
use crate::model::Model;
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

/// A run that is under way.
pub(super) struct Run {
    pub trainer: Trainer,
    /// The steps taken so far.
    pub taken: usize,
    pub histories: Vec<History>,
}

impl Trainer {
    /// Runs every epoch, and returns each model.
    pub fn run(self, observer: Observer) -> Result<Vec<Trained>> {
        self.run_for(usize::MAX, observer)
    }

    /// The same, but stops after at most `steps` steps.
    pub(crate) fn run_for(self, steps: usize, observer: Observer) -> Result<Vec<Trained>> {
        let histories = vec![History::default(); self.settings.len()];
        Run { trainer: self, taken: 0, histories }.finish(steps, observer, &mut |_| Ok(()))
    }
}

impl Run {
    /// Goes on until `steps` have been taken in all. `pause` is called between steps, a few times a second.
    pub fn finish(
        mut self,
        steps: usize,
        observer: Observer,
        pause: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<Vec<Trained>> {
        let (count, size) = (self.trainer.feed.count, self.trainer.batch_size());
        let (per_epoch, rest) = (self.trainer.steps_per_epoch(), count % size);
        let (steps, resumed_from_step) = (steps.min(self.trainer.total_steps()), self.taken);
        let (full, short) =
            (self.trainer.step(size)?, (rest > 0).then(|| self.trainer.step(rest)).transpose()?);
        let total = (steps / per_epoch).saturating_mul(count) + steps % per_epoch * size;
        let mut pace = Pace::new();
        let mut reported: f64 = self.trainer.read_losses()?.iter().sum();

        while self.taken < steps {
            let (epoch, place, start) =
                (self.taken / per_epoch, self.taken % per_epoch, Instant::now());
            if place == 0 || self.taken == resumed_from_step {
                self.trainer.go_to(self.taken)?;
            }
            let (plan, times, images) = match &short {
                Some(short) if place == count / size => (short, 1, rest),
                _ => (&full, pace.steps.min(count / size - place).min(steps - self.taken), size),
            };
            plan.run_times(times)?;
            let summed: f64 = self.trainer.read_losses()?.iter().sum();
            let position = place * size + times * images;

            let seconds = pace.record(start, times, times * images);
            let gained = summed - std::mem::replace(&mut reported, summed);
            let loss = gained / (self.histories.len() * times) as f64;
            let number = epoch + 1;
            ensure!(
                loss.is_finite(),
                NotFinite,
                "the loss became {loss} in epoch {number}: lower the learning rate"
            );
            self.histories.iter_mut().for_each(|history| history.current.seconds += seconds);
            self.taken += times;
            observer(Progress::Training {
                epoch: number,
                done: epoch * count + position,
                total,
                loss,
            });
            if position == count || self.taken == steps {
                self.end_epoch(place + times, observer)?;
                reported = 0.0;
            }
            if self.taken < steps {
                pause(&self)?;
            }
        }

        let last = self.trainer.pass().network().download()?;
        let is_whole = steps == self.trainer.total_steps();
        let trained = last.into_iter().zip(self.trainer.settings).zip(self.histories).map(
            |((last, training), history)| {
                let (kept_epoch, mut model) = history.best.unwrap_or((history.epochs.len(), last));
                let settings = self.trainer.run.with(&training);
                (model.training, model.class_names) =
                    (Some(training), self.trainer.class_names.clone());
                let trained = Trained {
                    model,
                    kept_epoch,
                    epochs: history.epochs,
                    images_per_second: pace.images_per_second(),
                    resumed_from_step,
                };
                if is_whole { trained.with_record(settings, steps) } else { trained }
            },
        );
        Ok(trained.collect())
    }

    fn end_epoch(&mut self, steps: usize, observer: Observer) -> Result<()> {
        for (history, loss) in self.histories.iter_mut().zip(self.trainer.take_losses()?) {
            let epoch = std::mem::take(&mut history.current);
            history.epochs.push(Epoch { loss: (epoch.loss + loss) / steps as f64, ..epoch });
        }
        let Some(watch) = &self.trainer.watch else { return Ok(()) };
        let network = self.trainer.pass().network();
        for ((model, training), history) in
            network.download()?.into_iter().zip(&self.trainer.settings).zip(&mut self.histories)
        {
            watch.review(network.kernels(), model, training, history, observer)?;
        }
        Ok(())
    }
}
