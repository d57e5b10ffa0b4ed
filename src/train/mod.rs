//! Fitting weights.

mod feed;
mod trainer;

use std::time::{Duration, Instant};

pub use feed::order;
use serde::Serialize;
pub use trainer::Trainer;

use crate::data::Dataset;
use crate::error::ensure;
use crate::kernel::Kernels;
use crate::model::{Architecture, Model, Training};
use crate::network::Network;
use crate::{Observer, Progress, Result};

/// The host waits for the device about this often, to report.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// One model's pass over the data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Epoch {
    /// The mean of its steps' losses.
    pub loss: f64,
    /// How long it took.
    pub seconds: f64,
}

/// A model, and how its training went.
#[derive(Clone, Debug)]
pub struct Trained {
    /// The weights after the last step.
    pub model: Model,
    /// Each epoch, in order.
    pub epochs: Vec<Epoch>,
    /// Images of the data set, without the first step, in which some drivers compile.
    pub images_per_second: f64,
}

/// Trains a new model.
pub fn train(
    kernels: &Kernels,
    architecture: &Architecture,
    data: &Dataset,
    training: &Training,
    observer: Observer,
) -> Result<Trained> {
    let network = Network::new(kernels, &Model::initial(architecture, training.seed))?;
    let trainer = Trainer::new(&network, data, std::slice::from_ref(training))?;
    Ok(trainer.run(observer)?.swap_remove(0))
}

impl Trainer {
    /// The steps in all its epochs.
    pub fn total_steps(&self) -> usize {
        self.settings[0].epochs.saturating_mul(self.feed.count.div_ceil(self.batch_size()))
    }

    /// Runs every epoch, and returns each model.
    pub fn run(self, observer: Observer) -> Result<Vec<Trained>> {
        self.run_for(usize::MAX, observer)
    }

    /// The same, but stops after at most `steps` steps.
    pub fn run_for(self, steps: usize, observer: Observer) -> Result<Vec<Trained>> {
        let (count, size, steps) =
            (self.feed.count, self.batch_size(), steps.min(self.total_steps()));
        let (per_epoch, rest) = (count.div_ceil(size), count % size);
        let (full, short) = (self.step(size)?, (rest > 0).then(|| self.step(rest)).transpose()?);
        let total = (steps / per_epoch).saturating_mul(count) + steps % per_epoch * size;
        let mut histories = vec![Vec::new(); self.settings.len()];
        let mut pace = Pace::new();
        for epoch in 0..steps.div_ceil(per_epoch) {
            let (started, due, number) =
                (Instant::now(), per_epoch.min(steps - epoch * per_epoch), epoch + 1);
            let (mut totals, mut taken) = (vec![0.0; self.settings.len()], 0);
            self.start_epoch(epoch)?;
            while taken < due {
                let (plan, times, images) = match &short {
                    Some(short) if taken == count / size => (short, 1, rest),
                    _ => (&full, pace.steps.min(due.min(count / size) - taken), size),
                };
                plan.run_times(times)?;
                let losses = self.take_losses()?;
                taken += times;
                let position = count.min(taken * size);
                self.confirm_position(position)?;
                pace.record(times, times * images);

                let loss = losses.iter().sum::<f64>() / (losses.len() * times) as f64;
                ensure!(
                    loss.is_finite(),
                    NotFinite,
                    "the loss became {loss} in epoch {number}: lower the learning rate"
                );
                totals.iter_mut().zip(losses).for_each(|(total, loss)| *total += loss);
                observer(Progress::Training {
                    epoch: number,
                    done: epoch * count + position,
                    total,
                    loss,
                });
            }
            let seconds = started.elapsed().as_secs_f64();
            for (history, total) in histories.iter_mut().zip(totals) {
                history.push(Epoch { loss: total / due as f64, seconds });
            }
        }
        let images_per_second = pace.images_per_second();
        let models =
            self.pass().network().download()?.into_iter().zip(self.settings).zip(histories);
        let trained = models.map(|((mut model, training), epochs)| {
            model.training = Some(training);
            Trained { model, epochs, images_per_second }
        });
        Ok(trained.collect())
    }
}

/// Times the runs of steps between reports, and sizes the next.
struct Pace {
    steps: usize,
    last_report: Instant,
    /// The images and seconds of the first run, and of all the others.
    first: Option<(usize, f64)>,
    rest: (usize, f64),
}

impl Pace {
    fn new() -> Self {
        Self { steps: 1, last_report: Instant::now(), first: None, rest: (0, 0.0) }
    }

    fn record(&mut self, steps: usize, images: usize) {
        let seconds =
            std::mem::replace(&mut self.last_report, Instant::now()).elapsed().as_secs_f64();
        self.steps = ((steps as f64 * REPORT_INTERVAL.as_secs_f64() / seconds) as usize).max(1);
        match self.first {
            None => self.first = Some((images, seconds)),
            Some(_) => self.rest = (self.rest.0 + images, self.rest.1 + seconds),
        }
    }

    fn images_per_second(&self) -> f64 {
        let (images, seconds) = self.first.filter(|_| self.rest.0 == 0).unwrap_or(self.rest);
        images as f64 / seconds
    }
}
