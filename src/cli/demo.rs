//! `gibbon demo`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::attack::{Attack, Recipe, Search, craft};
use gibbon::data::{Dataset, SAMPLE_CREDIT, Split};
use gibbon::detect::{Assessment, Detector, Fitting, Partner, assess, fit};
use gibbon::evaluate::{Grades, Grading, evaluate};
use gibbon::kernel::Kernels;
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::Network;
use gibbon::report::{Table, detection, percent};
use gibbon::train::train;
use gibbon::{file, report};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::eval::Scores;
use crate::flags::Seed;
use crate::global::Global;
use crate::outputs::{Kind, Outputs};
use crate::provenance::Setup;

const METHODS: [Method; 3] = [Method::Standard, Method::Adversarial, Method::Mixed];
const COLUMNS: [&str; 4] = ["clean", "noise", "fgsm", "pgd"];
const DETECTOR_IMAGES: usize = 100;
const PICTURED_DIGITS: usize = 10;

#[derive(Args)]
pub struct Demo {
    /// The folder for the models and the picture
    #[arg(long, value_name = "DIR", default_value = "gibbon-demo")]
    out: PathBuf,
    #[command(flatten)]
    seed: Seed,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    models: Vec<Row>,
    picture: String,
    detector: String,
    detection: Assessment,
}

#[derive(Serialize)]
struct Row {
    method: Method,
    model: String,
    #[serde(flatten)]
    scores: Scores,
    #[serde(skip)]
    grades: Grades,
}

impl Demo {
    pub fn run(self, global: &Global) -> Result<()> {
        let Self { out, seed: Seed { value: seed } } = self;
        let kernels = global.kernels()?;
        let paths = METHODS.map(|method| out.join(format!("{}.safetensors", method.name())));
        let picture = out.join("digits.png");
        let detector = out.join("detector.safetensors");
        let mut outputs = Outputs::apart_from([]);
        outputs.folder(&out)?;
        paths.iter().try_for_each(|path| outputs.file(path, Kind::Model))?;
        outputs.file(&picture, Kind::Overview)?;
        outputs.file(&detector, Kind::Detector)?;
        let data = Dataset::sample(Split::Train)?;
        let test = Dataset::sample(Split::Test)?;
        let story = Story { kernels, data, test, grading: Grading { seed, ..Grading::default() } };

        note(format!(
            "Three small networks learn {} digits of {SAMPLE_CREDIT}.",
            story.data.count()
        ));
        let graded = METHODS
            .into_iter()
            .map(|method| story.train_and_grade(method))
            .collect::<Result<Vec<_>>>()?;
        let (standard, _) = &graded[0];
        let digits = story.draw(standard)?;
        let (fitted, detection) = story.detect(standard)?;

        // Nothing is saved before the end, so an interrupted demo leaves an earlier one whole.
        file::write(&picture, &digits)?;
        fitted.save(&detector)?;
        let mut models = Vec::new();
        for ((method, path), (model, grades)) in METHODS.into_iter().zip(&paths).zip(graded) {
            model.save(path)?;
            models.push(Row {
                method,
                model: path.display().to_string(),
                scores: Scores::from(&grades),
                grades,
            });
        }

        let Story { kernels, test, grading, .. } = story;
        let setup = Setup::new(kernels.gpu().adapter(), "sample (test)".into(), test.count());
        let setup = setup.changing(grading.epsilon, grading.zeta, grading.clip, seed);
        let [picture, detector] = [picture, detector].map(|path| path.display().to_string());
        global.print(&Report { setup, models, picture, detector, detection })
    }
}

/// What the demo's steps share.
struct Story {
    kernels: Kernels,
    data: Dataset,
    test: Dataset,
    grading: Grading,
}

impl Story {
    fn train_and_grade(&self, method: Method) -> Result<(Model, Grades)> {
        let Self { kernels, data, test, grading } = self;
        note(format!("Training and grading: {}", method.name()));
        let architecture =
            Architecture::new(&Description::open("small")?, data.shape(), data.classes()?)?;
        let training = Training {
            method,
            epochs: 6,
            learning_rate: 3e-3,
            seed: grading.seed,
            ..Training::default()
        };
        let model = train(kernels, &architecture, data, &training, &mut Meter::observer())?.model;
        let network = Network::new(kernels, &model)?;
        let grades = evaluate(&network, test, grading, &mut Meter::observer())?;
        Ok((model, grades))
    }

    /// A PNG file of some digits, clean, noisy and attacked.
    fn draw(&self, model: &Model) -> Result<Vec<u8>> {
        let network = Network::new(&self.kernels, model)?;
        let grading = &self.grading;
        let digits = self.test.clone().first(PICTURED_DIGITS)?;
        let mut rows = vec![digits.images(0..PICTURED_DIGITS)];
        for search in [Search::Noise(grading.zeta), grading.search(Attack::Fgsm)] {
            let recipe = Recipe { seed: grading.seed, ..Recipe::new(search) };
            rows.push(
                craft(&network, &digits, &recipe, &mut |_| {})?.images.images(0..PICTURED_DIGITS),
            );
        }
        Ok(report::picture::grid(digits.shape(), &rows)?)
    }

    fn detect(&self, model: &Model) -> Result<(Detector, Assessment)> {
        let Self { kernels, data, test, grading: Grading { epsilon, seed, .. } } = self;
        note("Fitting and grading a detector for the standard model");
        // So few images can't set a lower rate well.
        let fitting = Fitting {
            calibration_images: DETECTOR_IMAGES,
            false_alarms: 0.02,
            seed: *seed,
            ..Fitting::default()
        };
        let mut observer = Meter::observer();
        let (detector, _) =
            fit(kernels, model, &Partner::default(), data, &fitting, &mut observer)?;
        let graded = test.drawn(DETECTOR_IMAGES, *seed)?;
        let assessment = assess(kernels, &detector, &graded, *epsilon, *seed, &mut observer)?;
        Ok((detector, assessment))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.models.iter().map(|Row { method, model, grades, .. }| {
            let accuracies =
                COLUMNS.map(|name| grades.accuracy(name).map_or(String::new(), percent));
            [&[method.name().to_owned(), model.clone()][..], &accuracies].concat()
        });
        writeln!(
            f,
            "{}\n{}\n",
            self.setup,
            Table::new(&["Training", "Saved as", "Clean", "Noise", "FGSM", "PGD"], 2, rows)
        )?;
        writeln!(
            f,
            "The paper's claim: adversarial training gains under FGSM but loses under plain noise,"
        )?;
        writeln!(
            f,
            "and a tenth of noisy images (mixed) wins that back. PGD shows what FGSM misses."
        )?;
        writeln!(
            f,
            "{} shows digits clean, noisy, and attacked by FGSM, from top to bottom.\n",
            self.picture
        )?;
        let Self { detector, detection: assessment, .. } = self;
        writeln!(
            f,
            "{detector} flags an input when the standard model and a second one disagree."
        )?;
        writeln!(
            f,
            "On {DETECTOR_IMAGES} test digits, each attacked in three ways and changed harmlessly in six:\n"
        )?;
        writeln!(
            f,
            "{}\n\n{}",
            detection::overall(assessment),
            detection::evasion(assessment).join("\n")
        )
    }
}
