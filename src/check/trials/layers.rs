//! The trials of a layer's kernels. Each is a small graph, which is fused and lowered as a network's is.

use std::collections::BTreeMap;

use rand::RngExt;

use crate::check::rig::{At, Rig, Tensor};
use crate::gpu::Plan;
use crate::graph::{
    BatchNorm, Channelwise, Convolution, Expr, Function, Graph, MatMul, Number, Op, Phase, Pooling,
    Port, Scope, Strided, Type, Value, rewrite,
};
use crate::kernel::{Batch, Clock, Kernels};
use crate::lower::{Lowering, Request};
use crate::reference::Evaluation;
use crate::{Result, Shape};

const RATE: f32 = 0.3;
const DROPOUT: Function = Function::Dropout { rate: RATE, layer: 3 };

/// What a trial fuses into its kernel: these layers after it, or their gradients.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fusion {
    /// The sum with another value.
    pub add: bool,
    pub pool: bool,
    pub relu: bool,
    pub dropout: bool,
}

/// A graph whose inputs get made-up values.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    graph: Graph,
    /// For each input, the bound of its whole numbers, or how far its floats reach either side of zero.
    ranges: Vec<f32>,
    /// Whether ties and signs decide its outputs, which then needs sums that don't round.
    is_exact: bool,
}

impl Layer {
    /// An operation, and then the layers of `fusion`. It gives their result, mask and argmax.
    pub fn forward(op: Op, fusion: Fusion) -> Self {
        let mut layer = Self {
            is_exact: fusion.pool || fusion.relu || matches!(op, Op::MaxPool(_)),
            ..Self::default()
        };
        let value = layer.push(op);
        layer.then_forward(value, fusion)
    }

    /// A gradient's operation, and then the backward pass of the layers of `fusion`, which made a value
    /// of this shape.
    pub fn backward(op: Op, shape: Shape, fusion: Fusion) -> Self {
        let mut layer = Self::default();
        let value = layer.push(op);
        layer.then_backward(value, shape, fusion)
    }

    /// An expression of one input, whose values reach plus or minus `reach`, and of any `constants`.
    pub fn map(
        expr: &Expr,
        constants: &[Vec<f32>],
        shape: Shape,
        reach: f32,
        fusion: Fusion,
    ) -> Self {
        let mut layer = Self::default();
        let inputs = layer.map_inputs(constants, shape, reach);
        let value = layer.graph.push("map", Op::Map(expr.clone()), &inputs);
        layer.then_forward(value, fusion)
    }

    /// The gradient of the input of [`Layer::map`].
    pub fn map_gradient(
        expr: &Expr,
        constants: &[Vec<f32>],
        shape: Shape,
        reach: f32,
        fusion: Fusion,
    ) -> Self {
        let mut layer = Self::default();
        let mut inputs = layer.map_inputs(constants, shape, reach);
        let slope = expr.gradient(0, Expr::Input(inputs.len())).unwrap_or(Expr::Number(0.0));
        inputs.push(layer.image(shape));
        let value = layer.graph.push("map", Op::Map(slope), &inputs);
        layer.then_backward(value, shape, fusion)
    }

    /// A product of two values that it reads through strides, and then the layers of `fusion`.
    pub fn through_strides(product: MatMul, strides: [Strided; 2], fusion: Fusion) -> Self {
        let mut layer = Self::default();
        let operands = strides.map(|strided| layer.push(Op::Pick(strided)));
        let value = layer.graph.push("layer", Op::MatMul(product), &operands);
        layer.then_forward(value, fusion)
    }

