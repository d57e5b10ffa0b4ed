//! `gibbon train`

pub mod log;
mod result;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use gibbon::data::{Dataset, Split};
use gibbon::evaluate::Subset;
use gibbon::kernel::Kernels;
use gibbon::model::{Architecture, Model, Training};
use gibbon::network::Network;
use gibbon::report::training;
use gibbon::train::{Checkpoints, Start, Trained, train_with_checkpoints};
use gibbon::{Error, Progress, file};
use result::Report;

use crate::console::{Meter, note};
use crate::data::Data;
use crate::design::{Design, Recipe};
use crate::flags::parse_seconds;
use crate::global::Global;
use crate::interrupt::stop_flag;
use crate::model::{ModelFile, Reading};
use crate::outputs::{Kind, Outputs, has_content};
use crate::provenance::ModelName;
use crate::settings::as_flags;

const USUAL_OUT: &str = "model.safetensors";

#[derive(Args)]
pub struct Train {
    /// Where to save the model, as safetensors or ONNX (default: model.safetensors, unless that exists)
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Fine-tune this model, gibbon's own or ONNX, instead of training a new one
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["arch", "dropout"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    design: Design,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    recipe: Recipe,
    /// Write a line of JSON as each epoch ends
    #[arg(long, value_name = "FILE.jsonl")]
    log: Option<PathBuf>,
    /// Write a page with the curves
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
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

/// All that a run needs.
struct Job {
    kernels: Kernels,
    origin: Origin,
    data: Dataset,
}

enum Origin {
    Scratch(Architecture),
    FineTuned { model: Box<Model>, has_new_last_layer: bool },
}

impl Job {
    fn start(&self) -> Start<'_> {
        match &self.origin {
            Origin::Scratch(architecture) => Start::Scratch(architecture),
            Origin::FineTuned { model, .. } => Start::From(model),
        }
    }
}

impl Train {
    pub fn run(mut self, global: &Global) -> Result<()> {
        self.data = self.data.streamed();
        if self.from.is_none() {
            self.recipe.plain.check()?;
            self.reading.refuse_without("--from")?;
        }
        let out = self.out.as_deref().unwrap_or(Path::new(USUAL_OUT));
        let checkpoint = beside(out, "checkpoint");
        let is_repeated = self.resume && has_content(out) && out.is_file() && !checkpoint.exists();
        let _outputs = self.claim((!is_repeated).then_some([out, &checkpoint]))?;
        let (job, training, trained) = match is_repeated {
            true => self.recall(global, out, &self.data).or_else(|refusal| {
                // Version 0.1.0 may have begun the run, on the first images of sorted data.
                let first = self.data.limit().map(|_| self.data.with_subset(Subset::First));
                first.and_then(|first| self.recall(global, out, &first).ok()).ok_or(refusal)
            })?,
            false => self.train(global, out, &checkpoint)?,
        };
        let setup = self.data.setup(&job.kernels, Split::Train, &job.data);
        let report = Report {
            failure: trained.failure(&job.kernels, &job.data, &training)?.as_deref().map(as_flags),
            is_repeated,
            setup: setup
                .changing(training.epsilon, training.zeta, !training.no_clip, training.seed)
                .in_norm(training.norm),
            model: ModelName::new(out, &trained.model),
            precision: job.kernels.precision(),
            arch: self
                .from
                .as_ref()
                .map_or(self.design.arch.clone(), |it| it.display().to_string()),
            new_last_layer: matches!(
                job.origin,
                Origin::FineTuned { has_new_last_layer: true, .. }
            ),
            training: training.resolved(),
            collapsed: trained.epochs.iter().any(|it| it.held_out.is_some_and(|it| it.collapsed)),
            kept_epoch: trained.kept_epoch,
            before: trained.before,
            after: trained.after(),
            epochs: trained.epochs.clone(),
            images_per_second: trained.images_per_second,
            resumed_from_step: trained.resumed_from_step,
            remark: remark(&trained.model, out).filter(|_| !is_repeated),
        };
        global.print(&report)?;
        if let Some(path) = &self.report {
            let page = training::render(&trained, &report.settings(), report.failure.as_deref())?;
            file::write(path, page.as_bytes())?;
        }
        report.failure.iter().for_each(|it| note(format!("warning: the training failed: {it}")));
        Ok(())
    }

    /// Claims the page and, unless the run has finished, the log, the model and its checkpoint.
    fn claim(&self, files: Option<[&Path; 2]>) -> Result<Outputs> {
        let inputs = self.data.inputs().chain(self.design.input()).chain(self.from.as_deref());
        let mut outputs = Outputs::apart_from(inputs);
        if let Some([out, checkpoint]) = files {
            let is_taken = self.out.is_none() && !self.resume && out.exists();
            ensure!(
                !is_taken,
                "{USUAL_OUT} exists: name another file with --out, or this one to replace it"
            );
            outputs.file(out, Kind::of_model(out))?;
            outputs.file(checkpoint, Kind::Checkpoint)?;
            self.log.iter().try_for_each(|path| outputs.file(path, Kind::Log))?;
        }
        self.report.iter().try_for_each(|path| outputs.file(path, Kind::Page(training::TITLE)))?;
        Ok(outputs)
    }

