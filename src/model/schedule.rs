//! How ε and the learning rate change over a training run.

use std::f32::consts::PI;

use serde::{Deserialize, Serialize};

/// How the learning rate changes over a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    /// It stays as it is
    #[default]
    Constant,
    /// It falls to zero along half a cosine
    Cosine,
    /// It rises from zero for two fifths of the run, and then falls to zero
    Cyclic,
    /// It falls to a tenth at half of the run, and again at three quarters
    Step,
}

impl Schedule {
    pub(super) fn factor(self, progress: f32) -> f32 {
        match self {
            Self::Constant => 1.0,
            Self::Cosine => 0.5 * (1.0 + (PI * progress).cos()),
            Self::Cyclic => (progress / 0.4).min((1.0 - progress) / 0.6),
            Self::Step => 0.1f32.powi(i32::from(progress >= 0.5) + i32::from(progress >= 0.75)),
        }
    }
}

/// What one step of training uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hyperparameters {
    /// The attack's budget.
    pub epsilon: f32,
    /// The size of the attack's steps, which keeps its proportion to ε.
    pub step_size: f32,
    /// The optimiser's learning rate.
    pub learning_rate: f32,
}
