//! Training settings. One struct is the library's input, the flags, their help and the saved form.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::{Augment, Decay, Hyperparameters, Norm, Optimizer, Schedule};
use crate::Result;
use crate::error::{ensure, ensure_fraction};

/// The paper's ε and ζ.
pub const DEFAULT_RADIUS: f32 = 0.25;

/// A named setting of the loss α·J(adversarial) + β·J(noisy) + (1 − α − β)·J(clean).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Clean images only
    Standard,
    /// Adversarial training: α = 0.5
    Adversarial,
    /// Training with noise: β = 0.5
    Noise,
    /// Adversarial training with a noise term: α = 0.4, β = 0.1
    #[default]
    Mixed,
    /// One step of 1.25 ε from a random start: α = 1 − β
    Fast,
    /// Several steps of PGD: α = 1 − β
    Pgd,
    /// Clean cross-entropy, plus the divergence of PGD's images from the clean ones: α = 1 − β
    Trades,
}

impl Method {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Adversarial => "adversarial",
            Self::Noise => "noise",
            Self::Mixed => "mixed",
            Self::Fast => "fast",
            Self::Pgd => "pgd",
            Self::Trades => "trades",
        }
    }

    /// Whether it aims to resist iterative attacks, which the paper's methods don't.
    pub fn is_robust(self) -> bool {
        matches!(self, Self::Fast | Self::Pgd | Self::Trades)
    }

    fn alpha_and_beta(self) -> (f32, f32) {
        match self {
            Self::Standard => (0.0, 0.0),
            Self::Adversarial => (0.5, 0.0),
            Self::Noise => (0.0, 0.5),
            Self::Mixed => (0.4, 0.1),
            Self::Fast | Self::Pgd | Self::Trades => (1.0, 0.0),
        }
    }
}

/// How to train one model. The defaults are the protocol that reproduces the paper's effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default)]
pub struct Training {
    /// Which images the loss is taken over
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub method: Method,
    /// Weight of the adversarial images' loss (default: the method's)
    #[cfg_attr(feature = "cli", arg(long, value_parser = super::parse_fraction))]
    pub alpha: Option<f32>,
    /// Weight of the noisy images' loss (default: the method's)
    #[cfg_attr(feature = "cli", arg(long, value_parser = super::parse_fraction))]
    pub beta: Option<f32>,
    /// How far an attack moves each pixel, as in 0.25 or 8/255
    #[cfg_attr(feature = "cli", arg(long, value_parser = super::parse_fraction))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Self::default().epsilon))]
    pub epsilon: f32,
    /// What epsilon is measured in
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub norm: Norm,
    /// Draw each step's epsilon at random, from this up to --epsilon
    #[cfg_attr(feature = "cli", arg(long, value_parser = super::parse_fraction))]
    pub min_epsilon: Option<f32>,
    /// The share of the run over which epsilon rises from zero (default: 0.3 for fast, pgd and
    /// trades, otherwise 0)
    #[cfg_attr(feature = "cli", arg(long, value_name = "SHARE", value_parser = super::parse_fraction))]
    pub ramp: Option<f32>,
    /// The attack's steps, for pgd and trades (default: 10)
    #[cfg_attr(feature = "cli", arg(long))]
    pub steps: Option<usize>,
    /// Their size at the full epsilon (default: 2.5 × epsilon / steps, and at most 1.25 × epsilon)
    #[cfg_attr(feature = "cli", arg(long, value_parser = super::parse_fraction))]
    pub step_size: Option<f32>,
    /// The weight of the divergence, for trades
    #[cfg_attr(feature = "cli", arg(long, value_name = "WEIGHT", default_value_t = Self::default().trades_weight))]
    pub trades_weight: f32,
    /// Images kept out of training, to watch under PGD and choose the best epoch (default: 1000 or
    /// a tenth for fast, pgd and trades, otherwise 0)
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub holdout: Option<usize>,
    /// How far noise moves each pixel
    #[cfg_attr(feature = "cli", arg(long, value_parser = super::parse_fraction))]
    #[cfg_attr(feature = "cli", arg(default_value_t = Self::default().zeta))]
    pub zeta: f32,
    /// Let changed images leave the range 0 to 1
    #[cfg_attr(feature = "cli", arg(long))]
    pub no_clip: bool,
    /// Passes over the data
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().epochs))]
    pub epochs: usize,
    /// Images in each step
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().batch_size))]
    pub batch_size: usize,
    /// The optimiser's learning rate, at its highest
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().learning_rate))]
    pub learning_rate: f32,
    /// How the learning rate changes
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub schedule: Schedule,
    /// What turns gradients into steps
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub optimizer: Optimizer,
    /// The momentum of sgd
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().momentum))]
    pub momentum: f32,
    /// As in PyTorch's optimiser of the same name
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().weight_decay))]
    pub weight_decay: f32,
    /// The parameters that the weight decay reaches
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub decay: Decay,
    /// Random changes to each image: none, or any of crop, flip and cutout with commas
    #[cfg_attr(feature = "cli", arg(long, value_name = "LIST", default_value_t))]
    pub augment: Augment,
    /// Grade and save a moving average of the weights, with this decay, such as 0.995. 0 is off
    #[cfg_attr(feature = "cli", arg(long, value_name = "DECAY", default_value_t))]
    pub ema: f32,
    /// The share of each label that is spread over all classes
    #[cfg_attr(feature = "cli", arg(long, value_name = "SHARE", default_value_t))]
    pub label_smoothing: f32,
    /// Leave the parameters whose names start with any of these as they are
    #[cfg_attr(feature = "cli", arg(long, value_name = "PREFIX", value_delimiter = ','))]
    pub freeze: Vec<String>,
    /// Decides the first weights, the order of the images, and all other random numbers
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().seed))]
    pub seed: u64,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            method: Method::default(),
            alpha: None,
            beta: None,
            epsilon: DEFAULT_RADIUS,
            norm: Norm::Linf,
            min_epsilon: None,
            ramp: None,
            steps: None,
            step_size: None,
            trades_weight: 6.0,
            holdout: None,
            zeta: DEFAULT_RADIUS,
            no_clip: false,
            epochs: 10,
            batch_size: 50,
            learning_rate: 1e-4,
            schedule: Schedule::Constant,
            optimizer: Optimizer::Adam,
            momentum: 0.9,
            weight_decay: 0.0,
            decay: Decay::All,
            augment: Augment::default(),
            ema: 0.0,
            label_smoothing: 0.0,
            freeze: Vec::new(),
            seed: 0,
        }
    }
}

