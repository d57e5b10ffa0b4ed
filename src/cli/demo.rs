//! `gibbon demo`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::attack::{Attack, Recipe, Search, craft};
use gibbon::data::{Dataset, SAMPLE_CREDIT, Split};
use gibbon::detect::{Assessment, Fitting, Partner, assess, fit};
use gibbon::evaluate::{Grades, Grading, evaluate};
use gibbon::model::{Architecture, Description, Method, Training};
use gibbon::network::Network;
use gibbon::report::{Table, detection, percent};
use gibbon::train::train;
use gibbon::{file, report};
use serde::Serialize;

use crate::console::{Meter, Setup, print};
use crate::eval::Scores;
use crate::flags::Global;

const METHODS: [Method; 3] = [Method::Standard, Method::Adversarial, Method::Mixed];
const COLUMNS: [&str; 4] = ["clean", "noise", "fgsm", "pgd"];
const DETECTOR_IMAGES: usize = 100;
const PICTURED_DIGITS: usize = 10;

#[derive(Args)]
pub struct Demo {
    /// The folder for the models and the picture
    #[arg(long, value_name = "DIR", default_value = "gibbon-demo")]
    out: PathBuf,
    /// Decides every random number
    #[arg(long, default_value_t = 0)]
    seed: u64,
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
        let Self { out, seed } = self;
        let kernels = global.kernels()?;
        let (paths, picture) = (
            METHODS.map(|it| out.join(format!("{}.safetensors", it.name()))),
            out.join("digits.png"),
        );
        let guard = out.join("detector.safetensors");
        file::create_folder(&out)?;
        paths.iter().chain([&picture, &guard]).try_for_each(|path| file::check_writable(path))?;
        let (data, test) = (Dataset::sample(Split::Train)?, Dataset::sample(Split::Test)?);
        let architecture =
            Architecture::new(&Description::open("small")?, data.shape(), data.classes()?)?;
        let grading = Grading { seed, ..Grading::default() };
        eprintln!("Three small networks learn {} digits of {SAMPLE_CREDIT}.", data.count());

        let (mut models, mut trained) = (Vec::new(), Vec::new());
        for (method, path) in METHODS.into_iter().zip(paths) {
            eprintln!("Training and grading: {}", method.name());
            let training =
                Training { method, epochs: 6, learning_rate: 3e-3, seed, ..Training::default() };
            let model =
                train(&kernels, &architecture, &data, &training, &mut Meter::observer())?.model;
            model.save(&path)?;
            let network = Network::new(&kernels, &model)?;
            let grades =
                evaluate(&network, &test, &grading, &mut Meter::observer())?.swap_remove(0);
            if method == Method::Standard {
                let digits = test.clone().first(PICTURED_DIGITS)?;
                let rows =
                    [Search::Noise(0.0), Search::Noise(grading.zeta), grading.search(Attack::Fgsm)]
                        .map(|search| {
                            let crafted = craft(
                                &network,
                                &digits,
                                &Recipe { seed, ..Recipe::new(search) },
                                &mut |_| {},
                            )?;
                            Ok(crafted.images.images(0..PICTURED_DIGITS))
                        });
                file::write(
                    &picture,
                    &report::picture::grid(
                        digits.shape(),
                        &rows.into_iter().collect::<Result<Vec<_>>>()?,
                    )?,
                )?;
            }
            models.push(Row {
                method,
                model: path.display().to_string(),
                scores: Scores::from(&grades),
                grades,
            });
            trained.push(model);
        }
        eprintln!("Fitting and grading a detector: the mixed model watches the standard one");
        let fitting = Fitting { calibration_images: DETECTOR_IMAGES, seed, ..Fitting::default() };
        let partner = Partner::Given(trained[2].clone().into());
        let (detector, _) =
            fit(&kernels, &trained[0], &partner, &data, &fitting, &mut Meter::observer())?;
        detector.save(&guard)?;
        let graded = test.clone().first(DETECTOR_IMAGES)?;
        let detection =
            assess(&kernels, &detector, &graded, grading.epsilon, seed, &mut Meter::observer())?;

        let setup = Setup::new(kernels.gpu().adapter(), "sample (test)".into(), test.count());
        let setup = setup.changing(grading.epsilon, grading.zeta, grading.clip, seed);
        let [picture, detector] = [picture, guard].map(|path| path.display().to_string());
        print(global, &Report { setup, models, picture, detector, detection })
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
        writeln!(f, "{detector} flags an input when the standard and the mixed model disagree.")?;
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
