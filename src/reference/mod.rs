//! The mathematics in plain `f64` loops, with the kernels' layouts.
//! The self-check, the tests, `verify` and `bench` compare the device with it.

mod graph;
mod lbfgs;
mod network;
mod search;
mod square;
mod squeeze;
mod steps;
mod training;
mod update;

pub use graph::{Dropping, Evaluation};
pub(crate) use lbfgs::Lbfgs;
pub use network::{Backward, Net};
pub(crate) use search::{Apgd, Budget, CarliniWagner, DeepFool, Jsma, Search, Strategy, Turn};
pub(crate) use square::Square;
pub use squeeze::{Squeezed, squeeze, squeeze_gradient};
pub use steps::{
    Ball, cross_entropy, divergence, dropout_factors, log_odds, margin, random, ratio,
    smoothed_cross_entropy,
};
pub use update::{Optimizing, augmented, average};

use crate::graph::compute::add_to;
pub use crate::graph::compute::moves::{gather, scatter_add};
pub use crate::graph::compute::windows::{
    average_pool, average_pool_gradient, convolve, input_gradient, max_pool, max_pool_gradient,
    weight_gradient,
};

/// `f32` values as `f64`.
pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// The largest difference, as a share of the largest expected value. A NaN, or a difference in
/// length, makes it infinite.
pub fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    let largest = |values: &mut dyn Iterator<Item = f64>| {
        values.fold(
            0.0,
            |largest: f64, value| {
                if value.is_nan() { f64::INFINITY } else { largest.max(value.abs()) }
            },
        )
    };
    let difference =
        largest(&mut found.iter().zip(expected).map(|(found, expected)| found - expected));
    if found.len() != expected.len() || difference.is_infinite() {
        return f64::INFINITY;
    }
    difference / largest(&mut expected.iter().copied()).max(f64::MIN_POSITIVE)
}

/// The L2 distance, as a share of the expected values' length. It is NaN if any value is.
pub fn distance(found: &[f64], expected: &[f64]) -> f64 {
    // `f32` holds nothing much smaller.
    const TINY: f64 = 1e-30;
    let squared: f64 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    squared.sqrt() / (expected.iter().map(|value| value * value).sum::<f64>().sqrt() + TINY)
}

#[cfg(test)]
mod tests {
    use super::relative_error;

    #[test]
    fn nan_and_missing_values_never_pass() {
        assert_eq!(relative_error(&[1.0, 4.5], &[1.0, 4.0]), 0.125);
        assert_eq!(relative_error(&[f64::NAN, 4.0], &[1.0, 4.0]), f64::INFINITY);
        assert_eq!(relative_error(&[1.0, 4.0], &[f64::NAN, 4.0]), f64::INFINITY);
        assert_eq!(relative_error(&[1.0], &[1.0, 4.0]), f64::INFINITY);
    }
}
