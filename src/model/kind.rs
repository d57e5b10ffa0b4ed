//! The kinds of layer that a description can name, and the nodes that each becomes.

use serde::{Deserialize, Serialize};

use super::windows::{Padding, Pair, Pool};
use crate::error::ensure;
use crate::graph::{
    Averaging, BatchNorm, Block, Border, Channelwise, Convolution, Expr, Function, Gather, Graph,
    Op, Reduction, Role, Rows, Type, Value, Window,
};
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
        #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
        bias: bool,
    },
    Dense {
        /// Left out, there is one for each class.
        units: Option<usize>,
        #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
        bias: bool,
    },
    BatchNorm {
        #[serde(default = "usual_epsilon")]
        epsilon: f32,
        #[serde(default = "usual_momentum")]
        momentum: f32,
    },
    GroupNorm {
        groups: usize,
        #[serde(default = "usual_epsilon")]
        epsilon: f32,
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
    Mish {},
    Silu {},
    Gelu {},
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

fn yes() -> bool {
    true
}

fn usual_epsilon() -> f32 {
    1e-5
}

fn usual_momentum() -> f32 {
    0.1
}

pub(super) fn one() -> usize {
    1
}

fn usual_slope() -> f32 {
    0.01
}

/// Where a layer stands in its network.
pub(super) struct Site<'a> {
    pub name: &'a str,
    /// Its place among the layers.
    pub index: usize,
    pub inputs: &'a [Value],
    pub classes: usize,
}

impl Kind {
    /// With PyTorch's settings.
    pub fn batch_norm() -> Self {
        Self::BatchNorm { epsilon: usual_epsilon(), momentum: usual_momentum() }
    }

    /// Whether version 1 of the model format has it.
    pub fn is_in_version_1(&self) -> bool {
        match *self {
            Self::Conv { bias, .. } | Self::Dense { bias, .. } => bias,
            Self::BatchNorm { .. } | Self::GroupNorm { .. } => false,
            Self::Mish {} | Self::Silu {} | Self::Gelu {} => false,
            _ => true,
        }
    }

