//! `gibbon train`

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use gibbon::data::Split;
use gibbon::file;
use gibbon::kernel::Precision;
use gibbon::model::{Architecture, Description, Training};
use gibbon::report::Table;
use gibbon::train::{Epoch, train};
use serde::Serialize;

use crate::console::{Meter, ModelName, Setup, print};
use crate::flags::{Data, Global};

const USUAL_OUT: &str = "model.safetensors";

#[derive(Args)]
pub struct Train {
    /// Where to save the model (default: model.safetensors, unless that exists)
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// paper, small, mlp, or a description file
    #[arg(long, default_value = "paper")]
    arch: String,
    /// The dropout rate (default: the architecture's)
    #[arg(long, value_name = "RATE")]
    dropout: Option<f32>,
    #[command(flatten)]
    training: Training,
    /// The arithmetic of training
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    #[command(flatten)]
    data: Data,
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
    /// Training always starts from the first weights.
    resumed_from_step: usize,
}

impl Train {
    pub fn run(self, global: &Global) -> Result<()> {
        let Self { out, arch, dropout, training, precision, data: source } = self;
        training.check()?;
        let description = Description::open(&arch)?;
        let description =
            dropout.map_or(Ok(description.clone()), |rate| description.with_dropout(rate))?;
        let taken = out.is_none() && Path::new(USUAL_OUT).exists();
        ensure!(
            !taken,
            "{USUAL_OUT} exists: name another file with --out, or this one to replace it"
        );
        let out = out.unwrap_or(USUAL_OUT.into());
        file::check_not_among(&out, &[&source.data, Path::new(&arch)])?;
        file::check_writable(&out)?;
        let kernels = global.kernels()?.with_precision(precision)?;
        // The classes are those of the whole split, which the first few images may not all show.
        let whole = source.whole(Split::Train)?;
        let architecture = Architecture::new(&description, whole.shape(), whole.classes()?)
            .context(arch.clone())?;
        let data = source.limited(whole)?;

        let trained = train(&kernels, &architecture, &data, &training, &mut Meter::observer())?;
        trained.model.save(&out)?;
        let setup = source.setup(&kernels, Split::Train, &data);
        let report = Report {
            setup: setup.changing(
                training.epsilon,
                training.zeta,
                !training.no_clip,
                training.seed,
            ),
            model: ModelName::new(&out, &trained.model),
            precision: kernels.precision(),

            arch,
            training: training.resolved(),
            epochs: trained.epochs,
            images_per_second: trained.images_per_second,
            resumed_from_step: 0,
        };
        print(global, &report)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setup, model, arch, training, images_per_second, .. } = self;
        let (method, alpha, beta) = (training.method.name(), training.alpha(), training.beta());
        writeln!(
            f,
            "{setup}Training {arch}, {method} (α = {alpha}, β = {beta}), {images_per_second:.0} images/s\n"
        )?;
        let rows = self.epochs.iter().zip(1..).map(|(Epoch { loss, seconds }, number)| {
            vec![number.to_string(), format!("{loss:.4}"), format!("{seconds:.1}")]
        });
        writeln!(
            f,
            "{}\n\nSaved {}",
            Table::new(&["Epoch", "Loss", "Seconds"], 0, rows),
            model.model
        )
    }
}
