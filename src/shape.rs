//! The size of one image or activation, and the two orders its values come in.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The order of an image's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Layout {
    /// One whole channel after another, as in PyTorch
    ChannelsFirst,
    /// One whole pixel after another, as in TensorFlow, Keras and Pillow
    ChannelsLast,
}

/// The size of one image or activation.
///
/// Values are held channels last, `[height][width][channels]`, everywhere but in files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// Values for each pixel.
    pub channels: usize,
    /// Rows of pixels.
    pub height: usize,
    /// Columns of pixels.
    pub width: usize,
}

impl Shape {
    /// A shape, in PyTorch's order of arguments.
    pub const fn new(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width }
    }

    /// A vector: one pixel with `size` channels.
    pub const fn flat(size: usize) -> Self {
        Self::new(size, 1, 1)
    }

    /// The height and the width.
    pub const fn sides(self) -> [usize; 2] {
        [self.height, self.width]
    }

    /// Height times width.
    pub const fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    /// The number of values. It saturates, so that a limit catches an absurd shape.
    pub const fn size(self) -> usize {
        self.pixels().saturating_mul(self.channels)
    }

    /// Reorders images from `[channels][height][width]` to channels last.
    pub fn to_channels_last<T: Copy>(self, images: &[T]) -> Vec<T> {
        transpose_each(images, self.channels, self.pixels())
    }

    /// Reorders images from channels last to `[channels][height][width]`.
    pub fn to_channels_first<T: Copy>(self, images: &[T]) -> Vec<T> {
        transpose_each(images, self.pixels(), self.channels)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}×{}", self.channels, self.height, self.width)
    }
}

impl FromStr for Shape {
    type Err = String;

    /// Reads `3x32x32`, or `28x28` for one channel.
    fn from_str(text: &str) -> Result<Self, String> {
        let side = |side: &str| side.trim().parse().ok().filter(|&side: &usize| side > 0);
        match text.split(['x', 'X', '×', ',']).map(side).collect::<Vec<_>>()[..] {
            [Some(height), Some(width)] => Ok(Self::new(1, height, width)),
            [Some(channels), Some(height), Some(width)] => Ok(Self::new(channels, height, width)),
            _ => Err("expected channels, height and width, as in 3x32x32".into()),
        }
    }
}

/// Transposes each `rows` × `columns` matrix in `values`.
pub(crate) fn transpose_each<T: Copy>(values: &[T], rows: usize, columns: usize) -> Vec<T> {
    if rows == 1 || columns == 1 {
        return values.to_vec();
    }
    let mut transposed = Vec::with_capacity(values.len());
    for matrix in values.chunks_exact(rows * columns) {
        for column in 0..columns {
            transposed.extend(matrix[column..].iter().step_by(columns));
        }
    }
    transposed
}
