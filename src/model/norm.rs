//! How the size of a change is measured.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::{ensure, ensure_fraction};

/// How the size of a change to an image is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Norm {
    /// The largest change to any value
    #[default]
    #[cfg_attr(feature = "cli", value(alias = "inf", alias = "Linf"))]
    Linf,
    /// The Euclidean distance
    #[cfg_attr(feature = "cli", value(alias = "2", alias = "L2"))]
    L2,
}

impl Norm {
    /// Refuses a budget or a step that makes no sense in this norm.
    pub(crate) fn check_length(self, name: &str, length: f32) -> Result<()> {
        if self == Self::Linf {
            return ensure_fraction(name, length);
        }
        ensure!(
            (0.0..=1e4).contains(&length),
            Setting,
            "{name} must lie in [0, 10000], but is {length}"
        );
        Ok(())
    }
}

impl fmt::Display for Norm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Linf { "L∞" } else { "L2" })
    }
}
