//! `gibbon eval`

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use gibbon::attack::{Attack, Search};
use gibbon::data::Split;
use gibbon::evaluate::{ClassResult, Curve, Grade, Grades, Grading, Sign, audit};
use gibbon::kernel::Precision;
use gibbon::model::{Model, Norm, parse_fraction, show_fraction};
use gibbon::network::Network;
use gibbon::report::audit::Findings;
use gibbon::report::{audit_page, percent};
use gibbon::{Error, file};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::data::Data;
use crate::global::Global;
use crate::model::{ModelFile, Subject};
use crate::outputs::{Kind, Outputs};
use crate::provenance::{ModelName, Setup};
use crate::threat::Threat;

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    file: ModelFile,
    /// The attacks to run (default: fgsm, pgd, apgd and a short run of square). All but fgsm take
    /// 1,000 images, drawn at random, unless --limit is given
    #[arg(long, value_enum, value_delimiter = ',')]
    attack: Vec<Attack>,
    /// How far noise moves each pixel (default: as the model trained; for ONNX, within epsilon and 0.25)
    #[arg(long, value_parser = parse_fraction)]
    zeta: Option<f32>,
    /// Exit with status 3 if the worst-case accuracy is under this fraction. It needs an iterative
    /// attack on the model itself, by default auto
    #[arg(long, value_name = "ACCURACY")]
    fail_under: Option<f64>,
    /// Also write one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    threat: Threat,
}

/// The accuracy is under `--fail-under`.
#[derive(Debug, thiserror::Error)]
#[error("the worst-case accuracy, {}, is under the required {}", percent(*.0), percent(*.1))]
pub struct GateMissed(f64, f64);

/// One model's grades, by condition.
#[derive(Serialize)]
pub struct Scores {
    accuracy: BTreeMap<&'static str, f64>,
    /// The 95% confidence interval of each.
    intervals: BTreeMap<&'static str, [f64; 2]>,
    /// How many images each rests on.
    graded_images: BTreeMap<&'static str, usize>,
}

impl From<&Grades> for Scores {
    fn from(Grades(grades): &Grades) -> Self {
        fn column<T>(grades: &[Grade], of: fn(&Grade) -> T) -> BTreeMap<&'static str, T> {
            grades.iter().map(|grade| (grade.name, of(grade))).collect()
        }
        Self {
            accuracy: column(grades, Grade::accuracy),
            intervals: column(grades, Grade::interval),
            graded_images: column(grades, |it| it.correct.len()),
        }
    }
}

/// How hard one attack tried.
#[derive(Serialize)]
struct Effort {
    attack: Attack,
    steps: usize,
    step_size: Option<f32>,
    starts: usize,
}

