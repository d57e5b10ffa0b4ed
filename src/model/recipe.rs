//! The optimiser and the augmentation of a training run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Shape;

/// What turns gradients into steps. Each is PyTorch's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    /// Adam, whose weight decay is added to the gradient
    #[default]
    Adam,
    /// Adam, with weight decay apart from the gradient
    #[cfg_attr(feature = "cli", value(name = "adamw"))]
    AdamW,
    /// Stochastic gradient descent with momentum
    Sgd,
}

impl Optimizer {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Adam => "adam",
            Self::AdamW => "adamw",
            Self::Sgd => "sgd",
        }
    }

    /// What it keeps for each parameter, under PyTorch's names.
    pub fn state(self) -> &'static [&'static str] {
        match self {
            Self::Adam | Self::AdamW => &["exp_avg", "exp_avg_sq"],
            Self::Sgd => &["momentum_buffer"],
        }
    }
}

/// The parameters that weight decay reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Decay {
    /// All of them
    #[default]
    All,
    /// The weights of convolutions and dense layers, but no norm, bias or embedding
    Weights,
}

/// Random changes to each training image, in this order. All terms of the loss get the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Augment {
    /// Pads each side with black by an eighth of the image, and crops it back to its size.
    pub crop: bool,
    /// Mirrors half of the images, left to right.
    pub flip: bool,
    /// Blacks out a patch of half the height and width, whose centre may lie anywhere.
    pub cutout: bool,
}

impl Augment {
    /// How far a crop can shift an image, down and across.
    pub(crate) fn padding(self, shape: Shape) -> [usize; 2] {
        shape.sides().map(|side| if self.crop { (side + 4) / 8 } else { 0 })
    }

    /// The height and width of the patch.
    pub(crate) fn patch(self, shape: Shape) -> [usize; 2] {
        shape.sides().map(|side| if self.cutout { side / 2 } else { 0 })
    }
}

/// `none`, or any of `crop`, `flip` and `cutout` with commas.
impl FromStr for Augment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut augment = Self::default();
        for word in text.split(',').filter(|_| text != "none") {
            match word.trim() {
                "crop" => augment.crop = true,
                "flip" => augment.flip = true,
                "cutout" => augment.cutout = true,
                _ => {
                    return Err("expected none, or any of crop, flip and cutout with commas".into());
                }
            }
        }
        Ok(augment)
    }
}

impl fmt::Display for Augment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(self.crop, "crop"), (self.flip, "flip"), (self.cutout, "cutout")];
        let words: Vec<_> =
            all.into_iter().filter_map(|(is_on, word)| is_on.then_some(word)).collect();
        f.write_str(&if words.is_empty() { "none".into() } else { words.join(",") })
    }
}
