//! How ε and the learning rate change over a training run.

use std::f32::consts::PI;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::Training;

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
    fn factor(self, progress: f32) -> f32 {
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
    /// Adam's learning rate.
    pub learning_rate: f32,
}

impl Training {
    /// Whether [`Training::at`] depends on the step.
    pub(crate) fn varies(&self) -> bool {
        self.ramp() > 0.0 || self.min_epsilon.is_some() || self.schedule != Schedule::Constant
    }

    /// The settings of one step, counted from 0, in a run of `steps`.
    pub fn at(&self, step: usize, steps: usize) -> Hyperparameters {
        let progress = (step as f32 + 0.5) / steps as f32;
        let drawn = self.min_epsilon.map_or(self.epsilon, |least| {
            let mut random = ChaCha8Rng::seed_from_u64(self.seed);
            // The low streams draw the first weights and each epoch's order.
            random.set_stream(!(step as u64));
            random.random_range(least..=self.epsilon)
        });
        let epsilon = drawn * (progress / self.ramp()).min(1.0);
        let share = if self.epsilon > 0.0 { epsilon / self.epsilon } else { 0.0 };
        Hyperparameters {
            epsilon,
            step_size: share * self.step_size(),
            learning_rate: self.learning_rate * self.schedule.factor(progress),
        }
    }
}
