//! Data sets and their files.

#[cfg(feature = "download")]
pub mod download;
mod idx;
mod npz;
mod npz_writer;

use std::fmt;
use std::ops::Range;
use std::path::Path;

pub use npz_writer::NpzWriter;
use serde::Serialize;

use crate::error::ensure;
use crate::{Error, Observer, Result, Shape};

/// Who made the images of [`Dataset::sample`].
pub const SAMPLE_CREDIT: &str =
    "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges (CC BY-SA 3.0)";

/// One of a data set's two parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Split {
    /// The images to train on
    Train,
    /// The images to grade on
    Test,
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Train => "train",
            Self::Test => "test",
        })
    }
}

/// The values of images, as `[images][height][width][channels]`.
#[derive(Clone, Debug, PartialEq)]
pub enum Pixels {
    /// 255 stands for 1.
    Bytes(Vec<u8>),
    /// In [0, 1], or near it for images that were changed without clipping.
    Floats(Vec<f32>),
}

/// The nearest byte to a value in [0, 1]. Values outside go to the ends.
pub(crate) fn to_byte(value: f32) -> u8 {
    (value * 255.0).round() as u8
}

/// Images of one shape, with or without labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    shape: Shape,
    pixels: Pixels,
    labels: Option<Vec<u32>>,
}

impl Dataset {
    /// Checks that the pixels make whole, finite images, with one label each.
    pub fn new(shape: Shape, pixels: Pixels, labels: Option<Vec<u32>>) -> Result<Self> {
        let data = Self::unchecked(shape, pixels, labels);
        let values = data.value_count();
        ensure!(values > 0, Mismatch, "there are no images");
        ensure!(
            values.is_multiple_of(shape.size()),
            Mismatch,
            "{values} values don't make {shape} images"
        );
        let images = data.count();
        let labels = data.labels.as_ref().map_or(images, Vec::len);
        ensure!(labels == images, Mismatch, "there are {images} images but {labels} labels");
        if let Pixels::Floats(values) = &data.pixels {
            // An unclipped change of at most 1 stays inside this range.
            if let Some(index) = values.iter().position(|value| !(-1.0..=2.0).contains(value)) {
                let (image, value) = (index / shape.size(), values[index]);
                ensure!(
                    value.is_finite(),
                    NotFinite,
                    "image {image} holds {value}, which is not finite"
                );
                return Err(Error::Mismatch(format!(
                    "image {image} holds {value}, but float pixels must be scaled to [0, 1]"
                )));
            }
        }
        Ok(data)
    }

    /// For images that the library made from checked ones.
    pub(crate) fn unchecked(shape: Shape, pixels: Pixels, labels: Option<Vec<u32>>) -> Self {
        Self { shape, pixels, labels }
    }

    /// Opens `mnist` (downloaded once), `sample`, a folder of IDX files or an NPZ file.
    /// An NPZ file has no splits, and is read whole.
    pub fn open(source: impl AsRef<Path>, split: Split, observer: Observer) -> Result<Self> {
        let path = source.as_ref();
        match path.to_str() {
            Some("sample") => Self::sample(split),
            Some("mnist") => idx::read_folder(&mnist_folder(split, observer)?, split),
            _ if path.is_dir() => idx::read_folder(path, split),
            _ => npz::read(path),
        }
    }

    /// MNIST's first 5,000 training images or first 1,000 test images, which are built in.
    pub fn sample(split: Split) -> Result<Self> {
        macro_rules! embedded {
            ($name:literal) => {
                &include_bytes!(concat!("../../data/sample/", $name, "-ubyte.gz"))[..]
            };
        }
        let (images, labels) = match split {
            Split::Train => (embedded!("train-images-idx3"), embedded!("train-labels-idx1")),
            Split::Test => (embedded!("t10k-images-idx3"), embedded!("t10k-labels-idx1")),
        };
        let parse = |bytes| idx::Array::parse(bytes).map_err(Error::Mismatch);
        idx::dataset(parse(images)?, Some(parse(labels)?))
    }

    /// The shape of one image.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The number of images, which is never zero.
    pub fn count(&self) -> usize {
        self.value_count() / self.shape.size()
    }

    /// The images as they are stored.
    pub fn pixels(&self) -> &Pixels {
        &self.pixels
    }

