//! Whole steps: what users wait for.

use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::attack::{Pgd, PgdAttack};
use crate::data::{Dataset, Pixels};
use crate::error::ensure;
use crate::file::has_extension;
use crate::gpu::Plan;
use crate::graph::Wanted;
use crate::kernel::{Clock, Clocks, Kernels, Precision};
use crate::model::{Architecture, DEFAULT_RADIUS, Description, Method, Model, Training};
use crate::network::{Mode, Network, Pass};
use crate::reference::{Net, distance, relative_error, widen};
use crate::train::Trainer;
use crate::{Result, Shape};

/// The images that are compared with the reference, through the full batch's kernel variants.
const CHECKED_IMAGES: usize = 2;

/// Enough for a batch of 1,000 at 3×224×224.
const RANDOM_PIXELS: usize = 160 << 20;

/// The tolerances for a whole network's logits and loss, and for its gradients in the L2 norm.
/// The second is wide because rounding now and then changes a ReLU's sign or a pool's argmax.
fn tolerances(precision: Precision) -> (f64, f64) {
    match precision {
        Precision::F32 => (1e-4, 2e-2),
        Precision::F16 => (5e-3, 1e-1),
    }
}

/// Networks that the kernels are not tuned on, with their inputs.
const UNTUNED: [(&str, Shape, &str); 2] = [
    ("cifar", Shape::new(3, 32, 32), include_str!("../../architectures/cifar.toml")),
    ("strided", Shape::new(3, 29, 29), include_str!("../../architectures/strided.toml")),
];

/// The networks that the benchmark covers.
pub const NETWORKS: [&str; 5] = ["paper", "small", "mlp", "cifar", "strided"];

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// A step of standard training.
    Standard,
    /// A step of training with α = 0.4 and β = 0.1.
    Mixed,
    /// A forward pass.
    Inference,
    /// 40 steps of PGD.
    Pgd,
}

/// A task at one batch size.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Workload {
    /// What is timed.
    pub task: Task,
    /// The images in a batch.
    pub batch_size: usize,
}

/// Every workload.
pub const WORKLOADS: [Workload; 7] = [
    Workload { task: Task::Standard, batch_size: 50 },
    Workload { task: Task::Mixed, batch_size: 50 },
    Workload { task: Task::Standard, batch_size: 512 },
    Workload { task: Task::Mixed, batch_size: 512 },
    Workload { task: Task::Inference, batch_size: 1 },
    Workload { task: Task::Inference, batch_size: 1000 },
    Workload { task: Task::Pgd, batch_size: 100 },
];

/// A network with images for it.
pub struct Subject {
    /// Its weights, which are untrained unless they come from a model file.
    pub model: Model,
    data: Dataset,
}

impl Subject {
    /// One of [`NETWORKS`], a description file or a model file, on `data`. Models and the untuned
    /// networks have shapes of their own, and so get random images.
    pub fn new(name: &str, data: &Dataset) -> Result<Self> {
        if has_extension(name.as_ref(), &["onnx", "safetensors"]) {
            let model = Model::load(name)?;
            let data = random_data(model.architecture().input(), model.architecture().classes())?;
            return Ok(Self { model, data });
        }
        let (description, data) = match UNTUNED.iter().find(|(untuned, ..)| *untuned == name) {
            Some((_, shape, text)) => (Description::parse(text)?, random_data(*shape, 10)?),
            None => (Description::open(name)?, data.clone()),
        };
        let architecture = Architecture::new(&description, data.shape(), data.classes()?)?;
        Ok(Self { model: Model::initial(&architecture, 0), data })
    }
}

fn random_data(shape: Shape, classes: usize) -> Result<Dataset> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let count = (RANDOM_PIXELS / shape.size()).clamp(1, 5000);
    let pixels = (0..count * shape.size()).map(|_| random.random()).collect();
    Dataset::new(
        shape,
        Pixels::Bytes(pixels),
        Some((0..count).map(|image| (image % classes) as u32).collect()),
    )
}

/// How fast a workload ran.
#[derive(Clone, Debug, Serialize)]
pub struct WorkloadTime {
    /// Seconds for one batch.
    pub seconds: f64,
    /// Images of the data set.
    pub images_per_second: f64,
    /// The rate of its matrix products.
    pub gflops: f64,
    /// The length of its plan.
    pub dispatches: usize,
}

impl Workload {
    /// Such as `mixed-50`.
    pub fn name(&self) -> String {
        format!("{:?}-{}", self.task, self.batch_size).to_lowercase()
    }

    /// The workload of this name, at any batch size.
    pub fn named(name: &str) -> Option<Self> {
        let batch_size = name.rsplit_once('-')?.1.parse().ok().filter(|&size| size > 0)?;
        WORKLOADS.into_iter().map(|it| Self { batch_size, ..it }).find(|it| it.name() == name)
    }

    /// The plan for one batch.
    pub fn plan(&self, kernels: &Kernels, subject: &Subject) -> Result<Plan> {
        self.prepare(kernels, subject, false)
    }

    /// The plan for one batch, after checking the workload against the reference.
    pub fn checked_plan(&self, kernels: &Kernels, subject: &Subject) -> Result<Plan> {
        self.prepare(kernels, subject, true)
    }

