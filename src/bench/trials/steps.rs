//! The trials of losses, optimisers and changes to images.

use super::{Fusion, sink};
use crate::bench::rig::{At, Kind, Rig, Tensor};
use crate::gpu::Plan;
use crate::kernel::{
    Ascent, Ball, Gathered, Kernels, Loss, Moments, Noise, Purpose, Scores, Shard,
};
use crate::model::Norm;
use crate::{Result, Shape, reference};

pub(super) fn score(
    kernels: &Kernels,
    rig: &mut Rig,
    classes: usize,
    spread: f32,
    loss: Option<Loss>,
) -> Result<Plan> {
    let batch = rig.batch;
    let (logits, labels) =
        (rig.floats(batch, classes, [-spread, spread])?, rig.wholes(1, classes)?);
    let (weights, totals) = (rig.floats(batch, 1, [0.1, 1.0])?, rig.images(1)?);
    let expected = |at| {
        let (logits, label, weight) = (logits.at(at), labels.at(at)[0] as usize, weights.at(at)[0]);
        let (loss, gradient) = match loss {
            Some(Loss::CrossEntropy) => reference::cross_entropy(logits, label),
            Some(Loss::LogOdds) => reference::log_odds(logits, label),
            None => {
                return (reference::margin(logits, label), reference::log_odds(logits, label).1);
            }
        };
        (totals.at(at)[0] + weight * loss, gradient.iter().map(|slope| weight * slope).collect())
    };
    rig.expect(&totals, |at| vec![expected(at).0]);
    let sink = sink(rig, Shape::flat(classes), Fusion::default(), |at| expected(at).1)?;
    let scores = Scores { classes, logits: &logits.buffer, labels: &labels.buffer };
    match loss {
        Some(loss) => kernels.loss(loss, batch, scores, &weights.buffer, &totals.buffer, &sink),
        None => kernels.margins(batch, scores, &totals.buffer, &sink),
    }
}

pub(super) fn adam(kernels: &Kernels, rig: &mut Rig, size: usize) -> Result<Plan> {
    let (layout, (clocks, times)) = (rig.per_model(), rig.clocks()?);
    // Small parameters and large rates, so that the step is what gets compared.
    let (parameters, gradient) =
        (rig.floats(layout, size, [-1e-3, 1e-3])?, rig.floats(layout, size, [-1.0, 1.0])?);
    let (means, variances) =
        (rig.floats(layout, size, [-0.1, 0.1])?, rig.floats(layout, size, [0.0, 0.01])?);
    let rates: Vec<_> = (1..=layout.models()).map(|model| 0.1 * model as f32).collect();
    let stepped = |at: At| {
        let (means, variances) = (means.at(at).to_vec(), variances.at(at).to_vec());
        let mut state = reference::Adam { steps: times[at.model].step, means, variances };
        let mut values = parameters.at(at).to_vec();
        state.step(&mut values, gradient.at(at), rates[at.model].into());
        (values, state)
    };
    rig.expect(&parameters, |at| stepped(at).0);
    let once = rig.reference_seconds;
    rig.expect(&means, |at| stepped(at).1.means);
    rig.expect(&variances, |at| stepped(at).1.variances);
    rig.reference_seconds = once;
    let moments = Moments { means: means.buffer, variances: variances.buffer };
    kernels.adam(
        size,
        &gradient.buffer,
        &rig.gpu.upload(&rates)?,
        &clocks,
        &moments,
        &parameters.buffer,
    )
}

/// Originals, and a radius for each model.
struct Centres {
    originals: Tensor,
    radii: Tensor,
    size: usize,
    clip: bool,
}

impl Centres {
    fn new(rig: &mut Rig, size: usize, clip: bool) -> Result<Self> {
        let (originals, radii) =
            (rig.floats(rig.batch, size, [0.0, 1.0])?, rig.floats(rig.per_model(), 1, [0.1, 0.4])?);
        Ok(Self { originals, radii, size, clip })
    }

    fn reference(&self, at: At) -> reference::Ball<'_> {
        reference::Ball {
            original: self.originals.at(at),
            radius: self.radii.at(at)[0],
            norm: Norm::Linf,
            clip: self.clip,
        }
    }

    fn ball<'a>(&'a self, images: &'a Tensor) -> Ball<'a> {
        let Self { originals, radii, size, clip } = self;
        Ball {
            size: *size,
            originals: &originals.buffer,
            images: &images.buffer,
            radii: &radii.buffer,
            norm: Norm::Linf,
            clip: *clip,
            region: None,
        }
    }
}

