//! FGSM, BIM and PGD: one loop of steps up the gradient.

use super::Norm;
use super::margin::sure_margin;
use super::rows::Turns;
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Ascent, Ball, Batch, Clocks, Noise, Purpose, Status};
use crate::network::{Gradients, Mode, Pass};

/// Projected gradient descent: steps up the loss's gradient, each projected back into a ball. A step
/// follows the gradient's sign in L∞, and the gradient itself in L2. FGSM and BIM are settings of it.
/// Dropout is off throughout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pgd {
    /// The number of steps.
    pub steps: usize,
    /// The size of each. Left out, it is 2.5 ε / steps, and at most ε.
    pub step_size: Option<f32>,
    /// Whether to start from a random point in the ball.
    pub random_start: bool,
    /// Whether an image stays where it first fools the model.
    pub stop_when_fooled: bool,
}

impl Pgd {
    /// The fast gradient sign method.
    pub const FGSM: Self =
        Self { steps: 1, step_size: None, random_start: false, stop_when_fooled: false };

    /// The basic iterative method, BIM.
    pub const fn from_original(steps: usize) -> Self {
        Self { steps, stop_when_fooled: true, ..Self::FGSM }
    }

    /// PGD as Madry and others define it.
    pub const fn with_random_start(steps: usize) -> Self {
        Self { random_start: true, ..Self::from_original(steps) }
    }

    /// The size of a step at this ε.
    pub fn step_size(&self, epsilon: f32) -> f32 {
        self.step_size.unwrap_or(epsilon * (2.5 / self.steps as f32).min(1.0))
    }

    pub(super) fn check(&self, norm: Norm) -> Result<()> {
        ensure!(self.step_size != Some(0.0), Setting, "the step size must be above 0");
        self.step_size.map_or(Ok(()), |size| norm.check_length("the step size", size))
    }
}

/// A PGD attack on the rows of a pass.
pub(crate) struct PgdAttack<'a> {
    pub pass: &'a Pass,
    pub pgd: Pgd,
    pub ball: Ball<'a>,
    /// For each model.
    pub step_sizes: &'a Buffer,
    /// Room for a value for each row.
    pub margins: &'a Buffer,
    pub clocks: &'a Clocks,
    /// Whether the pass's labels are classes to reach, rather than to leave.
    pub targeted: bool,
}

impl PgdAttack<'_> {
    /// The whole attack on `batch`, whose images must equal their originals, as those of `clean_copy`
    /// do. Without a random start, the first gradient is taken on `clean_copy`, so that training can
    /// reuse its activations.
    pub fn all_steps(&self, batch: Batch, clean_copy: Batch) -> Result<Plan> {
        let Pgd { steps, random_start, .. } = self.pgd;
        if random_start || clean_copy == batch {
            return Ok(self.random_start(batch)?.then(self.plan(batch)?.repeated(steps)));
        }
        let first = self.step(batch, clean_copy, self.margins_of(clean_copy)?)?;
        Ok(if steps > 1 { first.then(self.plan(batch)?.repeated(steps - 1)) } else { first })
    }

    /// The whole attack of TRADES, which ignores the labels: it moves `batch` away from the model's
    /// own answers on `clean_copy`.
    pub fn all_trades_steps(&self, batch: Batch, clean_copy: Batch) -> Result<Plan> {
        let pass = self.pass;
        let loss = pass.network().kernels().divergence(
            [batch, clean_copy],
            pass.scores(),
            None,
            &pass.logit_gradient,
        )?;
        let steps = self.step(batch, batch, loss)?.repeated(self.pgd.steps);
        Ok(pass.forward(clean_copy, Mode::Search)?.then(self.random_start(batch)?).then(steps))
    }

    /// Moves the images to a random point in the ball, if the attack starts at one.
    fn random_start(&self, batch: Batch) -> Result<Plan> {
        let kernels = self.pass.network().kernels();
        match self.pgd.random_start {
            true => kernels.add_noise(
                batch,
                self.ball,
                Noise::Uniform,
                &self.clocks.random(Purpose::Start),
            ),
            false => Ok(Plan::new(kernels.gpu())),
        }
    }

    fn margins_of(&self, probe: Batch) -> Result<Plan> {
        let pass = self.pass;
        pass.network().kernels().margins(probe, pass.scores(), self.margins, &pass.logit_gradient)
    }

    /// The margin past which an image stays where it is, if the attack stops early.
    fn stop_margin(&self) -> Option<f32> {
        self.pgd.stop_when_fooled.then(|| sure_margin(self.pass.network().kernels().precision()))
    }

    /// Moves `batch` up the gradient of `loss` on `probe`, and projects it back into the ball.
    fn step(&self, batch: Batch, probe: Batch, loss: Plan) -> Result<Plan> {
        let pass = self.pass;
        let mode = Mode::Search;
        let ascent = Ascent {
            gradient: &pass.image_gradient,
            gradient_first: probe.first(),
            step_sizes: self.step_sizes,
            descend: self.targeted,
            stop: self.stop_margin().map(|margin| (self.margins, margin)),
        };
        Ok(pass
            .forward(probe, mode)?
            .then(loss)
            .then(pass.backward(probe, mode, Gradients { images: true, parameters: None })?)
            .then(pass.network().kernels().ascend(batch, self.ball, ascent)?))
    }
}

impl Turns for PgdAttack<'_> {
    fn open(&self, batch: Batch) -> Result<()> {
        self.random_start(batch)?.run()
    }

    fn plan(&self, batch: Batch) -> Result<Plan> {
        self.step(batch, batch, self.margins_of(batch)?)
    }

    fn state(&self) -> Vec<&Buffer> {
        Vec::new()
    }

    fn status(&self) -> Result<Vec<Status>> {
        let Some(stop_margin) = self.stop_margin() else { return Ok(Vec::new()) };
        let sense = if self.targeted { -1.0 } else { 1.0 };
        let status = |margin: f32| Status { finished: sense * margin > stop_margin, lambda: 0.0 };
        Ok(self.pass.network().gpu().read(self.margins)?.into_iter().map(status).collect())
    }
}
