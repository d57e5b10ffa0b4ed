//! FGSM, BIM and PGD: one loop of steps up the gradient.

use super::Norm;
use super::recipe::sure_margin;
use super::rows::Turns;
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Ascent, Ball, Batch, Clocks, Noise, Purpose, Status};
use crate::network::{Gradients, Mode, Pass};

/// Steps up the loss's gradient inside a ball: along its sign in L∞, and along itself in L2. FGSM,
/// BIM and PGD are settings of this one loop. Dropout is off throughout.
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
}

impl Climb {
    /// The fast gradient sign method.
    pub const FGSM: Self =
        Self { steps: 1, step_size: None, random_start: false, stop_when_fooled: false };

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

    pub(super) fn check(&self, norm: Norm) -> Result<()> {
        ensure!(self.step_size != Some(0.0), Setting, "the step size must be above 0");
        self.step_size.map_or(Ok(()), |size| norm.check_length("the step size", size))
    }
}

/// A climb on the rows of a pass.
pub(crate) struct Climber<'a> {
    pub pass: &'a Pass,
    pub climb: Climb,
    pub ball: Ball<'a>,
    /// For each model.
    pub step_sizes: &'a Buffer,
    /// Room for a value for each row.
    pub margins: &'a Buffer,
    pub clocks: &'a Clocks,
    /// Whether the pass's labels are classes to reach, rather than to leave.
    pub targeted: bool,
}

impl Climber<'_> {
    /// The whole climb on `batch`, whose images must equal their originals, as `twin`'s do. Without
    /// a random start the first gradient is taken on the twin, which leaves its activations for a
    /// later pass to reuse.
    pub fn whole(&self, batch: Batch, twin: Batch) -> Result<Plan> {
        if self.climb.random_start || twin == batch {
            return Ok(self.start(batch)?.then(self.plan(batch)?.repeated(self.climb.steps)));
        }
        let rest = (self.climb.steps > 1).then(|| self.plan(batch)).transpose()?;
        let first = self.step(batch, twin, self.margins_of(twin)?)?;
        Ok(rest
            .into_iter()
            .fold(first, |first, rest| first.then(rest.repeated(self.climb.steps - 1))))
    }

    /// The same, but away from the model's own answers on `twin`, whatever the labels: TRADES.
    pub fn away_from(&self, batch: Batch, twin: Batch) -> Result<Plan> {
        let (pass, sink) = (self.pass, self.pass.loss_sink(Mode::Search));
        let loss =
            pass.network().kernels().divergence([batch, twin], pass.scores(), None, &sink)?;
        let steps = self.step(batch, batch, loss)?.repeated(self.climb.steps);
        Ok(pass.forward(twin, Mode::Search)?.then(self.start(batch)?).then(steps))
    }

    fn start(&self, batch: Batch) -> Result<Plan> {
        let (kernels, random) = (self.pass.network().kernels(), self.clocks.random(Purpose::Start));
        match self.climb.random_start {
            true => kernels.add_noise(batch, self.ball, Noise::Uniform, &random),
            false => Ok(Plan::new(kernels.gpu())),
        }
    }

    fn margins_of(&self, probe: Batch) -> Result<Plan> {
        let pass = self.pass;
        pass.network().kernels().margins(
            probe,
            pass.scores(),
            self.margins,
            &pass.loss_sink(Mode::Search),
        )
    }

    fn enough(&self) -> Option<f32> {
        self.climb.stop_when_fooled.then(|| sure_margin(self.pass.network().kernels().precision()))
    }

    /// Moves `batch` up the gradient of `loss` on `probe`.
    fn step(&self, batch: Batch, probe: Batch, loss: Plan) -> Result<Plan> {
        let (pass, mode) = (self.pass, Mode::Search);
        let ascent = Ascent {
            gradient: &pass.image_gradient,
            gradient_first: probe.first(),
            step_sizes: self.step_sizes,
            descend: self.targeted,
            stop: self.enough().map(|enough| (self.margins, enough)),
        };
        Ok(pass
            .forward(probe, mode)?
            .then(loss)
            .then(pass.backward(probe, mode, Gradients { images: true, parameters: None })?)
            .then(pass.network().kernels().ascend(batch, self.ball, ascent)?))
    }
}

impl Turns for Climber<'_> {
    fn open(&self, batch: Batch) -> Result<()> {
        self.start(batch)?.run()
    }

    fn plan(&self, batch: Batch) -> Result<Plan> {
        self.step(batch, batch, self.margins_of(batch)?)
    }

    fn state(&self) -> Vec<&Buffer> {
        Vec::new()
    }

    fn status(&self) -> Result<Vec<Status>> {
        let Some(enough) = self.enough() else { return Ok(Vec::new()) };
        let sense = if self.targeted { -1.0 } else { 1.0 };
        let status = |margin: f32| Status { finished: sense * margin > enough, lambda: 0.0 };
        Ok(self.pass.network().gpu().read(self.margins)?.into_iter().map(status).collect())
    }
}
