//! What a trainer keeps for each parameter, and the plan that changes the parameters.

use crate::Result;
use crate::gpu::{Buffer, Plan};
use crate::graph::{Graph, Role};
use crate::kernel::{Clocks, Update};
use crate::model::{Decay, Training};
use crate::network::Network;

/// Each list of buffers is laid out like the network's parameters.
pub(super) struct Optimizing {
    /// What [`Optimizer::state`](crate::model::Optimizer::state) names.
    pub state: Vec<Vec<Buffer>>,
    /// The moving average of the parameters, if there is one.
    pub average: Option<Vec<Buffer>>,
}

impl Optimizing {
    pub fn new(network: &Network, training: &Training) -> Result<Self> {
        let gpu = network.gpu();
        let state = training.optimizer.state().iter().map(|_| network.zeros_like_parameters());
        // A stand-in, on which sweeps size their plans, has no values to copy.
        let copy = |buffer: &Buffer| match gpu.is_stand_in() {
            true => gpu.zeros(buffer.size()),
            false => gpu.upload(&gpu.read::<f32>(buffer)?),
        };
        let average = (training.ema > 0.0).then(|| network.parameters().iter().map(copy).collect());
        Ok(Self { state: state.collect::<Result<_>>()?, average: average.transpose()? })
    }

    /// One step from these gradients, which `graph` gave.
    pub fn plan(
        &self,
        (network, graph): (&Network, &Graph),
        training: &Training,
        gradients: &[Buffer],
        rates: &Buffer,
        clocks: &Clocks,
    ) -> Result<Plan> {
        let kernels = network.kernels();
        let mut plan = Plan::new(network.gpu());
        for (index, block) in graph.blocks().iter().enumerate() {
            let parameters = &network.parameters()[index];
            let size = parameters.size() / network.models();
            if graph.has_gradient(index) {
                let [first, last] = [0, block.parameters.len() - 1].map(|it| &block.parameters[it]);
                let split = network.first_parameter_size(index);
                let start = if network.is_frozen(first) { split } else { 0 };
                let end = if network.is_frozen(last) { split } else { size };
                let decayed = match (training.decay, first.role) {
                    (Decay::All, _) => size,
                    (Decay::Weights, Role::Weight) => split,
                    (Decay::Weights, _) => 0,
                };
                let Training { optimizer, momentum, weight_decay, .. } = *training;
                let update = Update {
                    optimizer,
                    momentum,
                    weight_decay,
                    size,
                    trained: start..end,
                    decayed,
                };
                let state: Vec<_> = self.state.iter().map(|buffers| &buffers[index]).collect();
                let step =
                    kernels.optimize(&update, &gradients[index], rates, clocks, &state, parameters);
                plan.append(step?.named(&block.layer));
            }
            if let Some(average) = &self.average {
                let sizes = [network.models(), size];
                let step =
                    kernels.average(sizes, training.ema, Some(clocks), parameters, &average[index]);
                plan.append(step?.named(&block.layer));
            }
        }
        Ok(plan)
    }
}
