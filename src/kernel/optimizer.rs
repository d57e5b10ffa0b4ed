//! The optimisers, and moving averages of parameters.

use std::ops::Range;

use super::{Batch, Clocks, Kernels, Step, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::Optimizer;

/// One step of an optimiser, on `size` parameters of each model.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    /// Which one. Adam has PyTorch's β₁ = 0.9, β₂ = 0.999 and ε = 1e-8.
    pub optimizer: Optimizer,
    /// For SGD.
    pub momentum: f32,
    /// As in PyTorch's optimiser of that name.
    pub weight_decay: f32,
    /// The parameters of one model.
    pub size: usize,
    /// Those that it changes.
    pub trained: Range<usize>,
    /// How many of them, from the first on, the weight decay reaches.
    pub decayed: usize,
}

impl Update {
    /// Adam with no weight decay.
    pub fn adam(size: usize) -> Self {
        let optimizer = Optimizer::Adam;
        Self { optimizer, momentum: 0.0, weight_decay: 0.0, size, trained: 0..size, decayed: size }
    }
}

impl Kernels {
    /// Takes the step. There are as many models as `learning_rates`, and each one's clock counts its
    /// earlier steps. `state` is what [`Optimizer::state`] names, laid out like the parameters, and
    /// zero at first.
    pub fn optimize(
        &self,
        update: &Update,
        gradient: &Buffer,
        learning_rates: &Buffer,
        clocks: &Clocks,
        state: &[&Buffer],
        parameters: &Buffer,
    ) -> Result<Plan> {
        let Update { optimizer, size, .. } = *update;
        let names = optimizer.state();
        ensure!(state.len() == names.len(), Mismatch, "optimize: the state must be {names:?}");
        let models = learning_rates.size();
        let dispatch = (clocks.bind(Dispatch::new(optimizer.name(), "ops/optimizer.wgsl"), models))
            .part("optimizer", optimizer.name())
            .number("momentum", update.momentum)
            .number("weight_decay", update.weight_decay)
            .count("trained_start", update.trained.start)
            .count("trained_end", update.trained.end)
            .count("decayed", update.decayed)
            .reads("learning_rates", learning_rates, models);
        let width = width_for(&[size]);
        let dispatch = self.bind_readable(dispatch, "gradient", gradient, width, models * size);
        let updated = names.iter().zip(state).chain([(&"parameters", &parameters)]);
        let dispatch = updated.fold(dispatch, |dispatch, (name, buffer)| {
            self.bind_updatable(dispatch, name, buffer, width, models * size)
        });
        let step = Step::Optimize(optimizer, 999 * width);
        self.checked(step, self.for_each_parameter(dispatch, models, size))
    }

    /// Moves each model's `size` values in `average` towards `latest`, by the share 1 − `decay`. With
    /// `clocks`, the decay after t steps is at most (1 + t) / (10 + t), so that the first weights soon
    /// count for nothing.
    pub(crate) fn average(
        &self,
        [models, size]: [usize; 2],
        decay: f32,
        clocks: Option<&Clocks>,
        latest: &Buffer,
        average: &Buffer,
    ) -> Result<Plan> {
        let dispatch = (Dispatch::new("moving average", "ops/average.wgsl"))
            .flag("warms_up", clocks.is_some())
            .number("decay", decay)
            .reads("latest", latest, models * size)
            .writes("average", average, models * size);
        let dispatch = clocks.iter().fold(dispatch, |dispatch, it| it.bind(dispatch, models));
        let step = Step::Average { size: 999 * width_for(&[size]), warms_up: clocks.is_some() };
        self.checked(step, self.for_each_parameter(dispatch, models, size))
    }

    /// With each run of neighbours as an image, layers of any size share a shader.
    fn for_each_parameter(&self, dispatch: Dispatch, models: usize, size: usize) -> Result<Plan> {
        let width = width_for(&[size]);
        self.for_each(dispatch, Batch::new(models, size / width), width, width)
    }
}