impl Effort {
    fn new(attack: Attack, grading: &Grading) -> Self {
        let search = grading.search(attack);
        let step_size = if let Search::Pgd(pgd, epsilon) = search {
            Some(pgd.step_size(epsilon))
        } else {
            None
        };
        Self {
            attack,
            steps: search.effort().steps,
            step_size,
            starts: if search.is_random() { grading.restarts } else { 1 },
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    model: ModelName,
    source: Option<ModelName>,
    precision: Precision,
    attacks: Vec<Effort>,
    verdict: Vec<String>,
    warnings: Vec<String>,
    #[serde(flatten)]
    scores: Scores,
    curve: &'a Curve,
    classes: &'a [ClassResult],
    /// The label, the answer and the number of images.
    confusion: Vec<[usize; 3]>,
    masking: &'a [Sign],
    fail_under: Option<f64>,
    #[serde(skip)]
    findings: Findings<'a>,
}

impl Eval {
    pub fn run(self, global: &Global) -> Result<()> {
        let threat = &self.threat;
        let models = [&*self.file.model].into_iter().chain(threat.source.as_deref());
        let mut outputs = Outputs::apart_from(self.data.inputs().chain(models));
        self.report
            .iter()
            .try_for_each(|page| outputs.file(page, Kind::Page(audit_page::TITLE)))?;
        let subject = self.file.open(&self.data, Split::Test)?;
        let Subject { model, data, .. } = &subject;
        let grading = self.grading(model)?;
        let source =
            threat.source.as_ref().map(|path| self.file.companion(path, model)).transpose()?;
        source.iter().try_for_each(|it| model.architecture().check_alike(it.architecture()))?;
        let kernels = global.kernels()?.with_precision(threat.precision)?;

        let network = Network::new(&kernels, model)?;
        let attacked = source.as_ref().map(|source| Network::new(&kernels, source)).transpose()?;
        let mut doubts = Vec::from_iter(subject.check().of_model(model, &network, None)?);
        if let (Some(path), Some(source), Some(attacked)) = (&threat.source, &source, &attacked) {
            doubts.extend(subject.check().of_companion(path, source, attacked)?);
        }
        let audit = audit(attacked.as_ref(), &network, data, &grading, &mut Meter::observer())?;
        let findings =
            Findings { audit: &audit, grading: &grading, data, transfer: source.is_some() };
        let setup = self.data.setup(&kernels, Split::Test, data).through(model);
        let report = Report {
            setup: setup
                .changing(grading.epsilon, grading.zeta, grading.clip, grading.seed)
                .in_norm(grading.norm),
            model: ModelName::new(&self.file.model, model),
            source: threat
                .source
                .as_ref()
                .zip(source)
                .map(|(path, source)| ModelName::new(path, &source)),
            precision: kernels.precision(),
            attacks: grading.attacks.iter().map(|&attack| Effort::new(attack, &grading)).collect(),
            verdict: findings.verdict(),
            warnings: [doubts, findings.warnings()].concat(),
            scores: Scores::from(&audit.grades),
            curve: &audit.curve,
            classes: &audit.classes,
            confusion: audit
                .confusion
                .iter()
                .map(|(&(label, answer), &count)| [label, answer, count])
                .collect(),
            masking: &audit.signs,
            fail_under: self.fail_under,
            findings,
        };
        // A failure of either output must not lose the other.
        let written = self.report.iter().try_for_each(|path| {
            let page = audit_page::render(
                findings,
                &report.model.model,
                &report.settings(),
                &report.warnings,
            )?;
            file::write(path, page.as_bytes())
        });
        global.print(&report)?;
        report.warnings.iter().for_each(note);
        written?;
        match (audit.grades.worst().accuracy(), self.fail_under) {
            (worst, Some(least)) if worst < least => bail!(GateMissed(worst, least)),
            _ => Ok(()),
        }
    }

    fn grading(&self, model: &Model) -> Result<Grading> {
        if let Some(least) = self.fail_under.filter(|least| !(0.0..=1.0).contains(least)) {
            bail!(Error::Setting(format!(
                "--fail-under is a fraction, such as 0.8, but is {least}"
            )));
        }
        let only = |attacks| Grading { attacks, ..Grading::default() };
        let usual = match (self.attack.is_empty(), self.fail_under) {
            (false, _) => only(self.attack.clone()),
            (true, Some(_)) => only(vec![Attack::Auto]),
            (true, None) => Grading::for_audit(),
        };
        let Threat { no_clip, steps, step_size, restarts, seed, batch_size, .. } = self.threat;
        let (norm, epsilon) = self.threat.budget(model)?;
        // An imported model has no ζ of its own, so its noise keeps to the budget.
        let within = if norm == Norm::L2 {
            epsilon / (model.architecture().input().size() as f32).sqrt()
        } else {
            epsilon
        };
        let zeta =
            self.zeta.unwrap_or(model.zeta().min(if model.is_imported() { within } else { 1.0 }));
        let iterative_limit = self.data.limit().or(usual.iterative_limit);
        let grading = Grading {
            norm,
            epsilon,
            zeta,
            clip: !no_clip,
            steps,
            step_size,
            restarts,
            iterative_limit,
            seed: seed.value,
            batch_size: batch_size.most,
            ..usual
        };
        grading.check()?;
        if self.fail_under.is_some()
            && (self.threat.source.is_some() || !grading.measures_robustness())
        {
            let remedy = match self.threat.source {
                Some(_) => "leave out --source",
                None => "add pgd, apgd or auto to --attack, with more than one step",
            };
            bail!(Error::Setting(format!(
                "--fail-under needs an iterative attack on the model itself: {remedy}"
            )));
        }
        Ok(grading)
    }
}

impl Report<'_> {
    fn settings(&self) -> String {
        let mut text = format!("{}{}", self.setup, self.model);
        text.extend(self.source.iter().map(|source| format!("Source   {}\n", source.model)));
        for Effort { attack, steps, step_size, starts } in &self.attacks {
            let size =
                step_size.map_or(String::new(), |size| format!(" of {}", show_fraction(size)));
            text += &format!(
                "Attack   {}: up to {steps} step(s){size}, from {starts} start(s)\n",
                attack.name()
            );
        }
        let graded = self.scores.graded_images["worst"];
        if graded < self.setup.images {
            text += &format!(
                "Limit    iterative attacks use {graded} images, drawn at random; --limit N takes N\n"
            );
        }
        text
    }
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let findings = &self.findings;
        writeln!(f, "{}\n{}\n\n{}\n", self.settings(), findings.classes(), findings.curve_title())?;
        writeln!(f, "{}\n\n{}\n", findings.curve(), findings.grades())?;
        self.verdict.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
