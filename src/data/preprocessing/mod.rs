//! The files in which a published model says how its pictures are prepared.

mod hugging_face;
mod timm;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::container::{Parsed, refuse};
use crate::data::limits;
use crate::data::transform::Transform;
use crate::{Error, Result, Shape};

/// What to do about a file that asks for something else than a resize, a crop and a normalisation.
const USE_SETTINGS: &str = "in place of the file, give `Options::crop` or `Options::resize`, \
                            `Options::interpolation`, `Model::normalized`";

/// How a published model's pictures are prepared.
///
/// As [`Options::preprocessing`](super::Options::preprocessing) it resizes and crops them. The mean
/// and the deviation are for [`Model::normalized`](crate::model::Model::normalized).
#[derive(Clone, Debug, PartialEq)]
pub struct Preprocessing {
    /// What is subtracted from pixels in [0, 1]: one value, or one for each channel.
    pub mean: Vec<f32>,
    /// What the rest is divided by.
    pub std: Vec<f32>,
    pub(super) channels: Option<usize>,
    /// One for each size that the file names, the usual one first. There may be none.
    pub(super) transforms: Vec<Transform>,
}

impl Preprocessing {
    /// Reads timm's `config.json`, or a Hugging Face `preprocessor_config.json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let parsed = limits::read_text(path).and_then(|text| Self::parse(&text));
        parsed.map_err(|cause| Error::file(path, cause))
    }

    /// Reads the content of such a file, or timm's `pretrained_cfg` alone.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::parse(text).map_err(Error::invalid)
    }

    /// The shape of its images, if it says. That serves a model whose input takes any size.
    pub fn shape(&self) -> Option<Shape> {
        let [height, width] = self.transforms.first()?.size;
        Some(Shape::new(self.channels?, height, width))
    }

    /// Whether its mean and its deviation change anything.
    pub fn normalizes(&self) -> bool {
        self.mean.iter().any(|&mean| mean != 0.0) || self.std.iter().any(|&std| std != 1.0)
    }

    fn parse(text: &str) -> Parsed<Self> {
        let file: Value =
            serde_json::from_str(text).map_err(|cause| format!("this is not JSON ({cause})"))?;
        let config = Config(file.get("pretrained_cfg").unwrap_or(&file));
        let preprocessing = if config.has("input_size") {
            timm::read(config)?
        } else if config.has("size") || config.has("do_resize") {
            hugging_face::read(config)?
        } else {
            refuse!(
                "this has neither timm's 'pretrained_cfg' nor an image processor's 'size': for a \
                 Transformers model, give its preprocessor_config.json"
            )
        };
        preprocessing.check().map(|()| preprocessing)
    }

    fn check(&self) -> Parsed<()> {
        let Self { mean, std, transforms, .. } = self;
        let is_empty = mean.is_empty() || std.is_empty();
        let is_finite = mean.iter().chain(std).all(|value| value.is_finite());
        if is_empty || !is_finite || std.iter().any(|&std| std <= 0.0) {
            refuse!("pixels can't be normalised by mean {mean:?} and std {std:?}");
        }
        for Transform { resized, size, .. } in transforms {
            limits::check_sides(Shape::new(1, size[0], size[1]))?;
            if resized[0] < size[0] || resized[1] < size[1] {
                refuse!("its crop is larger than the resized picture: {USE_SETTINGS}");
            }
        }
        Ok(())
    }
}

/// A JSON object, whose errors name the key.
#[derive(Clone, Copy)]
struct Config<'a>(&'a Value);

impl Config<'_> {
    fn has(self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    fn optional<T: DeserializeOwned>(self, key: &str) -> Parsed<Option<T>> {
        serde::Deserialize::deserialize(&self.0[key])
            .map_err(|cause| format!("'{key}' can't be read ({cause})").into())
    }

    fn required<T: DeserializeOwned>(self, key: &str) -> Parsed<T> {
        self.optional(key)?.ok_or_else(|| format!("'{key}' is missing").into())
    }

    /// The share of the short side that a crop keeps.
    fn share(self, key: &str) -> Parsed<Option<f64>> {
        match self.optional(key)? {
            Some(share) if share <= 0.0 || share > 1.0 => self.unsupported(key),
            share => Ok(share),
        }
    }

    /// One number for all channels, or a list.
    fn per_channel(self, key: &str) -> Parsed<Vec<f64>> {
        self.0[key].as_f64().map_or_else(|| self.required(key), |number| Ok(vec![number]))
    }

    fn unsupported<T>(self, key: &str) -> Parsed<T> {
        refuse!("'{key}' is {}, which is not supported: {USE_SETTINGS}", self.0[key])
    }
}
