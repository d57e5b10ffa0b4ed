//! Images of one shape, and their labels.

use std::borrow::Cow;
use std::ops::Range;

use sha2::Digest;

use super::labels::{Classes, Numbering};
use super::store::Store;
use super::{Pixels, Transform, limits, subset};
use crate::error::ensure;
use crate::{Error, Result, Shape};

/// Images of one shape, with or without labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    shape: Shape,
    pixels: Store,
    labels: Option<Vec<u32>>,
    /// One for each image, or none at all.
    pub(super) files: Vec<String>,
    /// Each image's number in its source, where a limit has changed that.
    indices: Vec<usize>,
    pub(super) known_classes: Classes,
    pub(super) notes: Vec<String>,
    pub(super) transform: Option<Transform>,
    pub(super) attacked: bool,
}

impl Dataset {
    /// Checks that the pixels make whole, finite images, with one label each.
    pub fn new(shape: Shape, pixels: Pixels, labels: Option<Vec<u32>>) -> Result<Self> {
        Self::of(shape, Store::Memory(pixels), labels)
    }

    pub(super) fn of(shape: Shape, pixels: Store, labels: Option<Vec<u32>>) -> Result<Self> {
        let data = Self::bare(shape, pixels, labels);
        let values = data.pixels.len();
        ensure!(values > 0, Mismatch, "there are no images");
        ensure!(
            values.is_multiple_of(shape.size()),
            Mismatch,
            "{values} values don't make {shape} images"
        );
        let images = data.count();
        let labels = data.labels.as_ref().map_or(images, Vec::len);
        ensure!(labels == images, Mismatch, "there are {images} images but {labels} labels");
        // Only pictures lie on disk, and their decoder has checked them.
        if let Store::Memory(Pixels::Floats(values)) = &data.pixels {
            // An unclipped change of at most 1 stays inside this range.
            if let Some(index) = values.iter().position(|value| !(-1.0..=2.0).contains(value)) {
                let image = index / shape.size();
                let value = values[index];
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
        Self::bare(shape, Store::Memory(pixels), labels)
    }

    fn bare(shape: Shape, pixels: Store, labels: Option<Vec<u32>>) -> Self {
        let (files, indices, known_classes, notes) = Default::default();
        Self {
            shape,
            pixels,
            labels,
            files,
            indices,
            known_classes,
            notes,
            transform: None,
            attacked: false,
        }
    }

    /// The shape of one image.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The number of images, which is never zero.
    pub fn count(&self) -> usize {
        self.pixels.len() / self.shape.size()
    }

    /// All the images, as bytes or floats.
    pub fn pixels(&self) -> Result<Cow<'_, Pixels>> {
        self.pixels.all()
    }

    /// A run of images as floats, channels last.
    ///
    /// # Panics
    ///
    /// If they are [on disk](Dataset::is_on_disk), and that fails. [`Dataset::select`] gives an
    /// error instead.
    pub fn images(&self, images: Range<usize>) -> Vec<f32> {
        self.read(images).expect("the images should be readable").into_fractions()
    }

    fn read(&self, images: Range<usize>) -> Result<Pixels> {
        self.pixels.read(images.start * self.shape.size()..images.end * self.shape.size())
    }

    /// Whether the images outgrew [`Options::most_in_memory`](super::Options::most_in_memory).
    pub fn is_on_disk(&self) -> bool {
        matches!(self.pixels, Store::Disk(_))
    }

    /// The bytes that one value takes: 1, or 4 for a float.
    pub(crate) fn value_bytes(&self) -> usize {
        self.pixels.value_bytes()
    }

    /// The class of each image.
    pub fn labels(&self) -> Result<&[u32]> {
        let missing = "the data has no labels: give them with `Options::labels`, or keep pictures \
                       in one subfolder for each class";
        self.labels.as_deref().ok_or_else(|| Error::Mismatch(missing.into()))
    }

    /// One more than the largest label, or more if the source names or lists further classes.
    pub fn classes(&self) -> Result<usize> {
        let seen = self.labels()?.iter().max().map_or(0, |&largest| largest as usize + 1);
        Ok(seen.max(self.known_classes.count))
    }

    /// The name of each class, if folders, text labels or a list of classes gave names.
    pub fn class_names(&self) -> Option<&[String]> {
        self.known_classes.names.as_deref()
    }

    /// The picture file that an image came from.
    pub fn file(&self, image: usize) -> Option<&str> {
        self.files.get(image).map(String::as_str)
    }

    /// An image's number in its source, from 0.
    pub fn index(&self, image: usize) -> usize {
        self.indices.get(image).copied().unwrap_or(image)
    }

    /// Whether `gibbon attack` saved these images, so that a model is meant to get them wrong.
    pub(crate) fn is_attacked(&self) -> bool {
        self.attacked
    }

    /// The other ways in which the source's labels could have been numbered.
    pub(crate) fn numberings(&self) -> &[Numbering] {
        &self.known_classes.numberings
    }

    /// What reading inferred, converted or left out, such as `resized to 28×28`.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How reading resized and cropped the images.
    pub fn transform(&self) -> Option<Transform> {
        self.transform
    }

    /// The first `limit` images or, if the data is grouped by class, that many evenly from the classes.
    pub fn limited(self, limit: usize) -> Result<Self> {
        let cuts = (1..self.count()).contains(&limit);
        let Some(labels) = self.labels.as_ref().filter(|it| cuts && subset::is_grouped(it)) else {
            return self.first(limit);
        };
        let chosen = subset::in_turns(labels, limit);
        let mut data = self.select(chosen.iter().copied())?;
        data.indices = chosen.into_iter().map(|image| self.index(image)).collect();
        data.notes.push(subset::DRAWN_EVENLY.into());
        Ok(data)
    }

    /// Up to `count` images, drawn at random from all of them, in their own order.
    pub fn drawn(&self, count: usize, seed: u64) -> Result<Self> {
        let [drawn, _] = subset::draw(self.count(), count, seed);
        self.select(drawn)
    }

    /// The first `limit` images, or all if there are fewer.
    pub fn first(mut self, limit: usize) -> Result<Self> {
        ensure!(limit > 0, Setting, "the limit must be at least 1 image");
        self.pixels.truncate(limit.saturating_mul(self.shape.size()));
        self.labels.iter_mut().for_each(|labels| labels.truncate(limit));
        self.files.truncate(limit);
        self.indices.truncate(limit);
        Ok(self)
    }

    /// The images with these indices, of which there must be at least one. They are in memory.
    pub fn select(&self, images: impl IntoIterator<Item = usize>) -> Result<Self> {
        let images = images.into_iter().collect::<Vec<_>>();
        let size = self.shape.size();
        let count = self.count();
        ensure!(!images.is_empty(), Mismatch, "there are no images");
        ensure!(
            images.iter().all(|&image| image < count),
            Mismatch,
            "there are only {count} images"
        );
        limits::value_count(&[images.len(), size]).map_err(|it| Error::Limit(it.to_string()))?;
        let mut pixels = Pixels::zeros(self.pixels.are_bytes(), 0);
        for &image in &images {
            pixels.append(self.read(image..image + 1)?);
        }
        Ok(Self {
            shape: self.shape,
            pixels: Store::Memory(pixels),
            labels: self.labels.as_ref().map(|all| images.iter().map(|&it| all[it]).collect()),
            files: images.iter().filter_map(|&image| self.files.get(image).cloned()).collect(),
            indices: images.iter().filter_map(|&image| self.indices.get(image).copied()).collect(),
            transform: self.transform,
            attacked: self.attacked,
            known_classes: self.known_classes.clone(),
            notes: self.notes.clone(),
        })
    }

    /// The SHA-256 of its images and labels, which ties saved work to the data that it came from.
    pub(crate) fn fingerprint(&self) -> Result<String> {
        let labels: &[u8] = bytemuck::cast_slice(self.labels.as_deref().unwrap_or_default());
        Ok(hex::encode(self.pixels.hash()?.chain_update(labels).finalize()))
    }

    /// Refuses images that a model with this input can't take. A flat input takes any image with
    /// that many values.
    pub fn check_shape(&self, input: Shape) -> Result<()> {
        super::convert::check_fit(self.shape, input)
    }

    /// Whether its classes aren't those of a model that has `classes`. Labels with gaps are taken for
    /// a sample of the model's, but all the numbers up to a smaller count for another task.
    pub fn has_other_classes(&self, classes: usize) -> Result<bool> {
        let own = self.classes()?;
        let seen: std::collections::HashSet<_> = self.labels()?.iter().collect();
        Ok(self.check_labels(classes).is_err() || (own < classes && seen.len() == own))
    }

    /// This data for a model with its own classes, whichever model it was read for.
    pub fn with_own_classes(mut self) -> Self {
        self.known_classes.foreign = None;
        self
    }

    /// Refuses missing labels, and labels that a model with this many classes can't give. Classes
    /// that were numbered by sorting their names must be as many as the model's.
    pub fn check_labels(&self, classes: usize) -> Result<()> {
        if let Some(cause) = &self.known_classes.foreign {
            return Err(Error::Mismatch(format!("{cause} in the model")));
        }
        let Classes { count, sorted, .. } = self.known_classes;
        ensure!(
            !sorted || count == classes,
            Mismatch,
            "the data names {count} classes and the model has {classes}, so sorting the names \
             can't give the model's numbers: list its classes, one a line, in \
             `Options::classes` = FILE"
        );
        match self.labels()?.iter().enumerate().find(|(_, label)| **label as usize >= classes) {
            Some((image, label)) => Err(Error::Mismatch(format!(
                "image {image} has the label {label}, but the model's classes are 0 to {}",
                classes - 1
            ))),
            None => Ok(()),
        }
    }
}
