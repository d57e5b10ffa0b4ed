//! The flags that several commands share.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use gibbon::Shape;
use gibbon::bench::cache;
use gibbon::data::{Dataset, Options, Split, has_splits};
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

#[derive(Args, Clone)]
pub struct Data {
    /// mnist or fashion-mnist (downloaded once), sample (built in), an NPZ, NPY, CSV, PNG or JPEG
    /// file, or a folder of pictures, IDX files or CIFAR-10 batches
    #[arg(long, value_name = "SOURCE", default_value = "mnist")]
    pub data: PathBuf,
    /// Which part of the data (default: train for training, otherwise test)
    #[arg(long, value_enum)]
    pub split: Option<Split>,
    /// Take only the first N images; from class folders, evenly
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    reading: Options,
}

impl Data {
    /// The split before `--limit`, with all its classes. Only pictures past the limit are left
    /// out, because decoding them is slow.
    pub fn whole(&self, usual: Split) -> Result<Dataset> {
        self.open(usual, None, None)
    }

    /// The test split of this source or of another, read in the same way.
    pub fn for_grading(&self, other: Option<&Path>, limit: Option<usize>) -> Self {
        Self { data: other.unwrap_or(&self.data).to_owned(), split: None, limit, ..self.clone() }
    }

    pub fn limited(&self, data: Dataset) -> Result<Dataset> {
        Ok(data.first(self.limit.unwrap_or(usize::MAX))?)
    }

    pub fn load(&self, usual: Split) -> Result<Dataset> {
        self.limited(self.whole(usual)?)
    }

    /// The same, for a model that takes images of this shape, and may name its classes.
    pub fn load_for(
        &self,
        usual: Split,
        input: Shape,
        classes: Option<&[String]>,
    ) -> Result<Dataset> {
        self.limited(self.open(usual, Some(input), classes)?)
    }

    /// The start of a report on these images, with what reading did to them.
    pub fn setup(&self, kernels: &Kernels, usual: Split, data: &Dataset) -> Setup {
        let split = has_splits(&self.data).then(|| self.split.unwrap_or(usual).to_string());
        let remarks: Vec<_> = split.iter().chain(data.notes()).map(String::as_str).collect();
        let source = match remarks.is_empty() {
            true => self.data.display().to_string(),
            false => format!("{} ({})", self.data.display(), remarks.join(", ")),
        };
        Setup::new(kernels.gpu().adapter(), source, data.count())
    }

    fn open(
        &self,
        usual: Split,
        model_input: Option<Shape>,
        classes: Option<&[String]>,
    ) -> Result<Dataset> {
        let options = Options {
            model_input,
            model_classes: classes.map(Vec::from),
            most_pictures: self.limit,
            ..self.reading.clone()
        };
        let split = self.split.unwrap_or(usual);
        let data = Dataset::open_with(&self.data, split, &options, &mut Meter::observer())?;
        if let Some(names) = data.class_names() {
            let pairs = names.iter().enumerate().map(|(class, name)| format!("{class} = {name}"));
            eprintln!("Classes: {}", pairs.collect::<Vec<_>>().join(", "));
        }
        Ok(data)
    }
}
