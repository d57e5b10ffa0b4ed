//! The trials of the searches, on linear models whose optimum is known, and of what they climb.

use super::{Fusion, sink};
use crate::bench::rig::{At, Kind, Rig, Tensor};
use crate::gpu::Plan;
use crate::kernel::{
    Aim, Batch, Kernels, Objective, Output, Purpose, Rival, Scores, Searches, Sink, Technique,
    Terms, Trials,
};
use crate::model::{Convolution, Norm};
use crate::{Result, Shape, reference};

const RADIUS: f64 = 0.125;
const LAMBDA: f64 = 0.8;
const CLASSES: usize = 7;

/// A search, or a kernel that serves one.
#[derive(Clone, Copy, Debug)]
pub(in crate::bench) enum SearchTrial {
    Lbfgs { region: bool },
    Apgd(Norm),
    Square,
    DeepFool,
    Ratio,
    Divergence,
}

impl SearchTrial {
    pub fn prepare(self, kernels: &Kernels, rig: &mut Rig, shape: Shape) -> Result<Plan> {
        match self {
            Self::Ratio => ratio(kernels, rig),
            Self::Divergence => divergence(kernels, rig),
            _ => self.search(&kernels.exact(), rig, shape),
        }
    }

    /// Class 0's logit is zero, and class 1's is the weights' product with the image, less its size.
    fn search(self, kernels: &Kernels, rig: &mut Rig, shape: Shape) -> Result<Plan> {
        let (batch, gpu, size) = (rig.batch, rig.gpu.clone(), shape.size());
        let weight = |model: usize, i: usize| (((5 * i + 3 * model) % 8) as f64 - 3.5) / 4.0;
        let of_model = |model| {
            (0..size).flat_map(move |i| [0.0, weight(model, i) as f32]).chain([0.0, -(size as f32)])
        };
        let parameters = gpu.upload(&(0..batch.models()).flat_map(of_model).collect::<Vec<_>>())?;
        let originals = rig.floats(batch, size, [0.0, 1.0])?;
        let (images, gradient) = (
            each(rig, size, |at, i| originals.at(at)[i])?,
            each(rig, size, |at, i| weight(at.model, i))?,
        );
        let free = |i: usize| !matches!(self, Self::Lbfgs { region: true }) || !i.is_multiple_of(3);
        rig.expect(&images, |at| {
            let (original, weights) = (originals.at(at), (0..size).map(|i| weight(at.model, i)));
            let squared: f64 = weights.clone().map(|it| it * it).sum();
            let gap = size as f64 - weights.clone().zip(original).map(|(w, x)| w * x).sum::<f64>();
            let moved = |(i, w): (usize, f64)| match self {
                Self::Lbfgs { .. } => {
                    (original[i] - f64::from(free(i)) * w / (2.0 * LAMBDA)).clamp(0.0, 1.0)
                }
                Self::Apgd(Norm::L2) => original[i] + RADIUS * w / squared.sqrt(),
                // Four steps of half the rest, and one that overshoots it.
                Self::DeepFool => original[i] + (15.0 + 1.02) / 16.0 * gap * w / squared,
                _ => (original[i] + RADIUS * w.signum()).clamp(0.0, 1.0),
            };
            weights.enumerate().map(moved).collect()
        });

        let (losses, lambda) = (gpu.zeros(batch.values(1))?, LAMBDA as f32);
        let (technique, norm, turns) = match self {
            Self::Lbfgs { .. } => (
                Technique::Lbfgs { aim: Aim::Lambda, lambda, losses: vec![losses.clone()] },
                Norm::L2,
                6,
            ),
            Self::Apgd(norm) => (Technique::Apgd, norm, 8),
            Self::DeepFool => (Technique::DeepFool, Norm::L2, 7),
            _ => (Technique::Square(rig.clocks()?.0.random(Purpose::Start)), Norm::Linf, 900),
        };
        let terms = Terms {
            shape,
            norm,
            radius: matches!(self, Self::Apgd(_) | Self::Square).then_some(RADIUS as f32),
            clip: !matches!(self, Self::Apgd(Norm::L2) | Self::DeepFool),
            region: (!free(0))
                .then(|| gpu.upload(&(0..size).map(|i| f32::from(free(i))).collect::<Vec<_>>()))
                .transpose()?,
            turns,
            enough: 0.0,
            persists: false,
        };
        let searches = Searches::new(&gpu, batch, technique, terms)?;
        let turn = if let Self::Lbfgs { .. } = self {
            let column = (0..batch.models() * size)
                .map(|i| weight(i / size, i % size) as f32)
                .collect::<Vec<_>>();
            kernels.convolve(
                &Convolution::matmul(size, 1),
                batch,
                &images.buffer,
                &gpu.upload(&column)?,
                &Output::plain(&losses),
            )?
        } else {
            let (logits, labels) = (&gpu.zeros(batch.values(2))?, &gpu.zeros(batch.values(1))?);
            kernels
                .convolve(
                    &Convolution::dense(size, 2),
                    batch,
                    &images.buffer,
                    &parameters,
                    &Output::plain(logits),
                )?
                .then(kernels.objective(
                    Objective::Margin,
                    false,
                    batch,
                    Scores { classes: 2, logits, labels },
                    &searches.scores,
                    None,
                )?)
        };
        let trials = Trials {
            originals: &originals.buffer,
            images: &images.buffer,
            gradient: &gradient.buffer,
            phase: (0, 1),
        };
        Ok(turn.then(kernels.advance(batch, &searches, trials)?).repeated(turns))
    }
}

