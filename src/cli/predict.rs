//! `gibbon predict`

use std::fmt::{self, Display};
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use gibbon::data::Split;
use gibbon::evaluate::{Prediction, predict};
use gibbon::network::Network;
use gibbon::report::{Table, percent};
use serde::Serialize;

use crate::console::{Meter, note};
use crate::data::Data;
use crate::flags::{BatchSize, Seed};
use crate::global::Global;
use crate::model::{ModelFile, Subject};
use crate::provenance::{ModelName, Row, Setup};

#[derive(Args)]
pub struct Predict {
    #[command(flatten)]
    model: ModelFile,
    /// How many of the likeliest classes to show
    #[arg(long, value_name = "N", default_value = "3")]
    top: NonZeroUsize,
    /// Also show every logit. The JSON always has them
    #[arg(long)]
    logits: bool,
    #[command(flatten)]
    batch_size: BatchSize,
    #[command(flatten)]
    seed: Seed,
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
    predictions: Vec<Row<Answer>>,
    #[serde(skip)]
    shows_logits: bool,
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    prediction: Prediction,
    /// The likeliest classes, in falling order.
    top: Vec<Candidate>,
}

#[derive(Serialize)]
struct Candidate {
    class: usize,
    probability: f32,
}

impl Answer {
    fn new(prediction: Prediction, top: usize) -> Self {
        let candidate = |class| Candidate { class, probability: prediction.probability(class) };
        Self { top: prediction.top(top).into_iter().map(candidate).collect(), prediction }
    }
}

impl Predict {
    pub fn run(self, global: &Global) -> Result<()> {
        let subject = self.model.open(&self.data, Split::Test)?;
        let Subject { model, data, .. } = &subject;
        let kernels = global.kernels()?;
        let network = Network::new(&kernels, model)?;
        let predictions = predict(&network, data, self.batch_size.most, &mut Meter::observer())?;
        let classes: Vec<_> = predictions.iter().map(|it| it.class).collect();
        subject.check().of_model(model, &network, Some(&classes))?.into_iter().for_each(note);

        let answers = predictions.into_iter().map(|it| Answer::new(it, self.top.get())).collect();
        let of_data =
            data.class_names().filter(|names| names.len() == model.architecture().classes());
        let setup = self.data.setup(&kernels, Split::Test, data).through(model);
        let report = Report {
            setup: setup.changing(0.0, 0.0, true, self.seed.value),
            model: ModelName::new(&self.model.model, model),
            class_names: model.class_names.clone().or(of_data.map(Vec::from)),
            predictions: Row::for_each(data, answers),
            shows_logits: self.logits,
        };
        global.print(&report)
    }
}

impl Report {
    fn class(&self, class: usize) -> String {
        let name = self.class_names.as_ref().and_then(|names| names.get(class));
        name.map_or(class.to_string(), |name| format!("{class} ({name})"))
    }

    fn cells(&self, row: &Row<Answer>) -> Vec<String> {
        let Answer { prediction, top } = &row.result;
        let others = top[1..]
            .iter()
            .map(|it| format!("{} {}", self.class(it.class), percent(it.probability.into())));
        let mut cells = vec![
            row.name(),
            self.class(prediction.class),
            percent(prediction.confidence.into()),
            others.collect::<Vec<_>>().join(", "),
        ];
        if self.shows_logits {
            cells.push(prediction.logits.iter().map(|logit| format!("{logit:7.2}")).collect());
        }
        cells
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = &["Image", "Class", "Confidence", "Next likeliest", "Logits"]
            [..4 + usize::from(self.shows_logits)];
        let rows = self.predictions.iter().map(|row| self.cells(row));
        writeln!(f, "{}{}\n{}", self.setup, self.model, Table::new(header, header.len(), rows))
    }
}
