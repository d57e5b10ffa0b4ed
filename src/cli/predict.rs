//! `gibbon predict`

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gibbon::data::Split;
use gibbon::evaluate::{Prediction, predict};
use gibbon::model::Model;
use gibbon::network::Network;
use gibbon::report::{Table, percent};
use serde::Serialize;

use crate::console::{Meter, ModelName, Setup, print};
use crate::flags::{Data, Global};

#[derive(Args)]
pub struct Predict {
    /// A model file
    model: PathBuf,
    /// Images at a time (default: what suits the adapter)
    #[arg(long)]
    batch_size: Option<usize>,
    /// Recorded with the result. A prediction draws no random numbers
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    data: Data,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    model: ModelName,
    predictions: Vec<Prediction>,
}

impl Predict {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = Model::load(&self.model)?;
        let (kernels, data) =
            (global.kernels()?, self.data.load_for(Split::Test, model.architecture().input())?);
        let predictions = predict(
            &Network::new(&kernels, &model)?,
            &data,
            self.batch_size,
            &mut Meter::observer(),
        )?;
        let setup = self.data.setup(&kernels, Split::Test, &data);
        let setup = setup.changing(0.0, 0.0, true, self.seed);
        print(global, &Report { setup, model: ModelName::new(&self.model, &model), predictions })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.predictions.iter().enumerate().map(
            |(image, Prediction { class, confidence, logits })| {
                let logits: Vec<_> = logits.iter().map(|logit| format!("{logit:6.2}")).collect();
                vec![
                    image.to_string(),
                    class.to_string(),
                    percent((*confidence).into()),
                    logits.join(" "),
                ]
            },
        );
        writeln!(
            f,
            "{}{}\n{}",
            self.setup,
            self.model,
            Table::new(&["Image", "Class", "Confidence", "Logits"], 0, rows)
        )
    }
}
