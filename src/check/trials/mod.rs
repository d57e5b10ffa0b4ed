//! For each operation: its inputs, its plan, and what the reference expects of it.

mod bookkeeping;
mod images;
mod layers;
mod losses;
mod searches;

pub use layers::{Fusion, Layer};

use super::rig::Rig;
use crate::Result;
use crate::gpu::Plan;
use crate::kernel::{Kernels, Loss, Step};

/// An operation with its sizes.
#[derive(Clone, Debug)]
pub enum Trial {
    Layer(Layer),
    /// A [`Step::Loss`] whose logits reach plus or minus `spread`.
    SaturatedLoss {
        classes: usize,
        spread: f32,
        loss: Option<Loss>,
    },
    Step(Step),
}

impl Trial {
    /// Fills the rig, and returns the plan that should meet its expectations.
    pub fn prepare(&self, kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
        match *self {
            Self::Layer(ref layer) => layer.prepare(kernels, rig),
            Self::SaturatedLoss { classes, spread, loss } => {
                losses::loss(kernels, rig, classes, spread, loss)
            }
            Self::Step(step) => prepare_step(step, kernels, rig),
        }
    }
}

fn prepare_step(step: Step, kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    match step {
        Step::Noise { limits, noise, numbered } => {
            images::add_noise(kernels, rig, limits, noise, numbered)
        }
        Step::Ascend { limits, stop, descend } => {
            images::ascend(kernels, rig, limits, stop, descend)
        }
        Step::Squeeze { shape, squeezer, soft } => {
            images::squeeze(kernels, rig, shape, squeezer, soft)
        }
        Step::SqueezeGradient(shape, squeezer) => {
            images::squeeze_gradient(kernels, rig, shape, squeezer)
        }
        Step::Loss { classes, loss } => losses::loss(kernels, rig, classes, 5.0, loss),
        Step::Objective { name, classes, gradient } => {
            losses::objective(kernels, rig, name, classes, gradient)
        }
        Step::Divergence { classes, weighted } => {
            losses::divergence(kernels, rig, classes, weighted)
        }
        Step::Apgd(limits)
        | Step::Square { limits, .. }
        | Step::DeepFool(limits)
        | Step::CarliniWagner(limits)
        | Step::Jsma(limits)
        | Step::Lbfgs { limits, .. } => searches::search(kernels, rig, step, limits),
        Step::Optimize(optimizer, size) => bookkeeping::optimize(kernels, rig, optimizer, size),
        Step::Average { size, warms_up } => bookkeeping::average(kernels, rig, size, warms_up),
        Step::Draw { shape, bytes, augment } => {
            bookkeeping::draw(kernels, rig, shape, bytes, augment)
        }
        Step::LookUp => bookkeeping::look_up(kernels, rig),
        Step::Tick => bookkeeping::tick(kernels, rig),
        Step::SwapRows => bookkeeping::swap_rows(kernels, rig),
    }
}
