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
    /// The epoch under way, with its losses summed.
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
            let (losses, position) = (self.trainer.take_losses()?, place * size + times * images);
            self.trainer.confirm_position(position)?;
            let seconds = pace.record(start, times, times * images);
            let (loss, number) =
                (losses.iter().sum::<f64>() / (losses.len() * times) as f64, epoch + 1);
            ensure!(
                loss.is_finite(),
                NotFinite,
                "the loss became {loss} in epoch {number}: lower the learning rate"
            );
            for (History { current, .. }, loss) in self.histories.iter_mut().zip(losses) {
                (current.loss, current.seconds) = (current.loss + loss, current.seconds + seconds);
            }
            self.taken += times;
            observer(Progress::Training {
                epoch: number,
                done: epoch * count + position,
                total,
                loss,
            });
            if position == count || self.taken == steps {
                self.end_epoch(place + times, observer)?;
            }
            if self.taken < steps {
                pause(&self)?;
            }
        }

        let last = self.trainer.pass().network().download()?;
        let trained = last.into_iter().zip(self.trainer.settings).zip(self.histories).map(
            |((last, training), history)| {
                let (kept_epoch, mut model) = history.best.unwrap_or((history.epochs.len(), last));
                (model.training, model.class_names) =
                    (Some(training), self.trainer.class_names.clone());
                Trained {
                    model,
                    kept_epoch,
                    epochs: history.epochs,
                    images_per_second: pace.images_per_second(),
                    resumed_from_step,
                }
            },
        );
        Ok(trained.collect())
    }

    fn end_epoch(&mut self, steps: usize, observer: Observer) -> Result<()> {
        for history in &mut self.histories {
            let epoch = std::mem::take(&mut history.current);
            history.epochs.push(Epoch { loss: epoch.loss / steps as f64, ..epoch });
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
