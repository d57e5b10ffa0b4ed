//! `gibbon predict`

use std::fmt::{self, Display};

use anyhow::Result;
use clap::Args;
use gibbon::data::Split;
use gibbon::evaluate::{Prediction, predict};
use gibbon::network::Network;
use gibbon::report::{Table, percent};
use serde::Serialize;

use crate::console::{Meter, ModelName, Row, Setup, print};
use crate::flags::{Data, Global};
use crate::model::{ModelFile, warn_if_mistaken};

#[derive(Args)]
pub struct Predict {
    #[command(flatten)]
    model: ModelFile,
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
    class_names: Option<Vec<String>>,
    predictions: Vec<Row<Prediction>>,
}

impl Predict {
    pub fn run(self, global: &Global) -> Result<()> {
        let (model, data) = self.model.open(&self.data, Split::Test)?;
        let kernels = global.kernels()?;
        let predictions = predict(
            &Network::new(&kernels, &model)?,
            &data,
            self.batch_size,
            &mut Meter::observer(),
        )?;
        warn_if_mistaken(&data, predictions.iter().map(|it| it.class));
        let predictions = Row::for_each(&data, predictions);
        let setup = self.data.setup(&kernels, Split::Test, &data).through(&model);
        let setup = setup.changing(0.0, 0.0, true, self.seed);
        print(
            global,
            &Report {
                setup,
                model: ModelName::new(&self.model.model, &model),
                class_names: model.class_names,
                predictions,
            },
        )
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.predictions.iter().map(|row| {
            let Prediction { class, confidence, logits } = &row.result;
            let logits: Vec<_> = logits.iter().map(|logit| format!("{logit:6.2}")).collect();
            let name = self.class_names.as_ref().and_then(|names| names.get(*class));
            let class = name.map_or(class.to_string(), |name| format!("{class} ({name})"));
            vec![row.name(), class, percent((*confidence).into()), logits.join(" ")]
        });
        writeln!(
            f,
            "{}{}\n{}",
            self.setup,
            self.model,
            Table::new(&["Image", "Class", "Confidence", "Logits"], 0, rows)
        )
    }
}
