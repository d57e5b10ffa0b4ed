//! `gibbon sweep`

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Arg, Args};
use gibbon::attack::Attack;
use gibbon::data::{Split, has_splits, is_path};
use gibbon::evaluate::{Grading, Subset};
use gibbon::model::Training;
use gibbon::report::sweep;
use gibbon::sweep::{Folder, Grid, Results, Shard, Sweep, Values};
use gibbon::train::Start;
use gibbon::{Error, file};
use serde::Serialize;

use crate::console::Meter;
use crate::data::Data;
use crate::design::{Design, Recipe};
use crate::global::Global;
use crate::outputs::{Kind, Outputs};
use crate::provenance::Setup;

const JSON: &str = "results.json";
const TABLE: &str = "results.csv";
const PAGE: &str = "results.html";

/// The grid has a list for each of these flags of `train`.
fn give_way(flag: Arg) -> Arg {
    let listed = [
        ("alpha", "one-alpha"),
        ("beta", "one-beta"),
        ("epsilon", "one-epsilon"),
        ("zeta", "one-zeta"),
        ("learning_rate", "one-rate"),
        ("seed", "one-seed"),
    ];
    match listed.iter().position(|(name, _)| flag.get_id() == name) {
        Some(place) => flag.long(listed[place].1).hide(true),
        None => flag,
    }
}

#[derive(Args)]
#[command(args_override_self = true, mut_args = give_way)]
pub struct SweepCommand {
    /// The folder for the results. A sweep that was interrupted there carries on
    #[arg(long, value_name = "DIR", required_unless_present = "config")]
    out: Option<PathBuf>,
    /// A TOML file with any of these flags, as in alpha = [0, 0.4]. Flags given here win
    #[arg(long, value_name = "FILE.toml")]
    pub config: Option<PathBuf>,
    /// Train nothing: gather the folder's cells, and list the missing ones
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    grid: Grid,
    #[command(flatten)]
    design: Design,
    #[command(flatten)]
    recipe: Recipe,
    /// The budget that every cell is graded at. Further values give further grades (default: 0.25, or
    /// 8/255 for a network with batch norm on colour images)
    #[arg(long, value_name = "LIST")]
    eval_epsilon: Option<Values<f32>>,
    /// The noise that every cell is graded under (default: the same)
    #[arg(long, value_parser = gibbon::model::parse_fraction)]
    eval_zeta: Option<f32>,
    /// The images to grade on (default: the test split of --data)
    #[arg(long, value_name = "SOURCE")]
    eval_data: Option<PathBuf>,
    /// Grade on only N images, chosen as by --limit (default: all, and 1,000 drawn at random for iterative attacks)
    #[arg(long, value_name = "N")]
    eval_limit: Option<usize>,
    /// The attacks that every cell is graded under
    #[arg(long, value_enum, value_delimiter = ',', action = clap::ArgAction::Set, default_values_t = Grading::default().attacks)]
    attack: Vec<Attack>,
    #[command(flatten)]
    share: Share,
    #[command(flatten)]
    data: Data,
}

/// How one task takes part in a sweep.
#[derive(Args)]
pub struct Share {
    /// Take only this share of the grid (default: from Slurm's job array, or else all of it)
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// The most memory for the models that train side by side
    #[arg(long, value_name = "MiB", default_value_t = 2048)]
    memory: usize,
    /// Also save each cell's weights
    #[arg(long)]
    pub keep_models: bool,
}

impl Share {
    pub fn shard(&self) -> Result<Shard> {
        Ok(self.shard.map_or_else(Shard::from_slurm, Ok)?)
    }

    pub fn bytes(&self) -> usize {
        self.memory.saturating_mul(1 << 20)
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    setup: Setup,
    out: String,
    #[serde(flatten)]
    results: &'a Results,
}

impl SweepCommand {
    pub fn run(&self, global: &Global) -> Result<()> {
        let out = self.out.as_deref().ok_or(Error::Setting("--out is needed".into()))?;
        let others = self
            .eval_data
            .iter()
            .filter(|it| is_path(it))
            .chain(&self.config)
            .map(PathBuf::as_path);
        let mut outputs =
            Outputs::apart_from(self.data.inputs().chain(others).chain(self.design.input()));
        outputs.sweep(
            out,
            &[
                (JSON, Kind::Json("cells")),
                (TABLE, Kind::SweepTable),
                (PAGE, Kind::Page(sweep::TITLE)),
            ],
        )?;
        let folder = if self.merge { Folder::open(out)? } else { self.train(global, out)? };
        let results = folder.publish(|results| {
            let report = Report::new(out, results);
            let json = serde_json::to_vec_pretty(&report)
                .map_err(|cause| Error::Mismatch(cause.to_string()))?;
            file::write(&out.join(JSON), &json)?;
            file::write(&out.join(TABLE), &sweep::csv(results)?)?;
            file::write(&out.join(PAGE), sweep::render(results, &report.settings())?.as_bytes())
        })?;
        global.print(&Report::new(out, &results))?;
        if self.merge && !results.missing.is_empty() {
            bail!(
                "{} cell(s) are missing: run the sweep again to train them",
                results.missing.len()
            );
        }
        Ok(())
    }

