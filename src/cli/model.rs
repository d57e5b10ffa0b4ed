//! The model that a command works on: its file, and what is put in front of it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use gibbon::data::{Dataset, Preprocessing, Split};
use gibbon::evaluate::Conventions;
use gibbon::model::{Model, Normalization, OnnxOptions, parse_fraction};
use gibbon::{Error, Shape};

use crate::conventions::{Insistence, SetupCheck};
use crate::data::{Data, PreprocessingFile};
use crate::provenance::listed;

#[derive(Args)]
pub struct ModelFile {
    /// A model file: gibbon's own, or ONNX
    pub model: PathBuf,
    #[command(flatten)]
    pub scaling: Scaling,
    #[command(flatten)]
    pub reading: Reading,
}

/// The normalisation in front of a model.
#[derive(Args, Clone)]
pub struct Scaling {
    /// Subtract this from pixels in [0, 1] before the model: one value, or one for each of the
    /// model's channels
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_fraction)]
    mean: Option<Vec<f32>>,
    /// Then divide by this. A model that takes 0 to 255 needs 1/255
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_fraction)]
    std: Option<Vec<f32>>,
}

impl Scaling {
    /// The flags' values, or else the file's.
    pub fn normalization(&self, file: Option<&Preprocessing>) -> Option<Normalization> {
        let file = file.filter(|it| it.normalizes());
        let mean = self.mean.as_ref().or(file.map(|it| &it.mean));
        let std = self.std.as_ref().or(file.map(|it| &it.std));
        mean.or(std).map(|_| Normalization {
            mean: mean.cloned().unwrap_or(vec![0.0]),
            std: std.cloned().unwrap_or(vec![1.0]),
        })
    }
}

/// How else an existing model is read.
#[derive(Args, Clone)]
pub struct Reading {
    /// The model takes blue first. Pictures, reports and saved images stay RGB
    #[arg(long)]
    bgr: bool,
    #[command(flatten)]
    pub onnx: OnnxOptions,
    #[command(flatten)]
    insistence: Insistence,
}

impl Reading {
    /// Refuses these flags where there is no model to read, since they would do nothing.
    pub fn refuse_without(&self, flag: &str) -> Result<()> {
        if self.bgr || self.insistence.as_given || self.onnx != OnnxOptions::default() {
            bail!(Error::Setting(format!(
                "--bgr, --as-given, --input-layout and --output need {flag}"
            )));
        }
        Ok(())
    }
}

/// A model behind what the flags put in front of it, and the images for it.
pub struct Subject {
    pub model: Model,
    pub data: Dataset,
    conventions: Conventions,
    insistence: Insistence,
}

impl Subject {
    pub fn check(&self) -> SetupCheck<'_> {
        SetupCheck {
            data: &self.data,
            given: self.conventions.clone(),
            insistence: self.insistence,
        }
    }
}

impl ModelFile {
    pub fn open(&self, source: &Data, usual: Split) -> Result<Subject> {
        let mut loaded = None;
        let shape = || Ok(Some(loaded.insert(source.load(usual)?).shape()));
        let (model, normalization) = self.load(source.preprocessing.load()?.as_ref(), shape)?;
        let data = match loaded.filter(|_| model.class_names.is_none()) {
            Some(data) => data,
            None => source.load_for(usual, &model)?,
        };
        let conventions =
            Conventions { normalization, bgr: self.reading.bgr, ..source.conventions() };
        Ok(Subject { model, data, conventions, insistence: self.reading.insistence })
    }

    /// The model with no data. An ONNX input that leaves its shape open gets `shape`, or else the
    /// preprocessing file's.
    pub fn alone(&self, preprocessing: &PreprocessingFile, shape: Option<Shape>) -> Result<Model> {
        let file = preprocessing.load()?;
        let shape = shape.or(file.as_ref().and_then(Preprocessing::shape));
        Ok(self.load(file.as_ref(), || Ok(shape))?.0)
    }

    /// The model, and the normalisation that was added to it: the flags', or else the file's. `images`
    /// is asked for their shape if an ONNX input leaves it open.
    fn load(
        &self,
        file: Option<&Preprocessing>,
        images: impl FnOnce() -> Result<Option<Shape>>,
    ) -> Result<(Model, Option<Normalization>)> {
        let mut model = Model::load_for(&self.model, &self.reading.onnx, images)?;
        let mut added = self.scaling.normalization(file);
        if let Some(wanted @ Normalization { mean, std }) = &added {
            if model.normalization().is_some_and(|own| own.is_like(wanted)) {
                added = None;
            } else if self.reading.insistence.as_given {
                model = model.normalized_again(mean, std)?;
            } else if let (Some(own), Some(_)) = (model.normalization(), file) {
                let flags = format!("--mean {} --std {}", listed(&own.mean), listed(&own.std));
                bail!(Error::Setting(format!(
                    "the model already normalises, but not as --preprocessing says: add {flags} \
                     to keep it as it is, or --as-given to do both"
                )));
            } else {
                model = model.normalized(mean, std)?;
            }
        }
        let swaps = self.reading.bgr && !model.architecture().takes_bgr();
        Ok((if swaps { model.taking_bgr()? } else { model }, added))
    }

    /// Another model for the same images, such as a partner. The flags don't normalise it.
    pub fn companion(&self, path: &Path, model: &Model) -> Result<Model> {
        let options = OnnxOptions { output: None, ..self.reading.onnx };
        Model::load_for(path, &options, || Ok(Some(model.architecture().input())))
    }
}
