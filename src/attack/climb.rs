//! FGSM, BIM and PGD: one loop of steps along the gradient's sign.

use crate::Result;
use crate::error::{ensure, ensure_fraction};
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Ascent, Ball, Batch, Clocks, Noise, Precision, Purpose};
use crate::network::{Gradients, Mode, Pass};

/// Steps along the sign of the loss's gradient, inside an L∞ ball. FGSM, BIM and PGD are settings
/// of this one loop. Dropout is off throughout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Climb {
    /// The number of steps.
    pub steps: usize,
    /// The size of each. Left out, it is 2.5 ε / steps, and at most ε.
    pub step_size: Option<f32>,
    /// Whether to start from a random point in the ball.
    pub random_start: bool,
    /// Whether an image stays where it first fools the model.
    pub stop_when_fooled: bool,
    /// Whether the pass's labels are classes to reach, rather than to leave.
    pub targeted: bool,
}

/// How far an attack may move the images.
#[derive(Clone, Copy, Debug)]
pub struct Budget<'a> {
    /// ε for each model.
    pub epsilons: &'a [f32],
    /// Whether the images also stay in [0, 1].
    pub clip: bool,
    /// As in [`Ball::region`].
    pub region: Option<&'a Buffer>,
}

/// A search counts an image as fooled above this margin, so that the verdict, which rounds
/// differently, agrees.
fn sure_margin(precision: Precision) -> f32 {
    match precision {
        Precision::F32 => 1e-3,
        Precision::F16 => 0.1,
    }
}

impl Climb {
    /// The fast gradient sign method.
    pub const FGSM: Self = Self {
        steps: 1,
        step_size: None,
        random_start: false,
        stop_when_fooled: false,
        targeted: false,
    };

    /// The basic iterative method.
    pub const fn bim(steps: usize) -> Self {
        Self { steps, stop_when_fooled: true, ..Self::FGSM }
    }

    /// Projected gradient descent.
    pub const fn pgd(steps: usize) -> Self {
        Self { random_start: true, ..Self::bim(steps) }
    }

    /// The size of a step at this ε.
    pub fn step_size(&self, epsilon: f32) -> f32 {
        self.step_size.unwrap_or(epsilon * (2.5 / self.steps as f32).min(1.0))
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        ensure!(self.steps > 0, Setting, "steps must be at least 1");
        ensure!(self.step_size != Some(0.0), Setting, "the step size must be above 0");
        self.step_size.map_or(Ok(()), |size| ensure_fraction("the step size", size))
    }

    /// Attacks `batch`, whose images must equal their originals.
    pub fn plan(&self, pass: &Pass, batch: Batch, budget: Budget, clocks: &Clocks) -> Result<Plan> {
        self.plan_beside(pass, batch, batch, budget, clocks)
    }

    /// Like [`Climb::plan`], where `twin` holds the same images. Without a random start, the first
    /// gradient is taken there, which leaves the twin's activations for a later pass to reuse.
    pub fn plan_beside(
        &self,
        pass: &Pass,
        batch: Batch,
        twin: Batch,
        budget: Budget,
        clocks: &Clocks,
    ) -> Result<Plan> {
        self.check()?;
        budget.epsilons.iter().try_for_each(|&epsilon| ensure_fraction("epsilon", epsilon))?;
        let (kernels, gpu) = (pass.network().kernels(), pass.network().gpu());
        let step_sizes: Vec<_> =
            budget.epsilons.iter().map(|&epsilon| self.step_size(epsilon)).collect();
        let (radii, step_sizes) = (gpu.upload(budget.epsilons)?, gpu.upload(&step_sizes)?);
        let (ball, margins) = (
            Ball { region: budget.region, ..pass.ball(&radii, budget.clip) },
            gpu.zeros(batch.values(1))?,
        );
        let step = |probe: Batch| -> Result<Plan> {
            let ascent = Ascent {
                gradient: &pass.image_gradient,
                gradient_first: probe.first(),
                step_sizes: &step_sizes,
                descend: self.targeted,
                stop: self.stop_when_fooled.then_some((&margins, sure_margin(kernels.precision()))),
            };
            let mode = Mode::Search;
            Ok(pass
                .forward(probe, mode)?
                .then(kernels.margins(probe, pass.scores(), &margins, &pass.loss_sink(mode))?)
                .then(pass.backward(probe, mode, Gradients { images: true, parameters: None })?)
                .then(kernels.ascend(batch, ball, ascent)?))
        };
        let (opening, steps_left) = match (self.random_start, twin == batch) {
            (true, _) => (
                kernels.add_noise(batch, ball, Noise::Uniform, &clocks.random(Purpose::Start))?,
                self.steps,
            ),
            (false, true) => (Plan::new(gpu), self.steps),
            (false, false) => (step(twin)?, self.steps - 1),
        };
        Ok(if steps_left == 0 { opening } else { opening.then(step(batch)?.repeated(steps_left)) })
    }
}
