//! `gibbon detect fit`, `run` and `eval`

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::{Args, Subcommand};
use gibbon::data::Split;
use gibbon::detect::{
    Assessment, Detector, Fitting, Guard, Judgement, Partner, Rule, Trial, assess, fit,
};
use gibbon::evaluate::median;
use gibbon::kernel::Kernels;
use gibbon::model::{DEFAULT_RADIUS, Norm, parse_fraction};
use gibbon::network::Network;
use gibbon::report::{Table, detection, percent};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::conventions::{Insistence, SetupCheck};
use crate::data::Data;
use crate::flags::{BatchSize, Seed};
use crate::global::Global;
use crate::model::{ModelFile, Subject};
use crate::outputs::{Kind, Outputs};
use crate::provenance::{Row, Setup};

/// Each of these images is graded in at least fourteen forms.
const USUAL_GRADED_IMAGES: usize = 500;
const LATENCY_SAMPLES: usize = 21;

#[derive(Subcommand)]
pub enum Detect {
    /// Build a detector for a model
    #[command(allow_negative_numbers = true)]
    Fit(Fit),
    /// Judge each image: benign, adversarial or uncertain
    Run(Run),
    /// Grade a detector on attacked and benign images, and attack the detector itself
    #[command(allow_negative_numbers = true)]
    Eval(Eval),
}

#[derive(Args)]
pub struct Fit {
    #[command(flatten)]
    model: ModelFile,
    /// Where to save the detector, which holds both models
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The second model: adversarial or noise (a small network trained so), twin (the model's own
    /// training, stopped early), or a model file
    #[arg(long, value_name = "RECIPE|FILE", default_value_t = Partner::default().to_string())]
    partner: String,
    #[command(flatten)]
    fitting: Fitting,
    #[command(flatten)]
    data: Data,
}

#[derive(Args)]
pub struct Run {
    /// A detector file
    detector: PathBuf,
    #[command(flatten)]
    batch_size: BatchSize,
    #[command(flatten)]
    seed: Seed,
    #[command(flatten)]
    data: Data,
}

#[derive(Args)]
#[command(mut_arg("limit", |limit| limit.help("Take only the first N images, or from data that is grouped by class, N evenly (default: 500, drawn at random)")))]
pub struct Eval {
    /// A detector file
    detector: PathBuf,
    /// The budget of FGSM and PGD (default: as the detector was fitted)
    #[arg(long, value_parser = parse_fraction)]
    epsilon: Option<f32>,
    #[command(flatten)]
    seed: Seed,
    #[command(flatten)]
    insistence: Insistence,
    #[command(flatten)]
    data: Data,
}

/// What every report says of its detector.
#[derive(Serialize)]
struct Report<T> {
    #[serde(flatten)]
    setup: Setup,
    detector: String,
    model_sha256: String,
    partner_sha256: String,
    rule: Rule,
    #[serde(flatten)]
    findings: T,
}

impl<T> Report<T> {
    fn new(setup: Setup, path: &Path, detector: &Detector, findings: T) -> Self {
        let model_sha256 = detector.model.fingerprint();
        let partner_sha256 = detector.partner.fingerprint();
        Self {
            setup: setup.through(&detector.model),
            detector: path.display().to_string(),
            model_sha256,
            partner_sha256,
            rule: detector.rule.clone(),
            findings,
        }
    }

    fn heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}Detector {}: {}\n",
            self.setup,
            self.detector,
            detection::describe(&self.rule)
        )
    }
}

#[derive(Serialize)]
struct Fitted {
    partner: String,
    calibration: Vec<Trial>,
}

#[derive(Serialize)]
struct Judged {
    images_per_second: f64,
    /// For one image by itself, from the host and back: the median of 21.
    latency_seconds: f64,
    verdicts: Vec<Row<Judgement>>,
}

impl Detect {
    pub fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Fit(fit) => fit.run(global),
            Self::Run(run) => run.run(global),
            Self::Eval(eval) => eval.run(global),
        }
    }
}

impl Fit {
    fn run(self, global: &Global) -> Result<()> {
        self.fitting.check()?;
        let partner_path = Path::new(&self.partner);
        let recipes = [Partner::Twin, Partner::Noise, Partner::Adversarial];
        let recipe = recipes.into_iter().find(|it| it.to_string() == self.partner);
        let models =
            [&*self.model.model].into_iter().chain(recipe.is_none().then_some(partner_path));
        let mut outputs = Outputs::apart_from(self.data.inputs().chain(models));
        outputs.file(&self.out, Kind::Detector)?;
        let subject = self.model.open(&self.data, Split::Train)?;
        let Subject { model, data, .. } = &subject;
        let epsilon = model.epsilon_or(Norm::Linf, self.fitting.epsilon)?;
        let partner = match recipe {
            Some(recipe) => recipe,
            None => Partner::Given(self.model.companion(partner_path, model)?.into()),
        };
        let kernels = global.kernels()?;
        subject
            .check()
            .of_model(model, &Network::new(&kernels, model)?, None)?
            .into_iter()
            .for_each(note);
        if let Partner::Given(given) = &partner {
            model.architecture().check_alike(given.architecture())?;
            subject
                .check()
                .of_companion(partner_path, given, &Network::new(&kernels, given)?)?
                .into_iter()
                .for_each(note);
        }
        let (detector, calibration) =
            fit(&kernels, model, &partner, data, &self.fitting, &mut Meter::observer())?;
        detector.save(&self.out)?;
        let setup = self.data.setup(&kernels, Split::Train, data).changing(
            epsilon,
            DEFAULT_RADIUS,
            true,
            self.fitting.seed,
        );
        global.print(&Report::new(
            setup,
            &self.out,
            &detector,
            Fitted { partner: self.partner, calibration },
        ))
    }
}

