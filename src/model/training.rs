//! Training settings. One struct is the library's input, the flags, their help and the saved form.

use serde::{Deserialize, Serialize};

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
}

impl Method {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Adversarial => "adversarial",
            Self::Noise => "noise",
            Self::Mixed => "mixed",
        }
    }

    fn alpha_and_beta(self) -> (f32, f32) {
        match self {
            Self::Standard => (0.0, 0.0),
            Self::Adversarial => (0.5, 0.0),
            Self::Noise => (0.0, 0.5),
            Self::Mixed => (0.4, 0.1),
        }
    }
}

/// How to train one model. The defaults are the protocol that reproduces the paper's effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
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
    /// Adam's learning rate
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().learning_rate))]
    pub learning_rate: f32,
    /// Decides the first weights, the order of the images, the noise and the dropout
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
            zeta: DEFAULT_RADIUS,
            no_clip: false,
            epochs: 10,
            batch_size: 50,
            learning_rate: 1e-4,
            seed: 0,
        }
    }
}

impl Training {
    /// The weight of the adversarial term.
    pub fn alpha(&self) -> f32 {
        self.alpha.unwrap_or(self.method.alpha_and_beta().0)
    }

    /// The weight of the noise term.
    pub fn beta(&self) -> f32 {
        self.beta.unwrap_or(self.method.alpha_and_beta().1)
    }

    /// The weight of the clean term. Rounding, as in 1 − 0.9 − 0.1, doesn't make a term.
    pub fn clean_weight(&self) -> f32 {
        let rest = 1.0 - self.alpha() - self.beta();
        if rest.abs() <= f32::EPSILON { 0.0 } else { rest }
    }

    /// The same settings with α and β spelt out, as a model records them.
    pub fn resolved(&self) -> Self {
        Self { alpha: Some(self.alpha()), beta: Some(self.beta()), ..self.clone() }
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        let (alpha, beta, rate) = (self.alpha(), self.beta(), self.learning_rate);
        ensure_fraction("alpha", alpha)?;
        ensure_fraction("beta", beta)?;
        ensure_fraction("epsilon", self.epsilon)?;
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
        ensure!(self.epochs > 0, Setting, "epochs must be at least 1");
        ensure!(self.batch_size > 0, Setting, "the batch size must be at least 1");
        Ok(())
    }
}

/// Reads a decimal, or a ratio such as `8/255`.
pub fn parse_fraction(text: &str) -> Result<f32, String> {
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    match (numerator.trim().parse::<f32>(), denominator.trim().parse::<f32>()) {
        (Ok(numerator), Ok(denominator)) => Ok(numerator / denominator),
        _ => Err("expected a number such as 0.25 or 8/255".to_owned()),
    }
}
