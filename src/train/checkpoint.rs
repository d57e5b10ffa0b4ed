//! Saving a run as it goes, and carrying on from there to the same bits.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::record::Settings;
use super::run::{History, Run};
use super::{Epoch, Trained, Trainer};
use crate::container::{self, Format, Parsed, Tensor};
use crate::data::Dataset;
use crate::difference::first_difference;
use crate::gpu::Buffer;
use crate::kernel::{Kernels, Moments, Tuning};
use crate::model::{Architecture, Model, Training};
use crate::network::Network;
use crate::{Error, Observer, Result};

const FORMAT: Format = Format { name: "checkpoint", version: 1 };
/// Each is a whole model file. Adam's averages are laid out like the weights.
const PARTS: [&str; 4] = ["weights", "means", "variances", "best"];

/// Where and when a run is saved.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoints<'a> {
    /// The file. If it exists, the run carries on from it. It is the caller's to delete.
    pub path: &'a Path,
    /// The time between saves.
    pub interval: Duration,
    /// Once this is set, the run is saved, and ends with [`Error::Interrupted`].
    pub stop: &'a AtomicBool,
}

impl Checkpoints<'_> {
    /// Whether the file exists, and its run was on these images.
    pub fn holds_run_on(&self, data: &Dataset) -> bool {
        let saved = container::load(self.path, |bytes| FORMAT.metadata::<Metadata>(bytes));
        saved.is_ok_and(|it| it.settings.data_sha256 == data.fingerprint())
    }
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    settings: Settings,
    /// The kernel variants decide the order of sums, and so the bits.
    tuning: Tuning,
    steps: usize,
    epochs: Vec<Epoch>,
    current: Epoch,
    /// Each row's loss in the epoch under way, as the device has summed it.
    #[serde(default)]
    row_losses: Vec<f32>,
    best_epoch: Option<usize>,
}

/// Like [`train`](super::train), but nothing is lost to an interruption.
pub fn train_with_checkpoints(
    kernels: &Kernels,
    architecture: &Architecture,
    data: &Dataset,
    training: &Training,
    checkpoints: Checkpoints,
    observer: Observer,
) -> Result<Trained> {
    let Checkpoints { path, interval, stop } = checkpoints;
    let run = if path.exists() {
        let settings = Settings::new(architecture, data, training, kernels.precision());
        let (metadata, parts) = container::load(path, |bytes| decode(bytes, &settings))?;
        restore(kernels, data, metadata, parts)?
    } else {
        let network = Network::new(kernels, &Model::initial(architecture, training.seed))?;
        let trainer = Trainer::new(&network, data, std::slice::from_ref(training))?;
        Run { trainer, taken: 0, histories: vec![History::default()] }
    };

    let mut saved = Instant::now();
    let trained = run.finish(usize::MAX, observer, &mut |run| {
        let stopping = stop.load(Ordering::Relaxed);
        if stopping || saved.elapsed() >= interval {
            save(run, path)?;
            saved = Instant::now();
        }
        let (step, steps) = (run.taken, run.trainer.total_steps());
        if stopping {
            Err(Error::Interrupted { step, steps, checkpoint: path.to_owned() })
        } else {
            Ok(())
        }
    });
    Ok(trained?.swap_remove(0))
}

fn save(run: &Run, path: &Path) -> Result<()> {
    let settings = run.trainer.run.clone();
    let (network, History { epochs, current, best }) =
        (run.trainer.pass().network(), run.histories[0].clone());
    let averages = |pick: fn(&Moments) -> &Buffer| {
        run.trainer.moments.iter().map(|it| pick(it).clone()).collect()
    };
    let mut parts = Vec::new();
    // Making a model refuses values that aren't finite, so the last good checkpoint stays.
    for buffers in
        [network.parameters().to_vec(), averages(|it| &it.means), averages(|it| &it.variances)]
    {
        parts.push(Model::new(
            settings.architecture.clone(),
            network.read_parameters(&buffers)?.swap_remove(0),
        )?);
    }
    let (best_epoch, best) = best.unzip();
    parts.extend(best);
    let tuning = network.kernels().tuning().clone();
    let row_losses = network.gpu().read(&run.trainer.losses)?;
    let metadata =
        Metadata { settings, tuning, steps: run.taken, epochs, current, row_losses, best_epoch };
    container::save(path, encode(&metadata, &parts))
}