impl Run {
    fn run(self, global: &Global) -> Result<()> {
        let detector = Detector::load(&self.detector)?;
        let data = self.data.load_for_detector(&detector)?;
        let kernels = global.kernels()?;
        let mut guard = Guard::new(
            &kernels,
            &detector,
            self.batch_size.most.unwrap_or(usize::MAX).min(data.count()),
        )?;
        let start = Instant::now();
        let verdicts = guard.judge_all(&data, &mut Meter::observer())?;
        let images_per_second = data.count() as f64 / start.elapsed().as_secs_f64();
        let judged = Judged {
            images_per_second,
            latency_seconds: latency(&kernels, &detector, &data.images(0..1))?,
            verdicts: Row::for_each(&data, verdicts),
        };
        let setup =
            self.data.setup(&kernels, Split::Test, &data).changing(0.0, 0.0, true, self.seed.value);
        global.print(&Report::new(setup, &self.detector, &detector, judged))
    }
}

fn latency(kernels: &Kernels, detector: &Detector, image: &[f32]) -> Result<f64> {
    let mut guard = Guard::new(kernels, detector, 1)?;
    let samples = (0..LATENCY_SAMPLES).map(|_| {
        let start = Instant::now();
        guard.judge(image).map(|_| start.elapsed().as_secs_f64())
    });
    Ok(median(samples.collect::<Result<Vec<_>, _>>()?).unwrap_or_default())
}

impl Eval {
    fn run(self, global: &Global) -> Result<()> {
        let detector = Detector::load(&self.detector)?;
        let model = &detector.model;
        let epsilon =
            model.epsilon_or(Norm::Linf, self.epsilon.or(detector.rule.fitting.epsilon))?;
        let data = self.data.load_for_detector(&detector)?;
        let data = data.drawn(self.data.limit().unwrap_or(USUAL_GRADED_IMAGES), self.seed.value)?;
        let kernels = global.kernels()?;
        let check =
            SetupCheck { data: &data, given: self.data.conventions(), insistence: self.insistence };
        check
            .of_companion(&self.detector, model, &Network::new(&kernels, model)?)?
            .into_iter()
            .for_each(note);
        let assessment =
            assess(&kernels, &detector, &data, epsilon, self.seed.value, &mut Meter::observer())?;
        let setup = self.data.setup(&kernels, Split::Test, &assessment.originals).changing(
            epsilon,
            DEFAULT_RADIUS,
            true,
            self.seed.value,
        );
        global.print(&Report::new(setup, &self.detector, &detector, assessment))
    }
}

impl Display for Report<Fitted> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        writeln!(f, "{}\n", detection::trials(&self.findings.calibration))?;
        writeln!(
            f,
            "These rates are from the calibration images. `gibbon detect eval` grades it on others."
        )?;
        let chosen =
            self.findings.calibration.iter().find(|trial| trial.squeezer == self.rule.squeezer());
        let misses =
            chosen.into_iter().flat_map(|it| [("L-BFGS", Some(it.misses)), ("PGD", it.pgd_misses)]);
        for (attack, share) in
            misses.filter_map(|(attack, share)| Some((attack, share.filter(|&it| it > 0.1)?)))
        {
            writeln!(
                f,
                "It misses {} of {attack} attacks: try a higher --false-alarms or another --partner.",
                percent(share)
            )?;
        }
        writeln!(f, "{}", detection::EVADABLE)
    }
}

impl Display for Report<Judged> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Judged { latency_seconds, verdicts, .. } = &self.findings;
        let rows = verdicts.iter().map(|row| {
            let it = &row.result;
            let verdict = format!("{:?}", it.verdict).to_lowercase();
            let difference = format!("{:.3}", it.difference);
            vec![
                row.name(),
                it.class.to_string(),
                percent(it.probability.into()),
                difference,
                verdict,
                percent(it.confidence.into()),
            ]
        });
        self.heading(f)?;
        writeln!(
            f,
            "{}\n",
            Table::new(
                &["Image", "Class", "Probability", "d", "Verdict", "Odds of an attack"],
                0,
                rows
            )
        )?;
        writeln!(f, "One image by itself takes {:.2} ms.", 1e3 * latency_seconds)
    }
}

impl Display for Report<Assessment> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let assessment = &self.findings;
        self.heading(f)?;
        writeln!(f, "{}\n\n{}\n", detection::overall(assessment), detection::kinds(assessment))?;
        writeln!(
            f,
            "Checked by hash: {} images that fitting saw were left out.",
            assessment.seen_in_fitting
        )?;
        writeln!(f, "{}", detection::evasion(assessment).join("\n"))
    }
}
