//! The papers' experiments, beside their published figures.

pub mod detector;
pub mod noise;

use serde::Serialize;

/// How much work an experiment does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    /// The same code on less data
    #[default]
    Quick,
    /// All the data
    Full,
}
