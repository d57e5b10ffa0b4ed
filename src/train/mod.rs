//! Fitting weights.

mod checkpoint;
#[cfg(test)]
mod driver_faults;
mod failure;
mod feed;
mod optimizer;
#[cfg(test)]
mod out_of_memory;
mod pace;
mod record;
mod run;
mod start;
mod step;
mod stream;
mod trainer;
mod unattended;
mod watch;

pub use feed::order;
pub use run::Run;
use serde::{Deserialize, Serialize};
pub use start::Start;
pub use trainer::Trainer;
pub use unattended::{Checkpoints, train_with_checkpoints};
pub use watch::HeldOut;

use crate::data::Dataset;
use crate::kernel::Kernels;
use crate::model::{Model, Training};

use crate::{Observer, Result};

/// One model's pass over the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// The mean of its steps' losses.
    pub loss: f64,
    /// How long it took.
    pub seconds: f64,
    /// How the model then did on the images that training doesn't see, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_out: Option<HeldOut>,
}

/// A model, and how its training went.
#[derive(Clone, Debug)]
pub struct Trained {
    /// The weights after `kept_epoch`.
    pub model: Model,
    /// Counted from 1: the epoch that did best on the held-out images, or without any, the last.
    pub kept_epoch: usize,
    /// Each epoch, in order.
    pub epochs: Vec<Epoch>,
    /// How a fine-tuned model did on the held-out images before it was trained.
    pub before: Option<HeldOut>,
    /// Images of the data set, without the first step, in which some drivers compile.
    pub images_per_second: f64,
    /// The steps that a checkpoint had already taken.
    pub resumed_from_step: usize,
}

impl Trained {
    /// How the kept weights did on the held-out images, if there are any.
    pub fn after(&self) -> Option<HeldOut> {
        self.epochs.get(self.kept_epoch.checked_sub(1)?)?.held_out
    }
}

/// Trains a new model of an architecture, or fine-tunes a model.
pub fn train<'a>(
    kernels: &Kernels,
    start: impl Into<Start<'a>>,
    data: &Dataset,
    training: &Training,
    observer: Observer,
) -> Result<Trained> {
    let mut run = Run::new(kernels, start, data, training)?;
    run.advance(run.steps_left(), observer)?;
    run.finish(observer)
}
