//! `gibbon reproduce`

mod detector;
mod noise;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use gibbon::Error;
use gibbon::data::{Dataset, Split, has_splits, is_path};
use gibbon::evaluate::Subset;
use gibbon::reproduce::Scale;

use crate::console::Meter;
use crate::flags::Seed;
use crate::global::Global;
use crate::outputs::Outputs;

#[derive(Subcommand)]
pub enum Reproduce {
    /// Senzaki, Ohata and Matsuura's side effect of adversarial training, and its cure
    Noise(noise::Noise),
    /// Nakajima's two-model detector
    Detector(Common),
}

/// The flags of both.
#[derive(Args)]
pub struct Common {
    /// The folder for the page and the JSON
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How much work to do
    #[arg(long, value_enum, default_value_t)]
    scale: Scale,
    /// mnist (downloaded once), sample (built in), or other data with a training and a test split
    #[arg(long, value_name = "SOURCE", default_value = "mnist")]
    data: PathBuf,
    /// Take only the first N images of each split, or from data that is grouped by class, N evenly
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    seed: Seed,
}

impl Reproduce {
    pub fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Noise(noise) => noise.run(global),
            Self::Detector(common) => detector::run(common, global),
        }
    }
}

impl Common {
    /// The guard for its outputs.
    fn outputs(&self) -> Outputs {
        Outputs::apart_from(Some(&*self.data).filter(|it| is_path(it)))
    }

    /// The training and the test images.
    fn splits(&self, subset: Subset) -> Result<(Dataset, Dataset)> {
        let open = |split| {
            let whole = Dataset::open(&self.data, split, &mut Meter::observer())?;
            subset.limit(whole, self.limit.unwrap_or(usize::MAX))
        };
        let splits = (open(Split::Train)?, open(Split::Test)?);
        if !has_splits(&self.data) {
            bail!(Error::Setting(
                "this needs a training and a test split, and this data has none".into()
            ));
        }
        Ok(splits)
    }
}
