//! Softmax cross-entropy, for training and for attacks.

use super::{Batch, Kernels, Sink};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};

/// A model's answers beside the right ones.
#[derive(Clone, Copy, Debug)]
pub struct Scores<'a> {
    /// The number of classes.
    pub classes: usize,
    /// `[models][capacity][classes]`.
    pub logits: &'a Buffer,
    /// A `u32` below `classes` for each image.
    pub labels: &'a Buffer,
}

impl Kernels {
    /// Adds weight × cross-entropy to each image's entry in `losses`, and stores the gradient of
    /// that for the logits. Weights of 1 / images give the mean.
    pub fn cross_entropy(
        &self,
        batch: Batch,
        scores: Scores,
        weights: &Buffer,
        losses: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = Dispatch::new("cross-entropy", "ops/loss.wgsl")
            .reads("weights", weights, batch.values(1))
            .writes("losses", losses, batch.values(1));
        self.loss(dispatch, batch, scores, sink)
    }

    /// The gradient of the log-odds against the label. It points the same way as cross-entropy's,
    /// but doesn't vanish on a confident model, so attacks use it. `margins` gets each image's
    /// best wrong logit minus its label's, which is above zero where the model is fooled.
    pub fn log_odds(
        &self,
        batch: Batch,
        scores: Scores,
        margins: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch =
            Dispatch::new("log-odds", "ops/loss.wgsl").writes("margins", margins, batch.values(1));
        self.loss(dispatch, batch, scores, sink)
    }

    fn loss(&self, dispatch: Dispatch, batch: Batch, scores: Scores, sink: &Sink) -> Result<Plan> {
        let Scores { classes, logits, labels } = scores;
        ensure!(classes >= 2, Mismatch, "a loss needs at least 2 classes, but got {classes}");
        let dispatch = dispatch
            .constant("CLASSES", classes)
            .reads("logits", logits, batch.values(classes))
            .reads("labels", labels, batch.values(1));
        self.for_each(sink.describe(dispatch, batch, classes)?, batch, 1, 1)
    }
}