    /// The gradient of a convolution's weights, or else of its input, from that of a 2×2 pool after it.
    pub fn behind_a_pool(geometry: Convolution, of_weights: bool) -> Self {
        let mut layer = Self::default();
        let pooled = Pooling::halving(geometry.output()).output();
        let after = layer.image(pooled);
        let unpooled =
            layer.through(after, pooled, Fusion { pool: true, relu: true, ..Fusion::default() });
        if of_weights {
            let input = layer.image(geometry.input);
            let gradient =
                layer.graph.push("layer", Op::WeightGradient(geometry), &[input, unpooled]);
            return layer.then_forward(gradient, Fusion::default());
        }
        let parameters = layer.input(Type::of_model(geometry.parameter_count()), 1.0);
        let gradient =
            layer.graph.push("layer", Op::InputGradient(geometry), &[unpooled, parameters]);
        layer.then_backward(gradient, geometry.input, Fusion { relu: true, ..Fusion::default() })
    }

    /// A batch norm in training or outside it, and then the layers of `fusion`.
    pub fn batch_norm(shape: Shape, in_training: bool, fusion: Fusion) -> Self {
        let mut layer = Self::default();
        let (norm, inputs) = layer.batch_norm_inputs(shape, in_training);
        let value = layer.channelwise(Channelwise::BatchNorm(norm), &inputs);
        layer.then_forward(value, fusion)
    }

    /// Its gradients, and then the backward pass of the layers of `fusion`.
    pub fn batch_norm_gradients(shape: Shape, in_training: bool, fusion: Fusion) -> Self {
        let mut layer = Self::default();
        let (norm, [x, affine, statistics]) = layer.batch_norm_inputs(shape, in_training);
        let after = layer.image(shape);
        let sums = layer.channelwise(Channelwise::AffineGradient(norm), &[x, after, statistics]);
        layer.output(sums);
        let inputs = [x, after, affine, statistics, sums];
        let inputs = if in_training { &inputs[..] } else { &inputs[1..4] };
        let gradient = layer.channelwise(Channelwise::InputGradient(norm), inputs);
        layer.then_backward(gradient, shape, fusion)
    }

    /// An image times a parameter for each channel, and that parameter's gradient.
    pub fn scale_of_channels(shape: Shape) -> Self {
        let mut layer = Self::default();
        let x = layer.image(shape);
        let scale = layer.input(Type::of_model(shape.channels), 1.0);
        let scale = layer.graph.push("layer", Op::Broadcast(shape.size()), &[scale]);
        let product = layer.graph.push("layer", Op::Map(Expr::X * Expr::Input(1)), &[x, scale]);
        let sum = layer.channelwise(Channelwise::Sum, &[product]);
        layer.output(sum);
        layer.then_forward(product, Fusion::default())
    }

    fn batch_norm_inputs(&mut self, shape: Shape, in_training: bool) -> (BatchNorm, [Value; 3]) {
        // A made-up running variance is as low as −1, which epsilon must make up for.
        let epsilon = if in_training { 1e-5 } else { 1.5 };
        let norm = BatchNorm { epsilon, momentum: 0.1, in_training };
        let x = self.image(shape);
        let affine = self.input(Type::of_model(2 * shape.channels), 1.0);
        if !in_training {
            return (norm, [x, affine, self.input(Type::of_model(2 * shape.channels), 1.0)]);
        }
        let statistics = self.channelwise(Channelwise::Moments(norm), &[x]);
        self.output(statistics);
        (norm, [x, affine, statistics])
    }

    fn channelwise(&mut self, operation: Channelwise, inputs: &[Value]) -> Value {
        let channels = self.graph[inputs[0]].result.shape().channels;
        self.graph.push("layer", Op::Channelwise(operation, channels), inputs)
    }

    fn input(&mut self, result: Type, range: f32) -> Value {
        self.ranges.push(range);
        self.graph.input(Port::Operand(self.ranges.len() - 1), result)
    }

    fn image(&mut self, shape: Shape) -> Value {
        self.input(Type::of_image(shape), 1.0)
    }

    fn wholes(&mut self, shape: Shape, bound: usize) -> Value {
        self.input(Type { number: Number::below(bound), ..Type::of_image(shape) }, bound as f32)
    }

