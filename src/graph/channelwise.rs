//! Operations on each channel of a whole batch: batch norm, and the gradients of parameters that repeat
//! along an image. Nothing else mixes images.

use serde::{Deserialize, Serialize};

use super::{Expr, Function};

/// The settings of a batch norm, as PyTorch names them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchNorm {
    /// Keeps the divisor from zero.
    pub epsilon: f32,
    /// The share of the way that the running statistics move towards each batch's.
    pub momentum: f32,
    /// Whether its statistics are the batch's [`Channelwise::Moments`], and not the running ones.
    #[serde(skip)]
    pub in_training: bool,
}

/// What is done with each channel. The channels are an image's last axis. A model's values are *lists*
/// with a number for each: `affine` is the scales and then the shifts, and `statistics` the means and
/// then the variances.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Channelwise {
    /// From x, `affine` and `statistics`: (x − mean) / √(variance + ε) · scale + shift.
    BatchNorm(BatchNorm),
    /// The `statistics` of x. The variance is unbiased, as a running one is.
    Moments(BatchNorm),
    /// The gradient of `affine`, from x, the result's gradient and `statistics`.
    AffineGradient(BatchNorm),
    /// The gradient of x, from the result's gradient, `affine` and `statistics`. In training, x comes
    /// before those, and the gradient of `affine` after them.
    InputGradient(BatchNorm),
    /// The sum of x.
    Sum,
}

/// How such an operation is computed. The inputs of its expressions are numbered in this order: the
/// images' values, the lists, the count of a channel's elements, the channel's first element in x,
/// the factors and the totals.
#[derive(Default)]
pub(crate) struct Formula {
    /// How many of the operation's inputs have a value for each image. They come first.
    pub images: usize,
    /// How many pairs of lists follow them.
    pub pairs: usize,
    /// What is worked out once for each channel.
    pub factors: Vec<Expr>,
    /// What is summed over each channel, to give the totals.
    pub terms: Vec<Expr>,
    /// A list for each. With no terms, there is one, and it gives a result for each element.
    pub results: Vec<Expr>,
}

impl Formula {
    /// The number of the count.
    pub fn count(&self) -> usize {
        self.images + 2 * self.pairs
    }
}

impl BatchNorm {
    fn inverse_deviation(self, variance: Expr, count: Expr) -> Expr {
        let biased =
            if self.in_training { variance * ((count.clone() - 1.0) / count) } else { variance };
        Expr::Number(1.0) / Function::Sqrt.of([biased + self.epsilon])
    }
}

impl Channelwise {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BatchNorm(_) => "batch norm",
            Self::Moments(_) => "batch statistics",
            Self::AffineGradient(_) => "batch norm's parameter gradient",
            Self::InputGradient(_) => "batch norm gradient",
            Self::Sum => "parameter gradient",
        }
    }

    pub(crate) fn formula(self) -> Formula {
        match self {
            Self::BatchNorm(norm) => {
                let [x, scale, shift, mean, variance, count, _, gain] = numbered();
                Formula {
                    images: 1,
                    pairs: 2,
                    factors: vec![scale * norm.inverse_deviation(variance, count)],
                    results: vec![(x - mean) * gain + shift],
                    ..Formula::default()
                }
            }
            // Measured from a typical element, the squares don't cancel where the mean is large.
            Self::Moments(_) => {
                let [x, count, first, sum, squares] = numbered();
                let offset = x - first.clone();
                let mean = sum.clone() / count.clone();
                let spread = Function::Max.of([squares - sum * mean.clone(), 0.0.into()]);
                let degrees_of_freedom = Function::Max.of([count - 1.0, 1.0.into()]);
                Formula {
                    images: 1,
                    terms: vec![offset.clone(), offset.clone() * offset],
                    results: vec![first + mean, spread / degrees_of_freedom],
                    ..Formula::default()
                }
            }
            Self::AffineGradient(norm) => {
                let [x, after, mean, variance, count, _, products, sum] = numbered();
                Formula {
                    images: 2,
                    pairs: 1,
                    terms: vec![after.clone() * (x - mean), after],
                    results: vec![products * norm.inverse_deviation(variance, count), sum],
                    ..Formula::default()
                }
            }
            // Each element also moves the batch's mean and variance, and so every other result.
            Self::InputGradient(norm) if norm.in_training => {
                let [x, after, scale, _, mean, variance, of_scale, of_shift, count, _, rest @ ..] =
                    numbered::<13>();
                let [gain, through_mean, through_variance] = rest;
                let inverse = norm.inverse_deviation(variance, count.clone());
                Formula {
                    images: 2,
                    pairs: 3,
                    factors: vec![
                        scale * inverse.clone(),
                        of_shift / count.clone(),
                        of_scale * inverse / count,
                    ],
                    results: vec![(after - through_mean - (x - mean) * through_variance) * gain],
                    ..Formula::default()
                }
            }
            Self::InputGradient(norm) => {
                let [after, scale, _, _, variance, count, _, gain] = numbered();
                Formula {
                    images: 1,
                    pairs: 2,
                    factors: vec![scale * norm.inverse_deviation(variance, count)],
                    results: vec![after * gain],
                    ..Formula::default()
                }
            }
            Self::Sum => {
                let [x, _, _, sum] = numbered();
                Formula { images: 1, terms: vec![x], results: vec![sum], ..Formula::default() }
            }
        }
    }
}

fn numbered<const N: usize>() -> [Expr; N] {
    std::array::from_fn(Expr::Input)
}
