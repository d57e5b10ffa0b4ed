//! `gibbon attack`

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use gibbon::attack::{Attack, Crafted, Goal, Lbfgs, Recipe, Region, Search, Target, craft};
use gibbon::data::{Dataset, NpzWriter, Split};
use gibbon::evaluate::{Outcome, median, outcomes, success_rate};
use gibbon::kernel::Precision;
use gibbon::model::{Model, Norm};
use gibbon::network::Network;
use gibbon::report::percent;
use gibbon::report::picture;
use gibbon::{Error, file};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::data::Data;
use crate::global::Global;
use crate::model::{ModelFile, Subject};
use crate::outputs::{Collection, Contents, Kind, Outputs, picture_name};
use crate::provenance::{ModelName, Row, Setup};
use crate::threat::Threat;

const PICTURED_IMAGES: usize = 12;

#[derive(Args)]
pub struct AttackCommand {
    #[command(flatten)]
    file: ModelFile,
    /// How the images are found. lbfgs, deepfool, cw and jsma have no budget unless --epsilon is given
    #[arg(long, value_enum)]
    attack: Attack,
    /// An NPZ file, or a folder for PNG files
    #[arg(long, value_name = "FILE.npz|DIR")]
    out: PathBuf,
    /// Also draw the first originals, changes and results in this PNG file
    #[arg(long, value_name = "FILE.png")]
    picture: Option<PathBuf>,
    /// The class to reach: next, random, own (a benign distortion) or a number (default: any wrong
    /// class; for lbfgs, random)
    #[arg(long)]
    target: Option<Target>,
    /// The only pixels that may change: frame, tape, or the light ones of a PNG mask
    #[arg(long, value_name = "frame|tape|MASK.png")]
    region: Option<PathBuf>,
    /// The width of the frame or of each strip of tape (default: a sixth and a seventh of the side)
    #[arg(long, value_name = "PIXELS", requires = "region")]
    region_size: Option<usize>,
    /// lbfgs: minimise cross-entropy + lambda × squared L2. Without it, each image finds its own
    #[arg(long, group = "goal")]
    lambda: Option<f32>,
    /// lbfgs: find the smallest change that gives the target this probability (default: 0.95)
    #[arg(long, group = "goal")]
    confidence: Option<f32>,
    /// lbfgs: find the highest probability within this L2 distance (the default for --target own,
    /// at 0.08 × the square root of the image's size)
    #[arg(long, group = "goal")]
    distance: Option<f32>,
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    threat: Threat,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    model: ModelName,
    attack: Attack,
    target: Option<String>,
    region: Option<String>,
    steps: usize,
    restarts: usize,
    source: Option<ModelName>,
    precision: Precision,
    out: String,
    success_rate: Option<f64>,
    images_per_second: f64,
    /// Over the successes.
    median_l0: Option<f64>,
    median_l2: Option<f64>,
    median_linf: Option<f64>,
    results: Vec<Row<Change>>,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    lambda: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    saved_as: Option<String>,
}

