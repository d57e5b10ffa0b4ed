//! `gibbon bench`

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use gibbon::bench::workloads::{NETWORKS, Subject, WORKLOADS, Workload, WorkloadTime};
use gibbon::bench::{Ceiling, KernelTime, cases};
use gibbon::data::{Dataset, Split};
use gibbon::gpu::{Adapter, DispatchTime};
use gibbon::kernel::{Kernels, Precision};
use gibbon::model::Architecture;
use gibbon::report::{Table, percent};
use gibbon::{Error, Progress};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::flags::parse_seconds;
use crate::global::Global;

#[derive(Args)]
pub struct Bench {
    /// What to time: kernels, steps (all of them), or steps by name with any batch size, such as mixed-50
    #[arg(long, value_delimiter = ',', default_value = "kernels,steps")]
    only: Vec<String>,
    /// About how long to time each row
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Also time each dispatch of each step
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    work: Work,
}

/// What `bench` and `tune` run.
#[derive(Args)]
pub struct Work {
    /// The networks for the steps: paper, small, mlp, cifar, strided, all, or description or model files
    #[arg(long, value_delimiter = ',', default_value = "paper")]
    arch: Vec<String>,
    /// The images for the steps
    #[arg(long, value_name = "SOURCE", default_value = "sample")]
    data: PathBuf,
    /// The arithmetic of training and of attacks
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
}

impl Work {
    /// The workloads that `--only` names. It may also name `others`.
    pub fn select(only: &[String], others: &[&str]) -> Result<Vec<Workload>> {
        let mut workloads = Vec::new();
        for name in only.iter().filter(|name| !others.contains(&name.as_str())) {
            let unknown = || {
                let steps = WORKLOADS.map(|it| it.name()).join(", ");
                let known = [others, &["steps", &steps]].concat().join(", ");
                Error::Setting(format!("--only takes {known}, or other batch sizes, not {name}"))
            };
            match &**name {
                "steps" => workloads.extend(WORKLOADS),
                _ => workloads.push(Workload::named(name).ok_or_else(unknown)?),
            }
        }
        Ok(workloads)
    }

    pub fn subjects(&self) -> Result<Vec<(&str, Subject)>> {
        let data = Dataset::open(&self.data, Split::Train, &mut Meter::observer())?;
        let names = self
            .arch
            .iter()
            .flat_map(|name| if name == "all" { NETWORKS.into() } else { vec![&**name] });
        names.map(|name| Ok((name, Subject::new(name, &data)?))).collect()
    }
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    adapter: Adapter,
    schedule: String,
    ceiling: Option<Ceiling>,
    kernels: Vec<KernelTime>,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    network: String,
    name: String,
    #[serde(flatten)]
    workload: Workload,
    #[serde(flatten)]
    time: WorkloadTime,
    profile: Vec<DispatchTime>,
    /// So that another program can time the same work.
    architecture: Architecture,
}

impl Bench {
    pub fn run(self, global: &Global) -> Result<()> {
        let workloads = Work::select(&self.only, &["kernels"])?;
        let kernels = global.kernels()?.with_precision(self.work.precision)?;
        let steps = self.time_steps(&kernels, &workloads)?;
        let report = Report {
            version: env!("CARGO_PKG_VERSION"),
            adapter: kernels.gpu().adapter().clone(),
            schedule: kernels.schedule().to_string(),
            kernels: if self.only.iter().any(|name| name == "kernels") {
                self.time_kernels(&kernels)?
            } else {
                Vec::new()
            },
            ceiling: self.profile.then(|| Ceiling::measure(&kernels, self.seconds)).transpose()?,
            steps,
        };
        global.print(&report)
    }

    fn time_kernels(&self, kernels: &Kernels) -> Result<Vec<KernelTime>> {
        let cases = cases::timed();
        let mut observer = Meter::observer();
        let times = cases.iter().enumerate().map(|(done, case)| {
            observer(Progress::Working { task: "kernels", done, total: cases.len() });
            Ok(case.time(kernels, self.seconds)?)
        });
        times.collect()
    }

