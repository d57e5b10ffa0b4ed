//! The backward pass as more graph, from one rule for each operation.

use std::collections::BTreeMap;

use super::{
    BatchNorm, Channelwise, Expr, Function, Graph, Node, Op, Phase, Port, Reduction, Rows, Scope,
    Strided, Value,
};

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
                    // It needs a buffer of its own, even where it is the logits' gradient itself.
                    let copy =
                        (after == start).then(|| self.backward(&node, Op::Map(Expr::X), &[after]));
                    self.set_output(Port::ImageGradient, copy.unwrap_or(after))
                }
                Op::Input(Port::Block(block), _) if wanted.parameters => {
                    self.set_output(Port::BlockGradient(block), after)
                }
                _ => {}
            }
            // Parameters come first, so that a layer's output gradient is done with sooner.
            for (place, &input) in node.inputs.iter().enumerate().rev() {
                let Some(share) = self.gradient(value, place, after) else { continue };
                let total = match gradients.get(&input) {
                    Some(&earlier) => self.backward(&node, Op::Map(Expr::sum()), &[earlier, share]),
                    None => share,
                };
                gradients.insert(input, total);
            }
        }
        self.pruned()
    }

    /// What a node adds to the gradient of its input at `place`, where `after` is the gradient of
    /// its `result`.
    fn gradient(&mut self, result: Value, place: usize, after: Value) -> Option<Value> {
        let node = &self[result].clone();
        let x = node.inputs[0];
        let (op, inputs) = match (&node.op, place) {
            _ if self[node.inputs[place]].result.scope == Scope::Graph => return None,
            (&Op::Convolve(it), 0) => (Op::InputGradient(it), vec![after, node.inputs[1]]),
            (&Op::Convolve(it), _) => (Op::WeightGradient(it), vec![x, after]),
            (&Op::MaxPool(it), _) => {
                (Op::Unpool(it), vec![after, self.push(&node.layer, Op::Argmax(it), &[x])])
            }
            (&Op::AveragePool(it), _) => (Op::AverageUnpool(it), vec![after]),
            (Op::MatMul(it), _) => {
                let (product, operands) = it.gradient(place, after, node.inputs[1 - place]);
                (Op::MatMul(product), operands.into())
            }
            (Op::Reduce(reduction, rows), _) => {
                return Some(self.reduction_gradient(*reduction, rows, result, after));
            }
            (&Op::Channelwise(Channelwise::BatchNorm(norm), channels), _) => {
                self.batch_norm_gradient(node, norm, channels, place, after)?
            }
            (Op::Broadcast(_), _) => {
                (Op::Channelwise(Channelwise::Sum, self[x].result.size()), vec![after])
            }
            (Op::Pick(it), _) => return Some(self.pick_gradient(node, it, after)),
            (Op::Place(it), _) => return Some(self.backward_pick(node, it.clone(), after)),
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

    /// The statistics get none. In training, what passes through them is part of the input's.
    fn batch_norm_gradient(
        &self,
        node: &Node,
        norm: BatchNorm,
        channels: usize,
        place: usize,
        after: Value,
    ) -> Option<(Op, Vec<Value>)> {
        let [x, affine, statistics] = node.inputs[..] else { return None };
        let of_affine = Op::Channelwise(Channelwise::AffineGradient(norm), channels);
        let of_input = Op::Channelwise(Channelwise::InputGradient(norm), channels);
        match place {
            0 if norm.in_training => {
                // It was added just before, since parameters come first.
                let (sums, _) = self.nodes().rfind(|(_, it)| it.op == of_affine)?;
                Some((of_input, vec![x, after, affine, statistics, sums]))
            }
            0 => Some((of_input, vec![after, affine, statistics])),
            1 => Some((of_affine, vec![x, after, statistics])),
            _ => None,
        }
    }

    fn reduction_gradient(
        &mut self,
        reduction: Reduction,
        rows: &Rows,
        result: Value,
        after: Value,
    ) -> Value {
        let node = &self[result].clone();
        let x = node.inputs[0];
        let reduce = |reduction| Op::Reduce(reduction, rows.clone());
        let spread = |graph: &mut Self, value| graph.backward_pick(node, rows.spreading(), value);
        let excess = Expr::X - Expr::Input(1);
        let (op, inputs) = match reduction {
            Reduction::Sum => return spread(self, after),
            // Elements that tie share the gradient, as in PyTorch's `amax`.
            Reduction::Max => {
                let is_max = Expr::Number(1.0) - (excess * -1.0).is_positive();
                let max = spread(self, result);
                let winners = self.backward(node, Op::Map(is_max), &[x, max]);
                let count = self.backward(node, reduce(Reduction::Sum), &[winners]);
                let share = Expr::X * Expr::Input(1) / Expr::Input(2);
                (Op::Map(share), vec![winners, spread(self, after), spread(self, count)])
            }
            Reduction::LogSumExp => {
                let share = Function::Exp.of([excess]) * Expr::Input(2);
                (Op::Map(share), vec![x, spread(self, result), spread(self, after)])
            }
            Reduction::Softmax => (reduce(Reduction::SoftmaxGradient), vec![result, after]),
            Reduction::LogSoftmax => (reduce(Reduction::LogSoftmaxGradient), vec![result, after]),
            Reduction::Standardize { epsilon } => {
                (reduce(Reduction::StandardizeGradient { epsilon }), vec![x, after])
            }
            other => unreachable!("no layer lowers to {other:?}"),
        };
        self.backward(node, op, &inputs)
    }

    /// Sums over the repeats, and puts each sum where its element came from.
    fn pick_gradient(&mut self, node: &Node, strided: &Strided, mut after: Value) -> Value {
        if strided.repeats() {
            let sum = Op::Reduce(Reduction::Sum, Rows::of_repeats(strided));
            after = self.backward(node, sum, &[after]);
        }
        let once = strided.without_repeats();
        match once.inverse() {
            Some(inverse) => self.backward_pick(node, inverse, after),
            None => self.backward(node, Op::Place(once), &[after]),
        }
    }

    /// Two picks in a row become one where they can, since a kernel follows only one as it loads.
    fn backward_pick(&mut self, forward: &Node, strided: Strided, input: Value) -> Value {
        let joint = if let Op::Pick(first) = &self[input].op { first.then(&strided) } else { None };
        match joint {
            Some(joint) => self.backward_pick(forward, joint, self[input].inputs[0]),
            None if strided.is_whole() => input,
            None => self.backward(forward, Op::Pick(strided), &[input]),
        }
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
    let renumbered = |index| Expr::Input(read.partition_point(|&earlier| earlier < index));
    let op = Op::Map(expr.with_inputs(&renumbered));
    (op, read.iter().map(|&index| inputs[index]).collect())
}
