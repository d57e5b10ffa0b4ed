//! `gibbon bench`

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use gibbon::bench::workloads::{NETWORKS, Subject, WORKLOADS, Workload, WorkloadTime};
use gibbon::bench::{KernelTime, cases};
use gibbon::data::{Dataset, Split};
use gibbon::gpu::{Adapter, DispatchTime};
use gibbon::kernel::Kernels;
use gibbon::model::Architecture;
use gibbon::{Error, Progress};
use serde::Serialize;

use crate::console::{Meter, percent, print, table};
use crate::flags::Global;

#[derive(Args)]
pub struct Bench {
    /// What to time: kernels, steps (all of them), or steps by name, such as mixed-50
    #[arg(long, value_delimiter = ',', default_value = "kernels,steps")]
    only: Vec<String>,
    /// The networks for the steps: paper, small, mlp, cifar, strided, all, or description files
    #[arg(long, value_delimiter = ',', default_value = "paper")]
    arch: Vec<String>,
    /// The images for the steps
    #[arg(long, value_name = "SOURCE", default_value = "sample")]
    data: PathBuf,
    /// About how long to time each row
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Also time each dispatch of each step
    #[arg(long)]
    profile: bool,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    adapter: Adapter,
    schedule: String,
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
        let known =
            [vec!["kernels".to_owned(), "steps".to_owned()], WORKLOADS.map(|it| it.name()).into()]
                .concat();
        if let Some(unknown) = self.only.iter().find(|name| !known.contains(name)) {
            return Err(Error::Setting(format!(
                "--only takes {}, not {unknown}",
                known.join(", ")
            ))
            .into());
        }
        let kernels = global.kernels()?;
        let steps = self.time_steps(&kernels)?;
        let report = Report {
            version: env!("CARGO_PKG_VERSION"),
            adapter: kernels.gpu().adapter().clone(),
            schedule: kernels.schedule().to_string(),
            kernels: if self.wants("kernels") { self.time_kernels(&kernels)? } else { Vec::new() },
            steps,
        };
        print(global, &report)
    }

    fn wants(&self, name: &str) -> bool {
        self.only.iter().any(|wanted| wanted == name)
    }

    fn time_kernels(&self, kernels: &Kernels) -> Result<Vec<KernelTime>> {
        let (cases, mut observer) = (cases::timed(), Meter::observer());
        let times = cases.iter().enumerate().map(|(done, case)| {
            observer(Progress::Working { task: "kernels", done, total: cases.len() });
            Ok(case.time(kernels, self.seconds)?)
        });
        times.collect()
    }

    fn time_steps(&self, kernels: &Kernels) -> Result<Vec<Step>> {
        let mut observer = Meter::observer();
        let data = Dataset::open(&self.data, Split::Train, &mut observer)?;
        let names = self
            .arch
            .iter()
            .flat_map(|name| if name == "all" { NETWORKS.into() } else { vec![&**name] });
        let subjects =
            names.map(|name| Ok((name, Subject::new(name, &data)?))).collect::<Result<Vec<_>>>()?;
        let workloads: Vec<_> = WORKLOADS
            .into_iter()
            .filter(|it| self.wants("steps") || self.wants(&it.name()))
            .collect();
        let mut steps = Vec::new();
        for (network, subject) in &subjects {
            for &workload in &workloads {
                observer(Progress::Working {
                    task: "steps",
                    done: steps.len(),
                    total: subjects.len() * workloads.len(),
                });
                let plan = workload.checked_plan(kernels, subject)?;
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

fn milliseconds(seconds: f64) -> String {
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
            writeln!(f, "\n{}", table(&header, 1, rows))?;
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
                table(&["Network", "Step", "ms", "Images/s", "GFLOP/s", "Dispatches"], 2, rows)
            )?;
        }
        for Step { network, name, profile, .. } in
            self.steps.iter().filter(|step| !step.profile.is_empty())
        {
            let total: f64 = profile.iter().map(|dispatch| dispatch.seconds).sum();
            let rows = profile.iter().map(|DispatchTime { label, runs, seconds, flops }| {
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
                ]
            });
            writeln!(
                f,
                "\n{}",
                table(&[&format!("{network} {name}"), "Runs", "ms", "Share", "GFLOP/s"], 1, rows)
            )?;
        }
        Ok(())
    }
}
