//! For each operation: its inputs, its plan, and what the reference expects of it.

use rand::RngExt;

use super::rig::{At, Kind, Rig, Tensor};
use crate::gpu::Plan;
use crate::kernel::{
    Ascent, BLOCKED, Ball, Clock, Dropout, Gathered, Kernels, Moments, Noise, Output, Purpose,
    Rule, Scores, Shard, Sink,
};
use crate::model::{Convolution, Pooling};
use crate::{Result, Shape, reference};

const RATE: f32 = 0.3;
const PURPOSE: Purpose = Purpose::Dropout(3);

/// What a case fuses into its store.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fusion {
    pub pool: bool,
    pub relu: bool,
    pub dropout: bool,
    /// Only for gradients.
    pub accumulate: bool,
}

/// An operation with its sizes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Trial {
    Forward(Convolution, Fusion),
    /// The shape is the input's as its maker saw it, which a dense layer has flattened.
    InputGradient(Convolution, Shape, Fusion),
    WeightGradient(Convolution),
    MaxPool(Pooling, Fusion),
    MaxPoolGradient(Pooling, Fusion),
    Activate {
        size: usize,
        add: bool,
        fusion: Fusion,
    },
    SendBack(Shape, Fusion),
    /// The logits reach plus or minus `spread`.
    Loss {
        classes: usize,
        spread: f32,
        log_odds: bool,
    },
    Adam(usize),
    Noise {
        size: usize,
        noise: Noise,
        clip: bool,
    },
    Ascend {
        size: usize,
        stop: bool,
        clip: bool,
    },
    Gather {
        size: usize,
        bytes: bool,
    },
}

impl Trial {
    /// Fills the rig, and returns the plan that should meet its expectations.
    pub fn prepare(self, kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
        let batch = rig.batch;
        match self {
            Self::Forward(geometry, fusion) => {
                rig.coarse = fusion.pool || fusion.relu;
                let (input, parameters) =
                    (with_ties(rig, geometry.input.size())?, parameters(rig, &geometry)?);
                let sums = |at| reference::convolve(&geometry, input.at(at), parameters.at(at));
                let output = output(rig, geometry.output(), fusion, sums)?;
                kernels.convolve(&geometry, batch, &input.buffer, &parameters.buffer, &output)
            }
            Self::InputGradient(geometry, shape, fusion) => {
                let (after, parameters) =
                    (rig.images(geometry.output().size())?, parameters(rig, &geometry)?);
                let gradient =
                    |at| reference::input_gradient(&geometry, after.at(at), parameters.at(at));
                let sink = sink(rig, shape, fusion, gradient)?;
                kernels.input_gradient(&geometry, batch, &after.buffer, &parameters.buffer, &sink)
            }
            Self::WeightGradient(geometry) => {
                let (input, after) =
                    (rig.images(geometry.input.size())?, rig.images(geometry.output().size())?);
                let gradient =
                    rig.blank(Kind::Float, rig.per_model(), geometry.parameter_count())?;
                rig.expect(&gradient, |at| {
                    let mut total = vec![0.0; geometry.parameter_count()];
                    for at in (0..batch.images()).map(|image| At { image, ..at }) {
                        reference::weight_gradient(
                            &geometry,
                            input.at(at),
                            after.at(at),
                            &mut total,
                        );
                    }
                    total
                });
                kernels.weight_gradient(
                    &geometry,
                    batch,
                    &input.buffer,
                    &after.buffer,
                    &gradient.buffer,
                )
            }
            Self::MaxPool(pooling, fusion) => {
                let input = with_ties(rig, pooling.input.size())?;
                let winners = rig.blank(Kind::Whole, batch, pooling.output().size())?;
                let pooled = |at| reference::max_pool(&pooling, input.at(at));
                rig.expect(&winners, |at| pooled(at).1.into_iter().map(|tap| tap as f64).collect());
                let output = output(rig, pooling.output(), fusion, |at| pooled(at).0)?;
                kernels.max_pool(&pooling, batch, &input.buffer, &winners.buffer, &output)
            }
            Self::MaxPoolGradient(pooling, fusion) => {
                let size = pooling.output().size();
                let (after, winners) =
                    (rig.images(size)?, rig.wholes(size, pooling.window.taps())?);
                let gradient = |at| {
                    reference::max_pool_gradient(&pooling, after.at(at), &indices(winners.at(at)))
                };
                let sink = sink(rig, pooling.input, fusion, gradient)?;
                kernels.max_pool_gradient(&pooling, batch, &after.buffer, &winners.buffer, &sink)
            }
            Self::Activate { size, add, fusion } => {
                let (input, addend) = (rig.images(size)?, rig.images(size)?);
                let sums = |at| {
                    input
                        .at(at)
                        .iter()
                        .zip(addend.at(at))
                        .map(|(a, b)| if add { a + b } else { *a })
                        .collect()
                };
                let output = output(rig, Shape::flat(size), fusion, sums)?;
                kernels.activate(size, batch, &input.buffer, add.then_some(&addend.buffer), &output)
            }
            Self::SendBack(shape, fusion) => {
                let after = rig.images(shape.size())?;
                let sink = sink(rig, shape, fusion, |at| after.at(at).to_vec())?;
                kernels.send_back(shape.size(), batch, &after.buffer, &sink)
            }
            Self::Loss { classes, spread, log_odds } => {
                loss(kernels, rig, classes, spread, log_odds)
            }
            Self::Adam(size) => adam(kernels, rig, size),
            Self::Noise { size, noise, clip } => add_noise(kernels, rig, size, noise, clip),
            Self::Ascend { size, stop, clip } => ascend(kernels, rig, size, stop, clip),
            Self::Gather { size, bytes } => gather(kernels, rig, size, bytes),
        }
    }
}

