//! The flags that `eval` and `attack` share: what the attacker has, and how hard it tries.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::kernel::Precision;
use gibbon::model::{Model, Norm, parse_fraction};

use crate::flags::{BatchSize, Seed};

#[derive(Args)]
#[command(next_help_heading = "Attacks")]
pub struct Threat {
    /// How far an attack may move an image, as in 0.25 or 8/255 (default: as the model trained)
    #[arg(long, value_parser = parse_fraction)]
    pub epsilon: Option<f32>,
    /// What epsilon is measured in (default: as the model trained, or linf)
    #[arg(long, value_enum)]
    pub norm: Option<Norm>,
    /// Let changed images leave the range 0 to 1
    #[arg(long)]
    pub no_clip: bool,
    /// The steps of an iterative attack (default: the attack's own; auto keeps AutoAttack's)
    #[arg(long)]
    pub steps: Option<usize>,
    /// The size of bim's and pgd's steps (default: 2.5 × epsilon / steps)
    #[arg(long, value_parser = parse_fraction)]
    pub step_size: Option<f32>,
    /// The starts of a random attack. An image must survive them all
    #[arg(long, default_value_t = 1)]
    pub restarts: usize,
    /// Make the images on this other model: a transfer attack. --mean, --std and --bgr don't apply to it
    #[arg(long, value_name = "MODEL")]
    pub source: Option<PathBuf>,
    #[command(flatten)]
    pub seed: Seed,
    #[command(flatten)]
    pub batch_size: BatchSize,
    /// The arithmetic of a search within a budget. Verdicts are always f32
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
}

impl Threat {
    /// The budget: from the flags, or else as the model trained.
    pub fn budget(&self, model: &Model) -> Result<(Norm, f32)> {
        let norm = self.norm.or(model.budget().map(|it| it.norm)).unwrap_or(Norm::Linf);
        Ok((norm, model.epsilon_or(norm, self.epsilon)?))
    }
}
