//! `gibbon train`

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use gibbon::Error;
use gibbon::data::{Dataset, Split};
use gibbon::evaluate::Subset;
use gibbon::kernel::{Kernels, Precision};
use gibbon::model::{Architecture, Description, Model, Training};
use gibbon::report::{Table, percent};
use gibbon::train::{Checkpoints, Epoch, Trained, train_with_checkpoints};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::data::Data;
use crate::flags::parse_seconds;
use crate::global::Global;
use crate::interrupt::stop_flag;
use crate::outputs::{Kind, Outputs, has_content};
use crate::provenance::{ModelName, Setup};
use crate::settings::as_flags;

const USUAL_OUT: &str = "model.safetensors";

#[derive(Args)]
pub struct Train {
    /// Where to save the model (default: model.safetensors, unless that exists)
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    design: Design,
    #[command(flatten)]
    training: Training,
    /// Carry on from the checkpoint beside --out. With none, start afresh, or repeat the result if
    /// this run has finished
    #[arg(long)]
    resume: bool,
    /// The time between checkpoints. Ctrl-C and SIGTERM also make one
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    checkpoint_seconds: Duration,
    #[command(flatten)]
    data: Data,
}

/// The network that `train` and `sweep` fit, and its arithmetic.
#[derive(Args)]
pub struct Design {
    /// paper, small, mlp, or a description file
    #[arg(long, default_value = "paper")]
    arch: String,
    /// The dropout rate (default: the architecture's)
    #[arg(long, value_name = "RATE")]
    dropout: Option<f32>,
    /// The arithmetic of training
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
}

impl Design {
    /// The description file, if the name is one.
    pub fn input(&self) -> Option<&Path> {
        (!Description::is_built_in(&self.arch)).then(|| Path::new(&self.arch))
    }

    /// Opens the adapter and the training images, and fits the network to them.
    pub fn prepare(
        &self,
        global: &Global,
        source: &Data,
    ) -> Result<(Kernels, Architecture, Dataset)> {
        // Its normalisation would be left out here, and then be added when the model is graded.
        if source.preprocessing.path.is_some() {
            let cause = "--preprocessing describes a trained model: for a new one, give --resize \
                         HxW, --crop and --interpolation";
            bail!(Error::Setting(cause.into()));
        }
        let description = Description::open(&self.arch)?;
        let description =
            self.dropout.map_or(Ok(description.clone()), |rate| description.with_dropout(rate))?;
        let kernels = global.kernels()?.with_precision(self.precision)?;
        let data = source.load(Split::Train)?;
        let architecture = Architecture::new(&description, data.shape(), data.classes()?)
            .context(self.arch.clone())?;
        Ok((kernels, architecture, data))
    }
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    model: ModelName,
    precision: Precision,
    arch: String,
    training: Training,
    epochs: Vec<Epoch>,
    images_per_second: f64,
    kept_epoch: usize,
    collapsed: bool,
    resumed_from_step: usize,
    /// Why the model is of no use, if it is.
    failure: Option<String>,
    #[serde(skip)]
    is_repeated: bool,
}

impl Train {
    pub fn run(self, global: &Global) -> Result<()> {
        self.training.check()?;
        let out = self.out.as_deref().unwrap_or(Path::new(USUAL_OUT));
        let checkpoint = beside(out, "checkpoint");
        let is_repeated = self.resume && has_content(out) && out.is_file() && !checkpoint.exists();
        let (kernels, data, trained) = match is_repeated {
            true => self.recall(global, out, &self.data).or_else(|refusal| {
                // Version 0.1.0 may have begun the run, on the first images of sorted data.
                let first = self.data.limit().map(|_| self.data.with_subset(Subset::First));
                first.and_then(|first| self.recall(global, out, &first).ok()).ok_or(refusal)
            })?,
            false => self.train(global, out, &checkpoint)?,
        };
        let Self { design, training, data: source, .. } = &self;
        let setup = source.setup(&kernels, Split::Train, &data);
        let report = Report {
            failure: trained.failure(&kernels, &data, training)?.as_deref().map(as_flags),
            is_repeated,
            setup: setup
                .changing(training.epsilon, training.zeta, !training.no_clip, training.seed)
                .in_norm(training.norm),
            model: ModelName::new(out, &trained.model),
            precision: kernels.precision(),
            arch: design.arch.clone(),
            training: training.resolved(),
            collapsed: trained.epochs.iter().any(|it| it.held_out.is_some_and(|it| it.collapsed)),
            kept_epoch: trained.kept_epoch,
            epochs: trained.epochs,
            images_per_second: trained.images_per_second,
            resumed_from_step: trained.resumed_from_step,
        };
        global.print(&report)?;
        report
            .failure
            .iter()
            .for_each(|failure| note(format!("warning: the training failed: {failure}")));
        Ok(())
    }

