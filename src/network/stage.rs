//! Fusion: runs of layers that one kernel computes.

use std::sync::Arc;

use crate::Shape;
use crate::model::{
    Affine, Architecture, Averaging, Convolution, Curve, Operation, Pooling, Rearrangement,
};

/// The kernel at the heart of a stage.
#[derive(Clone)]
pub(super) enum Core {
    /// A convolution or dense layer, with its place among the network's parameters.
    Product(Convolution, usize),
    MaxPool(Pooling),
    AveragePool(Averaging),
    Curve(Curve),
    Scale(Arc<Affine>),
    Rearrange(Arc<Rearrangement>),
    /// One input as it is, or the sum of two.
    Sum,
}

impl Core {
    /// A pool that is too large for one kernel, as two, with the shape between them.
    fn by_axis(&self) -> Option<([Self; 2], Shape)> {
        let (pooling, cores) = match self {
            Self::MaxPool(pooling) => (pooling, pooling.by_axis().map(Self::MaxPool)),
            Self::AveragePool(it) => (&it.pooling, it.by_axis().map(Self::AveragePool)),
            _ => return None,
        };
        pooling.window.check_taps().is_err().then(|| (cores, pooling.by_axis()[0].output()))
    }
}

/// A kernel, and the layers after it that its output rule absorbs.
#[derive(Clone)]
pub(super) struct Stage {
    pub name: String,
    pub core: Core,
    /// The stages that it reads. `None` is the image.
    pub inputs: Vec<Option<usize>>,
    pub pool: bool,
    pub relu: bool,
    /// The dropout layer's index and rate.
    pub dropout: Option<(usize, f32)>,
    pub output: Shape,
    /// The index of the last layer that it computes.
    pub last_layer: usize,
}

impl Stage {
    fn new(name: &str, core: Core, inputs: Vec<Option<usize>>, output: Shape) -> Self {
        Self {
            name: name.into(),
            core,
            inputs,
            pool: false,
            relu: false,
            dropout: None,
            output,
            last_layer: 0,
        }
    }

    /// Whether it puts every value through one rising function, and so changes no answer.
    pub fn keeps_order(&self) -> bool {
        let is_uniform = |values: &[f32]| values.iter().all(|&value| value == values[0]);
        let rises = match &self.core {
            Core::Curve(Curve::LeakyRelu(slope)) => *slope > 0.0,
            Core::Curve(Curve::Sigmoid | Curve::Tanh) => true,
            Core::Scale(it) => is_uniform(&it.scale) && is_uniform(&it.shift) && it.scale[0] > 0.0,
            _ => false,
        };
        rises && !self.relu
    }

    /// Takes `operation` into the rule, if the rule's fixed order gives the same result.
    /// ReLU commutes with the pool and with dropout; they don't with each other.
    fn absorb(&mut self, layer: usize, operation: &Operation) -> bool {
        let may_pool =
            matches!(self.core, Core::Product(..)) && !self.pool && self.dropout.is_none();
        match *operation {
            Operation::Relu => self.relu = true,
            Operation::Dropout(0.0) => {}
            Operation::Dropout(rate) if self.dropout.is_none() => {
                self.dropout = Some((layer, rate))
            }
            Operation::MaxPool(pooling) if may_pool && pooling.halves_exactly() => self.pool = true,
            _ => return false,
        }
        true
    }
}

pub(super) fn fuse(architecture: &Architecture) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut makers: Vec<Option<usize>> = vec![None];
    let mut weighted = 0..;
    for (index, layer) in architecture.layers().iter().enumerate() {
        let source = layer.inputs[0];
        let sole_reader_of = makers[source].filter(|_| architecture.readers(source) == 1);
        let absorber =
            sole_reader_of.filter(|&stage| stages[stage].absorb(index, &layer.operation));
        let maker = absorber.unwrap_or_else(|| {
            let core = match layer.operation.clone() {
                Operation::Convolution(geometry) | Operation::Dense(geometry) => {
                    Core::Product(geometry, weighted.next().unwrap_or_default())
                }
                Operation::MaxPool(pooling) => Core::MaxPool(pooling),
                Operation::AveragePool(averaging) => Core::AveragePool(averaging),
                Operation::Curve(curve) => Core::Curve(curve),
                Operation::Scale(affine) => Core::Scale(affine),
                Operation::Rearrange(moves) => Core::Rearrange(moves),
                Operation::Relu | Operation::Dropout(_) | Operation::Add => Core::Sum,
            };
            let mut inputs = layer.inputs.iter().map(|&tensor| makers[tensor]).collect();
            let core = match core.by_axis() {
                Some(([rows, columns], between)) => {
                    stages.push(Stage::new(&layer.name, rows, inputs, between));
                    inputs = vec![Some(stages.len() - 1)];
                    columns
                }
                None => core,
            };
            let mut stage = Stage::new(&layer.name, core, inputs, layer.output);
            stage.absorb(index, &layer.operation);
            stages.push(stage);
            stages.len() - 1
        });
        stages[maker].output = layer.output;
        stages[maker].last_layer = index;
        makers.push(Some(maker));
    }
    stages
}
