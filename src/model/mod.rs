//! Architectures, their weights and their files.

mod architecture;
mod blocks;
mod description;
mod entry;
mod head;
mod import;
mod kind;
mod length;
mod norm;
mod onnx;
mod recipe;
mod resnets;
mod schedule;
mod storage;
mod tail;
mod training;
mod windows;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};
use sha2::{Digest, Sha256};

pub use architecture::{Architecture, Layer};
pub use description::Description;
use description::Initialization;
use import::Import;
pub use import::{Budget, Normalization, OnnxOptions};
use kind::Kind;
pub use length::{parse_fraction, show_fraction};
pub use norm::Norm;
pub use onnx::is_export;
pub use recipe::{Augment, Decay, Optimizer};
pub use schedule::{Hyperparameters, Schedule};
pub use training::{DEFAULT_RADIUS, Method, Training};

use crate::error::ensure;
pub use crate::graph::{Averaging, Convolution, Pooling, Window};
use crate::graph::{Block, Op, Parameter, Role};
use crate::{Error, Result};

/// An architecture with its weights, on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    architecture: Architecture,
    parameters: Vec<Vec<f32>>,
    import: Option<Import>,
    source: onnx::Kept,
    /// What `train` needs to tell that this is a finished run's result, and to repeat its report.
    pub(crate) run: Option<serde_json::Value>,
    /// The settings that it was trained with, if it was.
    pub training: Option<Training>,
    /// The names of its classes, if its training data had any.
    pub class_names: Option<Vec<String>>,
}

impl Model {
    /// A model with these values for each [`Block`] of the architecture's graph: for each convolution
    /// and dense layer, a matrix laid out as [`Convolution`] says.
    pub fn new(architecture: Architecture, parameters: Vec<Vec<f32>>) -> Result<Self> {
        let blocks = architecture.graph().blocks();
        let needed: Vec<_> = blocks.iter().map(Block::size).collect();
        let given: Vec<_> = parameters.iter().map(Vec::len).collect();
        ensure!(
            given == needed,
            Mismatch,
            "the layers need {needed:?} parameters, but got {given:?}"
        );
        for (block, values) in blocks.iter().zip(&parameters) {
            let finite = values.iter().all(|value| value.is_finite());
            ensure!(finite, NotFinite, "the weights of {} hold NaN or infinity", block.layer);
        }
        Ok(Self::unchecked(architecture, parameters))
    }

    fn unchecked(architecture: Architecture, parameters: Vec<Vec<f32>>) -> Self {
        Self {
            architecture,
            parameters,
            import: None,
            source: onnx::Kept::default(),
            run: None,
            training: None,
            class_names: None,
        }
    }

    /// An untrained model, drawn as its description says.
    pub fn initial(architecture: &Architecture, seed: u64) -> Self {
        let mut normal = StandardNormal.sample_iter(ChaCha8Rng::seed_from_u64(seed));
        let mut draw = |parameter: &Parameter| {
            let (deviation, cut, bias) = match architecture.description().initialization {
                Initialization::Tutorial => (0.1, 2.0, 0.1),
                Initialization::FanIn => ((2.0 / parameter.fan_in() as f32).sqrt(), f32::MAX, 0.0),
            };
            let draws = normal.by_ref().filter(|draw: &f32| draw.abs() <= cut);
            match parameter.role {
                Role::Weight => draws.take(parameter.size()).map(|draw| deviation * draw).collect(),
                Role::Bias => vec![bias; parameter.size()],
                Role::Scale | Role::Variance => vec![1.0; parameter.size()],
                Role::Mean => vec![0.0; parameter.size()],
            }
        };
        let blocks = architecture.graph().blocks().iter();
        let parameters =
            blocks.map(|block| Vec::from_iter(block.parameters.iter().map(&mut draw)).concat());
        Self::unchecked(architecture.clone(), parameters.collect())
    }

    /// A model whose every parameter has the values that `read` gives for it, in a file's layout.
    fn from_named<E: From<Error>>(
        architecture: Architecture,
        mut read: impl FnMut(&Parameter) -> Result<Vec<f32>, E>,
    ) -> Result<Self, E> {
        let mut blocks = Vec::new();
        for block in architecture.graph().blocks() {
            let parts = block.parameters.iter().map(|it| Ok(it.for_block(&read(it)?)));
            blocks.push(parts.collect::<Result<Vec<_>, E>>()?.concat());
        }
        Ok(Self::new(architecture, blocks)?)
    }

    /// Each parameter, with its values as its files lay them out.
    pub fn named_parameters(&self) -> impl Iterator<Item = (&Parameter, Vec<f32>)> {
        let blocks = self.architecture.graph().blocks().iter().zip(&self.parameters);
        blocks
            .flat_map(|(block, values)| block.split(values))
            .map(|(it, values)| (it, it.for_file(values)))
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
        self.import.is_some()
    }

    /// Whether it was imported with the names and shapes of a PyTorch module's parameters, as far as
    /// names tell. `load_state_dict` then takes the tensors of its safetensors file.
    pub fn has_pytorch_names(&self) -> bool {
        self.import.as_ref().is_some_and(|it| it.buffers.is_some())
    }

