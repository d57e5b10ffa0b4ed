//! Softmax cross-entropy, for training and for attacks.

use super::{Batch, Kernels, Step};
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

impl Scores<'_> {
    /// Binds `common/logits.wgsl`.
    pub(super) fn bind(self, dispatch: Dispatch, batch: Batch) -> Result<Dispatch> {
        let Self { classes, logits, labels } = self;
        ensure!(classes >= 2, Mismatch, "a loss needs at least 2 classes, but got {classes}");
        Ok(dispatch
            .constant("CLASSES", classes)
            .reads("logits", logits, batch.span(classes))
            .reads("labels", labels, batch.span(1)))
    }
}

/// A measure of how wrong a model is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// −log p, where p is the label's probability.
    CrossEntropy,
    /// Cross-entropy against a label with this share of its weight spread over all classes.
    Smoothed(f32),
    /// log((1 − p) / p), which goes on falling where cross-entropy has rounded to zero.
    LogOdds,
}

impl Kernels {
    /// Adds weight × loss to each image's entry in `losses`, and stores the logits' `gradient`
    /// of that. Weights of 1 / images give the mean.
    pub fn loss(
        &self,
        loss: Loss,
        batch: Batch,
        scores: Scores,
        weights: &Buffer,
        losses: &Buffer,
        gradient: &Buffer,
    ) -> Result<Plan> {
        let name = if loss == Loss::LogOdds { "log-odds" } else { "cross-entropy" };
        let mut dispatch = (Dispatch::new(name, "ops/loss.wgsl").part("loss", name))
            .flag("smooths", matches!(loss, Loss::Smoothed(_)))
            .reads("weights", weights, batch.span(1))
            .writes("losses", losses, batch.span(1));
        if let Loss::Smoothed(share) = loss {
            self.check_loop(scores.classes, 4, "classes")?;
            dispatch = dispatch.number("smoothing", share);
        }
        self.score(Some(loss), dispatch, batch, scores, gradient)
    }

    /// The gradient of the log-odds against the label. It points the same way as cross-entropy's,
    /// but doesn't vanish on a confident model, so attacks use it. `margins` gets each image's
    /// best wrong logit minus its label's, which is above zero where the model is fooled.
    pub fn margins(
        &self,
        batch: Batch,
        scores: Scores,
        margins: &Buffer,
        gradient: &Buffer,
    ) -> Result<Plan> {
        let dispatch = Dispatch::new("margins", "ops/loss.wgsl").part("loss", "margin").writes(
            "margins",
            margins,
            batch.span(1),
        );
        self.score(None, dispatch, batch, scores, gradient)
    }

    /// The gradient of KL(twin's softmax ‖ own), where `twin` is another range of the same buffers.
    /// For an attack it is only a direction, for `batch`'s logits. For training, `weighted` has a
    /// weight for each model and the losses to add to, and both ranges' gradients are added to.
    pub(crate) fn divergence(
        &self,
        [batch, twin]: [Batch; 2],
        scores: Scores,
        weighted: Option<[&Buffer; 2]>,
        gradient: &Buffer,
    ) -> Result<Plan> {
        self.check_loop(scores.classes, 3, "classes")?;
        let mut dispatch = Dispatch::new("divergence", "ops/divergence.wgsl")
            .flag("weighted", weighted.is_some())
            .writes("gradient", gradient, batch.span(scores.classes))
            .constant("CLASSES", scores.classes)
            .count("twin_first", twin.first())
            .reads("logits", scores.logits, batch.span(scores.classes));
        if let Some([weights, losses]) = weighted {
            dispatch = dispatch.reads("weights", weights, batch.models()).writes(
                "losses",
                losses,
                batch.span(1),
            );
        }
        let step = Step::Divergence { classes: scores.classes, weighted: weighted.is_some() };
        self.checked(step, self.for_each(dispatch, batch, 1, 1))
    }

    fn score(
        &self,
        loss: Option<Loss>,
        dispatch: Dispatch,
        batch: Batch,
        scores: Scores,
        gradient: &Buffer,
    ) -> Result<Plan> {
        self.check_loop(scores.classes, 3, "classes")?;
        let dispatch =
            scores.bind(dispatch, batch)?.writes("gradient", gradient, batch.span(scores.classes));
        self.checked(
            Step::Loss { classes: scores.classes, loss },
            self.for_each(dispatch, batch, 1, 1),
        )
    }
}
