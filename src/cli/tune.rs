//! `gibbon tune`

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use gibbon::bench::{Finding, cache, tune};
use gibbon::gpu::Adapter;
use gibbon::report::Table;
use serde::Serialize;

use crate::bench::{Work, milliseconds};
use crate::console::Meter;
use crate::flags::parse_seconds;
use crate::global::Global;

#[derive(Args)]
pub struct Tune {
    /// The steps to tune, by name, such as mixed-50 (default: all)
    #[arg(long, value_delimiter = ',', default_value = "steps")]
    only: Vec<String>,
    /// Stop after this long. The most common steps come first
    #[arg(long, default_value = "100", value_parser = parse_seconds)]
    seconds: Duration,
    #[command(flatten)]
    work: Work,
}

#[derive(Serialize)]
struct Report {
    adapter: Adapter,
    file: String,
    products: Vec<Finding>,
    unfinished_steps: usize,
}

impl Tune {
    pub fn run(self, global: &Global) -> Result<()> {
        let workloads = Work::select(&self.only, &[])?;
        let kernels = global.untuned_kernels()?.with_precision(self.work.precision)?;
        let adapter = kernels.gpu().adapter().clone();
        let path = cache::prepare(&adapter)?;
        // Tuning afresh is also the cure for a damaged file.
        let mut tuning = cache::load(&adapter).unwrap_or_default();
        let subjects = self.work.subjects()?;
        let work: Vec<_> = subjects
            .iter()
            .flat_map(|(_, subject)| workloads.iter().map(move |&it| (subject, it)))
            .collect();
        let (products, unfinished_steps) =
            tune(&kernels, &work, self.seconds, &mut tuning, &mut Meter::observer())?;
        cache::save(&adapter, &tuning)?;
        global.print(&Report {
            adapter,
            file: path.display().to_string(),
            products,
            unfinished_steps,
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.products.iter().map(
            |Finding { problem, default_seconds, best, best_seconds, .. }| {
                vec![
                    problem.clone(),
                    best.clone(),
                    milliseconds(*default_seconds),
                    milliseconds(*best_seconds),
                ]
            },
        );
        writeln!(
            f,
            "{}\n",
            Table::new(&["Product", "Best variant", "Default ms", "Best ms"], 2, rows)
        )?;
        if self.unfinished_steps > 0 {
            writeln!(
                f,
                "Time ran out before {} steps were done. --only and --seconds reach them.",
                self.unfinished_steps
            )?;
        }
        writeln!(f, "Saved for {} in {}. Delete that file to undo this.", self.adapter, self.file)
    }
}