    fn map_inputs(&mut self, constants: &[Vec<f32>], shape: Shape, reach: f32) -> Vec<Value> {
        let input = self.input(Type::of_image(shape), reach);
        let constants =
            constants.iter().map(|it| self.graph.push("", Op::Constant(it[..].into()), &[]));
        std::iter::once(input).chain(constants).collect()
    }

    /// Adds an operation on new inputs.
    fn push(&mut self, op: Op) -> Value {
        let parameters = |it: &Convolution| Type::of_model(it.parameter_count());
        let inputs = match &op {
            Op::Convolve(it) => vec![self.image(it.input), self.input(parameters(it), 1.0)],
            Op::InputGradient(it) => vec![self.image(it.output()), self.input(parameters(it), 1.0)],
            Op::WeightGradient(it) => vec![self.image(it.input), self.image(it.output())],
            Op::MaxPool(it) | Op::Argmax(it) => vec![self.image(it.input)],
            Op::Unpool(it) => {
                vec![self.image(it.output()), self.wholes(it.output(), it.window.taps())]
            }
            Op::AveragePool(it) => vec![self.image(it.pooling.input)],
            Op::AverageUnpool(it) => vec![self.image(it.pooling.output())],
            Op::MatMul(it) => [0, 1].map(|at| self.image(Shape::flat(it.operand_size(at)))).into(),
            Op::Reduce(reduction, rows) => {
                (0..reduction.inputs()).map(|_| self.image(Shape::flat(rows.size()))).collect()
            }
            Op::Pick(it) => vec![self.image(Shape::flat(it.source))],
            Op::Place(it) => vec![self.image(Shape::flat(it.size()))],
            Op::Gather(it) => vec![self.image(Shape::flat(it.inputs()))],
            Op::ScatterAdd(it) => vec![self.image(Shape::flat(it.outputs()))],
            other => unreachable!("{other:?} has a trial of its own"),
        };
        self.graph.push("layer", op, &inputs)
    }

    fn output(&mut self, value: Value) {
        self.graph.set_output(Port::Result(self.graph.outputs().len()), value);
    }

    fn plus_another(&mut self, value: Value) -> Value {
        let other = self.image(self.graph[value].result.shape());
        self.graph.push("add", Op::Map(Expr::sum()), &[value, other])
    }

    fn then_forward(mut self, mut value: Value, fusion: Fusion) -> Self {
        if fusion.pool {
            value = self.graph.push(
                "pool",
                Op::MaxPool(Pooling::halving(self.graph[value].result.shape())),
                &[value],
            );
        }
        if let Op::MaxPool(pooling) = self.graph[value].op {
            let argmax =
                self.graph.push("pool", Op::Argmax(pooling), &[self.graph[value].inputs[0]]);
            self.output(argmax);
        }
        if fusion.add {
            value = self.plus_another(value);
        }
        if fusion.relu {
            let mask = self.graph.push("relu", Op::Map(Expr::mask()), &[value]);
            self.graph[mask].result.number = Number::Bits(1);
            self.output(mask);
            value = self.graph.push("relu", Op::Map(Expr::relu()), &[value]);
        }
        if fusion.dropout {
            value = self.graph.push("dropout", Op::Map(DROPOUT.of([Expr::X])), &[value]);
        }
        self.output(value);
        self
    }

    fn then_backward(mut self, gradient: Value, shape: Shape, fusion: Fusion) -> Self {
        let gradient = self.through(gradient, shape, fusion);
        self.output(gradient);
        self
    }

