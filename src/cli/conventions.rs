//! Stopping a command whose images or labels don't reach the model as it expects them.

use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use gibbon::data::{ClassOrder, Dataset};
use gibbon::evaluate::{Conventions, Finding, check_setup};
use gibbon::model::{Model, Normalization};
use gibbon::network::Network;
use gibbon::report::percent;

use crate::provenance::listed;

#[derive(Args, Clone, Copy)]
pub struct Insistence {
    /// Go on although another set-up scores far better, or the model already normalises
    #[arg(long)]
    pub as_given: bool,
}

/// Labelled images, and how they are brought to a model.
pub struct SetupCheck<'a> {
    pub data: &'a Dataset,
    pub given: Conventions,
    pub insistence: Insistence,
}

impl SetupCheck<'_> {
    /// Fails if other flags do clearly better, and returns a warning if the model is near chance.
    /// `known` may hold its class for each image.
    pub fn of_model(
        &self,
        model: &Model,
        network: &Network,
        known: Option<&[usize]>,
    ) -> Result<Option<String>> {
        let finding = check_setup(model, network, self.data, &self.given, known)?;
        self.judge(finding, "the model", &self.given, "")
    }

    /// Like [`Self::of_model`], for a model in `path` that `--mean`, `--std` and `--bgr` don't reach.
    pub fn of_companion(
        &self,
        path: &Path,
        model: &Model,
        network: &Network,
    ) -> Result<Option<String>> {
        let given = Conventions { normalization: None, bgr: false, ..self.given };
        let finding = check_setup(model, network, self.data, &given, None)?;
        let remedy = " (`gibbon export` stores --mean, --std and --bgr in a model)";
        self.judge(finding, &path.display().to_string(), &given, remedy)
    }

    fn judge(
        &self,
        finding: Option<Finding>,
        model: &str,
        given: &Conventions,
        remedy: &str,
    ) -> Result<Option<String>> {
        let Some(Finding { images, accuracy, is_near_chance, better }) = finding else {
            return Ok(None);
        };
        let score = format!("{model} gets {} of {images} clean images right", percent(accuracy));
        if let Some((better, accuracy)) = better.filter(|_| !self.insistence.as_given) {
            let change = describe_change(given, &better);
            let accuracy = percent(accuracy);
            bail!(
                "{score}, but {accuracy} {change}: run it that way{remedy}, or insist with --as-given"
            );
        }
        Ok(is_near_chance.then(|| format!("warning: {score}, which is about chance. Check that the images and labels are of the kind that it trained on.")))
    }
}

/// The flags to add and to leave out, each with what it means.
fn describe_change(given: &Conventions, better: &Conventions) -> String {
    let mut changes = Vec::new();
    if better.bgr != given.bgr {
        changes
            .push(if better.bgr { "with --bgr (blue first)" } else { "without --bgr" }.to_owned());
    }
    if better.normalization != given.normalization {
        changes.push(match &better.normalization {
            Some(Normalization { mean, std }) => {
                format!("with --mean {} --std {}", listed(mean), listed(std))
            }
            None => "without --mean and --std".to_owned(),
        });
    }
    if better.class_order != given.class_order {
        let order = match better.class_order {
            ClassOrder::Text => "text (classes in text order: 0, 1, 10, 11, 2)",
            ClassOrder::Number => "number",
        };
        changes.push(format!("with --class-order {order}"));
    }
    if better.first_class != given.first_class {
        changes.push(format!("with --first-class {} (a shifted class index)", better.first_class));
    }
    changes.join(" and ")
}
