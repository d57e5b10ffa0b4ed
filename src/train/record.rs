//! What a model keeps of the run that made it, so that the run's result can be told again.

use serde::{Deserialize, Serialize};

use super::{Epoch, HeldOut, Start, Trained};
use crate::data::Dataset;
use crate::difference::first_difference;
use crate::kernel::Precision;
use crate::model::{Architecture, Model, Training};
use crate::{Error, Result};

/// What must be the same for two runs to be one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub training: Training,
    pub architecture: Architecture,
    precision: Precision,
    images: usize,
    pub data_sha256: String,
    /// Of the model that is fine-tuned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_sha256: Option<String>,
}

impl Settings {
    pub fn new(
        start: Start,
        data: &Dataset,
        training: &Training,
        precision: Precision,
    ) -> Result<Self> {
        Ok(Self {
            training: training.resolved(),
            architecture: start.architecture().clone(),
            precision,
            images: data.count(),
            data_sha256: data.fingerprint()?,
            start_sha256: start.given().map(Model::fingerprint),
        })
    }

    /// This data and network, trained in another way.
    pub fn with(&self, training: &Training) -> Self {
        Self { training: training.resolved(), ..self.clone() }
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    settings: Settings,
    steps: usize,
    epochs: Vec<Epoch>,
    kept_epoch: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<HeldOut>,
}

impl Trained {
    /// The result of the run that saved `model`, which must have had these settings and this data.
    /// Its times are zero, since a model's bytes don't depend on them.
    pub fn recorded_in<'a>(
        model: Model,
        start: impl Into<Start<'a>>,
        data: &Dataset,
        training: &Training,
        precision: Precision,
    ) -> Result<Self> {
        let record = model.run.as_ref().and_then(|record| Record::deserialize(record).ok());
        let unknown = || Error::Mismatch("this model doesn't record the run that made it".into());
        let Record { settings, steps, epochs, kept_epoch, before } = record.ok_or_else(unknown)?;
        let wanted = Settings::new(start.into(), data, training, precision)?;
        match first_difference(&settings, &wanted) {
            Some(difference) => Err(Error::Mismatch(format!(
                "this model was made with other settings ({difference})"
            ))),
            None => Ok(Self {
                model,
                kept_epoch,
                epochs,
                before,
                images_per_second: 0.0,
                resumed_from_step: steps,
            }),
        }
    }

    /// Puts the record of a finished run of `steps` in the model.
    pub(super) fn with_record(mut self, settings: Settings, steps: usize) -> Self {
        let epochs = self.epochs.iter().map(|&epoch| Epoch { seconds: 0.0, ..epoch }).collect();
        let record =
            Record { settings, steps, epochs, kept_epoch: self.kept_epoch, before: self.before };
        // Through text, so that the value is the one that a file gives back.
        self.model.run =
            serde_json::to_string(&record).and_then(|it| serde_json::from_str(&it)).ok();
        self
    }
}
