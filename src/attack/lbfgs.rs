//! L-BFGS on loss + λ·‖x − x₀‖², for a whole batch on the device.

use super::rows::Turns;
use super::scored::trials;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::graph::Wanted;
use crate::kernel::{Aim, Batch, Epilogue, Loss, Searches, Squeezer, Status, Technique, Terms};
use crate::network::{Gradients, Mode, Network, Pass};
use crate::{Result, Shape};

/// Where a search for λ starts, against plain cross-entropy.
const FIRST_LAMBDA: f32 = 0.1;
/// Where a search for λ starts against the log-odds, which never level off.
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
    /// A budget to stay within as well, in the recipe's norm.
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
        Ok(())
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
        let network = pass.network();
        let mode = Mode::Inference;
        let weights = network.gpu().constant(&vec![self.weight; batch.values(1)])?;
        Ok(pass
            .forward(batch, mode)?
            .then(network.kernels().loss(
                self.loss,
                batch,
                pass.scores(),
                &weights,
                &self.losses,
                &pass.logit_gradient,
            )?)
            .then(pass.backward(batch, mode, Gradients { images: true, parameters: None })?))
    }
}

/// L-BFGS on the rows of a pass.
pub(super) struct Descent<'a> {
    pass: &'a Pass,
    searches: Searches,
    term: Term,
    accomplice: Option<(Pass, Term, Option<Squeezer>)>,
}

impl<'a> Descent<'a> {
    pub fn new(settings: &Lbfgs, pass: &'a Pass, terms: Terms, targets: &[u32]) -> Result<Self> {
        let network = pass.network();
        let gpu = pass.network().gpu();
        let capacity = pass.batch().capacity();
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
        let term = Term { loss, weight, losses: gpu.zeros(capacity)? };
        let mut losses = vec![term.losses.clone()];
        let mut accomplice = None;
        if let Some(Accomplice { network: other, squeezer, confidence }) =
            settings.accomplice.as_deref()
        {
            network.architecture().check_alike(other.architecture())?;
            let term = Term { loss, weight: weight_for(*confidence), losses: gpu.zeros(capacity)? };
            let other = Pass::new(other, capacity, Wanted::IMAGES)?;
            gpu.write(&other.labels, 0, targets)?;
            losses.push(term.losses.clone());
            accomplice = Some((other, term, *squeezer));
        }
        let searches =
            Searches::new(gpu, pass.batch(), Technique::Lbfgs { aim, lambda, losses }, terms)?;
        Ok(Self { pass, searches, term, accomplice })
    }
}

impl Turns for Descent<'_> {
    fn plan(&self, batch: Batch) -> Result<Plan> {
        let pass = self.pass;
        let kernels = pass.network().kernels();
        let shape = pass.network().architecture().input();
        let mut plan = self.term.plan(pass, batch)?;
        if let Some((other, term, squeezer)) = &self.accomplice {
            let (there, back) = match *squeezer {
                Some(squeezer) => (
                    kernels.squeeze(squeezer, true, shape, batch, &pass.images, &other.images)?,
                    kernels.squeeze_gradient(
                        squeezer,
                        shape,
                        batch,
                        &pass.images,
                        &other.image_gradient,
                        &pass.image_gradient,
                    )?,
                ),
                None => (
                    kernels.map(
                        shape.size(),
                        batch,
                        &pass.images,
                        Epilogue::storing(&other.images),
                    )?,
                    kernels.map(
                        shape.size(),
                        batch,
                        &other.image_gradient,
                        Epilogue::adding_to(&pass.image_gradient),
                    )?,
                ),
            };
            plan.append(there.then(term.plan(other, batch)?).then(back).named("accomplice"));
        }
        Ok(plan.then(kernels.advance(batch, &self.searches, trials(pass, (0, 1)))?))
    }

    fn state(&self) -> Vec<&Buffer> {
        // A finished row's losses pile up, so they must leave with it.
        let own = [&self.searches.records, &self.searches.vectors, &self.term.losses];
        let others =
            self.accomplice.iter().flat_map(|(other, term, _)| [&other.labels, &term.losses]);
        own.into_iter().chain(others).collect()
    }

    fn status(&self) -> Result<Vec<Status>> {
        let unweighted = |it: Status| Status { lambda: it.lambda / self.term.weight, ..it };
        Ok(self.searches.status(self.pass.network().gpu())?.into_iter().map(unweighted).collect())
    }
}
