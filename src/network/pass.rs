//! A network's buffers for one batch size, and the plans that run on them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Network;
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Arena, Buffer, Plan};
use crate::graph::{Channelwise, Graph, Op, Phase, Port, Wanted};
use crate::kernel::{Ball, Batch, Clocks, Kernels, Scores};
use crate::lower::{Lowering, Request, words};
use crate::model::Norm;

/// What a pass is for.
#[derive(Clone, Copy, Debug)]
pub enum Mode<'a> {
    /// A verdict: dropout is off, and the arithmetic is `f32`.
    Inference,
    /// An attack's search: dropout is off, and the arithmetic is the network's.
    Search,
    /// Training: these clocks decide what dropout drops, and the arithmetic is the network's. Only here
    /// does a batch norm take the batch's statistics, and not its running ones.
    Training(&'a Clocks),
}

/// What a backward pass computes.
#[derive(Clone, Copy, Debug)]
pub struct Gradients<'a> {
    /// Whether to fill [`Pass::image_gradient`].
    pub images: bool,
    /// Buffers from [`Network::zeros_like_parameters`], to fill with the parameters' gradients.
    pub parameters: Option<&'a [Buffer]>,
}

/// Room to run a [`Network`] on up to `capacity` images for each model.
///
/// Only the buffers at the network's two ends are its own. The values between them are virtual, and
/// last for one plan, so a backward plan must be appended to its forward plan before either runs.
pub struct Pass {
    network: Network,
    whole: Batch,
    lowering: Lowering,
    /// For the modes other than training, if batch norms make their graph another.
    outside_training: Option<Lowering>,
    /// All of its plans take their scratch memory from here.
    arena: Arena,
    /// What the network reads.
    pub images: Buffer,
    /// The images before any attack or noise.
    pub originals: Buffer,
    /// A `u32` for each image.
    pub labels: Buffer,
    logits: Buffer,
    /// Where a loss leaves its gradient for [`Pass::backward`].
    pub logit_gradient: Buffer,
    /// The gradient for `images`.
    pub image_gradient: Buffer,
}

impl Pass {
    /// Room for forward passes, and for backward passes to these gradients. It can train only if it
    /// has the parameters', which a network with batch norm gives only in [`Mode::Training`].
    pub fn new(network: &Network, capacity: usize, wanted: Wanted) -> Result<Self> {
        let mut pass = Self::of_graph(network, network.graph(wanted).into(), capacity)?;
        if pass.graph().mixes_images() {
            let graph = network.graph(Wanted { parameters: false, ..wanted });
            pass.outside_training = Some(Lowering::new(network.gpu(), graph.into(), pass.whole)?);
        }
        Ok(pass)
    }

