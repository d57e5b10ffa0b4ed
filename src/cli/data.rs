//! The flags that say which images a command reads, and how.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use gibbon::Shape;
use gibbon::data::{
    Dataset, Options, Preprocessing, Split, has_splits, is_path, is_picture_folder,
};
use gibbon::detect::Detector;
use gibbon::evaluate::{Conventions, Subset};
use gibbon::kernel::Kernels;
use gibbon::model::Model;

use crate::console::{Meter, note};
use crate::provenance::Setup;

/// The line that shows how classes are numbered stops after this many.
const LISTED_CLASSES: usize = 12;
/// Training keeps pictures on disk if they take more bytes than this.
const MOST_IN_MEMORY: u64 = 1 << 30;

#[derive(Args, Clone)]
pub struct Data {
    /// mnist, fashion-mnist or cifar-10 (downloaded once), sample (built in), an NPZ, NPY, CSV or picture
    /// file, or a folder of pictures, IDX files or CIFAR-10 batches
    #[arg(long, value_name = "SOURCE", default_value = "mnist")]
    pub data: PathBuf,
    /// Which part of the data (default: train for training, otherwise test)
    #[arg(long, value_enum)]
    pub split: Option<Split>,
    #[command(flatten)]
    reading: Options,
    #[command(flatten)]
    pub preprocessing: PreprocessingFile,
    /// How `--limit` treats data that is grouped by class.
    #[arg(skip = Subset::Drawn)]
    subset: Subset,
}

#[derive(Args, Clone)]
pub struct PreprocessingFile {
    /// Take the size, crop, filter, mean and deviation from timm's config.json, or from a Hugging
    /// Face preprocessor_config.json. Other flags beat it
    #[arg(long = "preprocessing", id = "preprocessing", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl PreprocessingFile {
    pub fn load(&self) -> Result<Option<Preprocessing>> {
        Ok(self.path.as_ref().map(Preprocessing::load).transpose()?)
    }
}

impl Data {
    pub fn limit(&self) -> Option<usize> {
        self.reading.limit
    }

    /// Every file and folder that is read.
    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        let Options { classes, labels, .. } = &self.reading;
        let source = Some(&self.data).filter(|it| is_path(it));
        [source, classes.as_ref(), labels.as_ref(), self.preprocessing.path.as_ref()]
            .into_iter()
            .flatten()
            .map(PathBuf::as_path)
    }

    /// How labels become classes.
    pub fn conventions(&self) -> Conventions {
        let Options { class_order, first_class, .. } = self.reading;
        Conventions { class_order, first_class, ..Conventions::default() }
    }

    /// The test split of this source or of another, read in the same way.
    pub fn for_grading(&self, other: Option<&Path>, limit: Option<usize>) -> Self {
        let data = other.unwrap_or(&self.data).to_owned();
        let reading = Options { limit, ..self.reading.clone() };
        Self { data, split: None, reading, ..self.clone() }
    }

    /// For training, which can read its pictures as it goes.
    pub fn streamed(&self) -> Self {
        let reading = Options { most_in_memory: Some(MOST_IN_MEMORY), ..self.reading.clone() };
        Self { reading, ..self.clone() }
    }

    /// For carrying on stored work, which keeps the images that it began with.
    pub fn with_subset(&self, subset: Subset) -> Self {
        Self { subset, ..self.clone() }
    }

    pub fn load(&self, usual: Split) -> Result<Dataset> {
        self.open(usual, None, None)
    }

    /// The images as this model takes them, with its numbers for the classes that it names.
    pub fn load_for(&self, usual: Split, model: &Model) -> Result<Dataset> {
        self.open(usual, Some(model.architecture().input()), model.class_names.as_deref())
    }

    /// The images for a detector's model, resized and cropped like those that it was fitted on.
    pub fn load_for_detector(&self, detector: &Detector) -> Result<Dataset> {
        let reading = Options { model_transform: detector.transform, ..self.reading.clone() };
        Self { reading, ..self.clone() }.load_for(Split::Test, &detector.model)
    }

    /// The start of a report on these images, with what reading did to them.
    pub fn setup(&self, kernels: &Kernels, usual: Split, data: &Dataset) -> Setup {
        let split = has_splits(&self.data).then(|| self.split.unwrap_or(usual).to_string());
        let remarks: Vec<_> = split.iter().chain(data.notes()).map(String::as_str).collect();
        let source = match remarks.is_empty() {
            true => self.data.display().to_string(),
            false => format!("{} ({})", self.data.display(), remarks.join(", ")),
        };
        Setup::new(kernels.gpu().adapter(), source, data.count()).after(data.transform())
    }

    /// The images for a model with this input and these names of classes, where they are known.
    pub fn open(
        &self,
        usual: Split,
        model_input: Option<Shape>,
        classes: Option<&[String]>,
    ) -> Result<Dataset> {
        let mut options = Options {
            model_input,
            model_classes: classes.map(Vec::from),
            preprocessing: self.preprocessing.load()?,
            ..self.reading.clone()
        };
        // Class folders have always been drawn evenly.
        let has_class_folders = is_picture_folder(&self.data) && options.labels.is_none();
        let first = options.limit.take_if(|_| self.subset == Subset::First && !has_class_folders);
        let split = self.split.unwrap_or(usual);
        let data = Dataset::open_with(&self.data, split, &options, &mut Meter::observer())?;
        data.class_names().into_iter().for_each(note_classes);
        Ok(data.first(first.unwrap_or(usize::MAX))?)
    }
}

fn note_classes(names: &[String]) {
    let pairs = names
        .iter()
        .enumerate()
        .take(LISTED_CLASSES)
        .map(|(class, name)| format!("{class} = {name}"));
    let rest = (names.len() > LISTED_CLASSES)
        .then(|| format!("and {} more", names.len() - LISTED_CLASSES));
    note(format!("Classes: {}", pairs.chain(rest).collect::<Vec<_>>().join(", ")));
}
