//! For each operation: its inputs, its plan, and what the reference expects of it.

mod bookkeeping;
mod images;
mod losses;
mod rule;
mod searches;
mod unweighted;

pub use rule::Fusion;
use rule::{indices, output, sink};
pub use unweighted::Unweighted;

use super::rig::{At, Kind, Rig, Tensor};
use crate::gpu::Plan;
use crate::kernel::{Kernels, Loss, Output, Rule, Sink, Step};
use crate::model::{Convolution, Pooling};
use crate::{Result, Shape, reference};

/// An operation with its sizes.
#[derive(Clone, Copy, Debug)]
pub enum Trial {
    Forward(Convolution, Fusion),
    /// The shape is the input's as its maker saw it, which a dense layer has flattened.
    InputGradient(Convolution, Shape, Fusion),
    WeightGradient(Convolution),
    /// A gradient goes through a tagged sink, and then into the kernel for the input or the weights.
    Winners {
        geometry: Convolution,
        weights: bool,
    },
    MaxPool(Pooling, Fusion),
    MaxPoolGradient(Pooling, Fusion),
    Unweighted(Unweighted, Fusion),
    UnweightedGradient(Unweighted, Fusion),
    Activate {
        size: usize,
        add: bool,
        fusion: Fusion,
    },
    SendBack(Shape, Fusion),
    /// A [`Step::Loss`] whose logits reach plus or minus `spread`.
    SaturatedLoss {
        classes: usize,
        spread: f32,
        loss: Option<Loss>,
    },
    Step(Step),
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
                let gradient = weight_gradient(rig, &geometry, &input, |at| after.at(at).to_vec())?;
                kernels.weight_gradient(
                    &geometry,
                    batch,
                    &input.buffer,
                    &after.buffer,
                    &gradient.buffer,
                )
            }
            Self::Winners { geometry, weights } => winners(kernels, rig, geometry, weights),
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
            Self::Unweighted(layer, fusion) => layer.forward(kernels, rig, fusion),
            Self::UnweightedGradient(layer, fusion) => layer.backward(kernels, rig, fusion),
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
            Self::SaturatedLoss { classes, spread, loss } => {
                losses::loss(kernels, rig, classes, spread, loss)
            }
            Self::Step(step) => prepare_step(step, kernels, rig),
        }
    }
}

fn prepare_step(step: Step, kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    match step {
        Step::Noise { limits, noise, numbered } => {
            images::add_noise(kernels, rig, limits, noise, numbered)
        }
        Step::Ascend { limits, stop, descend } => {
            images::ascend(kernels, rig, limits, stop, descend)
        }
        Step::Squeeze { shape, squeezer, soft } => {
            images::squeeze(kernels, rig, shape, squeezer, soft)
        }
        Step::SqueezeGradient(shape, squeezer) => {
            images::squeeze_gradient(kernels, rig, shape, squeezer)
        }
        Step::Loss { classes, loss } => losses::loss(kernels, rig, classes, 5.0, loss),
        Step::Objective { name, classes, gradient } => {
            losses::objective(kernels, rig, name, classes, gradient)
        }
        Step::Divergence { classes, weighted } => {
            losses::divergence(kernels, rig, classes, weighted)
        }
        Step::Apgd(limits)
        | Step::Square { limits, .. }
        | Step::DeepFool(limits)
        | Step::CarliniWagner(limits)
        | Step::Jsma(limits)
        | Step::Lbfgs { limits, .. } => searches::search(kernels, rig, step, limits),
        Step::Adam(size) => bookkeeping::adam(kernels, rig, size),
        Step::Gather { size, bytes } => bookkeeping::gather(kernels, rig, size, bytes),
        Step::LookUp => bookkeeping::look_up(kernels, rig),
        Step::Tick => bookkeeping::tick(kernels, rig),
        Step::SwapRows => bookkeeping::swap_rows(kernels, rig),
    }
}

fn winners(kernels: &Kernels, rig: &mut Rig, geometry: Convolution, weights: bool) -> Result<Plan> {
    let (batch, pooling) = (rig.batch, Pooling::halving(geometry.output()));
    let (shape, size) = (pooling.output(), pooling.output().size());
    let (after, routes, tagged) =
        (rig.images(size)?, rig.wholes(size, 5)?, rig.blank(Kind::Float, batch, size)?.buffer);
    let rule = Rule { pool: true, relu: true, dropout: None };
    let origin = Output { values: tagged.clone(), rule, routes: Some(routes.buffer.clone()) };
    let tag = kernels.send_back(
        size,
        batch,
        &after.buffer,
        &Sink::through(&origin, shape, &tagged).tagged(true),
    )?;
    let unpooled =
        |at| reference::max_pool_gradient(&pooling, after.at(at), &indices(routes.at(at)));
    if weights {
        let input = rig.images(geometry.input.size())?;
        let gradient = weight_gradient(rig, &geometry, &input, unpooled)?;
        return Ok(tag.then(kernels.winners_weight_gradient(
            &geometry,
            batch,
            &input.buffer,
            &tagged,
            &gradient.buffer,
        )?));
    }
    let parameters = parameters(rig, &geometry)?;
    let gradient = |at| reference::input_gradient(&geometry, &unpooled(at), parameters.at(at));
    let sink = sink(rig, geometry.input, Fusion { relu: true, ..Fusion::default() }, gradient)?;
    Ok(tag.then(kernels.winners_input_gradient(
        &geometry,
        batch,
        &tagged,
        &parameters.buffer,
        &sink,
    )?))
}

/// A tensor that expects the parameters' gradient, where the output's is `after`.
fn weight_gradient(
    rig: &mut Rig,
    geometry: &Convolution,
    input: &Tensor,
    after: impl Fn(At) -> Vec<f64>,
) -> Result<Tensor> {
    let (gradient, images) =
        (rig.blank(Kind::Float, rig.per_model(), geometry.parameter_count())?, rig.batch.images());
    rig.expect(&gradient, |at| {
        let mut total = vec![0.0; geometry.parameter_count()];
        for at in (0..images).map(|image| At { image, ..at }) {
            reference::weight_gradient(geometry, input.at(at), &after(at), &mut total);
        }
        total
    });
    Ok(gradient)
}

fn parameters(rig: &mut Rig, geometry: &Convolution) -> Result<Tensor> {
    rig.floats(rig.per_model(), geometry.parameter_count(), [-1.0, 1.0])
}

/// Random images, of which the second is flat like MNIST's background, and so full of ties.
fn with_ties(rig: &mut Rig, size: usize) -> Result<Tensor> {
    let random = rig.images(size)?;
    rig.computed(size, |at, element| if at.image == 1 { 0.5 } else { random.at(at)[element] })
}
