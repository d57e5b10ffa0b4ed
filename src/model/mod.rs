//! Architectures, their weights and their files.

mod architecture;
mod description;
mod geometry;
mod kind;
mod norm;
mod onnx;
mod operations;
mod schedule;
mod storage;
mod training;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};
use sha2::{Digest, Sha256};

pub use architecture::{Architecture, Layer, Operation};
pub use description::Description;
use description::Initialization;
pub use geometry::{Averaging, Convolution, Pooling, Window};
use kind::Kind;
pub use norm::Norm;
pub use onnx::Layout;
pub use operations::{Affine, Curve, Rearrangement};
pub use schedule::{Moment, Schedule};
pub use training::{DEFAULT_RADIUS, Method, Training, parse_fraction};

use crate::error::ensure;
use crate::{Error, Result};

/// An architecture with its weights, on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    architecture: Architecture,
    parameters: Vec<Vec<f32>>,
    imported: bool,
    /// The settings that it was trained with, if it was.
    pub training: Option<Training>,
    /// The names of its classes, if its training data had any.
    pub class_names: Option<Vec<String>>,
}

impl Model {
    /// A model with one parameter matrix, laid out as [`Convolution`] says, for each of
    /// [`Architecture::weighted`].
    pub fn new(architecture: Architecture, parameters: Vec<Vec<f32>>) -> Result<Self> {
        let needed: Vec<_> = architecture.weighted().map(|(_, c)| c.parameter_count()).collect();
        let given: Vec<_> = parameters.iter().map(Vec::len).collect();
        ensure!(
            given == needed,
            Mismatch,
            "the layers need {needed:?} parameters, but got {given:?}"
        );
        for ((layer, _), values) in architecture.weighted().zip(&parameters) {
            let finite = values.iter().all(|value| value.is_finite());
            ensure!(finite, NotFinite, "the weights of {} hold NaN or infinity", layer.name);
        }
        Ok(Self { architecture, parameters, imported: false, training: None, class_names: None })
    }

    /// An untrained model, drawn as its description says.
    pub fn initial(architecture: &Architecture, seed: u64) -> Self {
        let mut normal = StandardNormal.sample_iter(ChaCha8Rng::seed_from_u64(seed));
        let parameters = architecture.weighted().map(|(_, geometry)| {
            let (deviation, cut, bias) = match architecture.description().initialization {
                Initialization::Tutorial => (0.1, 2.0, 0.1),
                Initialization::FanIn => {
                    ((2.0 / geometry.weight_rows() as f32).sqrt(), f32::MAX, 0.0)
                }
            };
            let draws = normal.by_ref().filter(|draw: &f32| draw.abs() <= cut);
            let weights = draws.take(geometry.weight_rows() * geometry.out_channels);
            let mut values: Vec<_> = weights.map(|draw| deviation * draw).collect();
            values.resize(geometry.parameter_count(), bias);
            values
        });
        Self {
            architecture: architecture.clone(),
            parameters: parameters.collect(),
            imported: false,
            class_names: None,
            training: None,
        }
    }

    /// Its layers and shapes.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// Its parameters, as [`Model::new`] takes them.
    pub fn parameters(&self) -> &[Vec<f32>] {
        &self.parameters
    }

    /// Whether it came from an ONNX file.
    pub fn is_imported(&self) -> bool {
        self.imported
    }

    /// The same model behind (x − mean) / std. Each has one value, or one for each channel.
    /// Images, ε and ζ stay in [0, 1] units.
    pub fn normalized(self, mean: &[f32], std: &[f32]) -> Result<Self> {
        let (input, classes) = (self.architecture.input(), self.architecture.classes());
        if let Some([mean, std]) = self.architecture.normalization() {
            let cause = format!("the model already normalises by mean {mean:?} and std {std:?}");
            return Err(Error::Setting(cause));
        }
        kind::per_channel(std, mean, input)?;
        let layer = Kind::Normalize { mean: mean.into(), std: std.into() };
        let description = self.architecture.description().clone().with_first("normalize", layer);
        Ok(Self { architecture: Architecture::new(&description, input, classes)?, ..self })
    }

    /// The ε and ζ that it trained with, or else the paper's.
    pub fn radii(&self) -> (f32, f32) {
        self.training.as_ref().map_or((DEFAULT_RADIUS, DEFAULT_RADIUS), |it| (it.epsilon, it.zeta))
    }

    /// The ε that is `stated`, or else its own. An imported model has none.
    pub fn epsilon_or(&self, stated: Option<f32>) -> Result<f32> {
        let unknown =
            "an imported model doesn't say which ε suits it: give --epsilon, such as 0.1 or 8/255";
        ensure!(stated.is_some() || !self.imported, Setting, "{unknown}");
        Ok(stated.unwrap_or(self.radii().0))
    }

    /// The SHA-256 of its parameters and constant scales, which ties a result to the weights that gave it.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        let scales = self.architecture.layers().iter().flat_map(|layer| match &layer.operation {
            Operation::Scale(affine) => vec![&affine.scale, &affine.shift],
            _ => Vec::new(),
        });
        for values in self.parameters.iter().chain(scales) {
            hash.update(bytemuck::cast_slice::<_, u8>(values));
        }
        hex::encode(hash.finalize())
    }
}