fn encode(metadata: &Metadata, parts: &[Model]) -> Parsed<Vec<u8>> {
    let tensor = |(name, part): (&&str, &Model)| {
        part.encode().map(|bytes| Tensor::new(*name, Dtype::U8, vec![bytes.len()], &bytes))
    };
    FORMAT.encode(metadata, &PARTS.iter().zip(parts).map(tensor).collect::<Parsed<Vec<_>>>()?)
}

fn decode(bytes: &[u8], wanted: &Settings) -> Parsed<(Metadata, Vec<Model>)> {
    let (metadata, tensors): (Metadata, _) =
        (FORMAT.metadata(bytes)?, SafeTensors::deserialize(bytes)?);
    if let Some(difference) = first_difference(&metadata.settings, wanted) {
        return Err(format!("this checkpoint was made with other settings: {difference}").into());
    }
    let names = &PARTS[..3 + usize::from(metadata.best_epoch.is_some())];
    let parts = names
        .iter()
        .map(|name| Model::decode(tensors.tensor(name)?.data()))
        .collect::<Parsed<Vec<_>>>()?;
    let sound = parts.iter().all(|part| *part.architecture() == wanted.architecture)
        && metadata.best_epoch.is_none_or(|epoch| (1..=metadata.epochs.len()).contains(&epoch));
    if sound {
        Ok((metadata, parts))
    } else {
        Err("the checkpoint's parts don't fit together".into())
    }
}

fn restore(
    kernels: &Kernels,
    data: &Dataset,
    metadata: Metadata,
    mut parts: Vec<Model>,
) -> Result<Run> {
    let Metadata { settings, tuning, steps, epochs, mut current, row_losses, best_epoch } =
        metadata;
    let kernels = kernels.with_tuning(tuning);
    let [weights, means, variances] = [0, 1, 2].map(|part| Network::new(&kernels, &parts[part]));
    let mut trainer = Trainer::new(&weights?, data, &[settings.training])?;
    let (means, variances) = (means?.parameters().to_vec(), variances?.parameters().to_vec());
    trainer.moments = means
        .into_iter()
        .zip(variances)
        .map(|(means, variances)| Moments { means, variances })
        .collect();
    // Another adapter may split a batch into other rows.
    if row_losses.len() == trainer.losses.size() {
        kernels.gpu().write(&trainer.losses, 0, &row_losses)?;
    } else {
        current.loss += row_losses.into_iter().map(f64::from).sum::<f64>();
    }
    Ok(Run {
        trainer,
        taken: steps,
        histories: vec![History { epochs, current, best: best_epoch.zip(parts.pop()) }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Split;
    use crate::gpu::Gpu;
    use crate::model::Description;
    use crate::{Progress, train::train};

    #[test]
    fn a_lost_device_is_named_and_the_checkpoint_carries_on() -> Parsed<()> {
        let (folder, data) = (tempfile::tempdir()?, Dataset::sample(Split::Train)?.first(100)?);
        let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
        let training = Training { epochs: 3, ..Training::default() };
        let (path, stop) = (&folder.path().join("checkpoint"), &AtomicBool::new(false));
        let run = |gpu: &Gpu, observer: Observer| {
            let checkpoints = Checkpoints { path, interval: Duration::ZERO, stop };
            train_with_checkpoints(
                &Kernels::new(gpu),
                &architecture,
                &data,
                &training,
                checkpoints,
                observer,
            )
        };
        let (doomed, spare) = (Gpu::new()?, Gpu::new()?);
        let failed = run(&doomed, &mut |progress| {
            if let Progress::Training { epoch: 2, .. } = progress {
                doomed.lose_the_device();
            }
        });
        assert!(
            matches!(&failed, Err(Error::Device(cause)) if cause.contains("lost")),
            "{failed:?}"
        );
        let resumed = run(&spare, &mut |_| {})?;
        let unbroken = train(&Kernels::new(&spare), &architecture, &data, &training, &mut |_| {})?;
        assert!(resumed.resumed_from_step == 2 && resumed.model == unbroken.model);
        Ok(())
    }
}