    /// Whether [`Model::save`] can put its weights, once trained, into the ONNX file that it came from.
    pub fn fits_its_onnx_file(&self) -> bool {
        self.source().is_some_and(|source| source.with_weights_of(self).is_ok())
    }

    fn source(&self) -> Option<&onnx::Source> {
        self.source.0.as_deref()
    }

    /// Takes over what the model that it was fine-tuned from knows of its file and its classes.
    pub(crate) fn descend_from(&mut self, original: &Self) {
        self.import.clone_from(&original.import);
        self.source.clone_from(&original.source);
        self.class_names = self.class_names.take().or_else(|| original.class_names.clone());
    }

    /// An imported model behind these layers, in place of any that it has.
    fn with_front(self, front: Description) -> Result<Self> {
        let weights = Self::new(self.architecture.with_description(front)?, self.parameters)?;
        Ok(Self { architecture: weights.architecture, parameters: weights.parameters, ..self })
    }

    /// The scores in its export: one for each class, or one for both if its file had only one.
    pub fn outputs(&self) -> usize {
        let has_one_score = self.import.as_ref().is_some_and(|it| it.tail.has_one_score());
        if has_one_score { 1 } else { self.architecture.classes() }
    }

    /// The ONNX operators that its file had after the logits, and that its export gets back.
    pub fn tail(&self) -> Vec<&str> {
        self.import.iter().flat_map(|it| &it.tail.0).map(|step| &*step.operator).collect()
    }

    /// How it normalises pixels, whether in a layer of its own or inside an imported graph.
    pub fn normalization(&self) -> Option<Normalization> {
        let in_graph = || self.import.as_ref()?.normalization.clone();
        self.architecture.normalization().or_else(in_graph)
    }

    /// This model behind (x − mean) / std. Each has one value, or one for each channel.
    /// Images, ε and ζ stay in [0, 1] units. A model that already does this stays as it is, and one
    /// that normalises in another way is refused.
    pub fn normalized(self, mean: &[f32], std: &[f32]) -> Result<Self> {
        match self.normalization() {
            None => self.normalized_again(mean, std),
            Some(own) if own.is_like(&Normalization { mean: mean.into(), std: std.into() }) => {
                Ok(self)
            }
            Some(Normalization { mean, std }) => Err(Error::Setting(format!(
                "the model already normalises by mean {mean:?} and std {std:?}: leave out `Model::normalized`"
            ))),
        }
    }

    /// Like [`Model::normalized`], whatever the model already does.
    pub fn normalized_again(self, mean: &[f32], std: &[f32]) -> Result<Self> {
        kind::per_channel(std, mean, self.architecture.input())?;
        self.behind(Kind::Normalize { mean: mean.into(), std: std.into() })
    }

    /// This model behind a swap of red and blue, so that it can be shown RGB images although
    /// its weights expect BGR.
    pub fn taking_bgr(self) -> Result<Self> {
        kind::check_colour(self.architecture.input())?;
        self.behind(Kind::Bgr {})
    }

    fn behind(self, layer: Kind) -> Result<Self> {
        Ok(Self { architecture: self.architecture.behind(layer)?, run: None, ..self })
    }

    /// The budget that it was trained for, if its file says.
    pub fn budget(&self) -> Option<Budget> {
        let trained =
            self.training.as_ref().map(|it| Budget { norm: it.norm, epsilon: it.epsilon });
        trained.or_else(|| self.import.as_ref()?.budget)
    }

    /// The ζ that it trained with, or else the paper's.
    pub fn zeta(&self) -> f32 {
        self.training.as_ref().map_or(DEFAULT_RADIUS, |it| it.zeta)
    }

    /// The ε in this norm that is `stated`, or else its own.
    pub fn epsilon_or(&self, norm: Norm, stated: Option<f32>) -> Result<f32> {
        let usual = Budget { norm: Norm::Linf, epsilon: DEFAULT_RADIUS };
        let cause = match (stated, self.budget().or((!self.is_imported()).then_some(usual))) {
            (Some(epsilon), _) => return Ok(epsilon),
            (None, Some(own)) if own.norm == norm => return Ok(own.epsilon),
            (None, Some(own)) => format!("the model's own ε is in {}, so {norm} needs `Budget::epsilon`", own.norm),
            (None, None) => "this model's file doesn't say which ε suits it: give `Budget::epsilon`, such as 0.1 or 8/255".into(),
        };
        Err(Error::Setting(cause))
    }

    /// The SHA-256 of its parameters and constant scales, which ties a result to the weights that gave it.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        let constants = self.architecture.graph().nodes().filter_map(|(_, node)| match &node.op {
            Op::Constant(values) => Some(&values[..]),
            _ => None,
        });
        for values in self.parameters.iter().map(Vec::as_slice).chain(constants) {
            hash.update(bytemuck::cast_slice::<_, u8>(values));
        }
        hex::encode(hash.finalize())
    }
}
