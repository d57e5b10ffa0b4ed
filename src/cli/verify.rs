//! `gibbon verify`

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use gibbon::bench::{self, Check};
use gibbon::gpu::Adapter;
use gibbon::report::Table;
use serde::Serialize;

use crate::console::Meter;
use crate::global::Global;
use crate::outputs::{Contents, Outputs};

#[derive(Args)]
pub struct Verify {
    /// Run nothing, but write every shader variant here as WGSL and SPIR-V, those for other adapters included
    #[arg(long, value_name = "DIR")]
    shaders: Option<PathBuf>,
}

impl Verify {
    pub fn run(self, global: &Global) -> Result<()> {
        self.shaders.map_or_else(|| verify(global), |folder| write_shaders(global, &folder))
    }
}

#[derive(Serialize)]
struct Written {
    out: String,
    shaders: Vec<String>,
}

fn write_shaders(global: &Global, folder: &Path) -> Result<()> {
    let mut outputs = Outputs::apart_from([]);
    outputs.folder(folder)?;
    let collection = outputs.collection(folder, Contents::Shaders)?;
    let shaders = bench::shader_variants(&mut Meter::observer())?;
    collection.fill(shaders.iter().flat_map(|shader| {
        let spirv = shader
            .spirv()
            .map(|words| (format!("{}.spv", shader.name()), bytemuck::cast_slice(&words).to_vec()));
        [Ok((format!("{}.wgsl", shader.name()), shader.wgsl.clone().into_bytes())), spirv]
    }))?;
    global.print(&Written {
        out: folder.display().to_string(),
        shaders: shaders.iter().map(|it| it.name()).collect(),
    })
}

impl Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} shaders are in {}, each as WGSL and as SPIR-V.",
            self.shaders.len(),
            self.out
        )
    }
}

#[derive(Serialize)]
struct Verification {
    adapter: Adapter,
    passed: usize,
    failed: usize,
    cases: Vec<Check>,
}

fn verify(global: &Global) -> Result<()> {
    let gpu = global.untuned_kernels()?.gpu().clone();
    let cases = bench::verify(&gpu, &mut Meter::observer())?;
    let passed = cases.iter().filter(|check| check.passed).count();
    let failed = cases.len() - passed;
    global.print(&Verification { adapter: gpu.adapter().clone(), passed, failed, cases })?;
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
