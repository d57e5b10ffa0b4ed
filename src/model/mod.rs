//! Architectures, their weights and their files.

mod architecture;
mod description;
mod geometry;
mod norm;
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
pub use geometry::{Convolution, Pooling, Window};
pub use norm::Norm;
pub use schedule::{Moment, Schedule};
pub use training::{DEFAULT_RADIUS, Method, Training, parse_fraction};

use crate::Result;
use crate::error::ensure;

/// An architecture with its weights, on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    architecture: Architecture,
    parameters: Vec<Vec<f32>>,
    /// The settings that it was trained with, if it was.
    pub training: Option<Training>,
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
        Ok(Self { architecture, parameters, training: None })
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

    /// The ε and ζ that it trained with, or else the paper's.
    pub fn radii(&self) -> (f32, f32) {
        self.training.as_ref().map_or((DEFAULT_RADIUS, DEFAULT_RADIUS), |it| (it.epsilon, it.zeta))
    }

    /// The SHA-256 of its parameters, which ties a result to the weights that gave it.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        self.parameters
            .iter()
            .for_each(|values| hash.update(bytemuck::cast_slice::<_, u8>(values)));
        hex::encode(hash.finalize())
    }
}