fn each(rig: &mut Rig, size: usize, value: impl Fn(At, usize) -> f64) -> Result<Tensor> {
    let mut element = (0..size).cycle();
    rig.filled(Kind::Float, rig.batch, size, |_, at| value(at, element.next().unwrap_or_default()))
}

fn ratio(kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    let (batch, logits) = (rig.batch, rig.floats(rig.batch, CLASSES, [-5.0, 5.0])?);
    let (labels, rivals, results) =
        (rig.wholes(1, CLASSES)?, rig.wholes(3, CLASSES)?, rig.blank(Kind::Float, batch, 2)?);
    let expected =
        |at| reference::ratio(logits.at(at), labels.at(at)[0] as usize, rivals.at(at)[1] as usize);
    rig.expect(&results, |at| {
        vec![-expected(at).0, -reference::margin(logits.at(at), labels.at(at)[0] as usize)]
    });
    let sink = sink(rig, Shape::flat(CLASSES), Fusion::default(), |at| {
        expected(at).1.iter().map(|it| -it).collect()
    })?;
    let objective = Objective::Ratio(Rival { table: &rivals.buffer, column: 1, columns: 3 });
    let scores = Scores { classes: CLASSES, logits: &logits.buffer, labels: &labels.buffer };
    kernels.objective(objective, true, batch, scores, &results.buffer, Some(&sink))
}

/// The first half of the rows are the twins of the second.
fn divergence(kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    let (models, half) = (rig.batch.models(), rig.batch.images());
    let both = Batch::new(models, 2 * half);
    let (logits, weights) =
        (rig.floats(both, CLASSES, [-5.0, 5.0])?, rig.floats(rig.per_model(), 1, [0.1, 1.0])?);
    let (losses, gradient) =
        (rig.floats(both, 1, [-1.0, 1.0])?, rig.blank(Kind::Float, both, CLASSES)?);
    let expected = |at: At| {
        let [twin, own] =
            [0, half].map(|first| logits.at(At { image: first + at.image % half, ..at }));
        reference::divergence(twin, own)
    };
    rig.expect(&losses, |at| {
        vec![losses.at(at)[0] + f64::from(at.image >= half) * weights.at(at)[0] * expected(at).0]
    });
    rig.expect(&gradient, |at| {
        expected(at).1[at.image / half].iter().map(|it| weights.at(at)[0] * it).collect()
    });
    let scores = Scores { classes: CLASSES, logits: &logits.buffer, labels: &logits.buffer };
    let batches = [both.range(half, half), both.range(0, half)];
    kernels.divergence(
        batches,
        scores,
        Some([&weights.buffer, &losses.buffer]),
        &Sink::plain(&gradient.buffer),
    )
}
