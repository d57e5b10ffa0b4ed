//! One layer of a description, and how layers name each other.

use serde::{Deserialize, Serialize};

use super::kind::Kind;

/// What layers call the input.
pub(super) const IMAGE: &str = "image";
pub(super) const MOST_LAYERS: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The layer that feeds this one, where that isn't the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(flatten)]
    pub kind: Kind,
}

impl Entry {
    /// The name of the layer at `index`: its own, or else its kind's stem and how many layers so
    /// far have that.
    pub fn name_among(layers: &[Self], index: usize) -> String {
        let stem = layers[index].kind.stem();
        let alike = layers[..=index].iter().filter(|entry| entry.kind.stem() == stem);
        layers[index].name.clone().unwrap_or_else(|| format!("{stem}{}", alike.count()))
    }

    /// What a further layer would read.
    pub fn last_name(layers: &[Self]) -> String {
        layers.len().checked_sub(1).map_or(IMAGE.into(), |last| Self::name_among(layers, last))
    }

    /// This layer, reading the names that `renamed` gives for some of those that it reads now.
    pub fn with_sources(mut self, renamed: impl Fn(&str) -> Option<String>) -> Self {
        let with = if let Kind::Add { with } = &mut self.kind { Some(with) } else { None };
        for source in self.from.iter_mut().chain(with) {
            renamed(source).into_iter().for_each(|name| *source = name);
        }
        self
    }
}
