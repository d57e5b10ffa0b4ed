//! The kernels round a network, named by what decides their shaders, so that the self-check can try
//! the very shader that is about to be used.

use super::{Aim, Kernels, Loss, Noise, Squeezer};
use crate::gpu::Plan;
use crate::model::{Augment, Norm, Optimizer};
use crate::{Result, Shape};

/// Runs a step on made-up values, and fails unless it gives the reference's result.
pub(crate) type StepCheck = fn(&Kernels, Step) -> Result<()>;

/// A kernel of an attack or of training, without its buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// `numbered` is whether the images' places in the data come from a table.
    Noise {
        limits: Limits,
        noise: Noise,
        numbered: bool,
    },
    Ascend {
        limits: Limits,
        stop: bool,
        descend: bool,
    },
    /// With no loss, it is the attacks' margins.
    Loss {
        classes: usize,
        loss: Option<Loss>,
    },
    /// `name` is the objective's in its shader.
    Objective {
        name: &'static str,
        classes: usize,
        gradient: bool,
    },
    /// With `weighted` it is a term of the loss, and otherwise an attack's direction.
    Divergence {
        classes: usize,
        weighted: bool,
    },
    Apgd(Limits),
    /// `shape` has the size of the limits, and `numbered` is as for noise.
    Square {
        limits: Limits,
        shape: Shape,
        numbered: bool,
    },
    DeepFool(Limits),
    CarliniWagner(Limits),
    Jsma(Limits),
    /// `losses` counts the models that it attacks: one or two.
    Lbfgs {
        limits: Limits,
        aim: Aim,
        losses: usize,
    },
    Squeeze {
        shape: Shape,
        squeezer: Squeezer,
        soft: bool,
    },
    SqueezeGradient(Shape, Squeezer),
    Optimize(Optimizer, usize),
    Average {
        size: usize,
        warms_up: bool,
    },
    Draw {
        shape: Shape,
        bytes: bool,
        augment: Augment,
    },
    LookUp,
    Tick,
    SwapRows,
}

/// What keeps images of `size` values near their originals.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub size: usize,
    pub norm: Norm,
    pub clip: bool,
    pub region: bool,
}

impl Kernels {
    /// These kernels, whose networks and steps aren't compared with the reference before use.
    pub fn without_self_check(&self) -> Self {
        Self { self_check: false, step_check: None, ..self.clone() }
    }

    pub(crate) fn has_self_check(&self) -> bool {
        self.self_check
    }

    /// These kernels, which pass each new step through `check`. That needs the reference, which
    /// this module can't import.
    pub(crate) fn with_step_check(&self, check: StepCheck) -> Self {
        Self { step_check: self.self_check.then_some(check), ..self.clone() }
    }

    /// The step's plan, which won't run until its shader is known to be right.
    pub(super) fn checked(&self, step: Step, plan: Result<Plan>) -> Result<Plan> {
        let Some(check) = self.step_check else { return plan };
        let kernels = self.without_self_check();
        Ok(plan?.checked_by("", move || check(&kernels, step).map(|()| true)))
    }
}
