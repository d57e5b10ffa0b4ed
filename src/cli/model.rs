//! The model that a command works on: its file, its normalisation, and what to say about both.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use gibbon::Shape;
use gibbon::data::{Dataset, Split};
use gibbon::evaluate::predict;
use gibbon::kernel::Kernels;
use gibbon::model::{Layout, Model, parse_fraction};
use gibbon::network::Network;
use gibbon::report::percent;

use crate::console::PLAIN_PIXELS;
use crate::flags::Data;

/// Below this clean accuracy, the images probably don't reach the model as it expects them.
const SUSPECT_ACCURACY: f64 = 0.8;
const CHECKED_IMAGES: usize = 500;

#[derive(Args)]
pub struct ModelFile {
    /// A model file: gibbon's own, or ONNX
    pub model: PathBuf,
    /// Subtract this from pixels in [0, 1] before the model: one value, or one for each channel
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_fraction)]
    mean: Option<Vec<f32>>,
    /// Then divide by this. A model that takes 0 to 255 needs 1/255
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_fraction)]
    std: Option<Vec<f32>>,
    /// The order of an ONNX model's input, where its graph doesn't tell
    #[arg(long, value_enum, value_name = "ORDER")]
    input_layout: Option<Layout>,
}

impl ModelFile {
    /// The model, behind any normalisation, and the images for it.
    pub fn open(&self, data: &Data, usual: Split) -> Result<(Model, Dataset)> {
        let mut loaded = None;
        let model = self.load(|| Ok(Some(loaded.insert(data.load(usual)?).shape())))?;
        let input = model.architecture().input();
        let images =
            loaded.map_or_else(|| data.load_for(usual, input, model.class_names.as_deref()), Ok)?;
        Ok((model, images))
    }

    /// The model alone. `images` is asked for their shape if an ONNX input leaves it open.
    pub fn load(&self, images: impl FnOnce() -> Result<Option<Shape>>) -> Result<Model> {
        let model = Model::load_for(&self.model, self.input_layout, images)?;
        Ok(match (self.mean.as_deref(), self.std.as_deref()) {
            (None, None) => model,
            (mean, std) => model.normalized(mean.unwrap_or(&[0.0]), std.unwrap_or(&[1.0]))?,
        })
    }

    /// Another model for the same images, such as a partner. The flags don't normalise it.
    pub fn companion(&self, path: &Path, model: &Model) -> Result<Model> {
        Model::load_for(path, self.input_layout, || Ok(Some(model.architecture().input())))
    }
}

/// What happens to pixels before the model's own layers.
pub fn preprocessing(model: &Model) -> String {
    let listed = |values: &[f32]| values.iter().map(f32::to_string).collect::<Vec<_>>().join(",");
    match model.architecture().normalization().map(|lists| lists.map(listed)) {
        Some([mean, std]) => format!("pixels in [0, 1], normalised by mean {mean} and std {std}"),
        None if model.is_imported() => "pixels in [0, 1], not normalised outside the graph".into(),
        None => PLAIN_PIXELS.into(),
    }
}

/// What to check, if the accuracy on clean images is suspiciously low.
pub fn likely_causes(clean_accuracy: f64) -> Option<String> {
    (clean_accuracy < SUSPECT_ACCURACY).then(|| {
        format!(
            "warning: only {} of the clean images are classified correctly. Likely causes:\n  \
             normalisation: the model may need --mean and --std (often 0.1307 and 0.3081 for MNIST)\n  \
             pixel range: for 0 to 255 give --std 1/255, and for -1 to 1 give --mean 0.5 --std 0.5\n  \
             channel order: images are RGB, and a model from OpenCV or Caffe takes BGR\n  \
             class order: the model may number the classes differently, which --classes sets for folders",
            percent(clean_accuracy)
        )
    })
}

/// Prints [`likely_causes`] if the images have labels, and too few of them match these classes.
pub fn warn_if_mistaken(data: &Dataset, classes: impl Iterator<Item = usize>) {
    let Ok(labels) = data.labels() else { return };
    let correct = classes.zip(labels).filter(|&(class, &label)| class == label as usize).count();
    if let Some(warning) = likely_causes(correct as f64 / labels.len() as f64) {
        eprintln!("{warning}");
    }
}

/// [`warn_if_mistaken`], from a forward pass of its own over some of the images.
pub fn check_accuracy(kernels: &Kernels, model: &Model, data: &Dataset) -> Result<()> {
    let sample = data.select((0..data.count()).step_by(data.count().div_ceil(CHECKED_IMAGES)))?;
    let network = Network::new(kernels, model)?;
    let predictions = predict(&network, &sample, None, &mut |_| {})?;
    warn_if_mistaken(&sample, predictions.iter().map(|it| it.class));
    Ok(())
}
