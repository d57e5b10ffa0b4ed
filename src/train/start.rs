//! What a run starts from, and the settings that suit that.

use crate::data::Dataset;
use crate::model::{
    Architecture, Augment, DEFAULT_RADIUS, Decay, Model, Norm, Optimizer, Schedule, Training,
};

/// The field's usual budgets for colour images.
const COLOUR_LINF: f32 = 8.0 / 255.0;
const COLOUR_L2: f32 = 0.5;

/// The first weights. A reference to an [`Architecture`] or a [`Model`] converts to it.
#[derive(Clone, Copy, Debug)]
pub enum Start<'a> {
    /// They are drawn at random.
    Scratch(&'a Architecture),
    /// They are this model's, which is then fine-tuned.
    From(&'a Model),
}

impl<'a> From<&'a Architecture> for Start<'a> {
    fn from(architecture: &'a Architecture) -> Self {
        Self::Scratch(architecture)
    }
}

impl<'a> From<&'a Model> for Start<'a> {
    fn from(model: &'a Model) -> Self {
        Self::From(model)
    }
}

impl<'a> Start<'a> {
    /// The network that is trained.
    pub fn architecture(self) -> &'a Architecture {
        match self {
            Self::Scratch(architecture) => architecture,
            Self::From(model) => model.architecture(),
        }
    }

    /// The model that is fine-tuned, if there is one.
    pub fn given(self) -> Option<&'a Model> {
        if let Self::From(model) = self { Some(model) } else { None }
    }

    pub(super) fn model(self, seed: u64) -> Model {
        self.given().cloned().unwrap_or_else(|| Model::initial(self.architecture(), seed))
    }

    /// The settings that train it well on this data, with ε in this norm.
    ///
    /// A new network with no batch norm gets the paper's, [`Training::default`]. One with batch norm
    /// gets those of Wong, Rice and Kolter's fast adversarial training. A fine-tuned model gets small
    /// steps, and the ε of its file if that has one: see [`Model::epsilon_or`].
    pub fn usual_training(self, data: &Dataset, norm: Norm) -> Training {
        let paper = Training { norm, ..Training::default() };
        let is_colour = data.shape().channels == 3;
        let zeta = if is_colour { COLOUR_LINF } else { DEFAULT_RADIUS };
        let watched = Training {
            epsilon: if is_colour && norm == Norm::L2 { COLOUR_L2 } else { zeta },
            zeta,
            holdout: Some(super::watch::usual_holdout(data.count())),
            schedule: Schedule::Cyclic,
            ..paper.clone()
        };
        match self {
            Self::Scratch(architecture) if !architecture.has_batch_norm() => paper,
            Self::Scratch(_) => Training {
                optimizer: Optimizer::Sgd,
                learning_rate: 0.2,
                weight_decay: 5e-4,
                epochs: 30,
                batch_size: 128,
                ramp: is_colour.then_some(0.0),
                // A mirrored digit or letter is another one.
                augment: Augment { crop: is_colour, flip: is_colour, cutout: false },
                ..watched
            },
            Self::From(model) => Training {
                epsilon: model.epsilon_or(norm, None).unwrap_or(watched.epsilon),
                zeta: model.training.as_ref().map_or(zeta, |own| own.zeta),
                optimizer: Optimizer::AdamW,
                // Transformers, which have no batch norm, forget more at the same rate.
                learning_rate: if model.architecture().has_batch_norm() { 1e-3 } else { 3e-4 },
                weight_decay: 0.01,
                decay: Decay::Weights,
                batch_size: 32,
                ..watched
            },
        }
    }
}
