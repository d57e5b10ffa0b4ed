//! A network as a graph of operations on typed values, with its gradients and its rewrites.
//!
//! Nothing here knows a device. A value is described for one image of one model: the axes that count
//! models and images are added when the graph is lowered to a plan.

mod channelwise;
mod check;
pub(crate) mod compute;
mod expr;
mod fragment;
mod gather;
mod geometry;
mod gradient;
mod matmul;
mod op;
mod parameter;
mod reduce;
pub(crate) mod rewrite;
mod strided;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

pub(crate) use channelwise::Formula;
pub use channelwise::{BatchNorm, Channelwise};
pub(crate) use check::MOST_MAP_INPUTS;
pub use expr::{Expr, Function};
pub(crate) use fragment::Fragment;
pub(crate) use gather::Border;
pub use gather::{Axis, Gather};
pub use geometry::{Averaging, Convolution, Pooling, Window};
pub(crate) use geometry::{LARGEST_TENSOR, LONGEST_SIDE};
pub use gradient::Wanted;
pub use matmul::MatMul;
pub use op::{Op, Port};
pub use parameter::{Block, Parameter, Role};
pub(crate) use reduce::Total;
pub use reduce::{Reduction, Rows};
pub use rewrite::Rewrite;
pub use strided::{Run, Strided};
pub(crate) use strided::{Slice, contiguous};
pub(crate) use types::finite;
pub use types::{Number, Scope, Type};

use crate::Result;

/// The result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(usize);

impl Value {
    /// Its node's place in the graph.
    pub fn index(self) -> usize {
        self.0
    }
}

/// When a node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// On the way from the images to the logits.
    Forward,
    /// On the way back from the logits' gradient.
    Backward,
}

/// An operation on earlier values.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The layer that it computes, or computes a gradient for.
    pub layer: String,
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<Value>,
    /// The type of its result.
    pub result: Type,
    /// When it runs.
    pub phase: Phase,
    /// The earlier node whose kernel computes this one too, if it has no kernel of its own.
    pub fused_into: Option<Value>,
    /// Whether it is a move that is never stored, since its readers follow its strides as they load.
    pub is_inlined: bool,
}

impl Node {
    /// Whether it runs in a kernel: its own, or the one that it is fused into.
    pub(crate) fn is_computed(&self) -> bool {
        !matches!(self.op, Op::Input(..) | Op::Constant(_)) && !self.is_inlined
    }
}

/// Nodes in the order that they run, the parameters that they read, and the values that they give.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    nodes: Vec<Node>,
    blocks: Vec<Block>,
    outputs: BTreeMap<Port, Value>,
}

