//! `gibbon export`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use serde::Serialize;

use crate::data::PreprocessingFile;
use crate::global::Global;
use crate::model::ModelFile;
use crate::outputs::{Kind, Outputs};
use crate::provenance::{ModelName, preprocessing};

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    model: ModelFile,
    #[command(flatten)]
    preprocessing: PreprocessingFile,
    /// Where to save the ONNX file
    #[arg(long, value_name = "FILE.onnx")]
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
    /// One for each class, or one for both.
    scores: usize,
    /// The operators after the logits.
    tail: Vec<String>,
    preprocessing: String,
}

impl Export {
    pub fn run(self, global: &Global) -> Result<()> {
        let inputs = [Some(&*self.model.model), self.preprocessing.path.as_deref()];
        let mut outputs = Outputs::apart_from(inputs.into_iter().flatten());
        outputs.file(&self.out, Kind::Onnx)?;
        let model = self.model.alone(&self.preprocessing, None)?;
        model.export(&self.out)?;
        let input = model.architecture().input();
        let report = Report {
            model: ModelName::new(&self.model.model, &model),
            out: self.out.display().to_string(),
            input: [input.channels, input.height, input.width],
            classes: model.architecture().classes(),
            scores: model.outputs(),
            tail: model.tail().into_iter().map(str::to_owned).collect(),
            preprocessing: preprocessing(&model),
        };
        global.print(&report)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            model, out, input: [channels, height, width], scores, tail, preprocessing, ..
        } = self;
        writeln!(f, "{model}Saved    {out}")?;
        writeln!(f, "Input    images [batch, {channels}, {height}, {width}]; {preprocessing}")?;
        let tail: String = tail.iter().map(|operator| format!(", then {operator}")).collect();
        writeln!(f, "Output   logits [batch, {scores}]{tail}")
    }
}
