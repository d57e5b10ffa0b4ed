//! The activations for one batch size, and the plans that fill them.

use std::collections::HashSet;
use std::ops::Range;

use super::Network;
use super::self_check::Work;
use super::stage::{Core, Stage};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Ball, Batch, Clocks, Dropout, Kernels, Output, Purpose, Rule, Scores, Sink};
use crate::model::Norm;

/// What a pass is for.
#[derive(Clone, Copy, Debug)]
pub enum Mode<'a> {
    /// A verdict: dropout is off, and the arithmetic is `f32`.
    Inference,
    /// An attack's search: dropout is off, and the arithmetic is the network's.
    Search,
    /// Training: these clocks decide what dropout drops, and the arithmetic is the network's.
    Training(&'a Clocks),
}

/// What a backward pass computes.
#[derive(Clone, Copy, Debug)]
pub struct Gradients<'a> {
    /// Whether to fill [`Pass::image_gradient`].
    pub images: bool,
    /// Buffers like [`Network::parameters`] to fill with their gradients.
    pub parameters: Option<&'a [Buffer]>,
}

/// One stage's memory.
struct Activations {
    values: Buffer,
    routes: Option<Buffer>,
    winners: Buffer,
    /// Of the values before the rule.
    gradient: Buffer,
    /// Whether the gradient stays pooled, for kernels that visit only the winners.
    tagged: bool,
}

/// Room to run a [`Network`] on up to `capacity` images for each model.
pub struct Pass {
    network: Network,
    whole: Batch,
    has_gradients: bool,
    /// What the network reads.
    pub images: Buffer,
    /// The images before any attack or noise.
    pub originals: Buffer,
    /// A `u32` for each image.
    pub labels: Buffer,
    /// The gradient for `images`.
    pub image_gradient: Buffer,
    activations: Vec<Activations>,
}

impl Pass {
    /// Room for forward and backward passes.
    pub fn new(network: &Network, capacity: usize) -> Result<Self> {
        Self::allocate(network, capacity, true)
    }

    /// Room for forward passes only, which then keep no routes.
    pub fn forward_only(network: &Network, capacity: usize) -> Result<Self> {
        Self::allocate(network, capacity, false)
    }

    pub(super) fn allocate(network: &Network, capacity: usize, backward: bool) -> Result<Self> {
        let whole = Batch::new(network.models, capacity);
        let zeros =
            |wanted: bool, size| network.gpu().zeros(if wanted { whole.values(size) } else { 0 });
        let activations = network.stages.iter().map(|stage| {
            let size = stage.output.size();
            let routed = backward && (stage.pool || (stage.dropout.is_some() && !stage.relu));
            let tagged = stage.pool && matches!(&stage.core, Core::Product(geometry, _) if network.kernels.visits_winners(geometry));
            Ok(Activations { tagged,
                values: zeros(true, size)?,
                routes: routed.then(|| zeros(true, size)).transpose()?,
                winners: zeros(matches!(stage.core, Core::MaxPool(_)), size)?,
                gradient: zeros(backward, if stage.pool && !tagged { 4 * size } else { size })?,
            })
        });
        let size = network.architecture.input().size();
        Ok(Self {
            network: network.clone(),
            whole,
            has_gradients: backward,
            images: zeros(true, size)?,
            originals: zeros(true, size)?,
            labels: zeros(true, 1)?,
            image_gradient: zeros(backward, size)?,
            activations: activations.collect::<Result<_>>()?,
        })
    }

    /// The network that it runs.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Every image that it has room for.
    pub fn batch(&self) -> Batch {
        self.whole
    }

    /// The batches that `count` images make, each with the images that it takes.
    pub fn batches(&self, count: usize) -> impl Iterator<Item = (Range<usize>, Batch)> + use<> {
        let whole = self.whole;
        let range = move |start: usize| start..count.min(start + whole.capacity());
        (0..count)
            .step_by(whole.capacity().max(1))
            .map(move |start| (range(start), whole.shortened(range(start).len())))
    }

