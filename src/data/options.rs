//! What a user can say about files that don't say it themselves.

use std::path::PathBuf;
use std::str::FromStr;

use super::{Interpolation, Preprocessing, Transform};
use crate::{Layout, Shape};

/// How to read a source. The default suits every file that isn't ambiguous.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(clap::Args), group(id = "reading"))]
pub struct Options {
    /// The class names in the model's order, one a line (default: the data's names, sorted)
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub classes: Option<PathBuf>,
    /// How numbered folders and labels become classes (default: number)
    #[cfg_attr(
        feature = "cli",
        arg(long, value_enum, value_name = "ORDER", default_value_t, hide_default_value = true)
    )]
    pub class_order: ClassOrder,
    /// The model's output that stands for label 0: 1 after a background class, or -1 for labels
    /// that start at 1
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "N", default_value_t, allow_negative_numbers = true)
    )]
    pub first_class: i16,
    /// Labels for data that has none: an NPY file, text with one label a line, or a list of
    /// picture files and their labels
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub labels: Option<PathBuf>,
    /// The CSV column with the labels: its name, its number from 1, first, last or none
    #[cfg_attr(feature = "cli", arg(long, value_name = "COLUMN"))]
    pub label_column: Option<String>,
    /// The NPZ arrays to read, where their names are unusual
    #[cfg_attr(feature = "cli", arg(long, value_name = "IMAGES[,LABELS]"))]
    pub arrays: Option<String>,
    /// The shape of one image in a CSV row or an array, as in 3x32x32
    #[cfg_attr(feature = "cli", arg(long, value_name = "CxHxW"))]
    pub shape: Option<Shape>,
    /// The order of a colour image's values in a CSV row or an array
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub layout: Option<Layout>,
    /// The values of black and white in a CSV file or an array, as in 0,255 or -1,1
    #[cfg_attr(feature = "cli", arg(long, value_name = "BLACK,WHITE", allow_hyphen_values = true))]
    pub pixel_range: Option<PixelRange>,
    /// Stretch every image to this size, as in 32x32 (without one: to the model's)
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "HxW", num_args = 0..=1, default_missing_value = "model")
    )]
    pub resize: Option<Resize>,
    /// Resize the short side to the model's size / SHARE, then take the centre, as timm does
    /// (without a value: 0.875)
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "0.875")
    )]
    pub crop: Option<f64>,
    /// Resize with this filter of Pillow's (default: bicubic for a crop, bilinear for a stretch)
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "FILTER"))]
    pub interpolation: Option<Interpolation>,
    /// The size, crop and filter that a model was published with. The three settings above beat it.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub preprocessing: Option<Preprocessing>,
    /// Convert to grey (1) or colour (3), or keep the alpha of pictures (4) (default: the model's)
    #[cfg_attr(feature = "cli", arg(long, value_name = "1|3|4"))]
    pub channels: Option<usize>,
    /// What lies behind the transparent pixels of pictures
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub background: Option<Background>,
    /// The order in which a model with a flat input takes a colour image's values
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "LAYOUT"))]
    pub flatten: Option<Layout>,
    /// The input of the model that will see the images. It settles what it safely can, and images
    /// that don't fit it are refused.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub model_input: Option<Shape>,
    /// The names of that model's classes, if it records them. They number the data's.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub model_classes: Option<Vec<String>>,
    /// What was done to that model's own images, as a detector records it. Unless the options say
    /// otherwise, it is done to images of another size than the model's.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub model_transform: Option<Transform>,
    /// Pictures that would take more bytes than this are decoded into a temporary file in the
    /// [cache](crate::file::cache). Training then reads them from there, a few steps at a time.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub most_in_memory: Option<u64>,
    /// Take only the first N images, or from data that is grouped by class, N evenly
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub limit: Option<usize>,
}

impl Options {
    /// The model's input, unless it is flat and so has no sides.
    pub(super) fn model_image(&self) -> Option<Shape> {
        self.model_input.filter(|input| input.pixels() > 1)
    }
}

/// How labels that are numbers become classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum ClassOrder {
    /// A number is that class
    #[default]
    Number,
    /// They sort like other names (0, 1, 10, 11, 2), as in torchvision and Keras
    Text,
}

/// What lies behind transparent pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Background {
    /// As behind MNIST's digits
    Black,
    /// As on paper
    White,
}

/// The stored values that become 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PixelRange {
    /// The value that becomes 0.
    pub black: f32,
    /// The value that becomes 1.
    pub white: f32,
}

impl FromStr for PixelRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let end = |end: &str| end.trim().parse().ok().filter(|end: &f32| end.is_finite());
        match text.split(',').map(end).collect::<Vec<_>>()[..] {
            [Some(black), Some(white)] if black != white => Ok(Self { black, white }),
            _ => Err("expected the values of black and white, as in 0,255".into()),
        }
    }
}

/// The size that images are stretched to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// That of [`Options::model_input`].
    ToModel,
    /// This one.
    To {
        /// Rows of pixels.
        height: usize,
        /// Columns of pixels.
        width: usize,
    },
}

impl FromStr for Resize {
    type Err = String;

    /// Reads `model`, `24x32`, or `32` for a square.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse().or_else(|_| format!("{text}x{text}").parse()) {
            Ok(Shape { channels: 1, height, width }) => Ok(Self::To { height, width }),
            _ if text == "model" => Ok(Self::ToModel),
            _ => Err("expected a height and a width, as in 32x32, or no value at all".into()),
        }
    }
}
