//! Models on the device, and the plans for their forward and backward passes.

mod batch_size;
mod pass;
mod plans;
mod self_check;
mod summary;

use std::sync::Arc;

pub(crate) use batch_size::halving;
pub use pass::{Gradients, Mode, Pass};
pub(crate) use plans::PlanForBatch;
pub use summary::{LayerSummary, Summary};

use crate::error::ensure;
use crate::gpu::{Buffer, Gpu, KeptMirrors};
use crate::graph::rewrite::{self, Widening};
use crate::graph::{Block, Graph, Parameter, Rewrite, Wanted};
use crate::kernel::Kernels;
use crate::model::{Architecture, Model};
use crate::{Result, check};

/// One or more models of one architecture, on the device. Clones share the parameters.
///
/// Before one of its shaders first runs, that shader must agree with the CPU reference on a small
/// sample, unless the kernels are [`Kernels::without_self_check`].
#[derive(Clone)]
pub struct Network {
    kernels: Kernels,
    architecture: Arc<Architecture>,
    /// The forward pass, after the rewrites that come before the gradients.
    graph: Arc<Graph>,
    rewrites: Arc<[Rewrite]>,
    /// The starts of the names of the parameters that training leaves as they are.
    frozen: Arc<[String]>,
    /// For each of the graph's blocks, every model's values.
    parameters: Vec<Buffer>,
    widenings: Vec<Widening>,
    /// Only a network whose parameters never change has these.
    kept: Option<KeptMirrors>,
    models: usize,
    /// Of its first model, as that was put on the device.
    first_fingerprint: String,
}

impl Network {
    /// Puts a model on the device, to classify with and to attack. It can't be trained there, since
    /// constant scales are folded into its weights.
    pub fn new(kernels: &Kernels, model: &Model) -> Result<Self> {
        Self::with_rewrites(kernels, std::slice::from_ref(model), &Rewrite::ALL)
    }

    /// Puts a model on the device, so that a trainer can change it there.
    pub fn trainable(kernels: &Kernels, model: &Model) -> Result<Self> {
        Self::of_many(kernels, std::slice::from_ref(model))
    }

    /// Puts trainable models side by side, so that each dispatch serves them all.
    pub fn of_many(kernels: &Kernels, models: &[Model]) -> Result<Self> {
        let rewrites: Vec<_> =
            Rewrite::ALL.into_iter().filter(|&it| it != Rewrite::FoldScales).collect();
        Self::with_rewrites(kernels, models, &rewrites)
    }

    /// Like [`Network::of_many`] with only these rewrites, to find what each of them does.
    pub fn with_rewrites(
        kernels: &Kernels,
        models: &[Model],
        rewrites: &[Rewrite],
    ) -> Result<Self> {
        ensure!(!models.is_empty(), Mismatch, "a network needs at least one model");
        let architecture = models[0].architecture();
        ensure!(
            models.iter().all(|model| model.architecture() == architecture),
            Mismatch,
            "models in one network must have the same architecture"
        );
        let mut graph = architecture.graph().clone();
        let mut blocks: Vec<Vec<_>> =
            models.iter().map(|it| it.parameters().iter().map(Into::into).collect()).collect();
        let mut widenings = None;
        for rewrite in Rewrite::ALL.iter().filter(|it| rewrites.contains(it)) {
            match rewrite {
                Rewrite::FoldPadding => graph = rewrite::fold_padding(graph),
                Rewrite::FoldScales => graph = rewrite::fold_scales(graph, &mut blocks),
                Rewrite::PoolBeforeRelu => graph = rewrite::pool_before_relu(graph),
                Rewrite::SplitLargePools => graph = rewrite::split_large_pools(graph),
                Rewrite::Widen => {
                    let (wide, changes) = rewrite::widen(graph);
                    graph = wide;
                    widenings = Some(changes);
                }
                // These wait for the outputs and the gradients, which differ from pass to pass.
                Rewrite::MergeMaps | Rewrite::KeepBits | Rewrite::Fuse => {}
            }
        }
        let unwidened = || graph.blocks().iter().map(|it| Widening::none(it.size())).collect();
        let widenings: Vec<_> = widenings.unwrap_or_else(unwidened);
        let upload = |(block, widening): (usize, &Widening)| {
            let buffer = kernels.gpu().zeros(models.len() * widening.size())?;
            for (model, own) in blocks.iter().enumerate() {
                kernels.gpu().write(
                    &buffer,
                    model * widening.size(),
                    &widening.widen(&own[block]),
                )?;
            }
            Ok(buffer)
        };
        Ok(Self {
            kernels: kernels.with_step_check(check::step),
            architecture: Arc::new(architecture.clone()),
            graph: Arc::new(graph),
            rewrites: rewrites.into(),
            frozen: Arc::default(),
            parameters: widenings.iter().enumerate().map(upload).collect::<Result<_>>()?,
            widenings,
            kept: rewrites.contains(&Rewrite::FoldScales).then(KeptMirrors::default),
            models: models.len(),
            first_fingerprint: models[0].fingerprint(),
        })
    }