    fn train(
        &self,
        global: &Global,
        out: &Path,
        checkpoint: &Path,
    ) -> Result<(Kernels, Dataset, Trained)> {
        let is_taken = self.out.is_none() && !self.resume && out.exists();
        ensure!(
            !is_taken,
            "{USUAL_OUT} exists: name another file with --out, or this one to replace it"
        );
        let mut outputs = Outputs::apart_from(self.data.inputs().chain(self.design.input()));
        outputs.file(out, Kind::of_model(out))?;
        outputs.file(checkpoint, Kind::Checkpoint)?;
        let (kernels, architecture, mut data) = self.design.prepare(global, &self.data)?;

        let stop = stop_flag()?;
        let checkpoints =
            Checkpoints { path: checkpoint, interval: self.checkpoint_seconds, stop: &stop };
        if !self.resume {
            move_aside(checkpoint)?;
        } else if checkpoint.exists()
            && self.data.limit().is_some()
            && !checkpoints.holds_run_on(&data)
        {
            // Version 0.1.0 took the first images even of sorted data.
            let first = self.data.with_subset(Subset::First).load(Split::Train)?;
            data = if checkpoints.holds_run_on(&first) { first } else { data };
        }
        let trained = match train_with_checkpoints(
            &kernels,
            &architecture,
            &data,
            &self.training,
            checkpoints,
            &mut Meter::observer(),
        ) {
            Err(error @ (Error::Interrupted { .. } | Error::Device(_))) if checkpoint.exists() => {
                bail!("{error}: run the same command with --resume to carry on")
            }
            trained => trained?,
        };
        trained.model.save(out)?;
        // A checkpoint that stays costs only space.
        _ = std::fs::remove_file(checkpoint);
        Ok((kernels, data, trained))
    }

    /// The result of this same run, if that is what `out` holds.
    fn recall(
        &self,
        global: &Global,
        out: &Path,
        source: &Data,
    ) -> Result<(Kernels, Dataset, Trained)> {
        let (kernels, architecture, data) = self.design.prepare(global, source)?;
        let trained = Model::load(out)
            .and_then(|model| Trained::recorded_in(model, &architecture, &data, &self.training, kernels.precision()))
            .map_err(|cause| anyhow!("{} exists, and --resume finds no checkpoint and not this run's result in it: {cause}. Choose another --out", out.display()))?;
        Ok((kernels, data, trained))
    }
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    [path.as_os_str(), ending.as_ref()].join(OsStr::new(".")).into()
}

/// Keeps an earlier run's checkpoint, if there is one, under a numbered name.
fn move_aside(checkpoint: &Path) -> Result<()> {
    if checkpoint.exists() {
        let aside =
            (1..).map(|number| beside(checkpoint, &number.to_string())).find(|it| !it.exists());
        let aside = aside.context("there is no free name for the old checkpoint")?;
        std::fs::rename(checkpoint, &aside).with_context(|| checkpoint.display().to_string())?;
        note(format!(
            "Starting afresh, since --resume is not given. The old checkpoint is now {}",
            aside.display()
        ));
    }
    Ok(())
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setup, model, arch, training, images_per_second, .. } = self;
        let method = training.method.name();
        let alpha = training.alpha();
        let beta = training.beta();
        let pace = match self.is_repeated {
            true => "already finished".to_owned(),
            false => format!("{images_per_second:.0} images/s"),
        };
        writeln!(f, "{setup}Training {arch}, {method} (α = {alpha}, β = {beta}), {pace}\n")?;
        let rows =
            self.epochs.iter().zip(1..).map(|(Epoch { loss, seconds, held_out }, number)| {
                let held_out = held_out.iter().flat_map(|it| {
                    [
                        percent(it.clean),
                        percent(it.pgd) + if it.collapsed { " (collapsed)" } else { "" },
                    ]
                });
                [number.to_string(), format!("{loss:.4}"), format!("{seconds:.1}")]
                    .into_iter()
                    .chain(held_out)
                    .collect()
            });
        let watched = self.epochs.iter().any(|epoch| epoch.held_out.is_some());
        let header = ["Epoch", "Loss", "Seconds", "Held-out clean", "Held-out PGD"];
        writeln!(f, "{}\n", Table::new(&header[..if watched { 5 } else { 3 }], 0, rows))?;
        if self.resumed_from_step > 0 && !self.is_repeated {
            writeln!(f, "Resumed from step {}.", self.resumed_from_step)?;
        }
        if let Some(failure) = &self.failure {
            return writeln!(
                f,
                "The training failed: {failure}.\nIts weights are in {}, but are of no use as they are.",
                model.model
            );
        }
        if self.collapsed {
            writeln!(
                f,
                "Training collapsed. Try a longer --ramp, a lower --learning-rate or --method pgd."
            )?;
        }
        let kept = if watched {
            format!(", with the weights of epoch {}", self.kept_epoch)
        } else {
            String::new()
        };
        writeln!(f, "Saved {}{kept}", model.model)
    }
}
