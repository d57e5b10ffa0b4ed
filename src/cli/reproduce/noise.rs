//! `gibbon reproduce noise`

use std::fmt::{self, Display};

use anyhow::Result;
use clap::Args;
use gibbon::evaluate::Grading;
use gibbon::kernel::Precision;
use gibbon::model::{Architecture, Description};
use gibbon::report::noise;
use gibbon::reproduce::Scale;
use gibbon::reproduce::noise::{Comparison, FURTHER_EPSILON, Protocol};
use gibbon::sweep::{Folder, Results, Sweep};
use gibbon::{Error, file};
use serde::Serialize;

use super::Common;
use crate::console::Meter;
use crate::global::Global;
use crate::outputs::Kind;
use crate::provenance::Setup;
use crate::sweep::Share;

const JSON: &str = "noise.json";
const PAGE: &str = "noise.html";

/// The sizes of MNIST's splits.
const WHOLE: (usize, usize) = (60_000, 10_000);

#[derive(Args)]
pub struct Noise {
    #[command(flatten)]
    common: Common,
    /// Also run the grids of alpha and beta, and of epsilon and zeta
    #[arg(long)]
    grids: bool,
    /// The arithmetic of training and of the attacks' search
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    #[command(flatten)]
    share: Share,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    scale: Scale,
    precision: Precision,
    page: String,
    notes: Vec<String>,
    /// Summed over the cells, wherever they ran.
    training_seconds: f64,
    experiments: Vec<Comparison>,
}

impl Noise {
    pub fn run(self, global: &Global) -> Result<()> {
        let Common { ref out, scale, seed, .. } = self.common;
        let protocol = Protocol::new(scale, self.grids, seed.value);
        let shard = self.share.shard()?;
        let mut outputs = self.common.outputs();
        outputs
            .sweep(out, &[(JSON, Kind::Json("experiments")), (PAGE, Kind::Page(noise::TITLE))])?;
        let subset = Folder::subset(out);
        let kernels = global.kernels()?.with_precision(self.precision)?;
        let (data, test) = self.common.splits(subset)?;
        let architecture = Architecture::new(
            &Description::open(protocol.network)?,
            data.shape(),
            data.classes()?,
        )?;
        let sweep = Sweep {
            kernels: &kernels,
            architecture: &architecture,
            source: &self.common.data.display().to_string(),
            data: &subset.limit(data, protocol.images[0])?,
            test: &subset.limit(test, protocol.images[1])?,
            training: &protocol.training,
            grading: &Grading { subset, ..Grading::default() },
            further_epsilons: &[FURTHER_EPSILON],
            cells: &protocol.cells(),
            shard,
            memory: self.share.bytes(),
            keep_models: self.share.keep_models,
        };
        let folder = sweep.run(out, &mut Meter::observer())?;
        let results = folder.publish(|results| {
            let report = self.report(&protocol, results);
            let json = serde_json::to_vec_pretty(&report)
                .map_err(|cause| Error::Mismatch(cause.to_string()))?;
            file::write(&out.join(JSON), &json)?;
            let page =
                noise::render(&report.experiments, &report.setup.to_string(), &report.notes)?;
            file::write(&out.join(PAGE), page.as_bytes())
        })?;
        global.print(&self.report(&protocol, &results))
    }

    fn report(
        &self,
        protocol: &Protocol,
        Results { settings, origin, cells, missing }: &Results,
    ) -> Report {
        let Common { out, scale, seed, .. } = &self.common;
        let grading = &settings.grading;
        let network = protocol.network;
        let epochs = settings.training.epochs;
        let images = settings.training_images;
        let mut notes = Vec::new();
        if *scale == Scale::Quick || (images, settings.test_images) != WHOLE {
            notes.push(format!(
                "This is not the paper's scale: the {network} network trained for {epochs} epochs on {images} images. \
                 For its numbers, run --scale full on all of MNIST."
            ));
        }
        if !missing.is_empty() {
            notes.push(format!("{} models are still to come, from other shards.", missing.len()));
        }
        let setup =
            Setup::new(&origin.adapter, format!("{} (test)", origin.data), settings.test_images);
        Report {
            setup: setup.changing(grading.epsilon, grading.zeta, grading.clip, seed.value),
            scale: *scale,
            precision: self.precision,
            page: out.join(PAGE).display().to_string(),
            notes,
            training_seconds: cells.iter().map(|cell| cell.training_seconds).sum(),
            experiments: protocol.compare(cells),
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setup, experiments, notes, page, .. } = self;
        writeln!(
            f,
            "{setup}\n{}\n\n{}\n",
            noise::methods(experiments),
            noise::differences(experiments)
        )?;
        notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        writeln!(
            f,
            "PGD takes at most 1,000 of the images. The page is {page}, with the JSON beside it."
        )
    }
}
