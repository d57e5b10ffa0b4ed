//! The values of images, and bringing a file's numbers into [0, 1].

use std::ops::Range;

use super::PixelRange;
use crate::container::{Parsed, refuse};

const UNIT: PixelRange = PixelRange { black: 0.0, white: 1.0 };
const BYTE: PixelRange = PixelRange { black: 0.0, white: 255.0 };
/// Data that is nowhere lighter than this is hardly on a scale to 255. Scikit-learn's digits end
/// at 16, and standardised images near 3.
const TOO_DARK_FOR_BYTES: f32 = 32.0;

/// The values of images, as `[images][height][width][channels]`.
#[derive(Clone, Debug, PartialEq)]
pub enum Pixels {
    /// 255 stands for 1.
    Bytes(Vec<u8>),
    /// In [0, 1], or near it for images that were changed without clipping.
    Floats(Vec<f32>),
}

/// The nearest byte to a value in [0, 1]. Values outside go to the ends.
pub(crate) fn to_byte(value: f32) -> u8 {
    (value * 255.0).round() as u8
}

impl Pixels {
    pub(super) fn zeros(are_bytes: bool, values: usize) -> Self {
        if are_bytes { Self::Bytes(vec![0; values]) } else { Self::Floats(vec![0.0; values]) }
    }

    /// Values in [0, 1], rounded if they are to be bytes.
    pub(super) fn from_fractions(are_bytes: bool, fractions: Vec<f32>) -> Self {
        match are_bytes {
            true => Self::Bytes(fractions.into_iter().map(to_byte).collect()),
            false => Self::Floats(fractions),
        }
    }

    pub(super) fn into_fractions(self) -> Vec<f32> {
        match self {
            Self::Bytes(bytes) => bytes.into_iter().map(|byte| f32::from(byte) / 255.0).collect(),
            Self::Floats(floats) => floats,
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Floats(floats) => floats.len(),
        }
    }

    pub(super) fn part(&self, values: Range<usize>) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes[values].into()),
            Self::Floats(floats) => Self::Floats(floats[values].into()),
        }
    }

    /// The values as they lie in memory.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Floats(floats) => bytemuck::cast_slice(floats),
        }
    }

    pub(super) fn as_bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Floats(floats) => bytemuck::cast_slice_mut(floats),
        }
    }

    /// Appends values of the same type.
    pub(super) fn append(&mut self, other: Self) {
        match (self, other) {
            (Self::Bytes(own), Self::Bytes(bytes)) => own.extend(bytes),
            (Self::Floats(own), Self::Floats(floats)) => own.extend(floats),
            _ => unreachable!("bytes and floats are never joined"),
        }
    }

    /// Puts the values through `change`, as fractions. Bytes stay bytes, by rounding.
    pub(super) fn map(self, change: impl FnOnce(Vec<f32>) -> Vec<f32>) -> Self {
        let are_bytes = matches!(self, Self::Bytes(_));
        Self::from_fractions(are_bytes, change(self.into_fractions()))
    }
}

/// A file's numbers on their own scale. They take a byte each for as long as they can.
pub(super) enum Numbers {
    Bytes(Vec<u8>),
    Floats(Vec<f32>),
}

impl Default for Numbers {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Numbers {
    #[inline]
    pub fn push(&mut self, value: f32) {
        match self {
            Self::Bytes(bytes) if f32::from(value as u8) == value => bytes.push(value as u8),
            Self::Bytes(_) => {
                *self = Self::Floats(std::mem::take(self).into_floats());
                self.push(value);
            }
            Self::Floats(floats) => floats.push(value),
        }
    }

    pub fn into_floats(self) -> Vec<f32> {
        match self {
            Self::Bytes(bytes) => bytes.into_iter().map(f32::from).collect(),
            Self::Floats(floats) => floats,
        }
    }

    /// Scales the numbers from the given range, or else from the one that they evidently have.
    pub fn into_pixels(
        self,
        given: Option<PixelRange>,
        declared: Declared,
        notes: &mut Vec<String>,
    ) -> Parsed<Pixels> {
        let range = given.map_or_else(|| self.evident_range(declared), Ok)?;
        let PixelRange { black, white } = range;
        let usual = if matches!(self, Self::Bytes(_)) { BYTE } else { UNIT };
        if range != usual {
            notes.push(format!("{black} read as black and {white} as white"));
        }
        Ok(match self {
            Self::Bytes(bytes) if range == BYTE => Pixels::Bytes(bytes),
            numbers => {
                let mut floats = numbers.into_floats();
                floats.iter_mut().for_each(|value| *value = (*value - black) / (white - black));
                Pixels::Floats(floats)
            }
        })
    }

    fn evident_range(&self, declared: Declared) -> Parsed<PixelRange> {
        let (low, high) = match self {
            Self::Bytes(bytes) => (0.0, bytes.iter().copied().max().map_or(0.0, f32::from)),
            // Values that aren't finite are refused later, with their image's number.
            Self::Floats(floats) => floats
                .iter()
                .filter(|value| value.is_finite())
                .fold((0f32, 0f32), |(low, high), &value| (low.min(value), high.max(value))),
        };
        // Centred data, such as [-0.5, 0.5], dips below 0 without passing 1.
        let unclipped = low >= -0.5 && 1.0 < high && high <= 1.5;
        Ok(match declared {
            Declared::Fractions => UNIT,
            _ if (low >= -1e-3 && high <= 1.0) || unclipped => UNIT,
            Declared::Bytes => BYTE,
            _ if low >= -0.5 && (TOO_DARK_FOR_BYTES..255.5).contains(&high) => BYTE,
            _ => refuse!(
                "the pixels run from {low} to {high}, which is not evidently 0 to 1 or 0 to 255: \
                 give the values of black and white, as in `Options::pixel_range` = -1,1 or \
                 `Options::pixel_range` = 0,16"
            ),
        })
    }
}

/// What a file says about the scale of its numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Declared {
    Nothing,
    /// Its type is the unsigned byte.
    Bytes,
    /// It is gibbon's own.
    Fractions,
}
