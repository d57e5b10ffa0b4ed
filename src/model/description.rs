//! A network as users write it: a list of layers, with no sizes that follow from the data.

use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use crate::error::ensure;
use crate::{Error, Result};

/// What layers call the input.
pub(super) const IMAGE: &str = "image";

const LARGEST_FILE: u64 = 4 << 20;
const BUILT_IN: [(&str, &str); 3] = [
    ("paper", include_str!("../../architectures/paper.toml")),
    ("small", include_str!("../../architectures/small.toml")),
    ("mlp", include_str!("../../architectures/mlp.toml")),
];

/// A list of layers. [`Architecture::new`](super::Architecture::new) fits it to a data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    #[serde(default)]
    pub(super) initialization: Initialization,
    pub(super) layers: Vec<Entry>,
}

/// How the first weights are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Initialization {
    /// He's normal distribution, and biases of zero. It suits any depth.
    #[default]
    FanIn,
    /// A deviation of 0.1 cut at two deviations, and biases of 0.1. The paper's effect needs it.
    Tutorial,
}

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

impl Description {
    /// A built-in description (`paper`, `small` or `mlp`), or else the TOML file at this path.
    pub fn open(name: &str) -> Result<Self> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return Self::parse(text);
        }
        let path = Path::new(name);
        let text = File::open(path)
            .and_then(|file| read_to_string(file.take(LARGEST_FILE + 1)))
            .map_err(|cause| {
                let text = format!("not paper, small, mlp or a readable description: {cause}");
                if cause.raw_os_error().is_some() {
                    Error::io(path, cause.kind(), text)
                } else {
                    Error::file(path, text)
                }
            })?;
        if text.len() as u64 > LARGEST_FILE {
            return Err(Error::file(
                path,
                "a description may be at most 4 MiB: save a network this large as ONNX",
            ));
        }
        Self::parse(&text).map_err(|cause| Error::file(path, cause))
    }

    /// Whether [`Description::open`] takes this for a built-in network, and not for a file.
    pub fn is_built_in(name: &str) -> bool {
        BUILT_IN.iter().any(|(built_in, _)| *built_in == name)
    }

    /// Reads a description from TOML.
    pub fn parse(text: &str) -> Result<Self> {
        crate::file::parse_toml(text)
    }

    /// Puts a layer between the image and everything that reads it.
    pub(super) fn with_first(mut self, name: &str, kind: Kind) -> Self {
        for entry in &mut self.layers {
            let with = if let Kind::Add { with } = &mut entry.kind { Some(with) } else { None };
            for source in entry.from.iter_mut().chain(with).filter(|source| *source == IMAGE) {
                name.clone_into(source);
            }
        }
        self.layers.insert(0, Entry { name: Some(name.to_owned()), from: None, kind });
        self
    }

    /// Sets the rate of every dropout layer. If there is none, one goes before the last layer.
    pub fn with_dropout(mut self, rate: f32) -> Result<Self> {
        ensure!((0.0..1.0).contains(&rate), Setting, "dropout must lie in [0, 1), but is {rate}");
        let mut found = false;
        for entry in &mut self.layers {
            if let Kind::Dropout { rate: old } = &mut entry.kind {
                *old = rate;
                found = true;
            }
        }
        if let (false, true, Some(last)) = (found, rate != 0.0, self.layers.last_mut()) {
            let dropout =
                Entry { name: None, from: last.from.take(), kind: Kind::Dropout { rate } };
            self.layers.insert(self.layers.len() - 1, dropout);
        }
        Ok(self)
    }
}