fn parameters(rig: &mut Rig, geometry: &Convolution) -> Result<Tensor> {
    rig.floats(rig.per_model(), geometry.parameter_count(), [-1.0, 1.0])
}

/// Random images, of which the second is flat like MNIST's background, and so full of ties.
fn with_ties(rig: &mut Rig, size: usize) -> Result<Tensor> {
    let random = rig.images(size)?;
    let mut element = (0..size).cycle();
    rig.filled(Kind::Float, rig.batch, size, |_, at| {
        let value = random.at(at)[element.next().unwrap_or_default()];
        if at.image == 1 { 0.5 } else { value }
    })
}

fn indices(wholes: &[f64]) -> Vec<usize> {
    wholes.iter().map(|&whole| whole as usize).collect()
}

fn rule(rig: &mut Rig, Fusion { pool, relu, dropout, .. }: Fusion) -> Result<(Rule, Vec<Clock>)> {
    let (clocks, times) = rig.clocks()?;
    let dropout = dropout.then(|| Dropout { rate: RATE, random: clocks.random(PURPOSE) });
    Ok((Rule { pool, relu, dropout }, times))
}

/// An output that expects `sums`, which have this shape, to have passed through the rule.
fn output(
    rig: &mut Rig,
    shape: Shape,
    fusion: Fusion,
    sums: impl Fn(At) -> Vec<f64>,
) -> Result<Output> {
    let ((rule, clocks), first) = (rule(rig, fusion)?, rig.batch.first());
    let size = if fusion.pool { shape.size() / 4 } else { shape.size() };
    let (values, routes) =
        (rig.blank(Kind::Float, rig.batch, size)?, rig.blank(Kind::Whole, rig.batch, size)?);
    let mut expected_routes = Vec::new();
    rig.expect(&values, |at| {
        let (sums, winners) = match fusion.pool {
            true => reference::max_pool(&Pooling::halving(shape), &sums(at)),
            false => (sums(at), vec![0; size]),
        };
        let draws = reference::random(clocks[at.model], PURPOSE, first + at.image);
        let factors = reference::dropout_factors(if fusion.dropout { RATE } else { 0.0 }, draws);
        let (values, routes) = (sums.into_iter().zip(winners).zip(factors))
            .map(|((sum, winner), factor)| match factor == 0.0 || (fusion.relu && sum <= 0.0) {
                true => (0.0, f64::from(BLOCKED)),
                false => (sum * factor, winner as f64),
            })
            .unzip::<_, _, Vec<_>, Vec<_>>();
        expected_routes.push(routes);
        values
    });
    if rule.is_identity() {
        return Ok(Output::plain(&values.buffer));
    }
    let mut expected_routes = expected_routes.into_iter();
    rig.expect(&routes, |_| expected_routes.next().unwrap_or_default());
    Ok(Output { values: values.buffer, rule, routes: Some(routes.buffer) })
}

