//! `gibbon reproduce detector`

use std::fmt::{self, Display};

use anyhow::Result;
use gibbon::evaluate::Subset;
use gibbon::file;
use gibbon::model::DEFAULT_RADIUS;
use gibbon::report::{detection, detector_page};
use gibbon::reproduce::Scale;
use gibbon::reproduce::detector::{self, Study};
use serde::Serialize;

use super::Common;
use crate::console::Meter;
use crate::global::Global;
use crate::outputs::Kind;
use crate::provenance::Setup;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    scale: Scale,
    page: String,
    studies: Vec<Study>,
}

pub fn run(common: Common, global: &Global) -> Result<()> {
    let page = common.out.join("detector.html");
    let json = common.out.join("detector.json");
    let mut outputs = common.outputs();
    outputs.folder(&common.out)?;
    outputs.file(&page, Kind::Page(detector_page::TITLE))?;
    outputs.file(&json, Kind::Json("studies"))?;
    let kernels = global.kernels()?;
    let (data, test) = common.splits(Subset::Drawn)?;
    let Common { scale, data: source, seed, .. } = common;
    let mut observer = Meter::observer();

    let studies = detector::run(&kernels, &data, &test, scale, seed.value, &mut observer)?;
    drop(observer);
    let images = studies.first().map_or(0, |study| study.assessment.originals.count());
    let setup = Setup::new(kernels.gpu().adapter(), format!("{} (test)", source.display()), images);
    let setup = setup.changing(DEFAULT_RADIUS, DEFAULT_RADIUS, true, seed.value);
    let report = Report { setup, scale, page: page.display().to_string(), studies };
    file::write(&json, &serde_json::to_vec(&report)?)?;
    file::write(
        &page,
        detector_page::render(&report.setup.to_string(), &report.studies)?.as_bytes(),
    )?;
    global.print(&report)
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
