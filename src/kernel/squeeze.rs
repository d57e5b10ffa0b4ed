//! Feature squeezing: coarsening an image, so that a small attack is rounded away.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Batch, Epilogue, Kernels, Step};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::{Result, Shape};

/// A way to coarsen an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Squeezer {
    /// Round each value to this many bits, from 1 to 8.
    Bits(u8),
    /// Take the median of each 3×3 neighbourhood, where the edge repeats.
    Median,
}

impl fmt::Display for Squeezer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bits(bits) => write!(f, "{bits}-bit"),
            Self::Median => f.write_str("median"),
        }
    }
}

impl Kernels {
    /// Squeezes images. With `soft`, rounding becomes a steep sigmoid, which has a gradient.
    pub fn squeeze(
        &self,
        squeezer: Squeezer,
        soft: bool,
        shape: Shape,
        batch: Batch,
        input: &Buffer,
        output: &Buffer,
    ) -> Result<Plan> {
        let dispatch = bind("squeeze", squeezer, shape, batch, input)?
            .flag("soft", soft)
            .flag("backward", false);
        let plan =
            self.for_each_result(dispatch, batch, shape.size(), 1, &Epilogue::storing(output));
        self.checked(Step::Squeeze { shape, squeezer, soft }, plan)
    }

    /// Adds the gradient of the soft [`Kernels::squeeze`]'s input to `input_gradient`.
    pub fn squeeze_gradient(
        &self,
        squeezer: Squeezer,
        shape: Shape,
        batch: Batch,
        input: &Buffer,
        output_gradient: &Buffer,
        input_gradient: &Buffer,
    ) -> Result<Plan> {
        let dispatch = bind("squeeze gradient", squeezer, shape, batch, input)?
            .flag("soft", true)
            .flag("backward", true)
            .reads("output_gradient", output_gradient, batch.span(shape.size()));
        let plan = self.for_each_result(
            dispatch,
            batch,
            shape.size(),
            1,
            &Epilogue::adding_to(input_gradient),
        );
        self.checked(Step::SqueezeGradient(shape, squeezer), plan)
    }
}

fn bind(
    label: &str,
    squeezer: Squeezer,
    shape: Shape,
    batch: Batch,
    input: &Buffer,
) -> Result<Dispatch> {
    let steps = match squeezer {
        Squeezer::Bits(bits) => {
            ensure!((1..=8).contains(&bits), Setting, "squeezing keeps 1 to 8 bits, not {bits}");
            (1 << bits) - 1
        }
        Squeezer::Median => 0,
    };
    Ok(Dispatch::new(format!("{squeezer} {label}"), "ops/squeeze.wgsl")
        .constant("STEPS", steps)
        .constant("CHANNELS", shape.channels)
        .constant("HEIGHT", shape.height)
        .constant("ACROSS", shape.width)
        .reads("input", input, batch.span(shape.size())))
}
