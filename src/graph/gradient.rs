//! The backward pass as more graph, from one rule for each operation.

use std::collections::BTreeMap;

use super::{Expr, Graph, Node, Op, Phase, Port, Scope, Value};

/// The gradients that a graph is to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    /// That of the images, as attacks need.
    pub images: bool,
    /// Those of the parameters, as training needs.
    pub parameters: bool,
}

impl Wanted {
    /// For a forward pass alone.
    pub const NONE: Self = Self { images: false, parameters: false };
    /// For an attack.
    pub const IMAGES: Self = Self { images: true, parameters: false };
    /// For training, with any attack inside it.
    pub const ALL: Self = Self { images: true, parameters: true };
}

impl Graph {
    /// Adds the backward pass, which starts at [`Port::LogitGradient`].
    pub fn with_gradients(mut self, wanted: Wanted) -> Self {
        let forward: Vec<_> = self.nodes().map(|(value, node)| (value, node.clone())).collect();
        let logits = self.outputs[&Port::Logits];
        let start = self.input(Port::LogitGradient, self[logits].result.clone());
        self[start].phase = Phase::Backward;
        let mut gradients = BTreeMap::from([(logits, start)]);
        for (value, node) in forward.into_iter().rev() {
            let Some(&after) = gradients.get(&value) else { continue };
            match node.op {
                Op::Input(Port::Images, _) if wanted.images => {
                    self.set_output(Port::ImageGradient, after)
                }
                Op::Input(Port::Block(block), _) if wanted.parameters => {
                    self.set_output(Port::BlockGradient(block), after)
                }
                _ => {}
            }
            // Parameters come first, so that a layer's output gradient is done with sooner.
            for (place, &input) in node.inputs.iter().enumerate().rev() {
                let Some(share) = self.gradient(&node, place, after) else { continue };
                let total = match gradients.get(&input) {
                    Some(&earlier) => self.backward(&node, Op::Map(Expr::sum()), &[earlier, share]),
                    None => share,
                };
                gradients.insert(input, total);
            }
        }
        self.pruned()
    }

    /// What `node` adds to the gradient of its input at `place`, where `after` is its own gradient.
    fn gradient(&mut self, node: &Node, place: usize, after: Value) -> Option<Value> {
        let x = node.inputs[0];
        let (op, inputs) = match (&node.op, place) {
            _ if self[node.inputs[place]].result.scope == Scope::Graph => return None,
            (&Op::Convolve(it), 0) => (Op::InputGradient(it), vec![after, node.inputs[1]]),
            (&Op::Convolve(it), _) => (Op::WeightGradient(it), vec![x, after]),
            (&Op::MaxPool(it), _) => {
                (Op::Unpool(it), vec![after, self.push(&node.layer, Op::Argmax(it), &[x])])
            }
            (&Op::AveragePool(it), _) => (Op::AverageUnpool(it), vec![after]),
            (Op::Gather(it), _) => (Op::ScatterAdd(it.clone()), vec![after]),
            (Op::Map(expr), _) => {
                let own = Expr::Input(node.inputs.len());
                match expr.gradient(place, own.clone())? {
                    unchanged if unchanged == own => return Some(after),
                    slope => map_of(&slope, &[&node.inputs[..], &[after]].concat()),
                }
            }
            (other, _) => unreachable!("no layer lowers to {other:?}"),
        };
        Some(self.backward(node, op, &inputs))
    }

    fn backward(&mut self, forward: &Node, op: Op, inputs: &[Value]) -> Value {
        let value = self.push(&forward.layer, op, inputs);
        self[value].phase = Phase::Backward;
        value
    }
}

/// A map on those of `inputs` that the expression reads, so that the others needn't be kept.
fn map_of(expr: &Expr, inputs: &[Value]) -> (Op, Vec<Value>) {
    let read: Vec<_> = (0..inputs.len()).filter(|&index| expr.reads(index)).collect();
    let op = Op::Map(expr.renumbered(&|index| read.partition_point(|&earlier| earlier < index)));
    (op, read.iter().map(|&index| inputs[index]).collect())
}
