//! Comparing a network's passes with the reference before they are used, since a driver that
//! miscomputes reports nothing.
//!
//! The network's first model runs two made-up images through the very shaders of the real plan. That
//! works because a shader depends on the batch that it was planned for, not on the one that it runs.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::Arc;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::{Gradients, Mode, Network, Pass};
use crate::gpu::{Buffer, Plan};
use crate::graph::rewrite::Widening;
use crate::graph::{Graph, Op, Port, Wanted};
use crate::kernel::{Batch, Clock, Clocks, Precision};
use crate::reference::{Net, distance, widen};
use crate::{Result, check};

/// Above this much arithmetic for an image, the sample is one image instead of two.
const HEAVY_FLOPS: u64 = 1_000_000_000;
/// Rounding now and then flips a ReLU or a pool's argmax, but not in two samples running.
const SAMPLES: u64 = 2;
/// A result may be off by this many times what rounding alone does to the reference.
const SENSITIVITY_FACTOR: f64 = 10.0;
/// `f32` holds nothing much larger.
const HUGE: f64 = 1e30;

/// The logits, and then any gradients.
type Results = BTreeMap<Port, Vec<f64>>;

/// What a plan computes, and the batches that its kernels were chosen for.
struct Work {
    /// With one model, and no self-check.
    network: Network,
    graph: Arc<Graph>,
    precision: Precision,
    is_training: bool,
    batch: Batch,
    /// As in [`Pass::forward_reusing`].
    fresh: Batch,
    wanted: Wanted,
}

impl Pass {
    /// A forward plan, or a backward one for the `wanted` gradients, that won't run if its shaders
    /// disagree with the reference.
    pub(super) fn self_checked(
        &self,
        plan: Plan,
        mode: Mode,
        [batch, fresh]: [Batch; 2],
        wanted: Wanted,
    ) -> Plan {
        let network = self.network();
        if !network.kernels.has_self_check() {
            return plan;
        }
        let work = Work {
            network: Network {
                kernels: network.kernels.without_self_check(),
                models: 1,
                ..network.clone()
            },
            graph: self.lowering(mode).graph().clone(),
            precision: self.kernels(mode).precision(),
            is_training: matches!(mode, Mode::Training(_)),
            batch,
            fresh,
            wanted,
        };
        plan.checked_by(&network.first_fingerprint, move || work.check())
    }
}

impl Work {
    /// What is compared.
    fn outputs(&self) -> impl Iterator<Item = Port> {
        self.graph.outputs().keys().copied().filter(|port| match port {
            Port::ImageGradient => self.wanted.images,
            Port::BlockGradient(_) => self.wanted.parameters,
            _ => *port == Port::Logits,
        })
    }

    /// Returns false if the network's values are too large to tell.
    fn check(&self) -> Result<bool> {
        let gpu = self.network.gpu();
        let first_model = |(buffer, widening): (_, &Widening)| {
            Ok(widen(&gpu.read::<f32>(buffer)?[..widening.size()]))
        };
        let blocks = self.network.parameters.iter().zip(&self.network.widenings).map(first_model);
        let net = Net::of_graph((*self.graph).clone(), blocks.collect::<Result<_>>()?);
        let images = if self.graph.flops() > HEAVY_FLOPS { 1 } else { 2 };
        // A batch norm on two values gives ±1 whatever they are, and so hides any fault before it.
        let images = if self.graph.mixes_images() { images + 2 } else { images };
        let pass = Pass::of_graph(&self.network, self.graph.clone(), images)?;

        let mut mismatch = None;
        for seed in 0..SAMPLES {
            let mut sample = Sample::new(self, &pass, seed)?;
            // A software adapter compiles at the first run, which leaves a core free for the reference.
            let (found, expected) = std::thread::scope(|scope| {
                let expected = scope.spawn(|| sample.expected(&net));
                (sample.run(&pass), expected.join().unwrap_or_else(|it| resume_unwind(it)))
            });
            sample.found = found?;
            // Weights that have diverged say nothing of the driver, and training reports them itself.
            if !expected.values().flatten().all(|value| value.abs() <= HUGE) {
                return Ok(false);
            }
            mismatch = sample.mismatch(&net, &expected);
            if mismatch.is_none() {
                break;
            }
        }
        let Some((port, error)) = mismatch else { return Ok(true) };
        let what = match port {
            Port::ImageGradient => "input gradient".into(),
            Port::BlockGradient(block) => {
                format!("gradient for {}", self.graph.blocks()[block].layer)
            }
            _ => "output".into(),
        };
        let in_f16 =
            if self.precision == Precision::F16 { " in f16, which may not suit it," } else { "" };
        Err(check::miscomputes(gpu, &format!("the model's {what}{in_f16}"), error))
    }
}

