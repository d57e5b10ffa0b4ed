//! Training that saves itself as it goes, and stops when it is asked to.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Run, Start, Trained, checkpoint};
use crate::data::Dataset;
use crate::kernel::Kernels;
use crate::model::Training;
use crate::{Error, Observer, Result};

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
        data.fingerprint().is_ok_and(|own| checkpoint::data_of(self.path) == Some(own))
    }
}

/// Like [`train`](super::train), but nothing is lost to an interruption.
pub fn train_with_checkpoints<'a>(
    kernels: &Kernels,
    start: impl Into<Start<'a>>,
    data: &Dataset,
    training: &Training,
    checkpoints: Checkpoints,
    observer: Observer,
) -> Result<Trained> {
    let Checkpoints { path, interval, stop } = checkpoints;
    let mut run = match path.exists() {
        true => Run::resume(path, kernels, start, data, training)?,
        false => Run::new(kernels, start, data, training)?,
    };
    let mut saved = Instant::now();
    while run.steps_left() > 0 {
        run.advance_briefly(run.steps_left(), observer)?;
        let is_stopping = stop.load(Ordering::Relaxed);
        if run.steps_left() > 0 && (is_stopping || saved.elapsed() >= interval) {
            run.save(path)?;
            saved = Instant::now();
            if is_stopping {
                let step = run.steps_taken();
                return Err(Error::Interrupted {
                    step,
                    steps: step + run.steps_left(),
                    checkpoint: path.to_owned(),
                });
            }
        }
    }
    run.finish(observer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::Parsed;
    use crate::data::Split;
    use crate::gpu::Gpu;
    use crate::model::{Architecture, Description};
    use crate::{Progress, train::train};

    #[test]
    fn a_lost_device_is_named_and_the_checkpoint_carries_on() -> Parsed<()> {
        let folder = tempfile::tempdir()?;
        let data = Dataset::sample(Split::Train)?.first(100)?;
        let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
        let training = Training { epochs: 3, ..Training::default() };
        let path = &folder.path().join("checkpoint");
        let stop = &AtomicBool::new(false);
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
        let doomed = Gpu::new()?;
        let spare = Gpu::new()?;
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
