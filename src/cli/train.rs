//! `gibbon train`

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gibbon::data::{Dataset, Split};
use gibbon::kernel::{Kernels, Precision};
use gibbon::model::{Architecture, Description, Training};
use gibbon::report::{Table, percent};
use gibbon::train::{Checkpoints, Epoch, train_with_checkpoints};
use gibbon::{Error, file};
use serde::Serialize;

use crate::bench::parse_seconds;
use crate::console::{Meter, ModelName, Setup, print};
use crate::flags::{Data, Global};
use crate::interrupt::stop_flag;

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
    /// Carry on from the checkpoint beside --out, or start afresh if there is none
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
    /// Opens the adapter and the training images, and fits the network to them.
    pub fn prepare(
        &self,
        global: &Global,
        source: &Data,
    ) -> Result<(Kernels, Architecture, Dataset)> {
        let description = Description::open(&self.arch)?;
        let description =
            self.dropout.map_or(Ok(description.clone()), |rate| description.with_dropout(rate))?;
        let kernels = global.kernels()?.with_precision(self.precision)?;
        // The classes are those of the whole split, which the first few images may not all show.
        let whole = source.whole(Split::Train)?;
        let architecture = Architecture::new(&description, whole.shape(), whole.classes()?)
            .context(self.arch.clone())?;
        Ok((kernels, architecture, source.limited(whole)?))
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
}

impl Train {
    pub fn run(self, global: &Global) -> Result<()> {
        let Self { out, design, training, resume, checkpoint_seconds, data: source } = self;
        training.check()?;
        let taken = out.is_none() && Path::new(USUAL_OUT).exists();
        ensure!(
            !taken,
            "{USUAL_OUT} exists: name another file with --out, or this one to replace it"
        );
        let out = out.unwrap_or(USUAL_OUT.into());
        file::check_not_among(&out, &[&source.data, Path::new(&design.arch)])?;
        file::check_writable(&out)?;
        let (kernels, architecture, data) = design.prepare(global, &source)?;

        let (path, stop) = (prepare_checkpoint(&out, resume)?, stop_flag()?);
        let checkpoints = Checkpoints { path: &path, interval: checkpoint_seconds, stop: &stop };
        let trained = match train_with_checkpoints(
            &kernels,
            &architecture,
            &data,
            &training,
            checkpoints,
            &mut Meter::observer(),
        ) {
            Err(error @ (Error::Interrupted { .. } | Error::Device(_))) if path.exists() => {
                bail!("{error}: run the same command with --resume to carry on")
            }
            trained => trained?,
        };
        trained.model.save(&out)?;
        // A checkpoint that stays costs only space.
        _ = std::fs::remove_file(&path);
        let setup = source.setup(&kernels, Split::Train, &data);
        let report = Report {
            setup: setup
                .changing(training.epsilon, training.zeta, !training.no_clip, training.seed)
                .in_norm(training.norm),
            model: ModelName::new(&out, &trained.model),
            precision: kernels.precision(),
            arch: design.arch,
            training: training.resolved(),
            collapsed: trained.epochs.iter().any(|it| it.held_out.is_some_and(|it| it.collapsed)),
            kept_epoch: trained.kept_epoch,
            epochs: trained.epochs,
            images_per_second: trained.images_per_second,
            resumed_from_step: trained.resumed_from_step,
        };
        print(global, &report)
    }
}

/// The checkpoint's path. Without `--resume`, one that is there is moved aside, and so not lost.
fn prepare_checkpoint(out: &Path, resume: bool) -> Result<PathBuf> {
    let beside =
        |ending: &str| PathBuf::from([out.as_os_str(), ending.as_ref()].join(OsStr::new(".")));
    let path = beside("checkpoint");
    if !resume && path.exists() {
        let aside =
            (1..).map(|number| beside(&format!("checkpoint.{number}"))).find(|it| !it.exists());
        let aside = aside.context("there is no free name for the old checkpoint")?;
        std::fs::rename(&path, &aside).with_context(|| path.display().to_string())?;
        eprintln!(
            "Starting afresh, since --resume is not given. The old checkpoint is now {}",
            aside.display()
        );
    }
    Ok(path)
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setup, model, arch, training, images_per_second, .. } = self;
        let (method, alpha, beta) = (training.method.name(), training.alpha(), training.beta());
        writeln!(
            f,
            "{setup}Training {arch}, {method} (α = {alpha}, β = {beta}), {images_per_second:.0} images/s\n"
        )?;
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
        if self.resumed_from_step > 0 {
            writeln!(f, "Resumed from step {}.", self.resumed_from_step)?;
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
