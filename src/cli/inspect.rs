//! `gibbon inspect`

use std::fmt::{self, Display};

use anyhow::Result;
use clap::Args;
use gibbon::Shape;
use gibbon::network::Summary;
use gibbon::report::Table;
use serde::Serialize;

use crate::data::PreprocessingFile;
use crate::global::Global;
use crate::model::ModelFile;
use crate::provenance::{ModelName, preprocessing};

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    model: ModelFile,
    #[command(flatten)]
    preprocessing: PreprocessingFile,
    /// The shape of one image, as in 3x224x224, for an ONNX input that leaves it open
    #[arg(long, value_name = "CxHxW")]
    shape: Option<Shape>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    model: ModelName,
    /// Channels, rows and columns.
    input: [usize; 3],
    classes: usize,
    /// The operators after the logits.
    tail: Vec<String>,
    preprocessing: String,
    #[serde(flatten)]
    summary: Summary,
}

impl Inspect {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = self.model.alone(&self.preprocessing, self.shape)?;
        let input = model.architecture().input();
        global.print(&Report {
            model: ModelName::new(&self.model.model, &model),
            input: [input.channels, input.height, input.width],
            classes: model.architecture().classes(),
            tail: model.tail().into_iter().map(str::to_owned).collect(),
            preprocessing: preprocessing(&model),
            summary: Summary::of(&model)?,
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, input, classes, tail, preprocessing, summary } = self;
        let sides = |dims: &[usize]| Vec::from_iter(dims.iter().map(usize::to_string)).join("×");
        let unless_zero = |count: u64| if count == 0 { String::new() } else { count.to_string() };
        let rows = summary.layers.iter().map(|layer| {
            vec![
                layer.name.clone(),
                layer.operations.join(", "),
                sides(&layer.output),
                unless_zero(layer.parameters as u64),
                unless_zero(layer.flops),
            ]
        });
        let header = ["Layer", "Operations", "Output, channels last", "Parameters", "FLOPs"];
        writeln!(f, "{}\n", Table::new(&header, 2, rows))?;

        let tail: String = tail.iter().map(|operator| format!(", then {operator}")).collect();
        writeln!(f, "{model}Input    {}; {preprocessing}", sides(input))?;
        writeln!(f, "Output   logits of {classes} classes{tail}")?;
        let megaflops = summary.flops as f64 / 1e6;
        writeln!(
            f,
            "Size     {} parameters; {megaflops:.1} MFLOP for an image",
            summary.parameters
        )?;
        let [inference, attack] = [summary.inference_bytes, summary.attack_bytes]
            .map(|it| it as f64 / f64::from(1 << 20));
        writeln!(
            f,
            "Memory   for each image, {inference:.2} MiB to classify it and {attack:.2} MiB to attack it"
        )
    }
}
