//! Turning layers into forward and backward dispatches.

mod pass;
mod plans;
mod self_check;
mod stage;
mod widening;

use std::sync::{Arc, OnceLock};

pub use pass::{Gradients, Mode, Pass};
pub(crate) use plans::PlanForBatch;
use stage::Stage;
use widening::Widening;

use crate::error::ensure;
use crate::gpu::{Buffer, Gpu, SUBMISSION_FLOPS};
use crate::kernel::Kernels;
use crate::model::{Architecture, Model};
use crate::{Result, check};

/// One or more models of one architecture, on the device. Clones share the parameters.
///
/// The first time that a shader is planned for it, that shader must agree with the CPU reference on
/// a small sample, unless the kernels are [`Kernels::without_self_check`].
#[derive(Clone)]
pub struct Network {
    kernels: Kernels,
    architecture: Architecture,
    stages: Vec<Stage>,
    widenings: Vec<Widening>,
    parameters: Vec<Buffer>,
    models: usize,
    /// Of its first model, when it was first asked for.
    fingerprint: Arc<OnceLock<String>>,
}

impl Network {
    /// Puts one model on the device.
    pub fn new(kernels: &Kernels, model: &Model) -> Result<Self> {
        Self::of_many(kernels, std::slice::from_ref(model))
    }

    /// Puts models side by side, so that each dispatch serves them all.
    pub fn of_many(kernels: &Kernels, models: &[Model]) -> Result<Self> {
        ensure!(!models.is_empty(), Mismatch, "a network needs at least one model");
        let architecture = models[0].architecture().clone();
        ensure!(
            models.iter().all(|model| *model.architecture() == architecture),
            Mismatch,
            "models in one network must have the same architecture"
        );
        let mut stages = stage::fuse(&architecture);
        let widenings = widening::widen(&mut stages);
        let upload = |(layer, widening): (usize, &Widening)| {
            let rows: Vec<_> =
                models.iter().map(|model| widening.widen(&model.parameters()[layer])).collect();
            kernels.gpu().upload(&rows.concat()).map(Buffer::settled)
        };
        let parameters = widenings.iter().enumerate().map(upload).collect::<Result<_>>()?;
        Ok(Self {
            kernels: kernels.with_step_check(check::step),
            fingerprint: Arc::default(),
            architecture,
            stages,
            widenings,
            parameters,
            models: models.len(),
        })
    }

    /// The same network without the last layers that only squash its logits, such as a sigmoid. Its
    /// answers are the same, but its gradients don't vanish where it is sure.
    pub(crate) fn without_tail(&self) -> Self {
        let mut network = self.clone();
        while network.stages.pop_if(|stage| stage.keeps_order()).is_some() {}
        network
    }

    /// Waits for all work so far, and copies the models to the host.
    pub fn download(&self) -> Result<Vec<Model>> {
        let models = self.read_parameters(&self.parameters)?;
        models.into_iter().map(|layers| Model::new(self.architecture.clone(), layers)).collect()
    }

    fn first_model(&self) -> Result<Model> {
        Model::new(
            self.architecture.clone(),
            self.read_parameters(&self.parameters)?.swap_remove(0),
        )
    }

    fn fingerprint(&self) -> Result<String> {
        if let Some(known) = self.fingerprint.get() {
            return Ok(known.clone());
        }
        let fingerprint = self.first_model()?.fingerprint();
        Ok(self.fingerprint.get_or_init(|| fingerprint).clone())
    }

    /// Reads buffers like [`Network::parameters`], such as gradients, into the layout of
    /// [`Model::parameters`] for each model.
    pub fn read_parameters(&self, buffers: &[Buffer]) -> Result<Vec<Vec<Vec<f32>>>> {
        let mut models = vec![Vec::new(); self.models];
        for (buffer, widening) in buffers.iter().zip(&self.widenings) {
            let values = self.gpu().read::<f32>(buffer)?;
            let rows = values.chunks_exact(widening.size());
            models.iter_mut().zip(rows).for_each(|(layers, row)| layers.push(widening.narrow(row)));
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

    /// A buffer for each of [`Architecture::weighted`], with every model's parameters. Odd channel
    /// counts may be widened with zeros, so read them with [`Network::read_parameters`].
    pub fn parameters(&self) -> &[Buffer] {
        &self.parameters
    }

    /// The most images, over all models, whose tensors fit the adapter's buffers and whose dispatches
    /// each fit one submission.
    pub(crate) fn most_images(&self) -> usize {
        let heaviest =
            self.architecture.weighted().map(|(_, geometry)| geometry.flops()).fold(1, u64::max);
        (self.gpu().largest_buffer() / self.largest_tensor())
            .min((SUBMISSION_FLOPS / heaviest) as usize)
            .max(1)
    }

    fn largest_tensor(&self) -> usize {
        let unpooled =
            self.stages.iter().map(|stage| stage.output.size() * if stage.pool { 4 } else { 1 });
        unpooled.fold(self.architecture.input().size(), usize::max)
    }

    /// How many of `images` to take at once: as many as wanted, or else as suit the adapter, and
    /// never more than fit it.
    pub fn batch_size(&self, images: usize, wanted: Option<usize>) -> Result<usize> {
        ensure!(wanted != Some(0), Setting, "the batch size must be at least 1");
        let fitting = |values: usize| values / (self.largest_tensor() * self.models);
        // A CPU gains nothing from a batch that outgrows its caches.
        let ample = if self.gpu().adapter().software { 1 << 22 } else { 1 << 26 };
        let size = wanted.unwrap_or(fitting(ample).min(2000));
        let size = size.min(self.most_images() / self.models).clamp(1, images);
        // Even batches keep the last from being nearly empty.
        Ok(if wanted.is_some() { size } else { images.div_ceil(images.div_ceil(size)) })
    }
}
