//! The kinds of layer that a description can name, and what each computes on a given input.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::description::{Padding, Pair};
use super::operations::{Border, check_tables};
use super::{Affine, Averaging, Convolution, Curve, Operation, Pooling, Rearrangement, Window};
use crate::error::ensure;
use crate::{Result, Shape};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
pub(super) enum Kind {
    Conv {
        channels: usize,
        kernel: Pair,
        #[serde(default = "Pair::one")]
        stride: Pair,
        #[serde(default = "Pair::one")]
        dilation: Pair,
        #[serde(default)]
        padding: Padding,
        #[serde(default = "one")]
        groups: usize,
    },
    Dense {
        /// Left out, there is one for each class.
        units: Option<usize>,
    },
    MaxPool(Pool),
    AveragePool(Pool),
    Relu {},
    LeakyRelu {
        #[serde(default = "usual_slope")]
        slope: f32,
    },
    Sigmoid {},
    Tanh {},
    Dropout {
        rate: f32,
    },
    Add {
        with: String,
    },
    /// Each list holds one number, one for each channel, or one for each value with channels first.
    Scale {
        scale: Vec<f32>,
        shift: Vec<f32>,
    },
    Normalize {
        mean: Vec<f32>,
        std: Vec<f32>,
    },
    /// Swaps red and blue.
    Bgr {},
    Pad {
        #[serde(default)]
        padding: Padding,
        /// Before and after.
        #[serde(default)]
        channels: [usize; 2],
        #[serde(default)]
        mode: Border,
        #[serde(default)]
        value: f32,
    },
    /// `sources` count with channels first, on both sides.
    Gather {
        shape: [usize; 3],
        sources: Vec<usize>,
    },
}

fn one() -> usize {
    1
}

fn usual_slope() -> f32 {
    0.01
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    /// Left out, it is the whole image.
    pub kernel: Option<Pair>,
    /// Left out, it equals the kernel.
    pub stride: Option<Pair>,
    #[serde(default)]
    pub padding: Padding,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dilation: Option<Pair>,
    /// Whether a last window may hang over the edge.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ceil: bool,
    /// Whether an average counts the padding's zeros.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub count_padding: bool,
}

impl Pool {
    /// The window, with no padding for `ceil`.
    pub fn window(&self, input: Shape) -> Window {
        let size = self.kernel.map_or([input.height, input.width], Pair::both);
        let (stride, dilation) =
            (self.stride.map_or(size, Pair::both), self.dilation.map_or([1; 2], Pair::both));
        self.padding.applied(Window { size, stride, dilation, padding: [0; 4] }, input)
    }

    fn pooling(&self, input: Shape) -> Result<Pooling> {
        let window = self.window(input);
        let window = if self.ceil { window.with_overhang(input)? } else { window };
        let pooling = Pooling { input, window };
        pooling.check().map(|()| pooling)
    }
}

impl Kind {
    pub fn conv(channels: usize, window: Window, groups: usize) -> Self {
        let [kernel, stride, dilation] =
            [window.size, window.stride, window.dilation].map(Pair::Each);
        Self::Conv {
            channels,
            kernel,
            stride,
            dilation,
            padding: Padding::Sides(window.padding),
            groups,
        }
    }