    fn prepare(&self, kernels: &Kernels, subject: &Subject, check: bool) -> Result<Plan> {
        let needed = self.batch_size;
        let held = subject.data.count();
        ensure!(
            needed <= held,
            Mismatch,
            "{} needs {needed} images, but the data has {held}",
            self.name()
        );
        // A workload has a check of its own, and the tuner must see only the workload's products.
        let kernels = kernels.without_self_check();
        let method = match self.task {
            Task::Standard => Method::Standard,
            Task::Mixed => Method::Mixed,
            Task::Inference | Task::Pgd => {
                return self.grading(&Network::new(&kernels, &subject.model)?, subject, check);
            }
        };
        let network = Network::trainable(&kernels, &subject.model)?;
        let training = Training { method, batch_size: self.batch_size, ..Training::default() };
        let trainer = Trainer::new(&network, &subject.data, std::slice::from_ref(&training))?;
        if check {
            self.check_step(&trainer, &subject.model, &training)?;
        }
        trainer.step(self.batch_size)
    }

    /// Times the plan from [`Workload::checked_plan`] for about `budget`.
    pub fn time(&self, plan: &Plan, budget: Duration) -> Result<WorkloadTime> {
        let seconds = plan.time(budget)?;
        let images_per_second = self.batch_size as f64 / seconds;
        let gflops = plan.flops() as f64 / seconds / 1e9;
        Ok(WorkloadTime { seconds, images_per_second, gflops, dispatches: plan.dispatch_count() })
    }

    fn check_step(&self, trainer: &Trainer, model: &Model, training: &Training) -> Result<()> {
        let network = trainer.pass().network();
        let gpu = network.gpu();
        let size = model.architecture().input().size();
        let (forward_tolerance, gradient_tolerance) = tolerances(network.kernels().precision());
        trainer.step(CHECKED_IMAGES)?.run()?;

        let images = widen(&gpu.read(&trainer.pass().images)?);
        let labels = gpu.read::<u32>(&trainer.pass().labels)?;
        let batch =
            images.chunks(size).zip(labels).map(|(image, label)| (image.to_vec(), label as usize));
        let net = Net::new(model);
        let clock = Clock::default();
        let mut rows = net.training_rows(
            &batch.take(CHECKED_IMAGES).collect::<Vec<_>>(),
            training,
            training.at(0, 1),
            clock,
        );
        for ((_, expected, _), found) in rows.iter_mut().zip(images.chunks(size)) {
            // A gradient near zero may round to either sign, so the rest uses the device's images.
            let differing =
                expected.iter().zip(found).filter(|(a, b)| (*a - *b).abs() > 1e-6).count();
            self.require("changed images", differing as f64 / size as f64, gradient_tolerance)?;
            *expected = found.to_vec();
        }
        let expected = net.training_loss(&rows, CHECKED_IMAGES, training, clock);
        self.require(
            "loss",
            relative_error(&trainer.take_losses()?, &[expected.loss]),
            forward_tolerance,
        )?;
        for (found, expected) in
            network.read_parameters(trainer.gradients())?[0].iter().zip(&expected.parameters)
        {
            self.require("gradient", distance(&widen(found), expected), gradient_tolerance)?;
        }
        Ok(())
    }

    fn grading(
        &self,
        network: &Network,
        Subject { model, data }: &Subject,
        check: bool,
    ) -> Result<Plan> {
        let gpu = network.gpu();
        let attacking = self.task == Task::Pgd;
        let pass = Pass::new(
            network,
            self.batch_size,
            if attacking { Wanted::IMAGES } else { Wanted::NONE },
        )?;
        pass.load(&data.images(0..self.batch_size), &data.labels()?[..self.batch_size])?;
        let clocks = Clocks::new(gpu, &[Clock::default()])?;
        let pgd = Pgd::with_random_start(40);
        let margins = &gpu.zeros(self.batch_size)?;
        let radii = gpu.upload(&[DEFAULT_RADIUS])?;
        let step_sizes = &gpu.upload(&[pgd.step_size(DEFAULT_RADIUS)])?;
        let ball = pass.ball(&radii, true);
        let attack = PgdAttack {
            pass: &pass,
            pgd,
            ball,
            step_sizes,
            margins,
            clocks: &clocks,
            targeted: false,
        };
        let plan = |batch| {
            let steps = if attacking { attack.all_steps(batch, batch)? } else { Plan::new(gpu) };
            Ok(steps.then(pass.forward(batch, Mode::Inference)?))
        };
        if !check {
            return plan(pass.batch());
        }
        let checked = CHECKED_IMAGES.min(self.batch_size);
        plan(pass.batch().shortened(checked))?.run()?;

        let images = widen(&gpu.read(&pass.images)?);
        let net = Net::new(model);
        let expected: Vec<_> = images
            .chunks(data.shape().size())
            .take(checked)
            .flat_map(|image| net.logits(image))
            .collect();
        let found = widen(&gpu.read(pass.scores().logits)?[..expected.len()]);
        self.require("logits", relative_error(&found, &expected), tolerances(Precision::F32).0)?;
        plan(pass.batch())
    }

    fn require(&self, what: &str, error: f64, tolerance: f64) -> Result<()> {
        ensure!(
            error <= tolerance,
            Device,
            "{}: the {what} and the reference's differ by {error:.1e}",
            self.name()
        );
        Ok(())
    }
}
