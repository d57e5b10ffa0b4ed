//! `gibbon reproduce`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use gibbon::data::{Dataset, Split};
use gibbon::file;
use gibbon::model::DEFAULT_RADIUS;
use gibbon::report::{detection, detector_page};
use gibbon::reproduce::Scale;
use gibbon::reproduce::detector::{self, Study};
use serde::Serialize;

use crate::console::{Meter, Setup, print};
use crate::flags::Global;

#[derive(Clone, Copy, ValueEnum)]
enum Paper {
    /// Nakajima's two-model detector
    Detector,
}

#[derive(Args)]
pub struct Reproduce {
    /// Whose experiments
    #[arg(value_enum)]
    paper: Paper,
    /// The folder for the page and the JSON
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How much work to do
    #[arg(long, value_enum, default_value_t)]
    scale: Scale,
    /// mnist (downloaded once), sample (built in), or a folder of IDX files
    #[arg(long, value_name = "SOURCE", default_value = "mnist")]
    data: PathBuf,
    /// Take only the first N images of each split
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Decides every random number
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    scale: Scale,
    page: String,
    studies: Vec<Study>,
}

impl Reproduce {
    pub fn run(self, global: &Global) -> Result<()> {
        let Self { paper: Paper::Detector, out, scale, data: source, limit, seed } = self;
        if source.is_file() {
            return Err(gibbon::Error::Setting(
                "this needs a training and a test split, and one file has none".into(),
            )
            .into());
        }
        let (kernels, mut observer) = (global.kernels()?, Meter::observer());
        let mut open = |split| {
            Dataset::open(&source, split, &mut observer)?.first(limit.unwrap_or(usize::MAX))
        };
        let (data, test) = (open(Split::Train)?, open(Split::Test)?);
        let (page, json) = (out.join("detector.html"), out.join("detector.json"));
        file::create_folder(&out)?;
        [&page, &json].into_iter().try_for_each(|path| file::check_writable(path))?;

        let studies = detector::run(&kernels, &data, &test, scale, seed, &mut observer)?;
        drop(observer);
        let images = studies.first().map_or(0, |study| study.assessment.originals.count());
        let setup =
            Setup::new(kernels.gpu().adapter(), format!("{} (test)", source.display()), images);
        let setup = setup.changing(DEFAULT_RADIUS, DEFAULT_RADIUS, true, seed);
        let report = Report { setup, scale, page: page.display().to_string(), studies };
        file::write(&json, &serde_json::to_vec(&report)?)?;
        file::write(
            &page,
            detector_page::render(&report.setup.to_string(), &report.studies)?.as_bytes(),
        )?;
        print(global, &report)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.setup)?;
        for study in &self.studies {
            writeln!(f, "{}: {}\n", detector_page::title(study), detection::describe(&study.rule))?;
            writeln!(
                f,
                "{}\n\n{}\n",
                detector_page::comparisons(study, None),
                detection::overall(&study.assessment)
            )?;
            writeln!(f, "{}\n", detection::evasion(&study.assessment).join("\n"))?;
        }
        writeln!(f, "The figures are in {}, with the JSON beside it.", self.page)
    }
}
