//! Which images a dispatch covers.

use crate::Result;
use crate::error::ensure;
use crate::gpu::{Dispatch, Span};
use crate::graph::Strided;

/// A run of images in buffers laid out as `[models][capacity]`, the same for every model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    models: usize,
    capacity: usize,
    first: usize,
    images: usize,
    /// The count that kernel variants are chosen for.
    planned: usize,
}

impl Batch {
    /// All of `images` images, for one model.
    pub const fn of(images: usize) -> Self {
        Self::new(1, images)
    }

    /// All of `capacity` images, for each of `models`.
    pub const fn new(models: usize, capacity: usize) -> Self {
        Self { models, capacity, first: 0, images: capacity, planned: capacity }
    }

    /// The `images` from `first` on, in the same buffers.
    pub const fn range(self, first: usize, images: usize) -> Self {
        Self { first, images, planned: images, ..self }
    }

    /// The first `images` of this batch. It keeps this batch's kernel variants, so a short last
    /// batch compiles nothing.
    pub const fn shortened(self, images: usize) -> Self {
        Self { images, ..self }
    }

    /// These images, under the kernel variants that `other` gets.
    pub(crate) const fn with_variants_of(self, other: Self) -> Self {
        Self { planned: other.planned, ..self }
    }

    /// With one image for each model, for work on what the models have once.
    pub(crate) const fn for_models(self) -> Self {
        Self::new(self.models, 1)
    }

    /// The number of models.
    pub const fn models(self) -> usize {
        self.models
    }

    /// The images that the buffers hold for each model.
    pub const fn capacity(self) -> usize {
        self.capacity
    }

    /// The first image covered.
    pub const fn first(self) -> usize {
        self.first
    }

    /// The number of images covered.
    pub const fn images(self) -> usize {
        self.images
    }

    /// The values in a buffer that has `size` of them for each image.
    pub const fn values(self, size: usize) -> usize {
        self.models.saturating_mul(self.capacity).saturating_mul(size)
    }

    /// The part of such a buffer that it covers.
    pub(super) const fn span(self, size: usize) -> Span {
        let last_model = self.models.saturating_sub(1) * self.capacity;
        let end = last_model.saturating_add(self.first).saturating_add(self.images);
        Span {
            size: self.values(size),
            range: self.first.saturating_mul(size)..end.saturating_mul(size),
            used: (self.models * self.images).saturating_mul(size),
        }
    }

    /// Like [`Batch::span`], for a buffer that is read through strides.
    pub(super) fn span_of(self, strided: &Strided) -> Span {
        let used = self.span(strided.without_repeats().size()).used;
        Span { used, ..self.span(strided.source) }
    }

    pub(super) const fn planned(self) -> usize {
        self.planned
    }

    /// Gives `common/batch.wgsl` its arguments.
    pub(super) fn bind(self, dispatch: Dispatch) -> Result<Dispatch> {
        let Self { first, images, capacity, .. } = self;
        ensure!(
            first.saturating_add(images) <= capacity,
            Mismatch,
            "{images} images from {first} on don't fit a capacity of {capacity}"
        );
        Ok(dispatch.count("capacity", capacity).count("first", first).count("images", images))
    }
}