    /// The graph that a pass runs, with these gradients and every rewrite. Only one with the
    /// parameters' gradients has dropout, and batch norms that take the batch's statistics.
    pub fn graph(&self, wanted: Wanted) -> Graph {
        let mut graph = (*self.graph).clone();
        let any_frozen = |block: &Block| block.parameters.iter().any(|it| self.is_frozen(it));
        graph = match wanted.parameters {
            true => rewrite::with_batch_statistics(graph, any_frozen),
            false => rewrite::without_dropout(graph),
        };
        if self.rewrites.contains(&Rewrite::MergeMaps) {
            graph = rewrite::merge_maps(graph);
        }
        let all_frozen = |block: &Block| block.parameters.iter().all(|it| self.is_frozen(it));
        graph = graph.with_gradients(wanted).without_gradients_of(all_frozen);
        if self.rewrites.contains(&Rewrite::KeepBits) {
            graph = rewrite::keep_bits(graph);
        }
        graph = self.kernels.with_suitable_masks(graph);
        if self.rewrites.contains(&Rewrite::Fuse) { rewrite::fuse(graph) } else { graph }
    }

    /// This network, in which the parameters whose names start with these get no gradient. A batch norm
    /// among them keeps to its running statistics.
    pub(crate) fn with_frozen(&self, prefixes: &[String]) -> Result<Self> {
        let parameters = || self.graph.blocks().iter().flat_map(|block| &block.parameters);
        for prefix in prefixes {
            let mut starts: Vec<_> =
                parameters().filter_map(|it| it.name.split('.').next()).collect();
            starts.dedup();
            starts.truncate(12);
            ensure!(
                parameters().any(|it| it.is_under(prefix)),
                Setting,
                "`Training::freeze` has {prefix:?}, but no parameter's name starts so. \
                 The first names start with {starts:?}"
            );
        }
        Ok(Self { frozen: prefixes.into(), ..self.clone() })
    }

    pub(crate) fn is_frozen(&self, parameter: &Parameter) -> bool {
        self.frozen.iter().any(|prefix| parameter.is_under(prefix))
    }

    /// The values that a block's first parameter has on the device.
    pub(crate) fn first_parameter_size(&self, block: usize) -> usize {
        self.widenings[block].first_size(self.graph.blocks()[block].parameters[0].size())
    }

    /// This network without the last layers that only squash its logits, such as a sigmoid. Its
    /// answers are the same, but its gradients don't vanish where it is sure.
    pub(crate) fn without_tail(&self) -> Self {
        Self { graph: rewrite::without_tail((*self.graph).clone()).into(), ..self.clone() }
    }

    /// A network whose logits are what this one's last product reads. Widened channels hold zeros.
    pub(crate) fn up_to_features(&self) -> Self {
        Self { graph: rewrite::up_to_features((*self.graph).clone()).into(), ..self.clone() }
    }

    /// Refuses a network whose weights aren't its models' own.
    pub(crate) fn check_trainable(&self) -> Result<()> {
        ensure!(
            self.kept.is_none(),
            Mismatch,
            "this network's weights are fixed: make it with Network::trainable or Network::of_many"
        );
        Ok(())
    }

    /// Waits for all work so far, and copies a trainable network's models to the host.
    pub fn download(&self) -> Result<Vec<Model>> {
        self.check_trainable()?;
        self.models_with(&self.parameters)
    }

    /// Models that have these buffers in place of its parameters.
    pub(crate) fn models_with(&self, buffers: &[Buffer]) -> Result<Vec<Model>> {
        let models = self.read_parameters(buffers)?;
        models.into_iter().map(|blocks| Model::new(self.architecture().clone(), blocks)).collect()
    }

    /// The [`Model::fingerprint`] of its first model, as that is now.
    pub(crate) fn fingerprint(&self) -> Result<String> {
        match self.kept {
            Some(_) => Ok(self.first_fingerprint.clone()),
            None => Ok(self.download()?[0].fingerprint()),
        }
    }

    /// Zeros that are laid out like its parameters, such as room for their gradients.
    pub fn zeros_like_parameters(&self) -> Result<Vec<Buffer>> {
        self.parameters.iter().map(|buffer| self.gpu().zeros(buffer.size())).collect()
    }

    /// Reads buffers that are laid out like its parameters into the layout of [`Model::parameters`],
    /// for each model.
    pub fn read_parameters(&self, buffers: &[Buffer]) -> Result<Vec<Vec<Vec<f32>>>> {
        let mut models = vec![Vec::new(); self.models];
        for (buffer, widening) in buffers.iter().zip(&self.widenings) {
            let values = self.gpu().read::<f32>(buffer)?;
            let rows = values.chunks_exact(widening.size());
            models.iter_mut().zip(rows).for_each(|(blocks, row)| blocks.push(widening.narrow(row)));
        }
        Ok(models)
    }

    /// The kernels that it runs on.
    pub fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    /// The device that it lives on.
    pub fn gpu(&self) -> &Gpu {
        self.kernels.gpu()
    }

    /// Its layers and shapes.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The number of models.
    pub fn models(&self) -> usize {
        self.models
    }

    pub(crate) fn parameters(&self) -> &[Buffer] {
        &self.parameters
    }
}