    pub(super) fn of_graph(network: &Network, graph: Arc<Graph>, capacity: usize) -> Result<Self> {
        let gpu = network.gpu();
        let whole = Batch::new(network.models, capacity);
        let size_of =
            |port| graph.outputs().get(&port).map_or(0, |&value| words(&graph[value], whole));
        let image_values = whole.values(network.architecture.input().size());
        Ok(Self {
            network: network.clone(),
            whole,
            arena: Arena::default(),
            images: gpu.zeros(image_values)?,
            originals: gpu.zeros(image_values)?,
            labels: gpu.zeros(whole.values(1))?,
            logits: gpu.zeros(size_of(Port::Logits))?,
            logit_gradient: gpu.zeros(size_of(Port::Logits))?,
            image_gradient: gpu.zeros(size_of(Port::ImageGradient))?,
            lowering: Lowering::new(gpu, graph, whole)?,
            outside_training: None,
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
        let gpu = self.network.gpu();
        let capacity = self.whole.capacity();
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
        let graph = self.graph();
        let classes = graph[graph.outputs()[&Port::Logits]].result.size();
        Scores { classes, logits: &self.logits, labels: &self.labels }
    }

    /// From the images to the logits.
    pub fn forward(&self, batch: Batch, mode: Mode) -> Result<Plan> {
        self.forward_reusing(batch, batch, mode)
    }

    /// Like [`Pass::forward`], where the images of `batch` outside `fresh` go through a pass without
    /// dropout earlier in the same plan. Their values are kept as far as the first dropout layer,
    /// unless batch norms make them differ.
    pub(crate) fn forward_reusing(&self, batch: Batch, fresh: Batch, mode: Mode) -> Result<Plan> {
        let fresh = if self.outside_training.is_some() { batch } else { fresh };
        let plan = self.plan(Phase::Forward, [batch, fresh], mode, Vec::new())?;
        Ok(self.self_checked(plan, mode, [batch, fresh], Wanted::NONE))
    }

    /// From [`Pass::logit_gradient`] to these gradients. `mode` is the forward pass's.
    pub fn backward(&self, batch: Batch, mode: Mode, gradients: Gradients) -> Result<Plan> {
        let blocks = self.network.parameters.len();
        let given = gradients.parameters.map_or(blocks, <[_]>::len);
        ensure!(given == blocks, Mismatch, "backward: {given} buffers for {blocks} layers");
        let graph = self.lowering(mode).graph();
        ensure!(
            (!gradients.images || graph.outputs().contains_key(&Port::ImageGradient))
                && (gradients.parameters.is_none() || graph.trains()),
            Mismatch,
            "backward: this pass was made without those gradients"
        );
        let mut outputs =
            Vec::from_iter(gradients.images.then_some((Port::ImageGradient, &self.image_gradient)));
        outputs
            .extend((0..).map(Port::BlockGradient).zip(gradients.parameters.unwrap_or_default()));
        let plan = self.plan(Phase::Backward, [batch; 2], mode, outputs)?;
        let wanted =
            Wanted { images: gradients.images, parameters: gradients.parameters.is_some() };
        Ok(self.self_checked(plan, mode, [batch; 2], wanted))
    }

    /// Moves each batch norm's running statistics towards those of a forward pass in training, which
    /// must come earlier in the same plan.
    pub fn update_statistics(&self) -> Result<Plan> {
        let Network { kernels, parameters, models, .. } = &self.network;
        let mut plan = Plan::new(kernels.gpu());
        for (port, &value) in self.graph().outputs() {
            let node = &self.graph()[value];
            if let (&Port::Statistics(block), Op::Channelwise(Channelwise::Moments(norm), _)) =
                (port, &node.op)
                && let Some(latest) = self.lowering.buffer(value)
            {
                let sizes = [*models, node.result.size()];
                let step =
                    kernels.average(sizes, 1.0 - norm.momentum, None, latest, &parameters[block]);
                plan.append(step?.named(&node.layer));
            }
        }
        Ok(plan.sharing(&self.arena))
    }

    fn plan(
        &self,
        phase: Phase,
        [batch, fresh]: [Batch; 2],
        mode: Mode,
        outputs: Vec<(Port, &Buffer)>,
    ) -> Result<Plan> {
        let clocks = if let Mode::Training(clocks) = mode { Some(clocks) } else { None };
        ensure!(
            clocks.is_none() || self.graph().trains(),
            Mismatch,
            "only a pass with the parameters' gradients can train"
        );
        let ends = [
            (Port::Images, &self.images),
            (Port::Logits, &self.logits),
            (Port::LogitGradient, &self.logit_gradient),
        ];
        let blocks = (0..).map(Port::Block).zip(&self.network.parameters);
        let ports: BTreeMap<_, _> = ends
            .into_iter()
            .chain(blocks)
            .chain(outputs)
            .map(|(port, it)| (port, it.clone()))
            .collect();
        let request =
            Request { kernels: &self.kernels(mode), phase, ports: &ports, batch, fresh, clocks };
        Ok(self.lowering(mode).plan(&request)?.sharing(&self.arena))
    }

    pub(super) fn lowering(&self, mode: Mode) -> &Lowering {
        let other = self.outside_training.as_ref().filter(|_| !matches!(mode, Mode::Training(_)));
        other.unwrap_or(&self.lowering)
    }

    pub(crate) fn graph(&self) -> &Arc<Graph> {
        self.lowering.graph()
    }

    pub(super) fn kernels(&self, mode: Mode) -> Kernels {
        let kernels = self.network.kernels.with_fixed_parameters(self.network.kept.as_ref());
        match mode {
            Mode::Inference => kernels.exact(),
            Mode::Search => kernels.for_gradients_near(1.0),
            Mode::Training(_) => kernels.for_gradients_near(1.0 / self.whole.capacity() as f32),
        }
    }
}
