//! Moving elements about: padding, flipping and picking, with a short table for each axis.

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{Result, Shape};

/// The most elements on either side of a [`Gather`], one of whose axes may be as long.
const LARGEST_TABLE: usize = 1 << 24;

/// What padding puts outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Border {
    #[default]
    Constant,
    Reflect,
    Edge,
    Wrap,
}

impl Border {
    /// The place on an axis of `side` elements that `place` copies.
    fn source(self, place: isize, side: isize) -> Option<u32> {
        let source = match self {
            Self::Constant => place,
            Self::Edge => place.clamp(0, side - 1),
            Self::Wrap => place.rem_euclid(side),
            Self::Reflect => {
                let period = (2 * side - 2).max(1);
                place.rem_euclid(period).min((-place).rem_euclid(period))
            }
        };
        (0..side).contains(&source).then_some(source as u32)
    }
}

/// What a [`Gather`] does along one axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// The input's length.
    pub inputs: usize,
    /// For each place in the output, the place in the input that it copies, or none for the fill.
    pub sources: Vec<Option<u32>>,
}

impl Axis {
    pub(crate) fn padded(inputs: usize, [before, after]: [usize; 2], border: Border) -> Self {
        let places = -(before as isize)..(inputs + after) as isize;
        Self {
            inputs,
            sources: places.map(|place| border.source(place, inputs as isize)).collect(),
        }
    }

    /// It leaves an axis of this length as it is.
    pub(crate) fn unchanged(inputs: usize) -> Self {
        Self::padded(inputs, [0, 0], Border::Constant)
    }

    /// The output's length.
    pub fn outputs(&self) -> usize {
        self.sources.len()
    }

    /// How much fill it puts before and after the input, if that is all that it does.
    pub(crate) fn padding(&self) -> Option<[usize; 2]> {
        let before = self.sources.iter().position(Option::is_some)?;
        let amounts = [before, self.outputs().checked_sub(before + self.inputs)?];
        (*self == Self::padded(self.inputs, amounts, Border::Constant)).then_some(amounts)
    }

    /// For each place in the input, the places in the output that copy it.
    pub(crate) fn copies(&self) -> Vec<Vec<u32>> {
        let mut copies = vec![Vec::new(); self.inputs];
        for (source, place) in self.sources.iter().zip(0..) {
            source.iter().for_each(|&source| copies[source as usize].push(place));
        }
        copies
    }
}

/// A move in which each axis is indexed by itself. An element is the fill if any axis says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gather {
    /// The last runs fastest.
    pub axes: Vec<Axis>,
    /// What the elements with no source hold.
    pub fill: f32,
}

impl Gather {
    /// Pads rows, columns and channels by these amounts before and after.
    pub(crate) fn padding(
        input: Shape,
        amounts: [[usize; 2]; 3],
        border: Border,
        fill: f32,
    ) -> Result<Self> {
        let sides = [input.height, input.width, input.channels];
        let grown =
            |axis: usize| amounts[axis].into_iter().fold(sides[axis], usize::saturating_add);
        check_sizes(input, Shape::new(grown(2), grown(0), grown(1)))?;
        ensure!(fill.is_finite(), NotFinite, "cannot pad with {fill}");
        let axes = sides
            .into_iter()
            .zip(amounts)
            .map(|(side, amounts)| Axis::padded(side, amounts, border));
        Ok(Self { axes: axes.collect(), fill })
    }

    /// Reverses the order of the channels.
    pub(crate) fn flipping_channels(input: Shape) -> Result<Self> {
        let mut flip = Self::padding(input, [[0; 2]; 3], Border::Constant, 0.0)?;
        flip.axes[2].sources.reverse();
        Ok(flip)
    }

    /// Takes all elements as one axis. `sources` count with channels first, on both sides.
    pub(crate) fn picking(input: Shape, output: Shape, sources: &[usize]) -> Result<Self> {
        check_sizes(input, output)?;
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
        Ok(Self { axes: vec![Axis { inputs: input.size(), sources }], fill: 0.0 })
    }

    /// The elements in its input.
    pub fn inputs(&self) -> usize {
        self.axes.iter().map(|axis| axis.inputs).product()
    }

    /// The elements in its output.
    pub fn outputs(&self) -> usize {
        self.axes.iter().map(Axis::outputs).product()
    }

    /// Refuses a source outside the input.
    pub fn check(&self) -> Result<()> {
        let inside =
            |axis: &Axis| axis.sources.iter().flatten().all(|&it| (it as usize) < axis.inputs);
        ensure!(
            !self.axes.is_empty() && self.axes.iter().all(inside) && self.fill.is_finite(),
            Mismatch,
            "a source is outside the input, or the fill is not finite"
        );
        Ok(())
    }
}

fn check_sizes(input: Shape, output: Shape) -> Result<()> {
    ensure!(
        [input, output].iter().all(|shape| (1..=LARGEST_TABLE).contains(&shape.size())),
        Mismatch,
        "{input} → {output}: only 1 to {LARGEST_TABLE} values can be padded or moved: use smaller images"
    );
    Ok(())
}
