//! L-BFGS on loss + λ·‖x − x₀‖², for a whole batch on the device.

use crate::error::{ensure, ensure_fraction};
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Aim, Batch, Loss, Minimiser, Output, Sink, Squeezer};
use crate::network::{Gradients, Mode, Network, Pass, PlanForBatch};
use crate::{Result, Shape};

/// The host looks this often for images that have finished, and drops them from the batch.
const STEPS_BETWEEN_LOOKS: usize = 16;
/// Where a search for λ starts, against plain cross-entropy.
const FIRST_LAMBDA: f32 = 0.1;
/// The same against the log-odds, which never level off.
const FIRST_DISTORTION_LAMBDA: f32 = 1.0;

/// What L-BFGS looks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The minimum of cross-entropy + λ·‖x − x₀‖², at this λ.
    Lambda(f32),
    /// The smallest change at which the target has this probability.
    Confidence(f32),
    /// The highest probability within this L2 distance. With the true label as the target, this
    /// gives a benign image that is as heavily changed as an attack.
    Distance(f32),
}

impl Goal {
    /// A distortion of about the size of an attack on MNIST: 0.08 for each value, in the mean square.
    pub fn distortion(shape: Shape) -> Self {
        Self::Distance(0.08 * (shape.size() as f32).sqrt())
    }
}

/// A second model that the attack must also bring to the target, as in evading a detector.
#[derive(Clone)]
pub struct Accomplice {
    /// The model.
    pub network: Network,
    /// What the images pass through before it.
    pub squeezer: Option<Squeezer>,
    /// The probability that it must give the target.
    pub confidence: f32,
}

/// The settings of L-BFGS. Its arithmetic is always `f32`: a line search needs exact losses.
#[derive(Clone)]
pub struct Lbfgs {
    /// What it looks for.
    pub goal: Goal,
    /// The most evaluations of the model for each image.
    pub steps: usize,
    /// An L∞ budget to stay within as well.
    pub epsilon: Option<f32>,
    /// A second model to fool.
    pub accomplice: Option<Box<Accomplice>>,
}

impl Default for Lbfgs {
    fn default() -> Self {
        Self { goal: Goal::Confidence(0.95), steps: 100, epsilon: None, accomplice: None }
    }
}

impl Lbfgs {
    pub(super) fn check(&self) -> Result<()> {
        match self.goal {
            Goal::Lambda(lambda) => {
                ensure!(
                    (0.0..=1e6).contains(&lambda),
                    Setting,
                    "lambda must lie between 0 and 1e6, but is {lambda}"
                );
            }
            Goal::Confidence(confidence) => {
                let possible = confidence > 0.0 && confidence < 1.0;
                ensure!(
                    possible,
                    Setting,
                    "the confidence must lie between 0 and 1, but is {confidence}"
                );
            }
            Goal::Distance(distance) => {
                ensure!(
                    distance > 0.0 && distance.is_finite(),
                    Setting,
                    "the distance must be above 0, but is {distance}"
                );
            }
        }
        self.epsilon.map_or(Ok(()), |epsilon| ensure_fraction("epsilon", epsilon))
    }
}

/// Scales cross-entropy to be 1 at this probability, less a hair so that the verdict agrees.
fn weight_for(confidence: f32) -> f32 {
    1.001 / -confidence.ln()
}

/// One model's share of the loss.
struct Term {
    loss: Loss,
    weight: f32,
    losses: Buffer,
}

impl Term {
    /// From a pass's images to their gradient.
    fn plan(&self, pass: &Pass, batch: Batch) -> Result<Plan> {
        let (network, mode) = (pass.network(), Mode::Inference);
        let weights = network.gpu().upload(&vec![self.weight; batch.values(1)])?;
        Ok(pass
            .forward(batch, mode)?
            .then(network.kernels().loss(
                self.loss,
                batch,
                pass.scores(),
                &weights,
                &self.losses,
                &pass.loss_sink(mode),
            )?)
            .then(pass.backward(batch, mode, Gradients { images: true, parameters: None })?))
    }
}

/// L-BFGS at work on a pass.
pub(super) struct Descent {
    steps: usize,
    minimiser: Minimiser,
    term: Term,
    accomplice: Option<(Pass, Term, Option<Squeezer>)>,
    turn: PlanForBatch,
}

