//! The flags of every command: the adapter, and the form of the result.

use std::cell::OnceCell;
use std::fmt::Display;

use anyhow::Result;
use clap::Args;
use gibbon::bench::cache;
use gibbon::gpu::Gpu;
use gibbon::kernel::Kernels;
use serde::Serialize;

use crate::console::{note, print_text};

#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Global {
    /// The GPU to use: its number in `gibbon adapters`, or part of its name
    #[arg(long, global = true, env = "GIBBON_ADAPTER")]
    pub adapter: Option<String>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    opened: OnceCell<Gpu>,
}

impl Global {
    /// Prints a result as JSON or as text.
    pub fn print(&self, result: &(impl Serialize + Display)) -> Result<()> {
        print_text(&if self.json {
            serde_json::to_string_pretty(result)?
        } else {
            result.to_string()
        })
    }

    /// With the variants that `gibbon tune` saved, if it has run.
    pub fn kernels(&self) -> Result<Kernels> {
        let kernels = self.untuned_kernels()?;
        Ok(kernels.with_tuning(cache::load(kernels.gpu().adapter())?))
    }

    pub fn untuned_kernels(&self) -> Result<Kernels> {
        let mut gpu = Gpu::open(self.adapter.as_deref())?;
        if let Ok(folder) = gibbon::file::cache() {
            gpu = gpu.with_pipeline_cache(&folder).with_check_cache(&folder);
        }
        gpu.adapter().advice().into_iter().for_each(|advice| note(format!("note: {advice}")));
        Ok(Kernels::new(self.opened.get_or_init(|| gpu)))
    }

    /// Keeps this run's compiled and checked shaders for the next. A cache that can't be written only costs time.
    pub fn keep_shaders(&self) {
        _ = self.opened.get().map(|gpu| [gpu.save_pipeline_cache(), gpu.save_check_cache()]);
    }
}
