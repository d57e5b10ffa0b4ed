//! Telling a file's parameters from its constants, so that a model can be trained under its own names.
//!
//! ONNX doesn't mark them. The weights and biases of products and batch norms are plain to see. Any
//! other stored list of floats counts where a norm takes it, or where it is added, multiplied or joined
//! after the network's first product: before that, it is preprocessing.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::builder::Builder;
use super::node::Node;
use super::printable;
use super::tensor::{Data, Tensor};
use crate::container::Parsed;
use crate::graph::{Block, Expr, Op, Parameter, Role, Run, Strided, Value};

/// The operators whose constants are parameters anywhere, and those whose constants are after a product.
const NORMS: [&str; 5] = [
    "LayerNormalization",
    "RMSNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "PRelu",
];
const JOINS: [&str; 9] =
    ["Add", "Sub", "Mul", "Sum", "Concat", "Gemm", "MatMul", "Einsum", "Attention"];
/// Attention masks hide a score by adding this or less.
const MASKED: f64 = -100.0;
/// A constant that took more operations than this is left as it is.
const MOST_OPERATIONS: usize = 32;
/// gibbon's own files have other uses for these names.
const RESERVED: [&str; 3] = ["__metadata__", "images", "logits"];

/// Where a constant's values came from.
#[derive(Clone)]
pub enum Origin {
    /// From nothing that training changes.
    Fixed,
    /// They are those of a tensor in the file, in its own order.
    Named(Rc<Named>),
    /// From an operation, with a parameter among its inputs.
    Computed(Rc<Computed>),
}

pub struct Named {
    name: String,
    dims: Vec<usize>,
    element: i32,
    /// Whether it is a parameter also where no product or batch norm takes it.
    is_learnt: bool,
}

pub struct Computed {
    op: Op,
    inputs: Vec<Data>,
    operations: usize,
}

impl Origin {
    /// That of an operation's result on constants.
    pub fn of_result(op: Op, inputs: &[Data]) -> Self {
        let count = |input: &Data| match input {
            Data::Constant(_, Self::Computed(it)) => it.operations,
            _ => 0,
        };
        let operations = 1 + inputs.iter().map(count).sum::<usize>();
        let is_kept = operations <= MOST_OPERATIONS && !matches!(op, Op::Convolve(_));
        match is_kept && inputs.iter().any(Data::is_learnt) {
            true => Self::Computed(Computed { op, inputs: inputs.into(), operations }.into()),
            false => Self::Fixed,
        }
    }
}

impl Data {
    /// Whether it is a constant that training would change.
    fn is_learnt(&self) -> bool {
        match self {
            Self::Constant(_, Origin::Named(named)) => named.is_learnt,
            Self::Constant(_, Origin::Computed(_)) => true,
            _ => false,
        }
    }
}

impl Tensor {
    /// A tensor that the file stores under this name.
    pub fn stored_as(&self, name: &str) -> Parsed<Self> {
        let is_mask = name.contains("mask") || self.values()?.iter().any(|&it| it <= MASKED);
        self.under(name, !self.is_whole() && self.size() > 1 && !is_mask)
    }

    /// What an Identity makes of it. Exporters store equal parameters once, and so name the others.
    pub fn copied_as(&self, name: &str) -> Parsed<Self> {
        self.named().map_or(Ok(self.clone()), |named| self.under(name, named.is_learnt))
    }

    fn under(&self, name: &str, is_learnt: bool) -> Parsed<Self> {
        let named =
            Named { name: name.into(), dims: self.dims.clone(), element: self.element, is_learnt };
        let data = Data::Constant(self.values()?, Origin::Named(named.into()));
        Ok(Self { data, strided: Strided::whole(self.size()), ..self.clone() })
    }

    /// The tensor of the file that has its elements, in any order.
    fn named(&self) -> Option<&Named> {
        let Data::Constant(_, Origin::Named(named)) = &self.data else { return None };
        self.strided.inverse().map(|_| &**named)
    }
}

impl Node<'_> {
    /// A constant input that is a layer's parameter. If the file computes it, it goes by the name of
    /// that result.
    pub fn parameter(&self, builder: &Builder, index: usize) -> Parsed<Tensor> {
        let tensor = self.constant(index)?;
        if tensor.named().is_some() {
            return Ok(tensor.clone());
        }
        builder.budget.spend(tensor.size())?;
        tensor.under(&self.written.input[index], false)
    }

    /// Like [`Node::parameter`]. Zeros that the file doesn't store are how exporters write no bias.
    pub fn bias(&self, builder: &Builder, index: usize) -> Parsed<Option<Tensor>> {
        let Some(given) = self.optional(index)? else { return Ok(None) };
        let bias = self.parameter(builder, index)?;
        Ok((given.named().is_some() || bias.values()?.iter().any(|&it| it != 0.0)).then_some(bias))
    }
}

