//! `gibbon eval`

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::attack::{Attack, Search};
use gibbon::data::Split;
use gibbon::evaluate::{Grade, Grades, Grading, evaluate};
use gibbon::kernel::Precision;
use gibbon::model::{Model, parse_fraction};
use gibbon::network::Network;
use gibbon::report::{Table, percent};
use serde::Serialize;

use crate::console::{Meter, ModelName, Setup, print};
use crate::flags::{Data, Global};

#[derive(Args)]
pub struct Eval {
    /// A model file
    model: PathBuf,
    /// The attacks to run. All but FGSM take the first 1,000 images unless --limit is given
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Grading::default().attacks)]
    attack: Vec<Attack>,
    /// How far an attack may move each pixel, as in 0.25 or 8/255 (default: as the model trained)
    #[arg(long, value_parser = parse_fraction)]
    epsilon: Option<f32>,
    /// How far noise moves each pixel (default: as the model trained)
    #[arg(long, value_parser = parse_fraction)]
    zeta: Option<f32>,
    /// Let changed images leave the range 0 to 1
    #[arg(long)]
    no_clip: bool,
    /// The steps of the iterative attacks (default: 40; for lbfgs, 100)
    #[arg(long)]
    steps: Option<usize>,
    /// The size of BIM's and PGD's steps (default: 2.5 × epsilon / steps)
    #[arg(long, value_parser = parse_fraction)]
    step_size: Option<f32>,
    /// PGD's random starts. An image must survive them all
    #[arg(long, default_value_t = Grading::default().restarts)]
    restarts: usize,
    /// Decides the noise and the random starts
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Images at a time (default: what suits the adapter)
    #[arg(long)]
    batch_size: Option<usize>,
    /// The arithmetic of the attacks' search. Verdicts are always f32
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    #[command(flatten)]
    data: Data,
}

/// One model's grades, by condition.
#[derive(Serialize)]
pub struct Scores {
    accuracy: BTreeMap<&'static str, f64>,
    /// How many images each accuracy rests on.
    graded_images: BTreeMap<&'static str, usize>,
}

impl From<&Grades> for Scores {
    fn from(Grades(grades): &Grades) -> Self {
        Self {
            accuracy: grades.iter().map(|grade| (grade.name, grade.accuracy())).collect(),
            graded_images: grades.iter().map(|grade| (grade.name, grade.correct.len())).collect(),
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
        let step_size = if let Search::Climb(climb, epsilon) = search {
            Some(climb.step_size(epsilon))
        } else {
            None
        };
        Self {
            attack,
            steps: search.steps(),
            step_size,
            starts: if attack == Attack::Pgd { grading.restarts } else { 1 },
        }
    }
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    model: ModelName,
    precision: Precision,
    attacks: Vec<Effort>,
    #[serde(flatten)]
    scores: Scores,
    #[serde(skip)]
    grades: Grades,
}

impl Eval {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = Model::load(&self.model)?;
        let (epsilon, zeta) = model.radii();
        let grading = Grading {
            attacks: self.attack,
            epsilon: self.epsilon.unwrap_or(epsilon),
            zeta: self.zeta.unwrap_or(zeta),
            clip: !self.no_clip,
            steps: self.steps,
            step_size: self.step_size,
            restarts: self.restarts,
            iterative_limit: self.data.limit.or(Grading::default().iterative_limit),
            seed: self.seed,
            batch_size: self.batch_size,
        };
        grading.check()?;
        let (kernels, data) =
            (global.kernels()?.with_precision(self.precision)?, self.data.load(Split::Test)?);
        let grades =
            evaluate(&Network::new(&kernels, &model)?, &data, &grading, &mut Meter::observer())?
                .swap_remove(0);

        let setup = self.data.setup(&kernels, Split::Test, &data);
        let report = Report {
            setup: setup.changing(grading.epsilon, grading.zeta, grading.clip, grading.seed),
            model: ModelName::new(&self.model, &model),
            precision: kernels.precision(),

            attacks: grading.attacks.iter().map(|&attack| Effort::new(attack, &grading)).collect(),
            scores: Scores::from(&grades),
            grades,
        };
        print(global, &report)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setup, model, attacks, scores, grades: Grades(grades), .. } = self;
        writeln!(f, "{setup}{model}")?;
        let row = |grade: &Grade| {
            vec![
                grade.name.to_owned(),
                percent(grade.accuracy()),
                grade.count().to_string(),
                grade.correct.len().to_string(),
            ]
        };
        writeln!(
            f,
            "{}\n",
            Table::new(&["Images", "Accuracy", "Correct", "Of"], 1, grades.iter().map(row))
        )?;
        writeln!(
            f,
            "worst counts the images that are right in every row. A stronger attack may lower it."
        )?;
        let iterative: Vec<_> =
            attacks.iter().filter(|effort| effort.attack != Attack::Fgsm).collect();
        for Effort { attack, steps, step_size, starts } in &iterative {
            let (name, size) =
                (attack.name(), step_size.map_or(String::new(), |size| format!(" of {size}")));
            writeln!(f, "{name} took up to {steps} steps{size} from {starts} start(s).")?;
            if let Some(images) =
                scores.graded_images.get(name).filter(|&&images| images < setup.images)
            {
                writeln!(f, "{name} and worst use the first {images} images; --limit N takes N.")?;
            }
        }
        if iterative.is_empty() {
            writeln!(f, "FGSM accuracy alone is not robustness: add --attack pgd.")?;
        }
        Ok(())
    }
}