/// A sink that expects `gradient`, which has this shape, to have followed random routes.
fn sink(
    rig: &mut Rig,
    shape: Shape,
    fusion: Fusion,
    gradient: impl Fn(At) -> Vec<f64>,
) -> Result<Sink> {
    let (rule, _) = rule(rig, fusion)?;
    let choices: &[u32] = match fusion {
        Fusion { pool: true, .. } => &[0, 1, 2, 3, BLOCKED],
        _ if rule.is_identity() => &[0],
        _ => &[0, BLOCKED],
    };
    let routes = rig.filled(Kind::Whole, rig.batch, shape.size(), |random, _| {
        choices[random.random_range(0..choices.len())].into()
    })?;
    let pooling = match fusion.pool {
        true => Pooling::halving(Shape::new(shape.channels, 2 * shape.height, 2 * shape.width)),
        false => Pooling { input: shape, window: crate::model::Window::square(1) },
    };
    let size = pooling.input.size();
    let target = if fusion.accumulate {
        rig.images(size)?
    } else {
        rig.blank(Kind::Float, rig.batch, size)?
    };
    let scale = if fusion.dropout { 1.0 / (1.0 - f64::from(RATE)) } else { 1.0 };
    rig.expect(&target, |at| {
        let routed = reference::max_pool_gradient(&pooling, &gradient(at), &indices(routes.at(at)));
        let earlier = |index: usize| if fusion.accumulate { target.at(at)[index] } else { 0.0 };
        routed.iter().enumerate().map(|(index, slope)| earlier(index) + scale * slope).collect()
    });
    let origin = Output { values: target.buffer.clone(), rule, routes: Some(routes.buffer) };
    Ok(Sink::through(&origin, shape, &target.buffer).accumulating(fusion.accumulate))
}

fn loss(
    kernels: &Kernels,
    rig: &mut Rig,
    classes: usize,
    spread: f32,
    log_odds: bool,
) -> Result<Plan> {
    let batch = rig.batch;
    let (logits, labels) =
        (rig.floats(batch, classes, [-spread, spread])?, rig.wholes(1, classes)?);
    let (weights, totals) = (rig.floats(batch, 1, [0.1, 1.0])?, rig.images(1)?);
    let expected = |at| {
        let (logits, label, weight) = (logits.at(at), labels.at(at)[0] as usize, weights.at(at)[0]);
        if log_odds {
            return reference::log_odds(logits, label);
        }
        let (loss, gradient) = reference::cross_entropy(logits, label);
        (totals.at(at)[0] + weight * loss, gradient.iter().map(|slope| weight * slope).collect())
    };
    rig.expect(&totals, |at| vec![expected(at).0]);
    let sink = sink(rig, Shape::flat(classes), Fusion::default(), |at| expected(at).1)?;
    let scores = Scores { classes, logits: &logits.buffer, labels: &labels.buffer };
    match log_odds {
        true => kernels.log_odds(batch, scores, &totals.buffer, &sink),
        false => kernels.cross_entropy(batch, scores, &weights.buffer, &totals.buffer, &sink),
    }
}

fn adam(kernels: &Kernels, rig: &mut Rig, size: usize) -> Result<Plan> {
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
            clip: *clip,
        }
    }
}

fn add_noise(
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

fn ascend(kernels: &Kernels, rig: &mut Rig, size: usize, stop: bool, clip: bool) -> Result<Plan> {
    let (batch, centres) = (rig.batch, Centres::new(rig, size, clip)?);
    let (images, steps) =
        (rig.floats(batch, size, [0.0, 1.0])?, rig.floats(rig.per_model(), 1, [0.01, 0.2])?);
    let elsewhere = batch.range(0, batch.images());
    // Coarse gradients hold exact zeros.
    rig.coarse = true;
    let (gradient, margins) =
        (rig.floats(elsewhere, size, [-0.2, 0.2])?, rig.floats(elsewhere, 1, [-1.0, 1.0])?);
    rig.expect(&images, |at| {
        let step = if stop && margins.at(at)[0] > 0.25 { 0.0 } else { steps.at(at)[0] };
        centres.reference(at).ascend(images.at(at), gradient.at(at), step)
    });
    let stop = stop.then_some((&margins.buffer, 0.25));
    let ascent =
        Ascent { gradient: &gradient.buffer, gradient_first: 0, step_sizes: &steps.buffer, stop };
    kernels.ascend(batch, centres.ball(&images), ascent)
}

/// Draws from two shards, with a period shorter than the batch.
fn gather(kernels: &Kernels, rig: &mut Rig, size: usize, bytes: bool) -> Result<Plan> {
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
