//! A graph's values, node by node, with nothing fused.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{dropout_factors, layers, moves, random, widen};
use crate::graph::{Expr, Function, Graph, Node, Op, Port, Value};
use crate::kernel::{Clock, Purpose};

/// Dropout is on where there is a clock, and the image's row in its pass.
pub type Dropping = Option<(Clock, usize)>;

/// A graph on one image. A value is computed when an output first needs it.
pub struct Evaluation<'a> {
    graph: &'a Graph,
    dropping: Dropping,
    values: BTreeMap<Value, Cow<'a, [f64]>>,
}

impl<'a> Evaluation<'a> {
    /// With no input given yet.
    pub fn new(graph: &'a Graph, dropping: Dropping) -> Self {
        Self { graph, dropping, values: BTreeMap::new() }
    }

    /// Sets an input.
    pub fn give(&mut self, port: Port, values: impl Into<Cow<'a, [f64]>>) {
        let input = self
            .graph
            .nodes()
            .find(|(_, node)| matches!(node.op, Op::Input(own, _) if own == port));
        self.values.extend(input.map(|(value, _)| (value, values.into())));
    }

    /// An output. A parameters' gradient is this image's share of it.
    ///
    /// # Panics
    ///
    /// If the graph has no such output, or an input that it needs wasn't given.
    pub fn output(&mut self, port: Port) -> &[f64] {
        let wanted = self.graph.outputs()[&port];
        let mut missing = BTreeMap::new();
        let mut pending = vec![wanted];
        while let Some(value) = pending.pop() {
            if !self.values.contains_key(&value)
                && missing.insert(value, &self.graph[value]).is_none()
            {
                pending.extend(&self.graph[value].inputs);
            }
        }
        for (value, node) in missing {
            self.values.insert(value, self.compute(node).into());
        }
        &self.values[&wanted]
    }

    fn compute(&self, node: &Node) -> Vec<f64> {
        let inputs: Vec<&[f64]> = node.inputs.iter().map(|input| &*self.values[input]).collect();
        match &node.op {
            Op::Input(port, _) => panic!("{port:?} wasn't given"),
            Op::Constant(values) => widen(values),
            Op::Convolve(it) => layers::convolve(it, inputs[0], inputs[1]),
            Op::InputGradient(it) => layers::input_gradient(it, inputs[0], inputs[1]),
            Op::WeightGradient(it) => layers::weight_gradient(it, inputs[0], inputs[1]),
            Op::MaxPool(it) => layers::max_pool(it, inputs[0]).0,
            Op::Argmax(it) => {
                layers::max_pool(it, inputs[0]).1.into_iter().map(|tap| tap as f64).collect()
            }
            Op::Unpool(it) => layers::max_pool_gradient(
                it,
                inputs[0],
                &Vec::from_iter(inputs[1].iter().map(|&tap| tap as usize)),
            ),
            Op::AveragePool(it) => layers::average_pool(it, inputs[0]),
            Op::AverageUnpool(it) => layers::average_pool_gradient(it, inputs[0]),
            Op::Map(expr) => self.map(expr, &inputs, node.result.size()),
            Op::Gather(it) => moves::gather(it, inputs[0]),
            Op::ScatterAdd(it) => moves::scatter_add(it, inputs[0]),
        }
    }

    fn map(&self, expr: &Expr, inputs: &[&[f64]], size: usize) -> Vec<f64> {
        let (function, arguments) = match expr {
            Expr::Input(index) => return inputs[*index].repeat(size / inputs[*index].len()),
            Expr::Number(number) => return vec![f64::from(*number); size],
            Expr::Apply(function, arguments) => (*function, arguments),
        };
        let mut arguments: Vec<_> = arguments.iter().map(|it| self.map(it, inputs, size)).collect();
        if let Function::Dropout { rate, layer } = function {
            let drawn = |(clock, row)| {
                dropout_factors(rate, random(clock, Purpose::Dropout(layer), row))
                    .take(size)
                    .collect()
            };
            arguments.push(self.dropping.map_or(vec![1.0; size], drawn));
        }
        (0..size).map(|element| apply(function, |place| arguments[place][element])).collect()
    }
}

/// Dropout takes its factor as a second argument.
fn apply(function: Function, argument: impl Fn(usize) -> f64) -> f64 {
    let x = argument(0);
    match function {
        Function::Add => x + argument(1),
        Function::Multiply | Function::Dropout { .. } => x * argument(1),
        Function::IfPositive => argument(if x <= 0.0 { 2 } else { 1 }),
        Function::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Function::Tanh => x.tanh(),
        Function::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
    }
}
