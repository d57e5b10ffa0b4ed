//! Saving a run as named tensors, and carrying on from there to the same bits.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::record::Settings;
use super::run::History;
use super::{Epoch, Run, Trainer};
use crate::Result;
use crate::container::{self, Format, Parsed, Tensor};
use crate::data::Dataset;
use crate::difference::first_difference;
use crate::gpu::Buffer;
use crate::kernel::{Kernels, Moments, Tuning};
use crate::model::{Architecture, Model, Training};
use crate::network::Network;

const FORMAT: Format = Format { name: "checkpoint", version: 2 };

/// A set of tensors that is laid out like the weights.
struct Part {
    /// What stands before a parameter's name. Adam's are PyTorch's words.
    prefix: &'static str,
    /// In version 1, the one tensor that held the set as a whole model file.
    packed_as: &'static str,
}

const WEIGHTS: Part = Part { prefix: "", packed_as: "weights" };
const MEANS: Part = Part { prefix: "optimizer.exp_avg.", packed_as: "means" };
const VARIANCES: Part = Part { prefix: "optimizer.exp_avg_sq.", packed_as: "variances" };
const BEST: Part = Part { prefix: "best.", packed_as: "best" };
const ROW_LOSSES: &str = "epoch.row_losses";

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
    means: Model,
    variances: Model,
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

    /// Carries on from a checkpoint, which must have been made with these settings and this data.
    pub fn resume(
        path: impl AsRef<Path>,
        kernels: &Kernels,
        architecture: &Architecture,
        data: &Dataset,
        training: &Training,
    ) -> Result<Self> {
        let settings = Settings::new(architecture, data, training, kernels.precision());
        container::load(path.as_ref(), |bytes| State::decode(bytes, &settings))?
            .restore(kernels, data)
    }

    fn state(&self) -> Result<State> {
        let Self { trainer, histories, .. } = self;
        let network = trainer.pass().network();
        let download = |buffers: &[Buffer]| {
            Model::new(
                network.architecture().clone(),
                network.read_parameters(buffers)?.swap_remove(0),
            )
        };
        let (means, variances): (Vec<_>, Vec<_>) =
            trainer.moments.iter().cloned().map(|it| (it.means, it.variances)).unzip();
        let History { epochs, current, best } = histories[0].clone();
        let (best_epoch, best) = best.unzip();
        let tuning = network.kernels().tuning().clone();
        Ok(State {
            metadata: Metadata {
                settings: trainer.run.clone(),
                tuning,
                steps: self.steps_taken(),
                epochs,
                current,
                best_epoch,
            },
            weights: download(network.parameters())?,
            means: download(&means)?,
            variances: download(&variances)?,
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
        let parts = [(WEIGHTS, &self.weights), (MEANS, &self.means), (VARIANCES, &self.variances)];
        let parts = parts.into_iter().chain(self.best.as_ref().map(|best| (BEST, best)));
        let mut tensors: Vec<_> =
            parts.flat_map(|(part, model)| model.tensors(part.prefix)).collect();
        tensors.push(Tensor::new(
            ROW_LOSSES,
            Dtype::F32,
            vec![self.row_losses.len()],
            &self.row_losses,
        ));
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
        let read = |Part { prefix, packed_as }| -> Parsed<Model> {
            let Ok(packed) = tensors.tensor(packed_as) else {
                return Model::from_tensors(wanted.architecture.clone(), &tensors, prefix);
            };
            let model = Model::decode(packed.data())?;
            if *model.architecture() == wanted.architecture {
                Ok(model)
            } else {
                Err(ill_fitting.into())
            }
        };
        Ok(Self {
            weights: read(WEIGHTS)?,
            means: read(MEANS)?,
            variances: read(VARIANCES)?,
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
        let mut trainer = Trainer::new(
            &Network::trainable(&kernels, &self.weights)?,
            data,
            &[settings.training],
        )?;
        let upload = |model| Network::trainable(&kernels, model).map(|it| it.parameters().to_vec());
        let pairs = upload(&self.means)?.into_iter().zip(upload(&self.variances)?);
        trainer.moments = pairs.map(|(means, variances)| Moments { means, variances }).collect();
        // Another adapter may split a batch into other rows.
        if self.row_losses.len() == trainer.losses.size() {
            kernels.gpu().write(&trainer.losses, 0, &self.row_losses)?;
        } else {
            current.loss += self.row_losses.into_iter().map(f64::from).sum::<f64>();
        }
        Run::after(
            steps,
            trainer,
            vec![History { epochs, current, best: best_epoch.zip(self.best) }],
        )
    }
}
