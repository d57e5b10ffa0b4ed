//! The geometry of resizing and cropping, with the roundings of timm, torchvision and Hugging Face.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The share of the short side that timm's crop keeps, unless a model says otherwise.
pub(super) const USUAL_CROP: f64 = 0.875;

/// Pillow's filters, which average when they shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    /// torchvision's default
    Bilinear,
    /// timm's default
    Bicubic,
}

/// How images of any size are brought to one: a resize, and then a crop of the centre.
///
/// Sizes are a height and a width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transform {
    /// What an image is stretched to or, if it keeps its aspect ratio, what it just covers.
    pub(super) resized: [usize; 2],
    pub(super) keeps_ratio: bool,
    /// Left out, it is bilinear with no rounding between the two axes. A plain stretch must stay
    /// so, because checkpoints and sweeps are tied to a hash of their pixels.
    pub(super) interpolation: Option<Interpolation>,
    /// The size of the crop.
    pub(super) size: [usize; 2],
    pub(super) rounding: Rounding,
}

/// Where a crop starts when it leaves an odd number of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Rounding {
    /// As in torchvision and timm.
    ToEven,
    /// As in Hugging Face's processors.
    Down,
}

/// What a transform does along one axis of one image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub stored: usize,
    pub resized: usize,
    /// The first of the resized pixels that is kept.
    pub start: usize,
    pub kept: usize,
}

impl Transform {
    pub(super) fn stretch(size: [usize; 2], interpolation: Option<Interpolation>) -> Self {
        Self { resized: size, keeps_ratio: false, interpolation, size, rounding: Rounding::ToEven }
    }

    /// timm's centre crop, which keeps this `share` of the short side.
    pub(super) fn crop(size: [usize; 2], share: f64, interpolation: Interpolation) -> Self {
        Self {
            resized: size.map(|side| (side as f64 / share) as usize),
            keeps_ratio: true,
            ..Self::stretch(size, Some(interpolation))
        }
    }

    /// The height and the width of its images.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// Its filter, if that is one of Pillow's.
    pub fn interpolation(&self) -> Option<Interpolation> {
        self.interpolation
    }

    /// Whether it does anything to an image with this height and width.
    pub(super) fn changes(&self, stored: [usize; 2]) -> bool {
        self.axes(stored).iter().any(|it| it.resized != it.stored || it.kept != it.stored)
    }

    /// The rows and the columns of an image with this height and width.
    pub(super) fn axes(&self, stored: [usize; 2]) -> [Axis; 2] {
        let resized = if self.keeps_ratio { self.covering(stored) } else { self.resized };
        [0, 1].map(|axis| {
            let margin = resized[axis].saturating_sub(self.size[axis]) as f64 / 2.0;
            let start = match self.rounding {
                Rounding::ToEven => margin.round_ties_even(),
                Rounding::Down => margin.floor(),
            };
            Axis {
                stored: stored[axis],
                resized: resized[axis],
                start: start as usize,
                kept: self.size[axis],
            }
        })
    }

    /// The smallest size with the image's aspect ratio that covers `resized`. For a square,
    /// torchvision rounds the long side down. For any other shape, timm rounds it to the nearest.
    fn covering(&self, stored: [usize; 2]) -> [usize; 2] {
        let [height, width] = self.resized.map(|side| side as f64);
        let stored = stored.map(|side| side as f64);
        if height == width {
            let short = stored[0].min(stored[1]);
            return stored.map(|side| (height * side / short) as usize);
        }
        let ratio = (stored[0] / height).min(stored[1] / width);
        stored.map(|side| (side / ratio).round_ties_even() as usize)
    }
}

impl fmt::Display for Transform {
    /// As in "short side resized to 256 (bicubic), centre 224×224".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.keeps_ratio, self.resized) {
            (true, [height, width]) if height == width => {
                write!(f, "short side resized to {height}")?;
            }
            (true, [height, width]) => write!(f, "resized to cover {height}×{width}")?,
            (false, [height, width]) => write!(f, "stretched to {height}×{width}")?,
        }
        f.write_str(match self.interpolation {
            Some(Interpolation::Bicubic) => " (bicubic)",
            Some(Interpolation::Bilinear) | None => " (bilinear)",
        })?;
        if self.keeps_ratio || self.resized != self.size {
            write!(f, ", centre {}×{}", self.size[0], self.size[1])?;
        }
        Ok(())
    }
}
