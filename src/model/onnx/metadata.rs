//! What gibbon records in an ONNX file, since a graph has no place for it.

use serde::{Deserialize, Serialize};

use super::proto::Entry;
use crate::container::Parsed;
use crate::model::{Budget, Description, Model, Normalization};

pub const KEY: &str = "gibbon";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub class_names: Option<Vec<String>>,
    pub budget: Option<Budget>,
    /// What the graph does to pixels by itself.
    pub normalization: Option<Normalization>,
    /// The preprocessing that it was fine-tuned behind, and that the graph leaves to its caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub front: Option<Description>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<serde_json::Value>,
}

impl Metadata {
    pub fn of(model: &Model) -> Self {
        Self {
            class_names: model.class_names.clone(),
            budget: model.budget(),
            normalization: model.normalization(),
            front: None,
            run: model.run.clone(),
        }
    }

    /// For the graph that the model was imported from.
    pub fn beside_source(model: &Model) -> Self {
        Self {
            normalization: model.import.as_ref().and_then(|it| it.normalization.clone()),
            front: Some(model.architecture.description().clone())
                .filter(|it| !it.layers.is_empty()),
            ..Self::of(model)
        }
    }

    pub fn entry(&self) -> Parsed<Entry> {
        Ok(Entry { key: KEY.into(), value: serde_json::to_string(self)? })
    }

    /// Empty for a file that gibbon didn't write.
    pub fn among(entries: &[Entry]) -> Parsed<Self> {
        let Some(entry) = entries.iter().find(|entry| entry.key == KEY) else {
            return Ok(Self::default());
        };
        serde_json::from_str(&entry.value)
            .map_err(|cause| format!("its gibbon metadata is damaged ({cause})").into())
    }
}