    /// Adds the layer to `graph`, and returns its output.
    pub fn lower(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let Site { name, inputs, .. } = *site;
        let input = graph[inputs[0]].result.shape();
        let mut inputs = inputs.to_vec();
        let op = match *self {
            Self::Conv { channels, kernel, stride, dilation, padding, groups, bias } => {
                let [size, stride, dilation] = [kernel, stride, dilation].map(Pair::both);
                let window =
                    padding.applied(Window { size, stride, dilation, padding: [0; 4] }, input);
                let geometry =
                    Convolution { groups, bias, ..Convolution::new(input, channels, window) };
                geometry.check()?;
                inputs.push(graph.block(Block::of_convolution(name, &geometry)));
                Op::Convolve(geometry)
            }
            Self::Dense { units, bias } => {
                let units = units.unwrap_or(site.classes);
                let geometry = Convolution { bias, ..Convolution::dense(input.size(), units) };
                geometry.check()?;
                inputs.push(graph.block(Block::of_dense(name, input, &geometry)));
                Op::Convolve(geometry)
            }
            Self::BatchNorm { epsilon, momentum } => {
                inputs.extend(Block::of_batch_norm(name, input.channels).map(|it| graph.block(it)));
                let norm =
                    Channelwise::BatchNorm(BatchNorm { epsilon, momentum, in_training: false });
                return graph.try_push(name, Op::Channelwise(norm, input.channels), &inputs);
            }
            Self::GroupNorm { groups, epsilon } => {
                let channels = input.channels;
                let divides = channels.is_multiple_of(groups);
                ensure!(divides, Mismatch, "{groups} groups don't divide {channels} channels");
                ensure!(epsilon >= 0.0, Mismatch, "epsilon must be at least 0");
                let rows =
                    Rows::new([(input.pixels(), true), (groups, false), (channels / groups, true)]);
                let standardize = Op::Reduce(Reduction::Standardize { epsilon }, rows);
                inputs = vec![graph.try_push(name, standardize, &inputs)?];
                for list in [("weight", Role::Scale), ("bias", Role::Bias)] {
                    let block = graph.block(Block::of_lists(name, channels, &[list]));
                    inputs.push(graph.push(name, Op::Broadcast(input.size()), &[block]));
                }
                Op::Map(Expr::affine())
            }
            Self::MaxPool(pool) => {
                ensure!(!pool.count_padding, Mismatch, "only an average can count the padding");
                Op::MaxPool(pool.pooling(input)?)
            }
            Self::AveragePool(pool) => {
                let counted = if pool.count_padding { pool.window(input).padding } else { [0; 4] };
                Op::AveragePool(Averaging { pooling: pool.pooling(input)?, counted })
            }
            Self::Relu {} => Op::Map(Expr::relu()),
            Self::LeakyRelu { slope } => {
                ensure!(slope.is_finite(), NotFinite, "the slope is {slope}");
                Op::Map(Expr::leaky_relu(slope))
            }
            Self::Sigmoid {} => Op::Map(Function::Sigmoid.of([Expr::X])),
            Self::Tanh {} => Op::Map(Function::Tanh.of([Expr::X])),
            Self::Mish {} => Op::Map(Expr::mish()),
            Self::Silu {} => Op::Map(Expr::silu()),
            Self::Gelu {} => Op::Map(Expr::gelu()),
            Self::Dropout { rate: 0.0 } => return Ok(inputs[0]),
            Self::Dropout { rate } => {
                ensure!((0.0..1.0).contains(&rate), Mismatch, "the rate {rate} is outside [0, 1)");
                Op::Map(Function::Dropout { rate, layer: site.index }.of([Expr::X]))
            }
            Self::Add { .. } => Op::Map(Expr::sum()),
            Self::Scale { ref scale, ref shift } => {
                inputs.extend(
                    constants(scale, shift, input)?
                        .map(|it| graph.push(name, Op::Constant(it.into()), &[])),
                );
                Op::Map(Expr::affine())
            }
            Self::Normalize { ref mean, ref std } => {
                let [std, mean] = per_channel(std, mean, input)?;
                let shift = mean.iter().zip(&std).map(|(mean, std)| -mean / std).collect();
                return Self::Scale { scale: std.iter().map(|std| std.recip()).collect(), shift }
                    .lower(graph, site);
            }
            Self::Bgr {} => {
                check_colour(input)?;
                Op::Gather(Gather::flipping_channels(input)?.into())
            }
            Self::Pad { padding, channels, mode, value } => {
                let [top, left, bottom, right] = padding.sides(input);
                Op::Gather(
                    Gather::padding(input, [[top, bottom], [left, right], channels], mode, value)?
                        .into(),
                )
            }
            Self::Gather { shape: [channels, height, width], ref sources } => {
                let output = Shape::new(channels, height, width);
                let picked = graph.push(
                    name,
                    Op::Gather(Gather::picking(input, output, sources)?.into()),
                    &inputs,
                );
                graph[picked].result = Type::of_image(output);
                return Ok(picked);
            }
        };
        Ok(graph.push(name, op, &inputs))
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
            Self::Mish {} => "mish",
            Self::Silu {} => "silu",
            Self::Gelu {} => "gelu",
            Self::BatchNorm { .. } => "bn",
            Self::GroupNorm { .. } => "norm",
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

pub(super) fn check_colour(input: Shape) -> Result<()> {
    ensure!(input.channels == 3, Setting, "only colour images can be BGR, and these are {input}");
    Ok(())
}

/// A normalisation's deviations and means, with one of each for every channel.
pub(super) fn per_channel(std: &[f32], mean: &[f32], input: Shape) -> Result<[Vec<f32>; 2]> {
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
    constants(std, mean, Shape::flat(channels))
}

/// A scale layer's lists, stretched to one length and with channels last, so that they repeat along
/// its input.
fn constants(scale: &[f32], shift: &[f32], input: Shape) -> Result<[Vec<f32>; 2]> {
    for list in [scale, shift] {
        let count = list.len();
        ensure!(
            [1, input.channels, input.size()].contains(&count),
            Mismatch,
            "{count} constants don't suit a {input} input: give one, or one for each channel"
        );
        ensure!(
            list.iter().all(|value| value.is_finite()),
            NotFinite,
            "the constants come to NaN or infinity"
        );
    }
    let period = scale.len().max(shift.len()).max(input.channels);
    let layout = if period == input.channels { Shape::flat(period) } else { input };
    Ok([scale, shift].map(|list| layout.to_channels_last(&stretched(list, period))))
}

/// Repeats each of a channels-first list's values in place, until there are `count`.
fn stretched(list: &[f32], count: usize) -> Vec<f32> {
    list.iter().flat_map(|&value| std::iter::repeat_n(value, count / list.len())).collect()
}