    /// Gives every model these images, channels last, and these labels, which may be none.
    pub fn load(&self, images: &[f32], labels: &[u32]) -> Result<()> {
        let (gpu, capacity) = (self.network.gpu(), self.whole.capacity());
        let room = capacity * self.network.architecture.input().size();
        ensure!(
            images.len() <= room && labels.len() <= capacity,
            Mismatch,
            "load: {} values and {} labels don't fit {capacity} images",
            images.len(),
            labels.len()
        );
        for model in 0..self.whole.models() {
            gpu.write(&self.images, model * room, images)?;
            gpu.write(&self.originals, model * room, images)?;
            gpu.write(&self.labels, model * capacity, labels)?;
        }
        Ok(())
    }

    /// The images, free to move within `radii` of their originals.
    pub fn ball<'a>(&'a self, radii: &'a Buffer, clip: bool) -> Ball<'a> {
        let size = self.network.architecture.input().size();
        Ball {
            size,
            originals: &self.originals,
            images: &self.images,
            radii,
            norm: Norm::Linf,
            clip,
            region: None,
        }
    }

    /// The logits that a forward pass leaves, beside the labels.
    pub fn scores(&self) -> Scores<'_> {
        let logits = self.values(self.last());
        Scores { classes: self.network.architecture.classes(), logits, labels: &self.labels }
    }

    /// What the last layer reads. Widened channels hold zeros.
    pub(crate) fn last_hidden(&self) -> &Buffer {
        self.values(self.network.stages.last().and_then(|stage| stage.inputs[0]))
    }

    /// Where a loss leaves its gradient for [`Pass::backward`].
    pub fn loss_sink(&self, mode: Mode) -> Sink {
        self.sink(self.last(), mode)
    }

    /// From the images to the logits.
    pub fn forward(&self, batch: Batch, mode: Mode) -> Result<Plan> {
        self.forward_reusing(batch, batch, mode)
    }

    /// Like [`Pass::forward`], where the images of `batch` outside `fresh` have just been through a
    /// pass without dropout. Their activations are kept as far as the first dropout layer.
    pub(crate) fn forward_reusing(&self, batch: Batch, fresh: Batch, mode: Mode) -> Result<Plan> {
        let (Network { stages, parameters, .. }, kernels) = (&self.network, self.kernels(mode));
        let (mut plan, mut due) = (Plan::new(kernels.gpu()), fresh);
        for (index, stage) in stages.iter().enumerate() {
            let output = self.output(index, mode);
            if output.rule.dropout.is_some() {
                due = batch;
            }
            let (input, size) = (self.values(stage.inputs[0]), stage.output.size());
            let step = match &stage.core {
                Core::Product(geometry, layer) => {
                    kernels.convolve(geometry, due, input, &parameters[*layer], &output)
                }
                Core::MaxPool(pooling) => {
                    kernels.max_pool(pooling, due, input, &self.activations[index].winners, &output)
                }
                Core::AveragePool(averaging) => {
                    kernels.average_pool(averaging, due, input, &output)
                }
                Core::Curve(curve) => kernels.curve(*curve, size, due, input, &output),
                Core::Scale(affine) => kernels.scale(affine, size, due, input, &output),
                Core::Rearrange(moves) => kernels.rearrange(moves, due, input, &output),
                Core::Sum => {
                    let addend = stage.inputs.get(1).map(|&other| self.values(other));
                    kernels.activate(size, due, input, addend, &output)
                }
            };
            plan.append(step?.named(&stage.name));
        }
        self.self_check(&plan, Work { mode, batch, fresh, gradients: None })?;
        Ok(plan)
    }

    /// From the gradient in [`Pass::loss_sink`] to the wanted ones. `mode` is the forward pass's.
    pub fn backward(&self, batch: Batch, mode: Mode, wanted: Gradients) -> Result<Plan> {
        let (Network { stages, parameters, .. }, kernels) = (&self.network, self.kernels(mode));
        let given = wanted.parameters.unwrap_or(parameters).len();
        ensure!(
            given == parameters.len(),
            Mismatch,
            "backward: {given} buffers for {} layers",
            parameters.len()
        );
        let mut plan = Plan::new(kernels.gpu());
        let mut reached = HashSet::new();
        for (stage, Activations { gradient, winners, tagged, .. }) in
            stages.iter().zip(&self.activations).rev()
        {
            if let (Core::Product(geometry, layer), Some(into)) = (&stage.core, wanted.parameters) {
                let input = self.values(stage.inputs[0]);
                let product = if *tagged {
                    Kernels::winners_weight_gradient
                } else {
                    Kernels::weight_gradient
                };
                plan.append(
                    product(&kernels, geometry, batch, input, gradient, &into[*layer])?
                        .named(&stage.name),
                );
            }
            for &input in stage.inputs.iter().filter(|input| input.is_some() || wanted.images) {
                let sink = self.sink(input, mode).accumulating(!reached.insert(input));
                let size = stage.output.size();
                let step = match &stage.core {
                    Core::Product(geometry, layer) => {
                        let product = if *tagged {
                            Kernels::winners_input_gradient
                        } else {
                            Kernels::input_gradient
                        };
                        product(&kernels, geometry, batch, gradient, &parameters[*layer], &sink)
                    }
                    Core::MaxPool(pooling) => {
                        kernels.max_pool_gradient(pooling, batch, gradient, winners, &sink)
                    }
                    Core::AveragePool(averaging) => {
                        kernels.average_pool_gradient(averaging, batch, gradient, &sink)
                    }
                    Core::Curve(curve) => kernels.curve_gradient(
                        *curve,
                        size,
                        batch,
                        self.values(input),
                        gradient,
                        &sink,
                    ),
                    Core::Scale(affine) => {
                        kernels.scale_gradient(affine, size, batch, gradient, &sink)
                    }
                    Core::Rearrange(moves) => {
                        kernels.rearrange_gradient(moves, batch, gradient, &sink)
                    }
                    Core::Sum => kernels.send_back(size, batch, gradient, &sink),
                };
                plan.append(step?.named(&stage.name));
            }
        }
        let gradients = Some([wanted.images, wanted.parameters.is_some()]);
        self.self_check(&plan, Work { mode, batch, fresh: batch, gradients })?;
        Ok(plan)
    }

    pub(super) fn has_gradients(&self) -> bool {
        self.has_gradients
    }

    pub(super) fn kernels(&self, mode: Mode) -> Kernels {
        let kernels = &self.network.kernels;
        match mode {
            Mode::Inference => kernels.exact(),
            Mode::Search => kernels.for_gradients_near(1.0),
            Mode::Training(_) => kernels.for_gradients_near(1.0 / self.whole.capacity() as f32),
        }
    }

    fn last(&self) -> Option<usize> {
        self.activations.len().checked_sub(1)
    }

    fn values(&self, stage: Option<usize>) -> &Buffer {
        stage.map_or(&self.images, |stage| &self.activations[stage].values)
    }

    fn output(&self, stage: usize, mode: Mode) -> Output {
        let Stage { pool, relu, dropout, .. } = self.network.stages[stage];
        let dropout = match (dropout, mode) {
            (Some((layer, rate)), Mode::Training(clocks)) => {
                Some(Dropout { rate, random: clocks.random(Purpose::Dropout(layer)) })
            }
            _ => None,
        };
        let Activations { values, routes, .. } = &self.activations[stage];
        Output {
            values: values.clone(),
            rule: Rule { pool, relu, dropout },
            routes: routes.clone(),
        }
    }

    fn sink(&self, stage: Option<usize>, mode: Mode) -> Sink {
        let Some(stage) = stage else { return Sink::plain(&self.image_gradient) };
        let shape = self.network.stages[stage].output;
        let Activations { gradient, tagged, .. } = &self.activations[stage];
        Sink::through(&self.output(stage, mode), shape, gradient).tagged(*tagged)
    }
}
