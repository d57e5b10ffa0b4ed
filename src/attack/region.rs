//! The pixels that an attack may change.

use crate::error::ensure;
use crate::{Error, Result, Shape};

/// A set of pixels. Sizes are in pixels, and left out they scale with the image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Region {
    /// A border of this width. The usual one is a sixth of the shorter side: a thinner frame
    /// needs a far larger change.
    Frame(Option<usize>),
    /// Two strips across the image, a third and two thirds of the way down, each of this height.
    /// The usual one is a seventh of the image's.
    Tape(Option<usize>),
    /// The user's own.
    Mask {
        /// The length of its rows.
        width: usize,
        /// Row by row, whether each pixel may change.
        pixels: Vec<bool>,
    },
}

impl Region {
    /// For each value of an image, channels last, whether it lies in the region.
    pub fn values(&self, shape: Shape) -> Result<Vec<bool>> {
        let Shape { channels, height, width } = shape;
        if let Self::Mask { width: across, pixels } = self {
            let down = pixels.len() / across.max(&1);
            ensure!(
                (*across, pixels.len()) == (width, shape.pixels()),
                Mismatch,
                "the mask is {down}×{across}, but the images are {height}×{width}"
            );
        }
        let contains = |pixel: usize| {
            let row = pixel / width;
            let column = pixel % width;
            match self {
                Self::Frame(size) => {
                    let depth = row.min(column).min(height - 1 - row).min(width - 1 - column);
                    depth < size.unwrap_or(height.min(width).div_ceil(6))
                }
                Self::Tape(size) => {
                    let size = size.unwrap_or(height.div_ceil(7));
                    let top = |third: usize| {
                        (third * height + 1) / 3 - (size / 2).min(third * height / 3)
                    };
                    [1, 2]
                        .into_iter()
                        .any(|third| row.checked_sub(top(third)).is_some_and(|down| down < size))
                }
                Self::Mask { pixels, .. } => pixels[pixel],
            }
        };
        let values: Vec<_> = (0..shape.size()).map(|value| contains(value / channels)).collect();
        ensure!(values.contains(&true), Mismatch, "the region holds no pixel");
        Ok(values)
    }

    /// A mask from an image file, whose light pixels may change.
    pub fn from_picture(path: &std::path::Path) -> Result<Self> {
        let picture = image::open(path).map_err(|cause| {
            let text = format!("not frame, tape or a readable PNG mask: {cause}");
            match cause {
                image::ImageError::IoError(it) if it.raw_os_error().is_some() => {
                    Error::io(path, it.kind(), text)
                }
                _ => Error::file(path, text),
            }
        })?;
        let picture = picture.to_luma_alpha8();
        // Masks come as 0 and 255, but also as 0 and 1, and painted on a transparent layer.
        let lightness: Vec<_> =
            picture.pixels().map(|pixel| u32::from(pixel[0]) * u32::from(pixel[1])).collect();
        let lightest = lightness.iter().copied().max().unwrap_or(0);
        Ok(Self::Mask {
            width: picture.width() as usize,
            pixels: lightness.iter().map(|it| 2 * it > lightest).collect(),
        })
    }
}
