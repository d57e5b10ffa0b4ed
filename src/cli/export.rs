//! `gibbon export`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::file;
use serde::Serialize;

use crate::console::{ModelName, print};
use crate::flags::Global;
use crate::model::{ModelFile, preprocessing};

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    model: ModelFile,
    /// Where to save the ONNX file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    model: ModelName,
    out: String,
    /// Channels, rows and columns.
    input: [usize; 3],
    classes: usize,
    preprocessing: String,
}

impl Export {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = self.model.load(|| Ok(None))?;
        file::check_not_among(&self.out, &[&self.model.model])?;
        model.export(&self.out)?;
        let input = model.architecture().input();
        let report = Report {
            model: ModelName::new(&self.model.model, &model),
            out: self.out.display().to_string(),
            input: [input.channels, input.height, input.width],
            classes: model.architecture().classes(),
            preprocessing: preprocessing(&model),
        };
        print(global, &report)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, out, input: [channels, height, width], classes, preprocessing } = self;
        writeln!(f, "{model}Saved    {out}")?;
        writeln!(f, "Input    images [batch, {channels}, {height}, {width}]; {preprocessing}")?;
        writeln!(f, "Output   logits [batch, {classes}]")
    }
}
