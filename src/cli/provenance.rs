//! What a result says of where it came from, so that it can be matched.

use std::fmt::{self, Display};
use std::path::Path;

use gibbon::data::{Dataset, Transform};
use gibbon::gpu::Adapter;
use gibbon::model::{Model, Norm, Normalization, show_fraction};
use serde::Serialize;

const PLAIN_PIXELS: &str = "pixels in [0, 1], not normalised";

/// What every result names.
#[derive(Serialize)]
pub struct Setup {
    version: &'static str,
    pub adapter: Adapter,
    pub data: String,
    pub images: usize,
    pub preprocessing: String,
    /// The start of `preprocessing`: what reading did before the model.
    #[serde(skip)]
    resizing: String,
    pub epsilon: f32,
    norm: Norm,
    pub zeta: f32,
    pub clip: bool,
    pub seed: u64,
}

impl Setup {
    /// For images that nothing changes.
    pub fn new(adapter: &Adapter, data: String, images: usize) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        let preprocessing = PLAIN_PIXELS.to_owned();
        Self {
            version,
            adapter: adapter.clone(),
            data,
            images,
            preprocessing,
            resizing: String::new(),
            epsilon: 0.0,
            norm: Norm::Linf,
            zeta: 0.0,
            clip: true,
            seed: 0,
        }
    }

    pub fn in_norm(self, norm: Norm) -> Self {
        Self { norm, ..self }
    }

    /// With this resize and crop in front. A plain stretch is among the data's notes instead.
    pub fn after(self, transform: Option<Transform>) -> Self {
        let transform = transform.filter(|it| it.interpolation().is_some());
        let resizing = transform.map_or(String::new(), |it| format!("{it}; "));
        Self { preprocessing: format!("{resizing}{}", self.preprocessing), resizing, ..self }
    }

    /// With the preprocessing that this model does.
    pub fn through(self, model: &Model) -> Self {
        Self { preprocessing: format!("{}{}", self.resizing, preprocessing(model)), ..self }
    }

    pub fn changing(self, epsilon: f32, zeta: f32, clip: bool, seed: u64) -> Self {
        Self { epsilon, zeta, clip, seed, ..self }
    }
}

impl Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { adapter, data, images, preprocessing, epsilon, norm, zeta, seed, .. } = self;
        let clipping = if self.clip { "clipped to [0, 1]" } else { "not clipped" };
        let [epsilon, zeta] = [*epsilon, *zeta].map(show_fraction);
        writeln!(f, "Adapter  {adapter}")?;
        writeln!(f, "Data     {images} images of {data}; {preprocessing}")?;
        writeln!(f, "Changes  ε = {epsilon} in {norm}, ζ = {zeta}, {clipping}; seed {seed}")
    }
}

/// Which model a result is about.
#[derive(Serialize)]
pub struct ModelName {
    pub model: String,
    model_sha256: String,
}

impl ModelName {
    pub fn new(path: &Path, model: &Model) -> Self {
        Self { model: path.display().to_string(), model_sha256: model.fingerprint() }
    }
}

impl Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Model    {} (weights {})", self.model, &self.model_sha256[..12])
    }
}

/// A result for one image, with the picture file that it came from.
#[derive(Serialize)]
pub struct Row<T> {
    /// Its number in its source.
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(flatten)]
    pub result: T,
}

impl<T> Row<T> {
    pub fn for_each(data: &Dataset, results: Vec<T>) -> Vec<Self> {
        let row = |(image, result)| Self {
            index: data.index(image),
            file: data.file(image).map(str::to_owned),
            result,
        };
        results.into_iter().enumerate().map(row).collect()
    }

    /// The image's file, or else its number.
    pub fn name(&self) -> String {
        self.file.clone().unwrap_or_else(|| self.index.to_string())
    }
}

/// What happens to pixels before the model's weights see them.
pub fn preprocessing(model: &Model) -> String {
    let normalised = |Normalization { mean, std }| {
        format!("pixels in [0, 1], normalised by mean {} and std {}", listed(&mean), listed(&std))
    };
    let scaling = match (model.architecture().normalization(), model.normalization()) {
        (Some(layer), _) => normalised(layer),
        (None, Some(inner)) => normalised(inner) + " inside the graph",
        (None, None) if model.is_imported() => {
            "pixels in [0, 1], not normalised outside the graph".into()
        }
        (None, None) => PLAIN_PIXELS.into(),
    };
    scaling + if model.architecture().takes_bgr() { ", as BGR" } else { "" }
}

/// Numbers as a flag takes them.
pub fn listed(values: &[f32]) -> String {
    values.iter().map(|&value| show_fraction(value)).collect::<Vec<_>>().join(",")
}