    fn through(&mut self, mut gradient: Value, shape: Shape, fusion: Fusion) -> Value {
        if fusion.add {
            gradient = self.plus_another(gradient);
        }
        if fusion.dropout {
            // After a ReLU, the test of the sign does the dropping.
            let function = if fusion.relu { Function::Upscale { rate: RATE } } else { DROPOUT };
            gradient = self.graph.push("dropout", Op::Map(function.of([Expr::X])), &[gradient]);
        }
        if fusion.relu {
            // A pass tests either a mask or the stored output, so the trials take both.
            let sign = if fusion.pool || fusion.dropout {
                self.wholes(shape, 2)
            } else {
                self.image(shape)
            };
            gradient = self.graph.push("relu", Op::Map(Expr::relu_gradient()), &[sign, gradient]);
        }
        if fusion.pool {
            let pooling =
                Pooling::halving(Shape::new(shape.channels, 2 * shape.height, 2 * shape.width));
            let argmax = self.wholes(shape, 4);
            gradient = self.graph.push("pool", Op::Unpool(pooling), &[gradient, argmax]);
        }
        gradient
    }

    /// Fills the rig, and returns the plan that should meet its expectations.
    pub fn prepare(&self, kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
        let graph = kernels.with_suitable_masks(self.graph.clone());
        rig.coarse = self.is_exact;
        let (clocks, times) = rig.clocks()?;
        let mut inputs = BTreeMap::new();
        for (_, node) in graph.nodes() {
            if let Op::Input(port @ Port::Operand(index), _) = &node.op {
                inputs.insert(*port, fill(rig, &node.result, self.ranges[*index])?);
            }
        }

        let mut ports: BTreeMap<_, _> =
            inputs.iter().map(|(&port, tensor)| (port, tensor.buffer.clone())).collect();
        let expected = rig.timing_the_reference(|rig| self.expected(rig, &inputs, &times));
        for (&port, &value) in graph.outputs() {
            let result = &graph[value].result;
            let output = rig.blank(result.number, layout(rig, result), result.size())?;
            rig.expect(&output, |at| expected[&(port, at.model, at.image)].clone());
            ports.insert(port, output.buffer);
        }

        let lowering = Lowering::new(&rig.gpu, rewrite::fuse(graph).into(), rig.batch)?;
        let batch = rig.batch;
        lowering.plan(&Request {
            kernels,
            phase: Phase::Forward,
            ports: &ports,
            batch,
            fresh: batch,
            clocks: Some(&clocks),
        })
    }

    /// Each output for each model and image. One that is summed over the images stands at the first.
    fn expected(
        &self,
        rig: &Rig,
        inputs: &BTreeMap<Port, Tensor>,
        clocks: &[Clock],
    ) -> BTreeMap<(Port, usize, usize), Vec<f64>> {
        let mut expected = BTreeMap::new();
        for first in rig.places().filter(|at| at.image == 0) {
            let model = first.model;
            let dropping = Some((clocks[model], rig.batch.first()));
            let mut evaluation = Evaluation::new(&self.graph, dropping);
            for (&port, tensor) in inputs {
                evaluation.give(port, tensor.of_model(model));
            }
            for (&port, &value) in self.graph.outputs() {
                let rows = evaluation.output(port).chunks(self.graph[value].result.size());
                expected.extend(
                    rows.enumerate().map(|(image, it)| ((port, model, image), it.to_vec())),
                );
            }
        }
        expected
    }
}

fn layout(rig: &Rig, result: &Type) -> Batch {
    if result.scope == Scope::Model { rig.per_model() } else { rig.batch }
}

fn fill(rig: &mut Rig, result: &Type, range: f32) -> Result<Tensor> {
    let size = result.size();
    if result.number != Number::F32 {
        return rig.filled(result.number, rig.batch, size, |random, _| {
            random.random_range(0..range as u32).into()
        });
    }
    let random = rig.floats(layout(rig, result), size, [-range, range])?;
    if result.scope == Scope::Model || !rig.coarse {
        return Ok(random);
    }
    // The second image is flat like MNIST's background, and so full of ties.
    rig.computed(size, |at: At, element| if at.image == 1 { 0.5 } else { random.at(at)[element] })
}