    fn train(&self, global: &Global, out: &Path) -> Result<Folder> {
        let Self { recipe, share, .. } = self;
        // Mistakes should show before the images are read.
        self.grid.cells(&recipe.plain)?;
        let subset = Folder::subset(out);
        self.grading(&recipe.plain, subset)?;
        let shard = share.shard()?;
        if self.eval_data.is_none() && !has_splits(&self.data.data) {
            bail!(Error::Setting(
                "this data has no test split: name the images to grade on with --eval-data".into()
            ));
        }
        let source = self.data.with_subset(subset);
        let (kernels, architecture, data) = self.design.prepare(global, &source)?;
        let training = &recipe.for_run(Start::Scratch(&architecture), &data)?;
        let cells = self.grid.cells(training)?;
        let grading = self.grading(training, subset)?;
        let test = source.for_grading(self.eval_data.as_deref(), self.eval_limit).open(
            Split::Test,
            Some(architecture.input()),
            data.class_names(),
        )?;
        let sweep = Sweep {
            kernels: &kernels,
            architecture: &architecture,
            source: &self.data.setup(&kernels, Split::Train, &data).data,
            data: &data,
            test: &test,
            training,
            grading: &grading,
            further_epsilons: self.eval_epsilon.as_ref().map_or(&[], |Values(all)| &all[1..]),
            cells: &cells,
            shard,
            memory: share.bytes(),
            keep_models: share.keep_models,
        };
        Ok(sweep.run(out, &mut Meter::observer())?)
    }

    /// `shared` has the usual ε and ζ, since the grid holds any that are given.
    fn grading(&self, shared: &Training, subset: Subset) -> Result<Grading> {
        let grading = Grading {
            attacks: self.attack.clone(),
            norm: shared.norm,
            epsilon: self.eval_epsilon.as_ref().map_or(shared.epsilon, |Values(all)| all[0]),
            zeta: self.eval_zeta.unwrap_or(shared.zeta),
            clip: !shared.no_clip,
            iterative_limit: self.eval_limit.or(Grading::default().iterative_limit),
            subset,
            ..Grading::default()
        };
        Ok(grading.check().map(|()| grading)?)
    }
}

impl<'a> Report<'a> {
    fn new(out: &Path, results: &'a Results) -> Self {
        let settings = &results.settings;
        let Grading { epsilon, zeta, clip, seed, norm, .. } = &results.settings.grading;
        let setup = Setup::new(
            &results.origin.adapter,
            results.origin.data.clone(),
            settings.training_images,
        );
        Self {
            setup: setup.changing(*epsilon, *zeta, *clip, *seed).in_norm(*norm),
            out: out.display().to_string(),
            results,
        }
    }

    fn settings(&self) -> String {
        let Results { settings, cells, missing, .. } = self.results;
        let Training { method, epochs, batch_size, .. } = &settings.training;
        let images = settings.test_images;
        let iterative = settings.grading.iterative_limit.unwrap_or(images).min(images);
        let chosen = match settings.grading.subset {
            _ if iterative == images => "all".to_owned(),
            Subset::Drawn => format!("{iterative}, drawn at random"),
            Subset::First => format!("the first {iterative}"),
        };
        let mut adapters: Vec<_> = cells.iter().map(|it| &*it.adapter).collect();
        adapters.sort_unstable();
        adapters.dedup();
        format!(
            "{}Training {}, {epochs} epoch(s) in batches of {batch_size}\n\
             Grading  {images} images at that ε and ζ; iterative attacks and worst use {chosen}\n\
             Cells    {} of {}, trained on {}\n",
            self.setup,
            method.name(),
            cells.len(),
            cells.len() + missing.len(),
            adapters.join(" and ")
        )
    }
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n", self.settings(), sweep::table(self.results))?;
        sweep::gaps(self.results).iter().try_for_each(|line| writeln!(f, "{line}"))?;
        writeln!(f, "{TABLE}, {JSON} and {PAGE} are in {}.", self.out)
    }
}