    fn prepare(&self, global: &Global, source: &Data) -> Result<Job> {
        let Some(path) = &self.from else {
            let (kernels, architecture, data) = self.design.prepare(global, source)?;
            return Ok(Job { kernels, origin: Origin::Scratch(architecture), data });
        };
        let kernels = self.design.kernels(global)?;
        let file = ModelFile {
            model: path.clone(),
            scaling: self.design.scaling.clone(),
            reading: self.reading.clone(),
        };
        let subject = file.open(source, Split::Train)?;
        let Training { norm, epsilon, seed, .. } = self.recipe.plain;
        subject.model.epsilon_or(norm, self.recipe.gives("epsilon").then_some(epsilon))?;
        let known = subject.model.architecture().classes();
        let has_new_last_layer = subject.data.has_other_classes(known)?;
        let (model, data) = if has_new_last_layer {
            let classes = subject.data.classes()?;
            note(format!(
                "The data's {classes} classes aren't the model's {known}, so it gets a new last layer"
            ));
            (subject.model.with_new_last_layer(classes, seed)?, subject.data.with_own_classes())
        } else {
            let network = Network::new(&kernels, &subject.model)?;
            subject.check().of_model(&subject.model, &network, None)?.into_iter().for_each(note);
            (subject.model, subject.data)
        };
        let origin = Origin::FineTuned { model: Box::new(model), has_new_last_layer };
        Ok(Job { kernels, origin, data })
    }

    fn train(
        &self,
        global: &Global,
        out: &Path,
        checkpoint: &Path,
    ) -> Result<(Job, Training, Trained)> {
        let mut job = self.prepare(global, &self.data)?;
        let stop = stop_flag()?;
        let checkpoints =
            Checkpoints { path: checkpoint, interval: self.checkpoint_seconds, stop: &stop };
        if self.resume
            && checkpoint.exists()
            && self.data.limit().is_some()
            && !checkpoints.holds_run_on(&job.data)
        {
            // Version 0.1.0 took the first images even of sorted data.
            let first = self.data.with_subset(Subset::First).load(Split::Train)?;
            job.data = if checkpoints.holds_run_on(&first) { first } else { job.data };
        }
        let training = self.recipe.for_run(job.start(), &job.data)?;
        if !self.resume {
            move_aside(checkpoint)?;
        }
        // Before the long work, so that the user can still export the model another way.
        let early = job.start().given().and_then(|model| remark(model, out));
        early.into_iter().for_each(note);

        let trained = match self.fit(&job, &training, checkpoints) {
            Err(error @ (Error::Interrupted { .. } | Error::Device(_))) if checkpoint.exists() => {
                bail!("{error}: run the same command with --resume to carry on")
            }
            trained => trained?,
        };
        trained.model.save(out)?;
        // A checkpoint that stays costs only space.
        _ = std::fs::remove_file(checkpoint);
        Ok((job, training, trained))
    }

    fn fit(
        &self,
        job: &Job,
        training: &Training,
        checkpoints: Checkpoints,
    ) -> gibbon::Result<Trained> {
        let mut meter = Meter::with_epochs();
        let mut observer = |progress: Progress| {
            meter(progress);
            if let (Progress::EpochEnded { epoch, loss, seconds, held_out }, Some(path)) =
                (progress, &self.log)
            {
                let held_out = held_out.map(|[clean, pgd]| log::Accuracy { clean, pgd });
                let gibbon = env!("CARGO_PKG_VERSION").into();
                // The training is worth more than its log.
                if let Err(cause) =
                    (log::Line { gibbon, epoch, loss, seconds, held_out }).add_to(path)
                {
                    note(format!("warning: the log misses epoch {epoch}: {cause:#}"));
                }
            }
        };
        train_with_checkpoints(
            &job.kernels,
            job.start(),
            &job.data,
            training,
            checkpoints,
            &mut observer,
        )
    }

    /// The result of this same run, if that is what `out` holds.
    fn recall(
        &self,
        global: &Global,
        out: &Path,
        source: &Data,
    ) -> Result<(Job, Training, Trained)> {
        let job = self.prepare(global, source)?;
        let training = self.recipe.for_run(job.start(), &job.data)?;
        let shape = || Ok::<_, Error>(Some(job.start().architecture().input()));
        let trained = Model::load_for(out, &self.reading.onnx, shape)
            .and_then(|model| Trained::recorded_in(model, job.start(), &job.data, &training, job.kernels.precision()))
            .map_err(|cause| anyhow!("{} exists, and --resume finds no checkpoint and not this run's result in it: {cause}. Choose another --out", out.display()))?;
        Ok((job, training, trained))
    }
}

/// Where a file at `out` would not serve in place of the imported model that it came from.
fn remark(model: &Model, out: &Path) -> Option<&'static str> {
    match Kind::of_model(out) {
        _ if !model.is_imported() => None,
        Kind::Onnx => (!model.fits_its_onnx_file()).then_some(
            "The weights can't go back into the model's own graph, so the ONNX file is written as \
             `gibbon export` writes it: from `images` in [0, 1] to `logits`.",
        ),
        _ => (!model.has_pytorch_names()).then_some(
            "The exporter may have folded or renamed parameters, and load_state_dict then won't take \
             this file. To prevent that, export with optimize=False.",
        ),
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
