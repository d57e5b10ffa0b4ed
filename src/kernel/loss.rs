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

/// A measure of how wrong a model is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// −log p, where p is the label's probability.
    CrossEntropy,
    /// log((1 − p) / p), which goes on falling where cross-entropy has rounded to zero.
    LogOdds,
}

impl Kernels {
    /// Adds weight × loss to each image's entry in `losses`, and stores the gradient of that for
    /// the logits. Weights of 1 / images give the mean.
    pub fn loss(
        &self,
        loss: Loss,
        batch: Batch,
        scores: Scores,
        weights: &Buffer,
        losses: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let log_odds = loss == Loss::LogOdds;
        let dispatch =
            Dispatch::new(if log_odds { "log-odds" } else { "cross-entropy" }, "ops/loss.wgsl")
                .flag("log_odds", log_odds)
                .reads("weights", weights, batch.values(1))
                .writes("losses", losses, batch.values(1));
        self.score(dispatch, batch, scores, sink)
    }

    /// The gradient of the log-odds against the label. It points the same way as cross-entropy's,
    /// but doesn't vanish on a confident model, so attacks use it. `margins` gets each image's
    /// best wrong logit minus its label's, which is above zero where the model is fooled.
    pub fn margins(
        &self,
        batch: Batch,
        scores: Scores,
        margins: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch =
            Dispatch::new("margins", "ops/loss.wgsl").writes("margins", margins, batch.values(1));
        self.score(dispatch, batch, scores, sink)
    }

    fn score(&self, dispatch: Dispatch, batch: Batch, scores: Scores, sink: &Sink) -> Result<Plan> {
        let Scores { classes, logits, labels } = scores;
        ensure!(classes >= 2, Mismatch, "a loss needs at least 2 classes, but got {classes}");
        let dispatch = dispatch
            .constant("CLASSES", classes)
            .reads("logits", logits, batch.values(classes))
            .reads("labels", labels, batch.values(1));
        self.for_each(sink.describe(dispatch, batch, classes)?, batch, 1, 1)
    }
}
