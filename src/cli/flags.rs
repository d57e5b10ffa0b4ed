//! The flags that several commands share.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::Shape;
use gibbon::bench::cache;
use gibbon::data::{Dataset, Split};
use gibbon::gpu::Gpu;
use gibbon::kernel::Kernels;

use crate::console::{Meter, Setup};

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
    /// With the variants that `gibbon tune` saved, if it has run.
    pub fn kernels(&self) -> Result<Kernels> {
        let kernels = self.untuned_kernels()?;
        Ok(kernels.with_tuning(cache::load(kernels.gpu().adapter())?))
    }

    pub fn untuned_kernels(&self) -> Result<Kernels> {
        let mut gpu = Gpu::open(self.adapter.as_deref())?;
        if let Ok(folder) = gibbon::file::cache() {
            gpu = gpu.with_pipeline_cache(&folder);
        }
        Ok(Kernels::new(self.opened.get_or_init(|| gpu)))
    }

    /// Keeps this run's compiled shaders for the next. A cache that can't be written only costs time.
    pub fn keep_shaders(&self) {
        _ = self.opened.get().map(Gpu::save_pipeline_cache);
    }
}

#[derive(Args)]
pub struct Data {
    /// mnist (downloaded once), sample (built in), a folder of IDX files, or an NPZ file
    #[arg(long, value_name = "SOURCE", default_value = "mnist")]
    pub data: PathBuf,
    /// Which part of the data (default: train for training, otherwise test)
    #[arg(long, value_enum)]
    pub split: Option<Split>,
    /// Take only the first N images
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Data {
    /// The whole split, before `--limit`.
    pub fn whole(&self, usual: Split) -> Result<Dataset> {
        Ok(Dataset::open(&self.data, self.split.unwrap_or(usual), &mut Meter::observer())?)
    }

    pub fn limited(&self, data: Dataset) -> Result<Dataset> {
        Ok(data.first(self.limit.unwrap_or(usize::MAX))?)
    }

    pub fn load(&self, usual: Split) -> Result<Dataset> {
        self.limited(self.whole(usual)?)
    }

    /// The same, for a model that takes images of this shape.
    pub fn load_for(&self, usual: Split, input: Shape) -> Result<Dataset> {
        let data = self.load(usual)?;
        Ok(data.check_shape(input).map(|()| data)?)
    }

    /// The start of a report on these images. A single file has no splits.
    pub fn setup(&self, kernels: &Kernels, usual: Split, data: &Dataset) -> Setup {
        let source = match self.data.is_file() {
            true => self.data.display().to_string(),
            false => format!("{} ({})", self.data.display(), self.split.unwrap_or(usual)),
        };
        Setup::new(kernels.gpu().adapter(), source, data.count())
    }
}