impl Training {
    /// The weight of the adversarial term.
    pub fn alpha(&self) -> f32 {
        let yielded = if self.method.is_robust() { self.beta() } else { 0.0 };
        self.alpha.unwrap_or(self.method.alpha_and_beta().0 - yielded)
    }

    /// The weight of the noise term.
    pub fn beta(&self) -> f32 {
        self.beta.unwrap_or(self.method.alpha_and_beta().1)
    }

    /// The weight of the clean term. Rounding, as in 1 − 0.9 − 0.1, doesn't make a term.
    pub(crate) fn clean_weight(&self) -> f32 {
        let rest = 1.0 - self.alpha() - self.beta();
        if rest.abs() <= f32::EPSILON { 0.0 } else { rest }
    }

    /// The share of the run over which ε rises.
    pub fn ramp(&self) -> f32 {
        self.ramp.unwrap_or(if self.method.is_robust() { 0.3 } else { 0.0 })
    }

    /// The steps of the attack.
    pub fn steps(&self) -> usize {
        self.steps.unwrap_or(if self.takes_steps() { 10 } else { 1 })
    }

    /// Their size at the full ε.
    pub fn step_size(&self) -> f32 {
        let share =
            if self.method.is_robust() { (2.5 / self.steps() as f32).min(1.25) } else { 1.0 };
        self.step_size.unwrap_or(share * self.epsilon)
    }

    fn takes_steps(&self) -> bool {
        matches!(self.method, Method::Pgd | Method::Trades)
    }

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

    /// These settings with another optimiser, and a learning rate and a weight decay that go as far
    /// under it.
    pub fn with_optimizer(self, optimizer: Optimizer) -> Self {
        if optimizer == self.optimizer {
            return self;
        }
        // Adam's steps have the size of the rate, and SGD's are about fifty times smaller.
        let pace = |it| if it == Optimizer::Sgd { 50.0 } else { 1.0 };
        // Adam would blow up a decay in the gradient, so there it is as small as SGD's.
        let decay = |it| if it == Optimizer::AdamW { 50.0 } else { 1.0 };
        Self {
            optimizer,
            learning_rate: self.learning_rate * pace(optimizer) / pace(self.optimizer),
            weight_decay: self.weight_decay * decay(optimizer) / decay(self.optimizer),
            ..self
        }
    }

    /// These settings with the method's own spelt out, as a model records them.
    pub fn resolved(&self) -> Self {
        let alpha = Some(self.alpha());
        let beta = Some(self.beta());
        let ramp = Some(self.ramp());
        Self { alpha, beta, ramp, steps: Some(self.steps()), ..self.clone() }
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        let alpha = self.alpha();
        let beta = self.beta();
        let rate = self.learning_rate;
        ensure_fraction("beta", beta)?;
        ensure_fraction("alpha", alpha)?;
        ensure_fraction("the ramp", self.ramp())?;
        self.check_attack()?;
        ensure_fraction("zeta", self.zeta)?;
        ensure!(
            self.clean_weight() >= 0.0,
            Setting,
            "alpha + beta must be at most 1, but is {alpha} + {beta}"
        );
        ensure!(
            rate > 0.0 && rate.is_finite(),
            Setting,
            "the learning rate must be above 0, but is {rate}"
        );
        ensure_fraction("the label smoothing", self.label_smoothing)?;
        for (name, value) in [("the momentum", self.momentum), ("the average's decay", self.ema)] {
            ensure!(
                (0.0..1.0).contains(&value),
                Setting,
                "{name} must lie in [0, 1), but is {value}"
            );
        }
        let decay = self.weight_decay;
        ensure!(
            decay >= 0.0 && decay.is_finite(),
            Setting,
            "the weight decay must be at least 0, but is {decay}"
        );
        ensure!(self.epochs > 0, Setting, "epochs must be at least 1");
        ensure!(self.batch_size > 0, Setting, "the batch size must be at least 1");
        Ok(())
    }

    fn check_attack(&self) -> Result<()> {
        let Self { epsilon, trades_weight, .. } = *self;
        self.norm.check_length("epsilon", epsilon)?;
        self.step_size
            .iter()
            .try_for_each(|&size| self.norm.check_length("the step size", size))?;
        let least = self.min_epsilon.unwrap_or(0.0);
        ensure!(
            (0.0..=epsilon).contains(&least),
            Setting,
            "the least epsilon must lie in [0, {epsilon}], but is {least}"
        );
        ensure!((1..=1000).contains(&self.steps()), Setting, "steps must lie between 1 and 1000");
        ensure!(
            self.steps() == 1 || self.takes_steps(),
            Setting,
            "only the methods pgd and trades take several steps"
        );
        ensure!(
            (0.0..=1e3).contains(&trades_weight),
            Setting,
            "the weight of the divergence must lie in [0, 1000], but is {trades_weight}"
        );
        Ok(())
    }
}
