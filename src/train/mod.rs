//! Fitting weights.

mod checkpoint;
#[cfg(test)]
mod driver_faults;
mod failure;
mod feed;
mod pace;
mod record;
mod run;
mod step;
mod trainer;
mod watch;

pub use checkpoint::{Checkpoints, train_with_checkpoints};
pub use feed::order;
use serde::{Deserialize, Serialize};
pub use trainer::Trainer;
pub use watch::HeldOut;

use crate::data::Dataset;
use crate::kernel::Kernels;
use crate::model::{Architecture, Model, Training};
use crate::network::Network;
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
    /// Images of the data set, without the first step, in which some drivers compile.
    pub images_per_second: f64,
    /// The steps that a checkpoint had already taken.
    pub resumed_from_step: usize,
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
