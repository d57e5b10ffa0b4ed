//! A network as users write it: a list of layers, with no sizes that follow from the data.

use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::blocks::{Item, spelt_out};
use super::entry::{Entry, IMAGE};
use super::kind::Kind;
use super::resnets::ResNet;
use crate::error::ensure;
use crate::{Error, Result, Shape};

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

/// A description as its file has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    initialization: Initialization,
    layers: Vec<Item>,
}

impl Description {
    /// A built-in description, or else the TOML file at this path. The built-in ones are `paper`,
    /// `small`, `mlp`, `resnet20`, `resnet18`, `preact-resnet18` and `wrn-DEPTH-WIDTH`.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_for(name, Shape::new(3, 32, 32))
    }

    /// Like [`Description::open`], but for images of more than 64 pixels a side, the two ResNets of
    /// 18 layers open as they do for ImageNet.
    pub fn open_for(name: &str, images: Shape) -> Result<Self> {
        if let Some(resnet) = ResNet::named(name) {
            let layers = resnet.map_err(Error::Setting)?.layers(images);
            return Ok(Self { initialization: Initialization::FanIn, layers });
        }
        if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return Self::parse(text);
        }
        let path = Path::new(name);
        let text = File::open(path)
            .and_then(|file| read_to_string(file.take(LARGEST_FILE + 1)))
            .map_err(|cause| {
                let text = format!(
                    "not paper, small, mlp, resnet20, resnet18, preact-resnet18, wrn-DEPTH-WIDTH \
                     or a readable description: {cause}"
                );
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
        BUILT_IN.iter().any(|(built_in, _)| *built_in == name) || ResNet::named(name).is_some()
    }

    /// Reads a description from TOML.
    pub fn parse(text: &str) -> Result<Self> {
        let Written { initialization, layers } = crate::file::parse_toml(text)?;
        Ok(Self { initialization, layers: spelt_out(layers)? })
    }

    /// This network behind (x − mean) / std. Each has one value, or one for each channel.
    pub fn normalized(self, mean: &[f32], std: &[f32]) -> Self {
        let layer = Kind::Normalize { mean: mean.into(), std: std.into() };
        self.with_first(layer.stem(), layer)
    }

    /// Puts a layer between the image and everything that reads it.
    pub(super) fn with_first(self, name: &str, kind: Kind) -> Self {
        let renamed = |source: &str| (source == IMAGE).then(|| name.to_owned());
        let first = Entry { name: Some(name.to_owned()), from: None, kind };
        let others = self.layers.into_iter().map(|entry| entry.with_sources(renamed));
        Self { layers: std::iter::once(first).chain(others).collect(), ..self }
    }

    /// Gives its last dense layer a unit for each class, however many there are.
    pub(super) fn for_any_classes(mut self) -> Self {
        let has_weights = |kind: &&mut Kind| matches!(kind, Kind::Conv { .. } | Kind::Dense { .. });
        let last = self.layers.iter_mut().map(|entry| &mut entry.kind).rfind(has_weights);
        if let Some(Kind::Dense { units, .. }) = last {
            *units = None;
        }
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
