//! A model's answer for each image.

use std::ops::Range;

use serde::Serialize;

use super::for_each_batch;
use crate::data::Dataset;
use crate::error::ensure;
use crate::network::{Mode, Network, Pass};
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
    fn new(logits: &[f32], image: usize) -> Result<Self> {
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
    ensure!(network.models() == 1, Mismatch, "predict takes a network of one model");
    data.check_shape(network.architecture().input())?;
    let total = data.count();
    let pass = Pass::forward_only(network, network.batch_size(total, batch_size)?)?;
    let mut predictions = Vec::with_capacity(total);
    let forward = |batch| pass.forward(batch, Mode::Inference);
    for_each_batch(&pass, data, total, forward, |range, plan| {
        plan.run()?;
        predictions.extend(read(&pass, range)?.into_iter().flatten());
        observer(Progress::Working { task: "predict", done: predictions.len(), total });
        Ok(())
    })?;
    Ok(predictions)
}

/// Each model's answers for the data's images in `range`, which `pass` has just run.
pub(super) fn read(pass: &Pass, range: Range<usize>) -> Result<Vec<Vec<Prediction>>> {
    let scores = pass.scores();
    let logits = pass.network().gpu().read::<f32>(scores.logits)?;
    let answers = |model: &[f32]| {
        let rows = model.chunks(scores.classes).zip(range.clone());
        rows.map(|(logits, image)| Prediction::new(logits, image)).collect()
    };
    logits.chunks(pass.batch().capacity() * scores.classes).map(answers).collect()
}