impl AttackCommand {
    pub fn run(self, global: &Global) -> Result<()> {
        let (_outputs, folder) = self.claim_outputs()?;
        let subject = self.file.open(&self.data, Split::Test)?;
        let Subject { model, data, .. } = &subject;
        let recipe = self.recipe(model)?;
        if folder.is_some() {
            picture::check_shape(data.shape())?;
            recipe.check_fits_bytes(data.shape())?;
        }
        let source =
            self.threat.source.as_ref().map(|path| self.file.companion(path, model)).transpose()?;
        source.iter().try_for_each(|it| model.architecture().check_alike(it.architecture()))?;
        let kernels = global.kernels()?.with_precision(self.threat.precision)?;

        let network = Network::new(&kernels, model)?;
        let attacked =
            source.as_ref().map_or(Ok(network.clone()), |it| Network::new(&kernels, it))?;
        subject.check().of_model(model, &network, None)?.into_iter().for_each(note);
        if let (Some(path), Some(source)) = (&self.threat.source, &source) {
            subject.check().of_companion(path, source, &attacked)?.into_iter().for_each(note);
        }
        let start = Instant::now();
        let mut observer = Meter::observer();
        let mut crafted = craft(&attacked, data, &recipe, &mut observer)?;
        let images_per_second = data.count() as f64 / start.elapsed().as_secs_f64();
        if folder.is_some() {
            // Success is judged on exactly what is saved.
            crafted.round_to_bytes(data, &recipe);
        }
        let outcomes = outcomes(&network, data, &crafted, &mut observer)?;
        drop(observer);
        let files = match folder {
            Some(folder) => folder.fill((0..data.count()).map(|image| {
                Ok((picture_name(image, data.count()), picture::single(&crafted.images, image)?))
            }))?,
            None => self.save_archive(data, &crafted, &outcomes).map(|()| Vec::new())?,
        };
        if let Some(path) = &self.picture {
            file::write(path, &picture::before_and_after(data, &crafted.images, PICTURED_IMAGES)?)?;
        }

        let typical = |norm: fn(&Outcome) -> f64| {
            median(outcomes.iter().filter(|it| it.success && it.was_correct()).map(norm))
        };
        let row = |(image, outcome): (usize, &Outcome)| Change {
            outcome: outcome.clone(),
            lambda: crafted.lambdas.as_ref().map(|lambdas| lambdas[image]),
            saved_as: files.get(image).map(|path| path.display().to_string()),
        };
        let setup = self.data.setup(&kernels, Split::Test, data).through(model);
        let effort = recipe.search.effort();
        let report = Report {
            setup: setup
                .changing(effort.epsilon.unwrap_or(1.0), 0.0, recipe.clip, recipe.seed)
                .in_norm(effort.epsilon.map_or(Norm::Linf, |_| recipe.norm)),
            model: ModelName::new(&self.file.model, model),
            attack: self.attack,
            target: recipe.effective_target().map(|target| target.to_string()),
            region: self.region.as_ref().map(|region| region.display().to_string()),
            steps: effort.steps,
            restarts: recipe.restarts,
            source: self
                .threat
                .source
                .as_ref()
                .zip(source)
                .map(|(path, it)| ModelName::new(path, &it)),
            precision: self.threat.precision,
            out: self.out.display().to_string(),
            success_rate: success_rate(&outcomes),
            images_per_second,
            median_l0: typical(|it| it.norms.l0 as f64),
            median_l2: typical(|it| it.norms.l2),
            median_linf: typical(|it| it.norms.linf),
            results: Row::for_each(data, outcomes.iter().enumerate().map(row).collect()),
        };
        global.print(&report)
    }

    fn recipe(&self, model: &Model) -> Result<Recipe> {
        let Threat { no_clip, steps, step_size, restarts, seed, batch_size, .. } = self.threat;
        let (norm, epsilon) =
            match self.attack.seeks_least_change() && self.threat.epsilon.is_none() {
                true => (self.threat.norm.unwrap_or(Norm::L2), None),
                false => self.threat.budget(model).map(|(norm, epsilon)| (norm, Some(epsilon)))?,
            };
        let shape = model.architecture().input();
        let goal = self
            .lambda
            .map(Goal::Lambda)
            .or(self.confidence.map(Goal::Confidence))
            .or(self.distance.map(Goal::Distance));
        let search = match self.attack.search(epsilon, steps, step_size) {
            Search::Lbfgs(usual) => {
                let distortion =
                    (self.target == Some(Target::Own)).then(|| Goal::distortion(shape));
                Search::Lbfgs(Lbfgs { goal: goal.or(distortion).unwrap_or(usual.goal), ..usual })
            }
            _ if goal.is_some() => {
                return Err(Error::Setting(
                    "--lambda, --confidence and --distance are for --attack lbfgs".into(),
                )
                .into());
            }
            other => other,
        };
        let region = self
            .region
            .as_deref()
            .map(|name| self.named_region().map_or_else(|| Region::from_picture(name), Ok));
        let recipe = Recipe {
            search,
            norm,
            target: self.target,
            region: region.transpose()?,
            clip: !no_clip,
            restarts,
            persists: true,
            seed: seed.value,
            batch_size: batch_size.most,
        };
        recipe.check()?;
        recipe.region.iter().try_for_each(|region| region.values(shape).map(drop))?;
        Ok(recipe)
    }

