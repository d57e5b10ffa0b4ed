//! Comparing a network's passes with the reference before they are used, since a driver that
//! miscomputes reports nothing.
//!
//! A copy of the network runs two made-up images through the very shaders of the real plan. That
//! works because a shader depends on the batch that it was planned for, not on the one that it runs.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::{Gradients, Mode, Network, Pass};
use crate::gpu::Plan;
use crate::kernel::{Batch, Clock, Clocks, Loss, Precision};
use crate::model::Model;
use crate::reference::{self, Net, widen};
use crate::{Error, Result, check};

/// Above this much arithmetic for an image, the sample is one image instead of two.
const HEAVY_FLOPS: u64 = 1_000_000_000;
/// Rounding now and then flips a ReLU or a pool's winner, but not in two samples running.
const SAMPLES: u64 = 2;
/// A result may be off by this many times what rounding alone does to the reference.
const SENSITIVITY_FACTOR: f64 = 10.0;
/// `f32` holds nothing smaller, and nothing much larger than its inverse.
const TINY: f64 = 1e-30;

/// What a plan computes, and the batches that its kernels were chosen for.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub mode: Mode<'a>,
    pub batch: Batch,
    /// As in [`Pass::forward_reusing`].
    pub fresh: Batch,
    /// For a backward pass, whether it gives the images' gradient, and the parameters'.
    pub gradients: Option<[bool; 2]>,
}

/// The logits, and then any gradients, each with its name.
type Results = Vec<(String, Vec<f64>)>;

impl Pass {
    /// Fails if the shaders of `plan` disagree with the reference.
    pub(super) fn self_check(&self, plan: &Plan, work: Work) -> Result<()> {
        let network = self.network();
        if !network.kernels.has_self_check() {
            return Ok(());
        }
        let checked = plan.check_once(|| network.fingerprint(), || self.compare(work));
        // Weights that have diverged say nothing of the driver, and training reports them itself.
        if let Err(Error::NotFinite(_)) = checked { Ok(()) } else { checked }
    }

    /// Returns false if the network's values are too large to tell.
    fn compare(&self, work: Work) -> Result<bool> {
        let (network, precision) = (self.network(), self.kernels(work.mode).precision());
        let model = network.first_model()?;
        let mut copy = Network::new(&network.kernels.without_self_check(), &model)?;
        copy.stages.truncate(network.stages.len());
        let flops: u64 = model.architecture().weighted().map(|(_, it)| it.flops()).sum();
        let pass =
            Pass::allocate(&copy, if flops > HEAVY_FLOPS { 1 } else { 2 }, self.has_gradients())?;
        let mut mismatch = None;
        for seed in 0..SAMPLES {
            let sample = Sample::run(&pass, work, seed)?;
            let expected = sample.expected(&model, 0.0);
            if expected
                .iter()
                .any(|(_, values)| values.iter().any(|value| value.abs() > 1.0 / TINY))
            {
                return Ok(false);
            }
            mismatch = sample.mismatch(&model, &expected, precision);
            if mismatch.is_none() {
                break;
            }
        }
        let in_f16 =
            if precision == Precision::F16 { " in f16, which may not suit it," } else { "" };
        mismatch.map_or(Ok(true), |(name, error)| {
            Err(check::miscomputes(network.gpu(), &format!("the model's {name}{in_f16}"), error))
        })
    }
}

/// Made-up images, and what the device made of them.
struct Sample<'a> {
    work: Work<'a>,
    /// How many of the architecture's layers the network runs.
    layers: usize,
    images: Vec<Vec<f64>>,
    /// For each image, the loss's gradient at the device's own logits. Starting the reference from
    /// there keeps a steep softmax from magnifying their rounding.
    slopes: Vec<Vec<f64>>,
    found: Results,
}

impl<'a> Sample<'a> {
    fn run(pass: &Pass, work: Work<'a>, seed: u64) -> Result<Self> {
        let (network, count) = (pass.network(), pass.batch().images());
        let (gpu, size) = (network.gpu(), network.architecture.input().size());
        let clocks = Clocks::new(gpu, &[Clock::default()])?;
        let mode = match work.mode {
            Mode::Training(_) => Mode::Training(&clocks),
            other => other,
        };
        let [batch, fresh] =
            [work.batch, work.fresh].map(|real| pass.batch().with_variants_of(real));
        let images: Vec<f32> =
            ChaCha8Rng::seed_from_u64(seed).random_iter().take(count * size).collect();
        pass.load(&images, &[])?;
        pass.forward_reusing(batch, fresh, mode)?.run()?;
        let mut sample = Self {
            work,
            layers: network.stages.last().map_or(0, |stage| stage.last_layer + 1),
            images: images.chunks(size).map(widen).collect(),
            slopes: Vec::new(),
            found: vec![("output".into(), widen(&gpu.read(pass.scores().logits)?))],
        };
        work.gradients.map_or(Ok(()), |wanted| sample.differentiate(pass, batch, mode, wanted))?;
        Ok(sample)
    }

