//! A model's answer for each image.

use std::ops::Range;

use serde::Serialize;

use crate::data::Dataset;
use crate::error::ensure;
use crate::graph::Wanted;
use crate::kernel::Scores;
use crate::network::{Mode, Network, Pass, PlanForBatch, halving};
use crate::{Observer, Progress, Result};

/// What a model says about one image.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    /// The class with the largest logit, the first in a tie.
    pub class: usize,
    /// Its probability.
    pub confidence: f32,
    /// The score of each class.
    pub logits: Vec<f32>,
}

impl Prediction {
    /// The probability of any class.
    pub fn probability(&self, class: usize) -> f32 {
        self.confidence * (self.logits[class] - self.logits[self.class]).exp()
    }

    /// The `count` likeliest classes, in falling order.
    pub fn top(&self, count: usize) -> Vec<usize> {
        let mut classes: Vec<_> = (0..self.logits.len()).collect();
        classes.sort_by(|&a, &b| self.logits[b].total_cmp(&self.logits[a]));
        classes.truncate(count);
        classes
    }

    /// From the logits of the image with this number, which must be finite.
    pub(crate) fn new(logits: &[f32], image: usize) -> Result<Self> {
        let finite = logits.iter().all(|logit| logit.is_finite());
        ensure!(finite, NotFinite, "the model's logits for image {image} are not finite");
        let class = (0..logits.len())
            .fold(0, |best, class| if logits[class] > logits[best] { class } else { best });
        let odds: f32 = logits.iter().map(|logit| (logit - logits[class]).exp()).sum();
        Ok(Self { class, confidence: 1.0 / odds, logits: logits.to_vec() })
    }
}

/// Classifies every image with a network of one model. No labels are needed.
pub fn predict(
    network: &Network,
    data: &Dataset,
    batch_size: Option<usize>,
    observer: Observer,
) -> Result<Vec<Prediction>> {
    Classifier::new(network, data.count(), batch_size)?.predict(data, observer)
}

/// Room to classify images, for several calls that then share their shaders and buffers.
pub(super) struct Classifier {
    pass: Pass,
    forward: PlanForBatch,
}

impl Classifier {
    /// With batches that suit `images` images.
    pub fn new(network: &Network, images: usize, batch_size: Option<usize>) -> Result<Self> {
        ensure!(network.models() == 1, Mismatch, "this takes a network of one model");
        halving(network.gpu(), network.batch_size(images, batch_size, Wanted::NONE)?, |capacity| {
            let pass = Pass::new(network, capacity, Wanted::NONE)?;
            let mut forward = PlanForBatch::default();
            forward.get(pass.batch(), || pass.forward(pass.batch(), Mode::Inference))?.prepare()?;
            Ok(Self { pass, forward })
        })
    }

    pub fn predict(&mut self, data: &Dataset, observer: Observer) -> Result<Vec<Prediction>> {
        let mut predictions = Vec::with_capacity(data.count());
        self.run(data, |pass, range| {
            predictions.extend(read(pass, range)?);
            observer(Progress::Working {
                task: "classifying",
                done: predictions.len(),
                total: data.count(),
            });
            Ok(())
        })?;
        Ok(predictions)
    }

    /// Each image's class.
    pub fn answers(&mut self, data: &Dataset) -> Result<Vec<usize>> {
        Ok(self.predict(data, &mut |_| {})?.into_iter().map(|it| it.class).collect())
    }

    /// Calls `visit` after each batch's forward pass.
    fn run(
        &mut self,
        data: &Dataset,
        mut visit: impl FnMut(&Pass, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let Self { pass, forward } = self;
        data.check_shape(pass.network().architecture().input())?;
        pass.batches(data.count()).try_for_each(|(range, batch)| {
            pass.network().gpu().write(&pass.images, 0, &data.images(range.clone()))?;
            forward.get(batch, || pass.forward(batch, Mode::Inference))?.run()?;
            visit(pass, range)
        })
    }
}

/// For each image, the share of the last hidden layer's units that are above zero.
pub(crate) fn activity(network: &Network, data: &Dataset) -> Result<Vec<f64>> {
    let last = network.architecture().graph().products().last();
    let hidden = last.map_or(1, |geometry| geometry.input.size());
    let mut shares = Vec::with_capacity(data.count());
    Classifier::new(&network.up_to_features(), data.count(), None)?.run(data, |pass, range| {
        let Scores { logits: values, classes: size, .. } = pass.scores();
        let share =
            |units: &[f32]| units.iter().filter(|&&unit| unit > 0.0).count() as f64 / hidden as f64;
        shares.extend(network.gpu().read(values)?.chunks(size).take(range.len()).map(share));
        Ok(())
    })?;
    Ok(shares)
}

/// The answers for the data's images in `range`, which `pass` has just run.
fn read(pass: &Pass, range: Range<usize>) -> Result<Vec<Prediction>> {
    let scores = pass.scores();
    let logits = pass.network().gpu().read::<f32>(scores.logits)?;
    logits
        .chunks(scores.classes)
        .zip(range)
        .map(|(logits, image)| Prediction::new(logits, image))
        .collect()
}
