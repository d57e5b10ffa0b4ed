//! Feature squeezing.

use crate::Shape;
use crate::kernel::Squeezer;

const SHARPNESS: f64 = 12.0;

/// One squeezed value, with where it came from.
#[derive(Clone, Copy, Debug)]
pub struct Squeezed {
    /// The result.
    pub value: f64,
    source: usize,
    slope: f64,
}

/// Squeezes one image. With `soft`, rounding is a sigmoid.
pub fn squeeze(squeezer: Squeezer, soft: bool, shape: Shape, image: &[f64]) -> Vec<Squeezed> {
    let squeezed = |element: usize| match squeezer {
        Squeezer::Bits(bits) => {
            let steps = f64::from((1u32 << bits) - 1);
            let scaled = image[element].clamp(0.0, 1.0) * steps;
            let rise = 1.0 / (1.0 + (SHARPNESS * (0.5 - scaled.fract())).exp());
            let value = if soft { scaled.floor() + rise } else { scaled.round() } / steps;
            Squeezed { value, source: element, slope: SHARPNESS * rise * (1.0 - rise) }
        }
        Squeezer::Median => {
            let pixel = element / shape.channels;
            let channel = element % shape.channels;
            let near = |centre: usize, tap: usize, side: usize| (centre + tap).clamp(1, side) - 1;
            let neighbour = |tap: usize| {
                let row = near(pixel / shape.width, tap / 3, shape.height);
                (row * shape.width + near(pixel % shape.width, tap % 3, shape.width))
                    * shape.channels
                    + channel
            };
            let mut sources: Vec<_> = (0..9).map(neighbour).collect();
            sources.sort_by(|&a, &b| image[a].total_cmp(&image[b]));
            Squeezed { value: image[sources[4]], source: sources[4], slope: 1.0 }
        }
    };
    (0..shape.size()).map(squeezed).collect()
}

/// The gradient of the soft [`squeeze`]'s input.
pub fn squeeze_gradient(
    squeezer: Squeezer,
    shape: Shape,
    image: &[f64],
    output_gradient: &[f64],
) -> Vec<f64> {
    let mut gradient = vec![0.0; shape.size()];
    for (Squeezed { source, slope, .. }, after) in
        squeeze(squeezer, true, shape, image).into_iter().zip(output_gradient)
    {
        gradient[source] += slope * after;
    }
    gradient
}
