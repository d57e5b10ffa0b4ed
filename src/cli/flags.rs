//! Single flags that several commands take.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

#[derive(Args, Clone, Copy)]
pub struct Seed {
    /// Decides every random number, and is recorded with the result
    #[arg(long = "seed", id = "seed", value_name = "SEED", default_value_t = 0)]
    pub value: u64,
}

#[derive(Args, Clone, Copy)]
pub struct BatchSize {
    /// The most images at a time (default: what suits the adapter)
    #[arg(long = "batch-size", id = "batch_size", value_name = "N")]
    pub most: Option<usize>,
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