impl Graph {
    /// Each value, with the node that computes it.
    pub fn nodes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (Value, &Node)> + ExactSizeIterator + Clone {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index), node))
    }

    /// Its parameters, in the order of [`Port::Block`].
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The values that it gives.
    pub fn outputs(&self) -> &BTreeMap<Port, Value> {
        &self.outputs
    }

    /// The geometry of each convolution and dense layer.
    pub fn products(&self) -> impl Iterator<Item = Convolution> {
        self.nodes
            .iter()
            .filter_map(|node| if let Op::Convolve(it) = node.op { Some(it) } else { None })
    }

    /// The floating-point operations in its products, for one image.
    pub fn flops(&self) -> u64 {
        let forward = self.nodes.iter().filter(|node| node.phase == Phase::Forward);
        forward.map(|node| node.op.flops()).sum()
    }

    /// For each value, the nodes that read it.
    pub(crate) fn readers(&self) -> Vec<Vec<Value>> {
        let mut readers = vec![Vec::new(); self.nodes.len()];
        for (reader, node) in self.nodes() {
            node.inputs.iter().for_each(|input| readers[input.0].push(reader));
        }
        readers.iter_mut().for_each(Vec::dedup);
        readers
    }

    /// A value and all that it is made of, in order, as far back as those that are known.
    pub(crate) fn needed_for(
        &self,
        value: Value,
        is_known: impl Fn(Value) -> bool,
    ) -> BTreeSet<Value> {
        let mut needed = BTreeSet::new();
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if !is_known(value) && needed.insert(value) {
                pending.extend(&self[value].inputs);
            }
        }
        needed
    }

    /// A product's geometry and the index of its block, if no other node reads that block.
    fn product_with_own_block(&self, value: Value) -> Option<(Convolution, usize)> {
        let Op::Convolve(geometry) = self[value].op else { return None };
        let input = self[value].inputs[1];
        let Op::Input(Port::Block(block), _) = self[input].op else { return None };
        let readers = self.nodes.iter().filter(|node| node.inputs.contains(&input));
        (readers.count() == 1).then_some((geometry, block))
    }

    /// Whether a block has its gradient among the outputs. Running statistics never do.
    pub(crate) fn has_gradient(&self, block: usize) -> bool {
        self.outputs.contains_key(&Port::BlockGradient(block))
    }

    /// Whether it gives the gradient of any parameters.
    pub(crate) fn trains(&self) -> bool {
        (0..self.blocks.len()).any(|block| self.has_gradient(block))
    }

    /// Whether a batch norm takes its statistics from the batch.
    pub(crate) fn mixes_images(&self) -> bool {
        self.outputs.keys().any(|port| matches!(port, Port::Statistics(_)))
    }

    /// The port that gives a value, if any does.
    pub(crate) fn port_of(&self, value: Value) -> Option<Port> {
        self.outputs.iter().find(|(_, given)| **given == value).map(|(port, _)| *port)
    }

    /// The first node of the kernel that computes a value.
    pub(crate) fn kernel_of(&self, value: Value) -> Value {
        self[value].fused_into.unwrap_or(value)
    }

    /// The value in memory that a reader of `value` loads from.
    pub(crate) fn stored_as(&self, value: Value) -> Value {
        if self[value].is_inlined { self[value].inputs[0] } else { value }
    }

    /// Like [`Graph::push`], for an operation that a file asks for.
    pub(crate) fn try_push(&mut self, layer: &str, op: Op, inputs: &[Value]) -> Result<Value> {
        op.check(&Vec::from_iter(inputs.iter().map(|&input| &self[input].result)))?;
        Ok(self.push(layer, op, inputs))
    }

    /// Adds a node to the forward pass.
    pub(crate) fn push(&mut self, layer: &str, op: Op, inputs: &[Value]) -> Value {
        let result = op.result(&Vec::from_iter(inputs.iter().map(|&input| &self[input].result)));
        let layer = layer.to_owned();
        self.nodes.push(Node {
            layer,
            op,
            inputs: inputs.into(),
            result,
            phase: Phase::Forward,
            fused_into: None,
            is_inlined: false,
        });
        Value(self.nodes.len() - 1)
    }

    /// Adds a value that comes from outside.
    pub(crate) fn input(&mut self, port: Port, result: Type) -> Value {
        self.push("", Op::Input(port, result), &[])
    }

    /// Adds a layer's parameters.
    pub(crate) fn block(&mut self, block: Block) -> Value {
        let result = Type::of_model(block.size());
        self.blocks.push(block);
        self.input(Port::Block(self.blocks.len() - 1), result)
    }

    pub(crate) fn set_output(&mut self, port: Port, value: Value) {
        self.outputs.insert(port, value);
    }

    /// Leaves out the gradients of the blocks that are `frozen`, and all that only they need.
    pub(crate) fn without_gradients_of(mut self, frozen: impl Fn(&Block) -> bool) -> Self {
        let blocks = &self.blocks;
        self.outputs
            .retain(|port, _| !matches!(*port, Port::BlockGradient(it) if frozen(&blocks[it])));
        self.pruned()
    }

    /// Makes everything that reads or gives `old` take `new` instead.
    fn replace(&mut self, old: Value, new: Value) {
        let inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        inputs.chain(self.outputs.values_mut()).filter(|it| **it == old).for_each(|it| *it = new);
    }

    /// Drops what no output needs, and puts the rest in order: the forward pass first, and each node
    /// after its inputs. So a rewrite may add nodes at the end, and leave others unread.
    fn pruned(self) -> Self {
        let mut needed = vec![false; self.nodes.len()];
        let mut pending = Vec::from_iter(self.outputs.values().copied());
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut needed[value.0], true) {
                pending.extend(&self[value].inputs);
            }
        }
        let mut order: Vec<_> = self.nodes().map(|it| it.0).filter(|it| needed[it.0]).collect();
        order.sort_by_key(|&value| self[value].phase);

        let mut nodes = Vec::new();
        let mut moved = BTreeMap::new();
        order.into_iter().for_each(|value| _ = self.copy_into(&mut nodes, &mut moved, value));
        let outputs = self.outputs.iter().map(|(&port, value)| (port, moved[value])).collect();
        Self { nodes, outputs, ..self }
    }

    fn copy_into(
        &self,
        nodes: &mut Vec<Node>,
        moved: &mut BTreeMap<Value, Value>,
        value: Value,
    ) -> Value {
        if let Some(&copy) = moved.get(&value) {
            return copy;
        }
        let inputs =
            self[value].inputs.iter().map(|&it| self.copy_into(nodes, moved, it)).collect();
        let copy = Value(nodes.len());
        nodes.push(Node { inputs, fused_into: None, is_inlined: false, ..self[value].clone() });
        moved.insert(value, copy);
        copy
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl IndexMut<Value> for Graph {
    fn index_mut(&mut self, value: Value) -> &mut Node {
        &mut self.nodes[value.0]
    }
}
