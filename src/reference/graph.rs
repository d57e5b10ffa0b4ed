//! A graph's values, node by node, with nothing fused.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{add_to, dropout_factors, random};
use crate::graph::{Graph, Node, Op, Port, Scope, Value};
use crate::kernel::{Clock, Purpose};

/// A pass trains where there is a clock, and the row of its first image. Dropout is then on.
pub type Dropping = Option<(Clock, usize)>;

/// A graph on a batch, whose images lie one after another. A value is computed when an output first
/// needs it.
pub struct Evaluation<'a> {
    graph: &'a Graph,
    dropping: Dropping,
    images: usize,
    values: BTreeMap<Value, Cow<'a, [f64]>>,
}

impl<'a> Evaluation<'a> {
    /// With no input given yet.
    pub fn new(graph: &'a Graph, dropping: Dropping) -> Self {
        Self { graph, dropping, images: 1, values: BTreeMap::new() }
    }

    /// Sets an input.
    pub fn give(&mut self, port: Port, values: impl Into<Cow<'a, [f64]>>) {
        let is_wanted = |node: &Node| matches!(node.op, Op::Input(own, _) if own == port);
        let Some((value, node)) = self.graph.nodes().find(|(_, node)| is_wanted(node)) else {
            return;
        };
        let values = values.into();
        if node.result.scope == Scope::Image {
            self.images = values.len() / node.result.size();
        }
        self.values.insert(value, values);
    }

    /// An output. The parameters' gradients are summed over the batch.
    ///
    /// # Panics
    ///
    /// If the graph has no such output, or an input that it needs wasn't given.
    pub fn output(&mut self, port: Port) -> &[f64] {
        let wanted = self.graph.outputs()[&port];
        for value in self.graph.needed_for(wanted, |it| self.values.contains_key(&it)) {
            self.values.insert(value, self.compute(&self.graph[value]).into());
        }
        &self.values[&wanted]
    }

    fn compute(&self, node: &Node) -> Vec<f64> {
        let each_image = (0..self.images).map(|image| self.compute_for(node, Some(image)));
        match (&node.op, node.result.scope) {
            (Op::WeightGradient(_), _) => {
                let mut total = vec![0.0; node.result.size()];
                each_image.for_each(|share| add_to(&mut total, &share));
                total
            }
            (Op::Channelwise(..), _) | (_, Scope::Model | Scope::Graph) => {
                self.compute_for(node, None)
            }
            (_, Scope::Image) => each_image.flatten().collect(),
        }
    }

    /// A node on one image, or else on its inputs as a whole.
    fn compute_for(&self, node: &Node, image: Option<usize>) -> Vec<f64> {
        let part = |input: &Value| {
            let own = &self.graph[*input].result;
            match image.filter(|_| own.scope == Scope::Image) {
                Some(image) => &self.values[input][image * own.size()..][..own.size()],
                None => &self.values[input][..],
            }
        };
        let size = node.result.size();
        let dropout = self.dropping.zip(image).map(|((clock, first), image)| {
            move |rate, layer| -> Vec<f64> {
                let draws = random(clock, Purpose::Dropout(layer), first + image);
                dropout_factors(rate, draws).take(size).collect()
            }
        });
        let inputs: Vec<_> = node.inputs.iter().map(part).collect();
        node.op.compute(&inputs, size, dropout.as_ref().map(|it| it as _))
    }
}