pub(super) fn add_noise(
    kernels: &Kernels,
    rig: &mut Rig,
    size: usize,
    noise: Noise,
    clip: bool,
) -> Result<Plan> {
    let (batch, centres, (clocks, times)) =
        (rig.batch, Centres::new(rig, size, clip)?, rig.clocks()?);
    let images = rig.blank(Kind::Float, batch, size)?;
    let draws =
        |at: At| reference::random(times[at.model], Purpose::Noise, batch.first() + at.image);
    rig.expect(&images, |at| centres.reference(at).noisy(noise, draws(at)));
    kernels.add_noise(batch, centres.ball(&images), noise, &clocks.random(Purpose::Noise))
}

pub(super) fn ascend(
    kernels: &Kernels,
    rig: &mut Rig,
    size: usize,
    stop: bool,
    clip: bool,
    descend: bool,
) -> Result<Plan> {
    let (batch, centres) = (rig.batch, Centres::new(rig, size, clip)?);
    let (images, steps) =
        (rig.floats(batch, size, [0.0, 1.0])?, rig.floats(rig.per_model(), 1, [0.01, 0.2])?);
    let elsewhere = batch.range(0, batch.images());
    // Coarse gradients hold exact zeros.
    rig.coarse = true;
    let (gradient, margins) =
        (rig.floats(elsewhere, size, [-0.2, 0.2])?, rig.floats(elsewhere, 1, [-1.0, 1.0])?);
    rig.expect(&images, |at| {
        let sense = if descend { -1.0 } else { 1.0 };
        let step =
            if stop && sense * margins.at(at)[0] > 0.25 { 0.0 } else { sense * steps.at(at)[0] };
        centres.reference(at).ascend(images.at(at), gradient.at(at), step)
    });
    let stop = stop.then_some((&margins.buffer, 0.25));
    let ascent = Ascent {
        gradient: &gradient.buffer,
        gradient_first: 0,
        step_sizes: &steps.buffer,
        descend,
        stop,
    };
    kernels.ascend(batch, centres.ball(&images), ascent)
}

/// Draws from two shards, with a period shorter than the batch.
pub(super) fn gather(kernels: &Kernels, rig: &mut Rig, size: usize, bytes: bool) -> Result<Plan> {
    const TOTAL: usize = 11;
    let (batch, gpu, (clocks, times)) = (rig.batch, rig.gpu.clone(), rig.clocks()?);
    let period = batch.images().div_ceil(2);
    let named = |model: usize, position: usize| (3 * position + model) % TOTAL;
    let source =
        |at: At| named(at.model, (times[at.model].position as usize + at.image % period) % TOTAL);
    let pixels = |image: usize| (0..size).map(move |element| (37 * image + 11 * element) as u8);

    let (images, originals) =
        (rig.blank(Kind::Float, batch, size)?, rig.blank(Kind::Float, batch, size)?);
    let labels = rig.blank(Kind::Whole, batch, 1)?;
    for tensor in [&images, &originals] {
        rig.expect(tensor, |at| pixels(source(at)).map(|byte| f64::from(byte) / 255.0).collect());
    }
    rig.expect(&labels, |at| vec![100.0 + source(at) as f64]);

    let order: Vec<_> = (0..batch.models() * TOTAL)
        .map(|index| named(index / TOTAL, index % TOTAL) as u32)
        .collect();
    let order = gpu.upload(&order)?;
    let into = Gathered {
        size,
        period,
        images: &images.buffer,
        originals: &originals.buffer,
        labels: &labels.buffer,
    };
    [0..5, 5..TOTAL].into_iter().try_fold(Plan::new(&gpu), |plan, held| {
        let values: Vec<_> = held.clone().flat_map(pixels).collect();
        let floats: Vec<_> = values.iter().map(|&byte| f32::from(byte) / 255.0).collect();
        let labels =
            gpu.upload(&held.clone().map(|image| 100 + image as u32).collect::<Vec<_>>())?;
        let pixels = if bytes { gpu.upload(&values)? } else { gpu.upload(&floats)? };
        let shard = Shard { first: held.start, pixels, bytes, labels };
        Ok(plan.then(kernels.gather(batch, &shard, &order, &clocks, into)?))
    })
}
