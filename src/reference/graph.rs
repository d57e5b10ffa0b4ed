//! A graph's values, node by node, with nothing fused.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{dropout_factors, random};
use crate::graph::{Graph, Node, Op, Port, Value};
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
        let size = node.result.size();
        let dropout = self.dropping.map(|(clock, row)| {
            move |rate, layer| -> Vec<f64> {
                let draws = random(clock, Purpose::Dropout(layer), row);
                dropout_factors(rate, draws).take(size).collect()
            }
        });
        node.op.compute(&inputs, size, dropout.as_ref().map(|it| it as _))
    }
}
