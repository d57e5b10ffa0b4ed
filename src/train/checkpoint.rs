//! Saving a run as named tensors, and carrying on from there to the same bits.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::optimizer::Optimizing;
use super::record::Settings;
use super::run::History;
use super::{Epoch, Run, Start, Trainer};
use crate::Result;
use crate::container::{self, Format, Parsed, Tensor};
use crate::data::Dataset;
use crate::difference::first_difference;
use crate::gpu::Buffer;
use crate::kernel::{Kernels, Tuning};
use crate::model::{Model, Training};
use crate::network::Network;

const FORMAT: Format = Format { name: "checkpoint", version: 2 };

/// What stands before a parameter's name, in the sets of tensors that are laid out like the weights.
const WEIGHTS: &str = "";
const AVERAGE: &str = "average.";
const BEST: &str = "best.";
/// Version 1 holds each set as a whole model file, in a tensor of this name.
const PACKED_AS: [(&str, &str); 4] = [
    (WEIGHTS, "weights"),
    ("optimizer.exp_avg.", "means"),
    ("optimizer.exp_avg_sq.", "variances"),
    (BEST, "best"),
];
const ROW_LOSSES: &str = "epoch.row_losses";

fn optimizer_prefixes(training: &Training) -> Vec<String> {
    training.optimizer.state().iter().map(|name| format!("optimizer.{name}.")).collect()
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    settings: Settings,
    /// The kernel variants decide the order of sums, and so the bits.
    tuning: Tuning,
    steps: usize,
    epochs: Vec<Epoch>,
    current: Epoch,
    best_epoch: Option<usize>,
}

/// All that a checkpoint holds.
struct State {
    metadata: Metadata,
    weights: Model,
    optimizer: Vec<Model>,
    average: Option<Model>,
    best: Option<Model>,
    /// Each row's loss in the epoch under way, as the device has summed it.
    row_losses: Vec<f32>,
}

impl Run {
    /// Writes a checkpoint, whole or not at all. Values that aren't finite are refused, so the last
    /// good one stays.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        container::save(path.as_ref(), self.state()?.encode())
    }

    /// Carries on from a checkpoint, which must have been made with this start, data and settings.
    pub fn resume<'a>(
        path: impl AsRef<Path>,
        kernels: &Kernels,
        start: impl Into<Start<'a>>,
        data: &Dataset,
        training: &Training,
    ) -> Result<Self> {
        let start = start.into();
        let settings = Settings::new(start, data, training, kernels.precision())?;
        let state = container::load(path.as_ref(), |bytes| State::decode(bytes, &settings))?;
        Ok(state.restore(kernels, data)?.started_from(start))
    }

    fn state(&self) -> Result<State> {
        let Self { trainer, histories, .. } = self;
        let network = trainer.pass().network();
        let download = |buffers: &[Buffer]| Ok(network.models_with(buffers)?.swap_remove(0));
        let Optimizing { state, average } = &trainer.optimizing;
        let History { epochs, current, best } = histories[0].clone();
        let (best_epoch, best) = best.unzip();
        Ok(State {
            metadata: Metadata {
                settings: trainer.run.clone(),
                tuning: network.kernels().tuning().clone(),
                steps: self.steps_taken(),
                epochs,
                current,
                best_epoch,
            },
            weights: download(network.parameters())?,
            optimizer: state.iter().map(|it| download(it)).collect::<Result<_>>()?,
            average: average.as_deref().map(download).transpose()?,
            best,
            row_losses: network.gpu().read(&trainer.losses)?,
        })
    }
}

/// The SHA-256 of the data that the checkpoint at `path` was made on, if there is one.
pub(super) fn data_of(path: &Path) -> Option<String> {
    container::load(path, |bytes| FORMAT.metadata::<Metadata>(bytes))
        .ok()
        .map(|it| it.settings.data_sha256)
}

impl State {
    fn encode(&self) -> Parsed<Vec<u8>> {
        let mut tensors = self.weights.tensors(WEIGHTS);
        let prefixes = optimizer_prefixes(&self.metadata.settings.training);
        tensors.extend(self.optimizer.iter().zip(prefixes).flat_map(|(it, own)| it.tensors(&own)));
        tensors.extend(self.average.iter().flat_map(|it| it.tensors(AVERAGE)));
        tensors.extend(self.best.iter().flat_map(|it| it.tensors(BEST)));
        let rows = vec![self.row_losses.len()];
        tensors.push(Tensor::new(ROW_LOSSES, Dtype::F32, rows, &self.row_losses));
        FORMAT.encode(&self.metadata, &tensors)
    }

    fn decode(bytes: &[u8], wanted: &Settings) -> Parsed<Self> {
        let metadata: Metadata = FORMAT.metadata(bytes)?;
        if let Some(difference) = first_difference(&metadata.settings, wanted) {
            return Err(
                format!("this checkpoint was made with other settings: {difference}").into()
            );
        }
        let ill_fitting = "the checkpoint's parts don't fit together";
        if metadata.best_epoch.is_some_and(|epoch| !(1..=metadata.epochs.len()).contains(&epoch)) {
            return Err(ill_fitting.into());
        }
        let tensors = SafeTensors::deserialize(bytes)?;
        let read = |prefix: &str| -> Parsed<Model> {
            let packed = PACKED_AS.iter().find(|it| it.0 == prefix);
            let packed = packed.and_then(|(_, name)| tensors.tensor(name).ok());
            let Some(packed) = packed.filter(|it| it.dtype() == Dtype::U8) else {
                return Model::from_tensors(wanted.architecture.clone(), &tensors, prefix);
            };
            let model = Model::decode(packed.data())?;
            if *model.architecture() == wanted.architecture {
                Ok(model)
            } else {
                Err(ill_fitting.into())
            }
        };
        let prefixes = optimizer_prefixes(&wanted.training);
        Ok(Self {
            weights: read(WEIGHTS)?,
            optimizer: prefixes.iter().map(|it| read(it)).collect::<Parsed<_>>()?,
            average: (wanted.training.ema > 0.0).then(|| read(AVERAGE)).transpose()?,
            best: metadata.best_epoch.map(|_| read(BEST)).transpose()?,
            // Version 1 has these summed in the current epoch's loss.
            row_losses: tensors
                .tensor(ROW_LOSSES)
                .map_or(Vec::new(), |it| bytemuck::pod_collect_to_vec(it.data())),
            metadata,
        })
    }

    fn restore(self, kernels: &Kernels, data: &Dataset) -> Result<Run> {
        let Metadata { settings, tuning, steps, epochs, mut current, best_epoch } = self.metadata;
        let kernels = kernels.with_tuning(tuning);
        let network = Network::trainable(&kernels, &self.weights)?;
        let mut trainer = Trainer::new(&network, data, &[settings.training])?;
        let upload = |model| Network::trainable(&kernels, model).map(|it| it.parameters().to_vec());
        trainer.optimizing = Optimizing {
            state: self.optimizer.iter().map(upload).collect::<Result<_>>()?,
            average: self.average.as_ref().map(upload).transpose()?,
        };
        // Another adapter may split a batch into other rows.
        if self.row_losses.len() == trainer.losses.size() {
            kernels.gpu().write(&trainer.losses, 0, &self.row_losses)?;
        } else {
            current.loss += self.row_losses.into_iter().map(f64::from).sum::<f64>();
        }
        let history = History { epochs, current, best: best_epoch.zip(self.best) };
        Run::after(steps, trainer, vec![history])
    }
}