/// Made-up images and a made-up gradient for their logits, and what the device made of them.
#[derive(Clone)]
struct Sample<'a> {
    work: &'a Work,
    images: Vec<f64>,
    logit_gradients: Vec<f64>,
    found: Results,
}

impl<'a> Sample<'a> {
    /// Puts the images and the gradient into `pass`.
    fn new(work: &'a Work, pass: &Pass, seed: u64) -> Result<Self> {
        let gpu = work.network.gpu();
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut fill = |buffer: &Buffer, low: f32| -> Result<Vec<f64>> {
            let values: Vec<_> =
                (0..buffer.size()).map(|_| random.random_range(low..1.0)).collect();
            gpu.write(buffer, 0, &values)?;
            Ok(widen(&values))
        };
        let images = fill(&pass.images, 0.0)?;
        let logit_gradients = fill(&pass.logit_gradient, -1.0)?;
        Ok(Self { work, images, logit_gradients, found: Results::new() })
    }

    fn run(&self, pass: &Pass) -> Result<Results> {
        let work = self.work;
        let gpu = work.network.gpu();
        let clocks = Clocks::new(gpu, &[Clock::default()])?;
        let mode = match (work.is_training, work.precision) {
            (true, _) => Mode::Training(&clocks),
            (false, Precision::F16) => Mode::Search,
            (false, Precision::F32) => Mode::Inference,
        };
        let [batch, fresh] =
            [work.batch, work.fresh].map(|real| pass.batch().with_variants_of(real));
        let buffers = work
            .network
            .widenings
            .iter()
            .filter(|_| work.wanted.parameters)
            .map(|it| gpu.zeros(it.size()));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let gradients = Gradients {
            images: work.wanted.images,
            parameters: work.wanted.parameters.then_some(&buffers),
        };
        pass.forward_reusing(batch, fresh, mode)?
            .then(pass.backward(batch, mode, gradients)?)
            .run()?;

        let buffer = |port| match port {
            Port::BlockGradient(block) => &buffers[block],
            Port::ImageGradient => &pass.image_gradient,
            _ => pass.scores().logits,
        };
        work.outputs().map(|port| Ok((port, widen(&gpu.read(buffer(port))?)))).collect()
    }

    fn expected(&self, net: &Net) -> Results {
        let dropping = self.work.is_training.then_some((Clock::default(), 0));
        let mut evaluation = net.evaluate(&self.images, dropping);
        evaluation.give(Port::LogitGradient, &self.logit_gradients);
        self.work.outputs().map(|port| (port, evaluation.output(port).to_vec())).collect()
    }

    /// The reference's results, after each weight and pixel has been moved by up to `noise` of itself.
    fn expected_with_noise(&self, net: &Net, noise: f64) -> Results {
        let mut random = ChaCha8Rng::seed_from_u64(SAMPLES);
        let mut net = net.clone();
        let mut sample = self.clone();
        for value in net.parameters.iter_mut().chain([&mut sample.images]).flatten() {
            *value *= 1.0 + random.random_range(-noise..noise);
        }
        sample.expected(&net)
    }

    /// The first result that is further off than rounding explains, and by how much.
    fn mismatch(&self, net: &Net, expected: &Results) -> Option<(Port, f64)> {
        // A gradient gets more room, for the few ReLUs and pools that rounding always flips.
        let (rounding, for_logits, for_gradients) = match self.work.precision {
            Precision::F32 => (1e-6, 1e-3, 0.05),
            Precision::F16 => (1e-3, 2e-2, 0.2),
        };
        // A network whose terms cancel magnifies rounding. The reference shows how much, if needed.
        let rounded = std::cell::LazyCell::new(|| self.expected_with_noise(net, rounding));
        // Before a norm or a softmax, a gradient's terms can cancel, and leave only their rounding.
        let largest = |values: &[f64]| values.iter().fold(0.0, |most: f64, it| most.max(it.abs()));
        let may_cancel =
            self.work.graph.nodes().any(|(_, it)| matches!(it.op, Op::Channelwise(..)));
        let is_cancellable = |port: &Port| may_cancel && matches!(port, Port::BlockGradient(_));
        let gradients = expected.iter().filter(|(port, _)| is_cancellable(port));
        let floor = SENSITIVITY_FACTOR
            * rounding
            * gradients.map(|(_, it)| largest(it)).fold(0.0, f64::max);
        expected.iter().find_map(|(&port, exact)| {
            let is_rounding = || self.found[&port].iter().chain(exact).all(|it| it.abs() <= floor);
            let error = distance(&self.found[&port], exact);
            let tolerance = if port == Port::Logits { for_logits } else { for_gradients };
            let agrees = error <= tolerance
                || (is_cancellable(&port) && is_rounding())
                || error <= SENSITIVITY_FACTOR * distance(&rounded[&port], exact);
            (!agrees).then_some((port, error))
        })
    }
}