    /// The region, unless it is a mask in a file.
    fn named_region(&self) -> Option<Region> {
        match self.region.as_ref()?.to_str()? {
            "frame" => Some(Region::Frame(self.region_size)),
            "tape" => Some(Region::Tape(self.region_size)),
            _ => None,
        }
    }

    /// The guard, which must outlive the run, and the folder if the images go into PNG files.
    fn claim_outputs(&self) -> Result<(Outputs, Option<Collection>)> {
        let mask = self.region.as_ref().filter(|_| self.named_region().is_none());
        let others = [Some(&self.file.model), self.threat.source.as_ref(), mask];
        let mut outputs = Outputs::apart_from(
            self.data.inputs().chain(others.into_iter().flatten().map(PathBuf::as_path)),
        );
        let is_archive = file::has_extension(&self.out, &["npz"]);
        if is_archive {
            outputs.file(&self.out, Kind::AttackArchive)?;
        } else if self.threat.no_clip {
            bail!(Error::Setting(
                "a PNG file can't hold unclipped images: give --out FILE.npz".into()
            ));
        } else {
            outputs.folder(&self.out)?;
        }
        self.picture.iter().try_for_each(|path| outputs.file(path, Kind::Overview))?;
        let folder =
            (!is_archive).then(|| outputs.collection(&self.out, Contents::Pictures)).transpose()?;
        Ok((outputs, folder))
    }

    fn save_archive(
        &self,
        originals: &Dataset,
        crafted: &Crafted,
        outcomes: &[Outcome],
    ) -> Result<()> {
        let mut archive = NpzWriter::default()
            .images("images", &crafted.images)
            .images("originals", originals)
            .column("labels", outcomes.iter().map(|it| it.label as i64))
            .column("indices", (0..originals.count()).map(|image| originals.index(image) as i64))
            .column("success", outcomes.iter().map(|it| it.success))
            .column("l0", outcomes.iter().map(|it| it.norms.l0 as i64))
            .column("l2", outcomes.iter().map(|it| it.norms.l2 as f32))
            .column("linf", outcomes.iter().map(|it| it.norms.linf as f32));
        if let Some(targets) = &crafted.targets {
            archive = archive.column("targets", targets.iter().copied().map(i64::from));
        }
        if let Some(lambdas) = &crafted.lambdas {
            archive = archive.column("lambdas", lambdas.iter().copied());
        }
        Ok(archive.save(&self.out)?)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setup, model, attack, target, region, steps, out, images_per_second, .. } = self;
        let target = target.as_deref().unwrap_or("any wrong class");
        let region = region.as_deref().unwrap_or("whole image");
        write!(f, "{setup}{model}")?;
        self.source.iter().try_for_each(|source| writeln!(f, "Source   {}", source.model))?;
        writeln!(
            f,
            "Attack   {}, {steps} step(s); target: {target}; region: {region}\n",
            attack.name()
        )?;
        match self.success_rate {
            Some(rate) => writeln!(
                f,
                "It succeeded on {} of the images that the model had right.",
                percent(rate)
            )?,
            None => writeln!(f, "The model had no image right to begin with.")?,
        }
        if let (Some(l0), Some(l2), Some(linf)) = (self.median_l0, self.median_l2, self.median_linf)
        {
            writeln!(f, "Their median change: L0 {l0}, L2 {l2:.3}, L∞ {linf:.3}.")?;
        }
        writeln!(f, "Saved in {out}, made at {images_per_second:.1} images/s.")
    }
}