    /// What it computes on this input, and the shape of its output.
    pub fn fit(&self, input: Shape, classes: usize) -> Result<(Operation, Shape)> {
        let scale = |scale: &[f32], shift: &[f32]| {
            Affine::new(scale, shift, input).map(|it| (Operation::Scale(Arc::new(it)), input))
        };
        Ok(match *self {
            Self::Conv { channels, kernel, stride, dilation, padding, groups } => {
                let [size, stride, dilation] = [kernel, stride, dilation].map(Pair::both);
                let window =
                    padding.applied(Window { size, stride, dilation, padding: [0; 4] }, input);
                let geometry = Convolution { groups, ..Convolution::new(input, channels, window) };
                geometry.check().map(|()| (Operation::Convolution(geometry), geometry.output()))?
            }
            Self::Dense { units } => {
                let geometry = Convolution::dense(input.size(), units.unwrap_or(classes));
                geometry.check().map(|()| (Operation::Dense(geometry), geometry.output()))?
            }
            Self::MaxPool(pool) => {
                ensure!(!pool.count_padding, Mismatch, "only an average can count the padding");
                pool.pooling(input).map(|it| (Operation::MaxPool(it), it.output()))?
            }
            Self::AveragePool(pool) => {
                let counted = if pool.count_padding { pool.window(input).padding } else { [0; 4] };
                let pooling = pool.pooling(input)?;
                (Operation::AveragePool(Averaging { pooling, counted }), pooling.output())
            }
            Self::Relu {} => (Operation::Relu, input),
            Self::LeakyRelu { slope } => {
                ensure!(slope.is_finite(), NotFinite, "the slope is {slope}");
                (Operation::Curve(Curve::LeakyRelu(slope)), input)
            }
            Self::Sigmoid {} => (Operation::Curve(Curve::Sigmoid), input),
            Self::Tanh {} => (Operation::Curve(Curve::Tanh), input),
            Self::Dropout { rate } => {
                ensure!((0.0..1.0).contains(&rate), Mismatch, "the rate {rate} is outside [0, 1)");
                (Operation::Dropout(rate), input)
            }
            Self::Add { .. } => (Operation::Add, input),
            Self::Scale { scale: ref factors, ref shift } => scale(factors, shift)?,
            Self::Normalize { ref mean, ref std } => {
                let Affine { scale: std, shift: mean } = per_channel(std, mean, input)?;
                let shift: Vec<_> = mean.iter().zip(&std).map(|(mean, std)| -mean / std).collect();
                scale(&std.iter().map(|std| std.recip()).collect::<Vec<_>>(), &shift)?
            }
            Self::Bgr {} => {
                ensure!(
                    input.channels == 3,
                    Setting,
                    "only colour images can be BGR, and these are {input}"
                );
                check_tables(input, input)?;
                let planes = (0..3).rev().map(|channel| channel * input.pixels());
                let sources: Vec<_> =
                    planes.flat_map(|start| start..start + input.pixels()).collect();
                (
                    Operation::Rearrange(Arc::new(Rearrangement::picking(input, input, &sources)?)),
                    input,
                )
            }
            Self::Pad { padding, channels, mode, value } => {
                let [top, left, bottom, right] = padding.sides(input);
                let amounts = [channels, [top, bottom], [left, right]];
                let (padded, output) = Rearrangement::padding(input, amounts, mode, value)?;
                (Operation::Rearrange(Arc::new(padded)), output)
            }
            Self::Gather { shape: [channels, height, width], ref sources } => {
                let output = Shape::new(channels, height, width);
                let picked = Rearrangement::picking(input, output, sources)?;
                (Operation::Rearrange(Arc::new(picked)), output)
            }
        })
    }

    /// PyTorch's customary names, which a number completes: conv1, conv2, fc1 and so on.
    pub fn stem(&self) -> &'static str {
        match self {
            Self::Conv { .. } => "conv",
            Self::Dense { .. } => "fc",
            Self::MaxPool(_) | Self::AveragePool(_) => "pool",
            Self::Relu {} | Self::LeakyRelu { .. } => "relu",
            Self::Sigmoid {} => "sigmoid",
            Self::Tanh {} => "tanh",
            Self::Dropout { .. } => "dropout",
            Self::Add { .. } => "add",
            Self::Scale { .. } => "scale",
            Self::Normalize { .. } => "normalize",
            Self::Bgr {} => "bgr",
            Self::Pad { .. } => "pad",
            Self::Gather { .. } => "gather",
        }
    }
}

/// A normalisation's deviations and means, with one of each for every channel.
pub(super) fn per_channel(std: &[f32], mean: &[f32], input: Shape) -> Result<Affine> {
    let channels = input.channels;
    for (name, count) in [("mean", mean.len()), ("std", std.len())] {
        ensure!(
            count == 1 || count == channels,
            Setting,
            "{name} has {count} values, but {input} images need one, or one for each channel"
        );
    }
    ensure!(
        mean.iter().all(|it| it.is_finite()) && std.iter().all(|&it| it.is_normal() && it > 0.0),
        Setting,
        "mean must be finite and std above 0, but they are {mean:?} and {std:?}"
    );
    Affine::new(std, mean, Shape::flat(channels))
}