/// The parameters of an import so far.
pub struct Parameters {
    /// The values of each of the graph's blocks.
    pub values: Vec<Vec<f32>>,
    /// The number type of each parameter that is one tensor of the file, by its name.
    pub elements: HashMap<String, i32>,
    /// Each block, by the name of its first parameter.
    blocks: HashMap<String, (usize, Value)>,
    names: HashSet<String>,
    /// The values that depend on a product.
    after_product: HashSet<Value>,
    /// Whether the node at hand takes learnt constants as parameters.
    are_taken: bool,
}

impl Parameters {
    pub fn new() -> Self {
        let (values, elements, blocks, after_product) = Default::default();
        let names = RESERVED.map(String::from).into();
        Self { values, elements, blocks, names, after_product, are_taken: false }
    }

    /// Prepares for a node of the file.
    pub fn start(&mut self, node: &Node) {
        let is_late =
            |it: &Tensor| matches!(it.data, Data::Variable(it) if self.after_product.contains(&it));
        self.are_taken = NORMS.contains(&node.operator)
            || (JOINS.contains(&node.operator) && node.inputs.iter().flatten().any(is_late));
    }

    /// Takes note of a new node of the graph.
    pub fn follow(&mut self, value: Value, op: &Op, inputs: &[Value]) {
        if matches!(op, Op::Convolve(_)) || inputs.iter().any(|it| self.after_product.contains(it))
        {
            self.after_product.insert(value);
        }
    }
}

impl Builder<'_> {
    /// A name for the layer whose first parameter is this.
    pub fn layer_of(&self, first: &Tensor) -> String {
        let name = first.named().map(|it| it.name.strip_suffix(".weight").unwrap_or(&it.name));
        name.map_or(self.layer.clone(), printable)
    }

    /// Adds a block with the values of these tensors, which have its parameters' usual shapes. Layers
    /// that take the very same tensors share one, unless those are running statistics.
    pub fn declare(&mut self, mut block: Block, tensors: &[&Tensor]) -> Parsed<Value> {
        for (parameter, tensor) in block.parameters.iter_mut().zip(tensors) {
            if let Some(Named { name, dims, .. }) = tensor.named() {
                parameter.name.clone_from(name);
                parameter.dims.clone_from(dims);
                parameter.order = tensor.strided.clone();
            }
        }
        let own = &mut self.parameters;
        if let Some(&(index, value)) = own.blocks.get(&block.parameters[0].name)
            && self.graph.blocks()[index].parameters == block.parameters
            && tensors.iter().all(|it| it.named().is_some())
            && !block.is_statistics()
        {
            return Ok(value);
        }
        self.budget.spend(block.size())?;
        let mut values = Vec::new();
        for (parameter, tensor) in block.parameters.iter_mut().zip(tensors) {
            let usual: Vec<_> = tensor.values()?.iter().map(|&value| value as f32).collect();
            require!(usual.iter().all(|it| it.is_finite()), "its weights hold NaN or infinity");
            values.extend(parameter.usual_to_block(&usual));
            if let Some(named) = tensor.named().filter(|it| !own.names.contains(&it.name)) {
                own.elements.insert(named.name.clone(), named.element);
            }
            while !own.names.insert(parameter.name.clone()) {
                parameter.name += &format!("_{}", own.names.len());
            }
        }
        let name = block.parameters[0].name.clone();
        let value = self.graph.block(block);
        own.blocks.insert(name, (own.values.len(), value));
        own.values.push(values);
        Ok(value)
    }

    /// The value for an operation's input at `place`, where an image has `size` elements of it.
    pub fn input_of(&mut self, op: &Op, place: usize, input: &Data, size: usize) -> Parsed<Value> {
        if !(self.parameters.are_taken && input.is_learnt()) {
            return self.value(input);
        }
        let is_added =
            matches!(op, Op::Map(expr) if expr.gradient(place, Expr::X) == Some(Expr::X));
        self.recomputed(input, size, if is_added { Role::Bias } else { Role::Scale })
    }

    /// Nodes that compute a constant from its parameters, and repeat it until it has `size` elements.
    fn recomputed(&mut self, data: &Data, size: usize, role: Role) -> Parsed<Value> {
        match data {
            Data::Constant(values, Origin::Named(named)) if named.is_learnt => {
                let whole =
                    Tensor::lying(data.clone(), &Strided::whole(values.len()), named.dims.clone());
                let parameters = vec![Parameter::new(String::new(), role, named.dims.clone())];
                let block =
                    self.declare(Block { layer: printable(&named.name), parameters }, &[&whole])?;
                self.push(Op::Broadcast(size), &[block])
            }
            Data::Constant(values, Origin::Computed(computed)) => {
                let inputs = computed.inputs.iter().map(|it| self.recomputed(it, it.known(), role));
                let inputs = inputs.collect::<Parsed<Vec<_>>>()?;
                let once = self.push(computed.op.clone(), &inputs)?;
                let length = values.len();
                let runs = [Run { length: size / length, stride: 0 }, Run { length, stride: 1 }];
                let repeating = Strided::new(length, 0, runs);
                if repeating.is_whole() {
                    Ok(once)
                } else {
                    self.push(Op::Pick(repeating), &[once])
                }
            }
            _ => self.value(data),
        }
    }
}
