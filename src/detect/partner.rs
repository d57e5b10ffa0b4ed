//! The recipes for M′.

use std::fmt;

use super::Fitting;
use crate::data::Dataset;
use crate::error::ensure;
use crate::kernel::Kernels;
use crate::model::{Architecture, Description, Method, Model, Norm, Training};
use crate::network::Network;
use crate::train::{Trainer, train};
use crate::{Error, Observer, Result};

/// A twin stops at this share of M's training.
const TWIN_SHARE: f64 = 0.8;
/// The third model sees no more images than this.
const TRANSFER_IMAGES: usize = 20_000;

/// Where M′ comes from.
#[derive(Clone, Debug, Default)]
pub enum Partner {
    /// M's own training again, stopped at four fifths. It needs M's settings and M's data.
    Twin,
    /// The `small` network, with half of its loss on noisy images.
    Noise,
    /// The `small` network, trained on equal shares of noisy and of mildly attacked images.
    #[default]
    Adversarial,
    /// Any model for the same images and classes.
    Given(Box<Model>),
}

impl fmt::Display for Partner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Twin => "twin",
            Self::Noise => "noise",
            Self::Adversarial => "adversarial",
            Self::Given(_) => "given",
        })
    }
}

impl Partner {
    /// `whole` is all the data, and `training` the part that calibration doesn't use.
    pub(super) fn make(
        &self,
        kernels: &Kernels,
        model: &Model,
        [whole, training]: [&Dataset; 2],
        fitting: &Fitting,
        observer: Observer,
    ) -> Result<Model> {
        let usual = Training {
            epochs: fitting.epochs,
            seed: fitting.seed.wrapping_add(1),
            learning_rate: 1e-3,
            ..Training::default()
        };
        match self {
            Self::Twin => twin(kernels, model, whole, observer),
            Self::Noise => small(
                kernels,
                model,
                training,
                &Training { method: Method::Noise, ..usual },
                observer,
            ),
            Self::Adversarial => {
                // At M's own ε, FGSM training costs the partner its accuracy and masks its gradients.
                let settings = Training {
                    alpha: Some(0.35),
                    beta: Some(0.35),
                    epsilon: 0.4 * model.epsilon_or(Norm::Linf, fitting.epsilon)?,
                    ..usual
                };
                small(kernels, model, training, &settings, observer)
            }
            Self::Given(partner) => model
                .architecture()
                .check_alike(partner.architecture())
                .map(|()| (**partner).clone()),
        }
    }
}

/// An ordinary model that shares no weights with M or M′.
pub(super) fn transfer_model(
    kernels: &Kernels,
    model: &Model,
    data: &Dataset,
    seed: u64,
    observer: Observer,
) -> Result<Model> {
    let method = Method::Standard;
    let seed = seed.wrapping_add(2);
    let training = Training { method, seed, epochs: 1, learning_rate: 2e-3, ..Training::default() };
    small(kernels, model, &data.drawn(TRANSFER_IMAGES, seed)?, &training, observer)
}

fn small(
    kernels: &Kernels,
    model: &Model,
    data: &Dataset,
    training: &Training,
    observer: Observer,
) -> Result<Model> {
    let architecture = Architecture::new(
        &Description::open("small")?,
        data.shape(),
        model.architecture().classes(),
    )?;
    Ok(train(kernels, &architecture, data, training, observer)?.model)
}

fn twin(kernels: &Kernels, model: &Model, data: &Dataset, observer: Observer) -> Result<Model> {
    let unknown = || {
        Error::Mismatch("a twin needs the model's training settings, and its file has none".into())
    };
    let training = model.training.as_ref().ok_or_else(unknown)?;
    // Its record names the weights that it started from, which aren't at hand.
    let was_tuned =
        model.run.as_ref().is_some_and(|run| run["settings"]["start_sha256"].is_string());
    ensure!(!was_tuned, Mismatch, "a fine-tuned model has no twin: choose another partner");
    let network =
        Network::trainable(kernels, &Model::initial(model.architecture(), training.seed))?;
    let trainer = Trainer::new(&network, data, std::slice::from_ref(training))?;
    let steps = (TWIN_SHARE * trainer.total_steps() as f64).ceil() as usize;
    Ok(trainer.run_for(steps, observer)?.swap_remove(0).model)
}
