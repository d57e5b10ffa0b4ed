//! The flags that `train` and `sweep` share: the network, and how it is trained.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use gibbon::Error;
use gibbon::data::{Dataset, Split};
use gibbon::kernel::{Kernels, Precision};
use gibbon::model::{Architecture, Description, Normalization, Training};
use gibbon::train::Start;
use serde_json::Value;

use crate::data::Data;
use crate::global::Global;
use crate::model::Scaling;

/// The network that is fitted, and its arithmetic.
#[derive(Args)]
pub struct Design {
    /// paper, small, mlp, resnet20, resnet18, preact-resnet18, wrn-DEPTH-WIDTH, or a description file
    #[arg(long, default_value = "paper")]
    pub arch: String,
    /// The dropout rate (default: the architecture's)
    #[arg(long, value_name = "RATE")]
    dropout: Option<f32>,
    #[command(flatten)]
    pub scaling: Scaling,
    /// The arithmetic of training
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
}

impl Design {
    /// The description file, if the name is one.
    pub fn input(&self) -> Option<&Path> {
        (!Description::is_built_in(&self.arch)).then(|| Path::new(&self.arch))
    }

    pub fn kernels(&self, global: &Global) -> Result<Kernels> {
        Ok(global.kernels()?.with_precision(self.precision)?)
    }

    /// Opens the adapter and the training images, and fits a new network to them.
    pub fn prepare(
        &self,
        global: &Global,
        source: &Data,
    ) -> Result<(Kernels, Architecture, Dataset)> {
        if source.preprocessing.path.is_some() {
            let cause = "--preprocessing describes a trained model: for a new one, give --resize \
                         HxW, --crop, --interpolation, --mean and --std";
            bail!(Error::Setting(cause.into()));
        }
        // A mistake in it should show before the images are read.
        self.complete(Description::open(&self.arch)?)?;
        let kernels = self.kernels(global)?;
        let data = source.load(Split::Train)?;
        let description = self.complete(Description::open_for(&self.arch, data.shape())?)?;
        let architecture = Architecture::new(&description, data.shape(), data.classes()?)
            .context(self.arch.clone())?;
        Ok((kernels, architecture, data))
    }

    fn complete(&self, mut description: Description) -> Result<Description> {
        if let Some(rate) = self.dropout {
            description = description.with_dropout(rate)?;
        }
        Ok(match self.scaling.normalization(None) {
            Some(Normalization { mean, std }) => description.normalized(&mean, &std),
            None => description,
        })
    }
}

/// The flags of [`Training`]. Those that are left out take the values that suit the network.
pub struct Recipe {
    /// With the paper's values for those.
    pub plain: Training,
    given: Vec<String>,
}

impl Recipe {
    pub fn gives(&self, setting: &str) -> bool {
        self.given.iter().any(|it| it == setting)
    }

    pub fn for_run(&self, start: Start, data: &Dataset) -> Result<Training> {
        let mut usual = start.usual_training(data, self.plain.norm);
        if self.gives("optimizer") {
            usual = usual.with_optimizer(self.plain.optimizer);
        }
        let mut settings = serde_json::to_value(usual)?;
        if let Value::Object(plain) = serde_json::to_value(&self.plain)? {
            let given = plain.into_iter().filter(|(name, _)| self.gives(name));
            given.for_each(|(name, value)| settings[name] = value);
        }
        let training: Training = serde_json::from_value(settings)?;
        Ok(training.check().map(|()| training)?)
    }
}

impl FromArgMatches for Recipe {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        let given =
            matches.ids().map(|id| id.as_str()).filter(is_given).map(String::from).collect();
        Ok(Self { plain: Training::from_arg_matches(matches)?, given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|recipe| *self = recipe)
    }
}

impl Args for Recipe {
    fn augment_args(command: Command) -> Command {
        Training::augment_args(command).after_help(
            "The defaults shown are for networks with no batch norm. Others, and fine-tuned models, \
             have their own: see docs/training.md.",
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Training::augment_args_for_update(command)
    }
}
