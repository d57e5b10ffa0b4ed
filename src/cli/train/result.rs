//! What `gibbon train` prints when it is done.

use std::fmt::{self, Display};

use gibbon::kernel::Precision;
use gibbon::model::Training;
use gibbon::report::training::{before_and_after, epoch_table};
use gibbon::train::{Epoch, HeldOut};
use serde::Serialize;

use crate::provenance::{ModelName, Setup};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub setup: Setup,
    #[serde(flatten)]
    pub model: ModelName,
    pub precision: Precision,
    /// The network, or the file of the model that was fine-tuned.
    pub arch: String,
    pub new_last_layer: bool,
    pub training: Training,
    pub epochs: Vec<Epoch>,
    pub images_per_second: f64,
    pub kept_epoch: usize,
    /// On the held-out images, for a model that was fine-tuned.
    pub before: Option<HeldOut>,
    pub after: Option<HeldOut>,
    pub collapsed: bool,
    pub resumed_from_step: usize,
    /// Why the model is of no use, if it is.
    pub failure: Option<String>,
    /// What the user should know of the saved file.
    pub remark: Option<&'static str>,
    #[serde(skip)]
    pub is_repeated: bool,
}

impl Report {
    /// All that stands before the epochs.
    pub fn settings(&self) -> String {
        let Self { setup, arch, training, .. } = self;
        let Training { batch_size, learning_rate, weight_decay, augment, .. } = training;
        let pace = match self.is_repeated {
            true => "already finished".to_owned(),
            false => format!("{:.0} images/s", self.images_per_second),
        };
        let head = if self.new_last_layer { " with a new last layer" } else { "" };
        format!(
            "{setup}Training {arch}{head}, {} (α = {}, β = {}), {pace}\n\
             Recipe   {} at {learning_rate}, {} schedule, batches of {batch_size}, weight decay \
             {weight_decay}, augmentation {augment}\n",
            training.method.name(),
            training.alpha(),
            training.beta(),
            training.optimizer.name(),
            format!("{:?}", training.schedule).to_lowercase(),
        )
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.model.model;
        writeln!(f, "{}\n{}\n", self.settings(), epoch_table(&self.epochs))?;
        if let Some((before, after)) = self.before.zip(self.after) {
            writeln!(f, "{}\n", before_and_after(before, after))?;
        }
        if self.resumed_from_step > 0 && !self.is_repeated {
            writeln!(f, "Resumed from step {}.", self.resumed_from_step)?;
        }
        if let Some(failure) = &self.failure {
            return writeln!(
                f,
                "The training failed: {failure}.\nIts weights are in {path}, but are of no use as they are."
            );
        }
        if self.collapsed {
            writeln!(
                f,
                "Training collapsed. Try a longer --ramp, a lower --learning-rate or --method pgd."
            )?;
        }
        match self.after {
            Some(_) => writeln!(f, "Saved {path}, with the weights of epoch {}", self.kept_epoch)?,
            None => writeln!(f, "Saved {path}")?,
        }
        self.remark.iter().try_for_each(|remark| writeln!(f, "{remark}"))
    }
}
