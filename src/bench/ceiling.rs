//! The most that an adapter can do, as measured, to hold a profile against.

use std::time::Duration;

use serde::Serialize;

use crate::Result;
use crate::gpu::{Dispatch, DispatchTime, Plan};
use crate::kernel::{Batch, Kernels, Output};
use crate::model::Convolution;

const CHAINS: usize = 6;
const UNROLLED: usize = 8;
const TURNS: usize = 128;

/// An adapter's measured limits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ceiling {
    /// The faster of multiply-adds on registers and a large matrix product.
    pub gflops: f64,
    /// A copy by a shader, counting the bytes read and the bytes written.
    pub gigabytes_per_second: f64,
}

/// Chains of multiply-adds on registers.
pub(super) fn multiply_adds(kernels: &Kernels, invocations: usize) -> Result<Plan> {
    let chains = Dispatch::new("ceiling", "ops/ceiling.wgsl")
        .constant("CHAINS", CHAINS)
        .constant("UNROLLED", UNROLLED)
        .count("turns", TURNS)
        .number("factor", 0.999)
        .number("addend", 0.1)
        .writes("output", &kernels.gpu().zeros(invocations)?, invocations)
        .flops((invocations * CHAINS * UNROLLED * TURNS * 8) as u64);
    kernels.for_each(chains, Batch::of(invocations), 1, 1)
}

impl Ceiling {
    /// Measures each limit for about `budget`.
    pub fn measure(kernels: &Kernels, budget: Duration) -> Result<Self> {
        let gpu = kernels.gpu();
        let side = if gpu.adapter().software { 1024 } else { 4096 };
        let values: Vec<_> = (0..side * side).map(|index| (index % 251) as f32 / 251.0).collect();
        let input = gpu.upload(&values)?;
        let output = Output::plain(&gpu.zeros(values.len())?);

        let plans = [
            multiply_adds(kernels, side * side / 32)?,
            kernels.convolve(
                &Convolution::matmul(side, side),
                Batch::of(side),
                &input,
                &input,
                &output,
            )?,
        ];
        let rates = plans.iter().map(|plan| Ok(plan.flops() as f64 / plan.time(budget)? / 1e9));
        let gflops = rates.collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max);
        let copy = kernels.map(side, Batch::of(side), &input, &output)?;
        Ok(Self {
            gflops,
            gigabytes_per_second: 8.0 * values.len() as f64 / copy.time(budget)? / 1e9,
        })
    }

    /// How near a dispatch comes to the limit that holds it back more: the arithmetic's or the memory's.
    /// A product that skips zeros, or data that stays in a cache, can pass 1.
    pub fn share(&self, dispatch: &DispatchTime) -> f64 {
        let least = (dispatch.flops as f64 / self.gflops)
            .max(dispatch.bytes as f64 / self.gigabytes_per_second);
        least / 1e9 / dispatch.seconds
    }
}
