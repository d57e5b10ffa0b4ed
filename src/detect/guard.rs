//! Judging images at run time.

use serde::Serialize;

use super::{Detector, Rule};
use crate::data::Dataset;
use crate::error::ensure;
use crate::evaluate::Prediction;
use crate::gpu::Plan;
use crate::graph::Wanted;
use crate::kernel::{Batch, Epilogue, Kernels, Squeezer};
use crate::network::{Mode, Network, Pass, PlanForBatch, halving};
use crate::{Error, Observer, Progress, Result};

/// What the detector makes of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The two models agree well enough.
    Benign,
    /// They don't.
    Adversarial,
    /// M's own confidence is under the gate, so its answer shouldn't be relied on anyway.
    Uncertain,
}

/// What the models say about one image.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// M's class.
    pub class: usize,
    /// M's probability for it.
    pub probability: f32,
    /// d: that, less the probability that M′ gives the class.
    pub difference: f32,
    /// For each squeezer, that less M's probability for the class on the squeezed image.
    pub drops: Vec<f32>,
}

impl Reading {
    /// d, or the smaller of d and the drop under the squeezer with this index.
    pub fn score(&self, squeezer: Option<usize>) -> f32 {
        squeezer
            .and_then(|index| self.drops.get(index))
            .map_or(self.difference, |drop| drop.min(self.difference))
    }
}

/// A verdict with its grounds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Judgement {
    /// M's class.
    pub class: usize,
    /// M's probability for it.
    pub probability: f32,
    /// d.
    pub difference: f32,
    /// What is held against the threshold: d, or less where squeezing disagrees.
    pub score: f32,
    /// The answer.
    pub verdict: Verdict,
    /// A low estimate of the probability of an attack, if attacks were half of all inputs.
    pub confidence: f32,
}

impl Rule {
    /// The verdict on a reading that was taken with this rule's squeezer.
    pub fn judge(&self, reading: &Reading) -> Judgement {
        let Reading { class, probability, difference, .. } = *reading;
        let score = reading.score(Some(0));
        let calibration = self.calibration();
        let verdict = calibration.verdict(probability, score, self.fitting.gate);
        Judgement {
            class,
            probability,
            difference,
            score,
            verdict,
            confidence: calibration.confidence(score),
        }
    }
}

/// A [`Detector`] on the device. Make it once, and call it for each image or batch.
pub struct Guard {
    rule: Rule,
    reader: Reader,
}

impl Guard {
    /// Room for up to `batch_size` images at a time. More are taken in turns.
    pub fn new(kernels: &Kernels, detector: &Detector, batch_size: usize) -> Result<Self> {
        let networks =
            [Network::new(kernels, &detector.model)?, Network::new(kernels, &detector.partner)?];
        let reader = Reader::new(&networks, detector.rule.squeezer().as_slice(), batch_size)?;
        Ok(Self { rule: detector.rule.clone(), reader })
    }

    /// Judges one image, channels last, in [0, 1].
    pub fn judge(&mut self, image: &[f32]) -> Result<Judgement> {
        let shape = self.reader.model.network().architecture().input();
        ensure!(
            image.len() == shape.size(),
            Mismatch,
            "the detector takes a {shape} image, not {} values",
            image.len()
        );
        let data = Dataset::new(shape, crate::data::Pixels::Floats(image.to_vec()), None)?;
        self.judge_all(&data, &mut |_| {})?
            .pop()
            .ok_or_else(|| Error::Mismatch("there are no images".into()))
    }

    /// Judges every image. No labels are needed.
    pub fn judge_all(&mut self, data: &Dataset, observer: Observer) -> Result<Vec<Judgement>> {
        Ok(self
            .reader
            .read(data, observer)?
            .iter()
            .map(|reading| self.rule.judge(reading))
            .collect())
    }
}

/// Runs M, M′ and M on squeezed copies, with one upload and one wait for each batch.
pub(super) struct Reader {
    model: Pass,
    /// M′, and then M again for each squeezer.
    others: Vec<(Pass, Option<Squeezer>)>,
    plan: PlanForBatch,
}

impl Reader {
    pub fn new(
        [model, partner]: &[Network; 2],
        squeezers: &[Squeezer],
        images: usize,
    ) -> Result<Self> {
        model.architecture().check_alike(partner.architecture())?;
        ensure!(images > 0, Setting, "the batch size must be at least 1");
        let [own, other] = [model, partner].map(|it| it.batch_size(images, None, Wanted::NONE));
        halving(model.gpu(), own?.min(other?), |capacity| {
            let pass = |network| Pass::new(network, capacity, Wanted::NONE);
            let squeezed = squeezers.iter().map(|&squeezer| (model, Some(squeezer)));
            let others = std::iter::once((partner, None))
                .chain(squeezed)
                .map(|(it, squeezer)| Ok((pass(it)?, squeezer)));
            let others = others.collect::<Result<Vec<_>>>()?;
            let model = pass(model)?;
            let mut plan = PlanForBatch::default();
            plan.get(model.batch(), || forward(&model, &others, model.batch()))?.prepare()?;
            Ok(Self { model, others, plan })
        })
    }

    pub fn read(&mut self, data: &Dataset, observer: Observer) -> Result<Vec<Reading>> {
        let Self { model, others, plan } = self;
        let gpu = model.network().gpu();
        let classes = model.scores().classes;
        data.check_shape(model.network().architecture().input())?;
        let passes = std::iter::once(&*model).chain(others.iter().map(|(pass, _)| pass));
        let logits: Vec<_> = passes.map(|pass| pass.scores().logits).collect();
        let mut readings = Vec::with_capacity(data.count());
        for (range, batch) in model.batches(data.count()) {
            gpu.write(&model.images, 0, &data.images(range.clone()))?;
            plan.get(batch, || forward(model, others, batch))?.run()?;
            let logits = gpu.read_all::<f32>(&logits)?;
            for (row, image) in range.enumerate() {
                let answers = logits
                    .iter()
                    .map(|logits| Prediction::new(&logits[row * classes..][..classes], image));
                let answers = answers.collect::<Result<Vec<_>>>()?;
                let Prediction { class, confidence: probability, .. } = answers[0];
                let drop = |other: &Prediction| probability - other.probability(class);
                readings.push(Reading {
                    class,
                    probability,
                    difference: drop(&answers[1]),
                    drops: answers[2..].iter().map(drop).collect(),
                });
            }
            observer(Progress::Working {
                task: "judging",
                done: readings.len(),
                total: data.count(),
            });
        }
        Ok(readings)
    }
}

fn forward(model: &Pass, others: &[(Pass, Option<Squeezer>)], batch: Batch) -> Result<Plan> {
    let kernels = model.network().kernels();
    let shape = model.network().architecture().input();
    others.iter().try_fold(model.forward(batch, Mode::Inference)?, |plan, (pass, squeezer)| {
        let copy = match *squeezer {
            Some(squeezer) => {
                kernels.squeeze(squeezer, false, shape, batch, &model.images, &pass.images)?
            }
            None => {
                kernels.map(shape.size(), batch, &model.images, Epilogue::storing(&pass.images))?
            }
        };
        Ok(plan.then(copy).then(pass.forward(batch, Mode::Inference)?))
    })
}