impl Descent {
    pub fn new(settings: &Lbfgs, pass: &Pass, clip: bool, region: Option<Buffer>) -> Result<Self> {
        let (network, batch) = (pass.network(), pass.batch());
        ensure!(batch.models() == 1, Mismatch, "L-BFGS attacks one model at a time");
        let (aim, loss, weight, lambda) = match settings.goal {
            Goal::Lambda(lambda) => (Aim::Lambda, Loss::CrossEntropy, 1.0, lambda),
            Goal::Confidence(wanted) => (
                Aim::Confidence,
                Loss::CrossEntropy,
                weight_for(wanted),
                FIRST_LAMBDA * weight_for(wanted),
            ),
            Goal::Distance(distance) => {
                (Aim::Distance(distance), Loss::LogOdds, 1.0, FIRST_DISTORTION_LAMBDA)
            }
        };
        let mut minimiser = Minimiser::new(
            network.gpu(),
            batch,
            network.architecture().input().size(),
            aim,
            lambda,
        )?;
        (minimiser.clip, minimiser.region) = (clip, region);
        minimiser.radius = settings.epsilon.unwrap_or(minimiser.radius);
        let accomplice = settings.accomplice.as_deref().map(
            |Accomplice { network: other, squeezer, confidence }| {
                network.architecture().check_alike(other.architecture())?;
                let term = Term {
                    loss,
                    weight: weight_for(*confidence),
                    losses: network.gpu().zeros(batch.capacity())?,
                };
                minimiser.second_losses = Some(term.losses.clone());
                Ok((Pass::new(other, batch.capacity())?, term, *squeezer))
            },
        );
        let (accomplice, term) =
            (accomplice.transpose()?, Term { loss, weight, losses: minimiser.losses.clone() });
        Ok(Self {
            steps: settings.steps,
            minimiser,
            term,
            accomplice,
            turn: PlanForBatch::default(),
        })
    }

    /// Leaves the best points in the pass's images, and returns λ at each.
    pub fn run(&mut self, pass: &Pass, batch: Batch, targets: &[u32]) -> Result<Vec<f32>> {
        let (kernels, gpu) = (pass.network().kernels(), pass.network().gpu());
        self.minimiser.restart(gpu, batch)?;
        let (mut turn, mut status) = (std::mem::take(&mut self.turn), Vec::new());
        let mut owners: Vec<_> = (0..batch.images() as u32).collect();
        for done in (0..self.steps).step_by(STEPS_BETWEEN_LOOKS) {
            let labels: Vec<_> = owners.iter().map(|&image| targets[image as usize]).collect();
            gpu.write(&self.minimiser.owners, 0, &owners)?;
            for pass in self.accomplice.iter().map(|(other, ..)| other).chain([pass]) {
                gpu.write(&pass.labels, 0, &labels)?;
            }
            let rows = batch.shortened(owners.len());
            turn.get(rows, || self.plan_turn(pass, rows))?
                .run_times(STEPS_BETWEEN_LOOKS.min(self.steps - done))?;
            status = self.minimiser.status(gpu)?;
            let unfinished: Vec<_> =
                owners.iter().copied().filter(|&image| !status[image as usize].finished).collect();
            if unfinished.is_empty() {
                break;
            }
            // A new plan costs more than a few idle rows do.
            if unfinished.len() * 8 <= owners.len() * 7 {
                owners = unfinished;
            }
        }
        self.turn = turn;
        kernels.best_points(batch, &self.minimiser, &pass.images)?.run()?;
        Ok(status[..batch.images()].iter().map(|status| status.lambda / self.term.weight).collect())
    }

    /// One evaluation of every row's trial point.
    fn plan_turn(&self, pass: &Pass, batch: Batch) -> Result<Plan> {
        let (kernels, shape) = (pass.network().kernels(), pass.network().architecture().input());
        let mut plan = kernels
            .propose(batch, &self.minimiser, &pass.originals, &pass.images)?
            .then(self.term.plan(pass, batch)?);
        if let Some((other, term, squeezer)) = &self.accomplice {
            let sum = Sink::plain(&pass.image_gradient).accumulating(true);
            let (there, back) = match *squeezer {
                Some(squeezer) => (
                    kernels.squeeze(squeezer, true, shape, batch, &pass.images, &other.images)?,
                    kernels.squeeze_gradient(
                        squeezer,
                        shape,
                        batch,
                        &pass.images,
                        &other.image_gradient,
                        &sum,
                    )?,
                ),
                None => (
                    kernels.activate(
                        shape.size(),
                        batch,
                        &pass.images,
                        None,
                        &Output::plain(&other.images),
                    )?,
                    kernels.send_back(shape.size(), batch, &other.image_gradient, &sum)?,
                ),
            };
            plan.append(there.then(term.plan(other, batch)?).then(back).named("accomplice"));
        }
        Ok(plan.then(kernels.advance(
            batch,
            &self.minimiser,
            &pass.images,
            &pass.image_gradient,
        )?))
    }
}
