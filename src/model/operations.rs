//! The layers that have no weights and no window: curves, constant scales and rearrangements.

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{Result, Shape};

/// The most values on either side of a [`Rearrangement`], which keeps a table of them.
const LARGEST_TABLE: usize = 1 << 24;
/// The gradient loops over a value's copies, and lavapipe ends loops at 65,535 turns.
const MOST_COPIES: usize = 1 << 15;

/// A function of each value by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    /// x above zero, and otherwise x times this slope.
    LeakyRelu(f32),
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

/// x · scale + shift, with constants that repeat along an image's values.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    /// The factors: as many as channels, or as values.
    pub scale: Vec<f32>,
    /// As many terms.
    pub shift: Vec<f32>,
}

impl Affine {
    /// From lists that each hold one number, one for each channel, or one for each value with
    /// channels first.
    pub(super) fn new(scale: &[f32], shift: &[f32], input: Shape) -> Result<Self> {
        for list in [scale, shift] {
            let count = list.len();
            ensure!(
                [1, input.channels, input.size()].contains(&count),
                Mismatch,
                "{count} constants don't suit a {input} input: give one, or one for each channel"
            );
            let finite = list.iter().all(|value| value.is_finite());
            ensure!(finite, NotFinite, "the constants come to NaN or infinity");
        }
        let period = scale.len().max(shift.len()).max(input.channels);
        let layout = if period == input.channels { Shape::flat(period) } else { input };
        let [scale, shift] =
            [scale, shift].map(|list| layout.to_channels_last(&stretched(list, period)));
        Ok(Self { scale, shift })
    }
}

/// Repeats each of a channels-first list's values in place, until there are `count`.
pub(super) fn stretched(list: &[f32], count: usize) -> Vec<f32> {
    list.iter().flat_map(|&value| std::iter::repeat_n(value, count / list.len())).collect()
}

/// What a pad layer puts outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Border {
    #[default]
    Constant,
    Reflect,
    Edge,
    Wrap,
}

impl Border {
    /// The place on an axis of `side` values that `place` copies.
    fn source(self, place: isize, side: isize) -> Option<usize> {
        let source = match self {
            Self::Constant => place,
            Self::Edge => place.clamp(0, side - 1),
            Self::Wrap => place.rem_euclid(side),
            Self::Reflect => {
                let period = (2 * side - 2).max(1);
                place.rem_euclid(period).min((-place).rem_euclid(period))
            }
        };
        (0..side).contains(&source).then_some(source as usize)
    }
}

/// A layer whose every value is a copy of one input value, or a constant.
#[derive(Clone, Debug, PartialEq)]
pub struct Rearrangement {
    /// The values in one input image.
    pub inputs: usize,
    /// For each output value, the input value that it copies.
    pub sources: Vec<Option<u32>>,
    /// What the values with no source hold.
    pub fill: f32,
}

impl Rearrangement {
    /// Pads channels, rows and columns by these amounts before and after. Also gives the new shape.
    pub(super) fn padding(
        input: Shape,
        amounts: [[usize; 2]; 3],
        border: Border,
        fill: f32,
    ) -> Result<(Self, Shape)> {
        let sides = [input.channels, input.height, input.width];
        let grown =
            |axis: usize| amounts[axis].into_iter().fold(sides[axis], usize::saturating_add);
        let output = Shape::new(grown(0), grown(1), grown(2));
        check_tables(input, output)?;
        let along = |axis: usize, place: usize| {
            border.source(place as isize - amounts[axis][0] as isize, sides[axis] as isize)
        };
        let source = |index: usize| {
            let (pixel, channel) = (index / output.channels, index % output.channels);
            let (row, column) = (along(1, pixel / output.width)?, along(2, pixel % output.width)?);
            Some(((row * input.width + column) * input.channels + along(0, channel)?) as u32)
        };
        let sources = (0..output.size()).map(source).collect();
        let padding = Self { inputs: input.size(), sources, fill };
        padding.check().map(|()| (padding, output))
    }

    /// From sources that count with channels first on both sides.
    pub(super) fn picking(input: Shape, output: Shape, sources: &[usize]) -> Result<Self> {
        check_tables(input, output)?;
        ensure!(
            sources.len() == output.size() && sources.iter().all(|&source| source < input.size()),
            Mismatch,
            "a {output} output needs {} sources, each below {}",
            output.size(),
            input.size()
        );
        let stored = |source: usize| {
            Some((source % input.pixels() * input.channels + source / input.pixels()) as u32)
        };
        let sources = output.to_channels_last(sources).into_iter().map(stored).collect();
        let picking = Self { inputs: input.size(), sources, fill: 0.0 };
        picking.check().map(|()| picking)
    }

    /// Refuses a source outside the input, or one with too many copies.
    pub fn check(&self) -> Result<()> {
        ensure!(self.fill.is_finite(), NotFinite, "cannot pad with {}", self.fill);
        let mut copies = vec![0; self.inputs];
        for source in self.sources.iter().flatten().map(|&source| source as usize) {
            ensure!(source < self.inputs, Mismatch, "the source {source} is outside the input");
            copies[source] += 1;
            let few = copies[source] <= MOST_COPIES;
            ensure!(
                few,
                Mismatch,
                "a value has more than {MOST_COPIES} copies: pad or repeat it less"
            );
        }
        Ok(())
    }
}

pub(super) fn check_tables(input: Shape, output: Shape) -> Result<()> {
    ensure!(
        [input, output].iter().all(|shape| (1..=LARGEST_TABLE).contains(&shape.size())),
        Mismatch,
        "{input} → {output}: only 1 to {LARGEST_TABLE} values can be padded or moved: use smaller images"
    );
    Ok(())
}