    /// A run of images as floats, channels last.
    pub fn images(&self, images: Range<usize>) -> Vec<f32> {
        let values = images.start * self.shape.size()..images.end * self.shape.size();
        match &self.pixels {
            Pixels::Bytes(bytes) => {
                bytes[values].iter().map(|&byte| f32::from(byte) / 255.0).collect()
            }
            Pixels::Floats(floats) => floats[values].to_vec(),
        }
    }

    /// The class of each image.
    pub fn labels(&self) -> Result<&[u32]> {
        self.labels.as_deref().ok_or_else(|| Error::Mismatch("the data has no labels".into()))
    }

    /// One more than the largest label.
    pub fn classes(&self) -> Result<usize> {
        Ok(self.labels()?.iter().max().map_or(0, |&largest| largest as usize + 1))
    }

    /// The first `limit` images, or all if there are fewer.
    pub fn first(mut self, limit: usize) -> Result<Self> {
        ensure!(limit > 0, Setting, "the limit must be at least 1 image");
        let values = limit.saturating_mul(self.shape.size());
        match &mut self.pixels {
            Pixels::Bytes(bytes) => bytes.truncate(values),
            Pixels::Floats(floats) => floats.truncate(values),
        }
        self.labels.iter_mut().for_each(|labels| labels.truncate(limit));
        Ok(self)
    }

    /// The images with these indices, of which there must be at least one.
    pub fn select(&self, images: impl IntoIterator<Item = usize>) -> Result<Self> {
        fn rows<T: Copy>(values: &[T], size: usize, images: &[usize]) -> Vec<T> {
            images.iter().flat_map(|image| &values[image * size..][..size]).copied().collect()
        }
        let (images, size, count) =
            (images.into_iter().collect::<Vec<_>>(), self.shape.size(), self.count());
        ensure!(!images.is_empty(), Mismatch, "there are no images");
        ensure!(
            images.iter().all(|&image| image < count),
            Mismatch,
            "there are only {count} images"
        );
        let pixels = match &self.pixels {
            Pixels::Bytes(bytes) => Pixels::Bytes(rows(bytes, size, &images)),
            Pixels::Floats(floats) => Pixels::Floats(rows(floats, size, &images)),
        };
        Ok(Self::unchecked(
            self.shape,
            pixels,
            self.labels.as_ref().map(|labels| rows(labels, 1, &images)),
        ))
    }

    /// The images as an 8-bit file holds them. A value that rounding would take more than `radius`
    /// from its original is rounded the other way.
    pub fn rounded_to_bytes(&self, originals: &Self, radius: f32) -> Self {
        let all = |data: &Self| data.images(0..data.count());
        let byte = |(value, original): (f32, f32)| {
            // The slack lets a budget such as 8/255 reach its own edge.
            let (low, high) = (
                (255.0 * (original - radius) - 1e-3).ceil(),
                (255.0 * (original + radius) + 1e-3).floor(),
            );
            (255.0 * value).round().min(high).max(low) as u8
        };
        let pixels = Pixels::Bytes(all(self).into_iter().zip(all(originals)).map(byte).collect());
        Self::unchecked(self.shape, pixels, self.labels.clone())
    }

    /// Refuses images that a model with this input can't take.
    pub fn check_shape(&self, input: Shape) -> Result<()> {
        let shape = self.shape;
        ensure!(
            shape == input,
            Mismatch,
            "the model takes {input} images, but the data's are {shape}"
        );
        Ok(())
    }

    /// Refuses missing labels, and labels that a model with this many classes can't give.
    pub fn check_labels(&self, classes: usize) -> Result<()> {
        match self.labels()?.iter().enumerate().find(|(_, label)| **label as usize >= classes) {
            Some((image, label)) => Err(Error::Mismatch(format!(
                "image {image} has the label {label}, but the model's classes are 0 to {}",
                classes - 1
            ))),
            None => Ok(()),
        }
    }

    fn value_count(&self) -> usize {
        match &self.pixels {
            Pixels::Bytes(bytes) => bytes.len(),
            Pixels::Floats(floats) => floats.len(),
        }
    }
}

#[cfg(feature = "download")]
fn mnist_folder(split: Split, observer: Observer) -> Result<std::path::PathBuf> {
    let folder = crate::file::cache()?.join("mnist");
    download::Remote::mnist().fetch(split, &folder, observer).map(|()| folder)
}

#[cfg(not(feature = "download"))]
fn mnist_folder(_: Split, _: Observer) -> Result<std::path::PathBuf> {
    Err(Error::Download("`mnist` needs the `download` feature; give a folder instead".into()))
}
