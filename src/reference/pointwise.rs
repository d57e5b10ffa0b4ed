//! Curves, constant scales and rearrangements.

use crate::model::{Affine, Curve, Rearrangement};

/// A curve's value and slope.
fn curve_at(curve: Curve, x: f64) -> (f64, f64) {
    match curve {
        Curve::LeakyRelu(_) if x > 0.0 => (x, 1.0),
        Curve::LeakyRelu(slope) => (x * f64::from(slope), slope.into()),
        Curve::Sigmoid => (1.0 / (1.0 + (-x).exp()), 0.25 / (x / 2.0).cosh().powi(2)),
        Curve::Tanh => (x.tanh(), x.cosh().powi(-2)),
    }
}

/// A curve's values.
pub fn curve(curve: Curve, input: &[f64]) -> Vec<f64> {
    input.iter().map(|&x| curve_at(curve, x).0).collect()
}

/// The gradient of a curve's input.
pub fn curve_gradient(curve: Curve, input: &[f64], output_gradient: &[f64]) -> Vec<f64> {
    input.iter().zip(output_gradient).map(|(&x, after)| after * curve_at(curve, x).1).collect()
}

/// Scaled and shifted values.
pub fn scale(affine: &Affine, input: &[f64]) -> Vec<f64> {
    let scaled = scale_gradient(affine, input).into_iter();
    scaled.zip(affine.shift.iter().cycle()).map(|(x, &shift)| x + f64::from(shift)).collect()
}

/// The gradient of a scale's input.
pub fn scale_gradient(affine: &Affine, output_gradient: &[f64]) -> Vec<f64> {
    let pairs = output_gradient.iter().zip(affine.scale.iter().cycle());
    pairs.map(|(x, &scale)| x * f64::from(scale)).collect()
}

/// Rearranged values.
pub fn rearrange(moves: &Rearrangement, input: &[f64]) -> Vec<f64> {
    let value = |source: &Option<u32>| source.map_or(moves.fill.into(), |at| input[at as usize]);
    moves.sources.iter().map(value).collect()
}

/// The gradient of a rearrangement's input.
pub fn rearrange_gradient(moves: &Rearrangement, output_gradient: &[f64]) -> Vec<f64> {
    let mut gradient = vec![0.0; moves.inputs];
    for (source, after) in moves.sources.iter().zip(output_gradient) {
        source.iter().for_each(|&source| gradient[source as usize] += after);
    }
    gradient
}