    fn time_steps(&self, kernels: &Kernels, workloads: &[Workload]) -> Result<Vec<Step>> {
        let subjects = self.work.subjects()?;
        let mut observer = Meter::observer();
        let mut steps = Vec::new();
        for (network, subject) in &subjects {
            for &workload in workloads {
                observer(Progress::Working {
                    task: "steps",
                    done: steps.len(),
                    total: subjects.len() * workloads.len(),
                });
                let plan = match workload.checked_plan(kernels, subject) {
                    Err(Error::Limit(cause)) => {
                        note(format!("{network} {} is not measured: {cause}", workload.name()));
                        continue;
                    }
                    checked => checked?,
                };
                steps.push(Step {
                    network: network.to_string(),
                    name: workload.name(),
                    workload,
                    time: workload.time(&plan, self.seconds)?,
                    profile: if self.profile { plan.profile()? } else { Vec::new() },
                    architecture: subject.model.architecture().clone(),
                });
            }
        }
        Ok(steps)
    }
}

pub fn milliseconds(seconds: f64) -> String {
    format!("{:.4}", 1e3 * seconds)
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}, {} schedule. Every row was checked against the reference first.",
            self.adapter, self.schedule
        )?;
        if !self.kernels.is_empty() {
            let rows = self.kernels.iter().map(
                |KernelTime { name, seconds, gflops, reference_seconds }| {
                    let rate = gflops.map_or(String::new(), |rate| format!("{rate:.1}"));
                    vec![
                        name.clone(),
                        milliseconds(*seconds),
                        rate,
                        format!("{:.1}×", reference_seconds / seconds),
                    ]
                },
            );
            let header = ["Kernel", "ms", "GFLOP/s", "Against a plain f64 loop, one thread"];
            writeln!(f, "\n{}", Table::new(&header, 1, rows))?;
        }
        if !self.steps.is_empty() {
            let rows = self.steps.iter().map(|Step { network, name, time, .. }| {
                let WorkloadTime { seconds, images_per_second, gflops, dispatches } = time;
                let numbers = [
                    milliseconds(*seconds),
                    format!("{images_per_second:.0}"),
                    format!("{gflops:.1}"),
                ];
                [&[network.clone(), name.clone()][..], &numbers, &[dispatches.to_string()]].concat()
            });
            writeln!(
                f,
                "\n{}",
                Table::new(
                    &["Network", "Step", "ms", "Images/s", "GFLOP/s", "Dispatches"],
                    2,
                    rows
                )
            )?;
        }
        let Some(ceiling @ Ceiling { gflops, gigabytes_per_second }) = self.ceiling else {
            return Ok(());
        };
        writeln!(
            f,
            "\nMeasured ceilings: {gflops:.0} GFLOP/s and {gigabytes_per_second:.1} GB/s."
        )?;
        for Step { network, name, profile, .. } in &self.steps {
            let total: f64 = profile.iter().map(|dispatch| dispatch.seconds).sum();
            let rows = profile.iter().map(
                |dispatch @ DispatchTime { label, runs, seconds, flops, .. }| {
                    let rate = if *flops > 0 {
                        format!("{:.1}", *flops as f64 / seconds / 1e9)
                    } else {
                        String::new()
                    };
                    vec![
                        label.clone(),
                        runs.to_string(),
                        milliseconds(*seconds),
                        percent(seconds / total),
                        rate,
                        percent(ceiling.share(dispatch)),
                    ]
                },
            );
            let header = [
                &format!("{network} {name}"),
                "Runs",
                "ms",
                "Of the step",
                "GFLOP/s",
                "Of the ceiling",
            ];
            writeln!(f, "\n{}", Table::new(&header, 1, rows))?;
        }
        Ok(())
    }
}