    fn differentiate(
        &mut self,
        pass: &Pass,
        batch: Batch,
        mode: Mode,
        [of_images, of_parameters]: [bool; 2],
    ) -> Result<()> {
        let (network, scores, sink) = (pass.network(), pass.scores(), pass.loss_sink(mode));
        let (kernels, gpu) = (network.kernels(), network.gpu());
        let logits = self.found[0].1.chunks(scores.classes);
        // The least likely class, so that the gradient doesn't vanish.
        let label =
            |row: &[f64]| (0..row.len()).min_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0);
        gpu.write(
            scores.labels,
            0,
            &logits.clone().map(|row| label(row) as u32).collect::<Vec<_>>(),
        )?;
        let (ones, losses) =
            (gpu.upload(&vec![1.0f32; batch.images()])?, gpu.zeros(batch.images())?);
        let is_training = matches!(mode, Mode::Training(_));
        let loss = if is_training { reference::cross_entropy } else { reference::log_odds };
        self.slopes = logits.map(|row| loss(row, label(row)).1).collect();
        match is_training {
            true => {
                kernels.loss(Loss::CrossEntropy, batch, scores, &ones, &losses, &sink)?.run()?
            }
            false => kernels.margins(batch, scores, &losses, &sink)?.run()?,
        }

        let like = network.parameters.iter().filter(|_| of_parameters);
        let buffers = like.map(|it| gpu.zeros(it.size())).collect::<Result<Vec<_>>>()?;
        let wanted = Gradients { images: of_images, parameters: of_parameters.then_some(&buffers) };
        pass.backward(batch, mode, wanted)?.run()?;
        if of_images {
            self.found.push(("input gradient".into(), widen(&gpu.read(&pass.image_gradient)?)));
        }
        let names = network
            .architecture
            .weighted()
            .map(|(layer, _)| format!("gradient for {}", layer.name));
        self.found
            .extend(names.zip(network.read_parameters(&buffers)?[0].iter().map(|it| widen(it))));
        Ok(())
    }

    /// The reference's results, after each weight and pixel has been moved by up to `noise` of itself.
    fn expected(&self, model: &Model, noise: f64) -> Results {
        let mut random = ChaCha8Rng::seed_from_u64(SAMPLES);
        let (mut net, mut images) = (Net::new(model).up_to(self.layers), self.images.clone());
        for value in net.parameters.iter_mut().chain(&mut images).flatten().filter(|_| noise > 0.0)
        {
            *value *= 1.0 + random.random_range(-noise..noise);
        }
        let (mut logits, mut image_gradient) = (Vec::new(), Vec::new());
        let mut total = self.work.gradients.map(|_| net.zero());
        for (row, image) in images.iter().enumerate() {
            let dropping =
                matches!(self.work.mode, Mode::Training(_)).then_some((Clock::default(), row));
            let Some(total) = &mut total else {
                logits.extend(net.dropped_logits(image, dropping));
                continue;
            };
            net.differentiate(image, dropping, total, |own| {
                logits.extend(own);
                (0.0, self.slopes[row].clone())
            });
            image_gradient.append(&mut total.image);
        }
        let of_images =
            self.work.gradients.is_some_and(|[images, _]| images).then_some(image_gradient);
        let values = [logits]
            .into_iter()
            .chain(of_images)
            .chain(total.into_iter().flat_map(|it| it.parameters));
        self.found.iter().map(|(name, _)| name.clone()).zip(values).collect()
    }

    /// The first result that is further off than rounding explains, and by how much.
    fn mismatch(
        &self,
        model: &Model,
        expected: &Results,
        precision: Precision,
    ) -> Option<(String, f64)> {
        // A gradient gets more room, for the few ReLUs and pools that rounding always flips.
        let (rounding, for_logits, for_gradients) = match precision {
            Precision::F32 => (1e-6, 1e-3, 0.05),
            Precision::F16 => (1e-3, 2e-2, 0.2),
        };
        // A network whose terms cancel magnifies rounding. The reference shows how much, if needed.
        let rounded = std::cell::LazyCell::new(|| self.expected(model, rounding));
        self.found.iter().zip(expected).enumerate().find_map(
            |(index, ((name, found), (_, exact)))| {
                let (error, tolerance) =
                    (distance(found, exact), if index == 0 { for_logits } else { for_gradients });
                let agrees = error <= tolerance
                    || error <= SENSITIVITY_FACTOR * distance(&rounded[index].1, exact);
                (!agrees).then(|| (name.clone(), error))
            },
        )
    }
}

/// The L2 distance, as a share of the expected values' length. It is NaN if any value is.
fn distance(found: &[f64], expected: &[f64]) -> f64 {
    let squared: f64 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    squared.sqrt() / (expected.iter().map(|value| value * value).sum::<f64>().sqrt() + TINY)
}
