//! `gibbon adapters` and `gibbon verify`

use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use gibbon::bench::{self, Check};
use gibbon::gpu::{self, Adapter};
use gibbon::report::Table;
use serde::Serialize;

use crate::console::{Meter, print};
use crate::flags::Global;

#[derive(Serialize)]
struct Listing {
    adapters: Vec<Adapter>,
}

pub fn adapters(global: &Global) -> Result<()> {
    print(global, &Listing { adapters: gpu::adapters()? })
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = self.adapters.iter().enumerate();
        rows.try_for_each(|(index, adapter)| {
            writeln!(f, "{index}: {adapter}, driver {}", adapter.driver)
        })
    }
}

#[derive(Serialize)]
struct Verification {
    adapter: Adapter,
    passed: usize,
    failed: usize,
    cases: Vec<Check>,
}

pub fn verify(global: &Global) -> Result<()> {
    let gpu = global.untuned_kernels()?.gpu().clone();
    let cases = bench::verify(&gpu, &mut Meter::observer())?;
    let passed = cases.iter().filter(|check| check.passed).count();
    let failed = cases.len() - passed;
    print(global, &Verification { adapter: gpu.adapter().clone(), passed, failed, cases })?;
    ensure!(
        failed == 0,
        "{failed} kernel cases are wrong on {}: don't trust its results",
        gpu.adapter()
    );
    Ok(())
}

impl Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { adapter, passed, failed, cases } = self;
        let rows = cases.iter().map(|Check { name, schedule, error, passed }| {
            vec![
                name.clone(),
                schedule.clone(),
                format!("{error:.1e}"),
                if *passed { "ok" } else { "WRONG" }.to_owned(),
            ]
        });
        writeln!(f, "{}\n", Table::new(&["Case", "Schedule", "Relative error", ""], 2, rows))?;
        writeln!(f, "{passed} cases match the f64 reference and {failed} don't, on {adapter}")
    }
}
