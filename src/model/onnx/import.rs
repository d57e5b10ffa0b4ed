//! Running a graph's nodes in order, from the image to the logits.

use std::collections::{HashMap, HashSet};

use super::builder::Builder;
use super::input::Reading;
use super::limits::size_of_tensor;
use super::node::{Node, name_of};
use super::obstacles::Obstacles;
use super::operators::{self, Operator};
use super::tensor::{Data, Tensor};
use super::{File, printable, proto, quoted};
use crate::Layout;
use crate::container::Parsed;
use crate::graph::{Expr, Port, Run, Strided, Type};

/// An import under way.
pub struct Importer<'a> {
    pub builder: Builder<'a>,
    /// The node that makes each name, with the name's place among its outputs.
    pub makers: HashMap<&'a str, (&'a proto::Node, usize)>,
    tensors: HashMap<&'a str, Tensor>,
    /// Each stored tensor, and whether it has been read. None is kept, so a large model's weights
    /// are never all in `f64`.
    stored: HashMap<&'a str, (&'a proto::Tensor, bool)>,
}

impl<'a> Importer<'a> {
    /// Runs all that `output` depends on.
    pub fn run(file: &'a File, reading: &Reading, output: &'a str) -> Parsed<Self> {
        let mut importer = Self {
            builder: Builder::new(file),
            makers: HashMap::new(),
            tensors: HashMap::new(),
            stored: file.graph.initializer.iter().map(|it| (&*it.name, (it, false))).collect(),
        };
        let image = importer.image(reading)?;
        importer.tensors.insert(&file.input.name, image.clone());

        let declared: HashMap<_, _> =
            file.graph.value_info.iter().map(|it| (&*it.name, it)).collect();
        let mut obstacles = Obstacles::default();
        let mut missing = HashSet::new();
        for (node, place) in needed(&file.graph, output) {
            let name = &*node.output[place];
            let outcome = match node.input.iter().any(|input| missing.contains(&**input)) {
                true => operator(node).map(|_| false),
                false => importer.step(node, place).map(|()| true),
            };
            if outcome.inspect_err(|cause| obstacles.add(node, cause)).unwrap_or(false) {
                continue;
            }
            match declared.get(name).and_then(|it| importer.stand_in(node, it, &image)) {
                Some(tensor) => _ = importer.tensors.insert(name, tensor),
                None => _ = missing.insert(name),
            }
        }
        obstacles.refuse().map(|()| importer)
    }

    fn image(&mut self, Reading { shape, layout, sides }: &Reading) -> Parsed<Tensor> {
        let builder = &mut self.builder;
        let data = Data::Variable(builder.graph.input(Port::Images, Type::of_image(*shape)));
        let order = match layout {
            Layout::ChannelsFirst => [0, 2, 1],
            Layout::ChannelsLast => [0, 1, 2],
        };
        let order =
            Strided::transposing(&[builder.batch(), shape.channels, shape.pixels()], &order);
        let image = Tensor::lying(data, &order, [&[builder.batch()], &sides[..]].concat());
        builder.layer = "bytes".into();
        if builder.file.input.bytes {
            builder.map(&(Expr::X * 255.0), &[&image])
        } else {
            Ok(image)
        }
    }

    pub fn tensor(&mut self, name: &str) -> Parsed<Tensor> {
        if let Some(tensor) = self.tensors.get(name) {
            return Ok(tensor.clone());
        }
        let unknown = || format!("no earlier node or stored tensor is named {}", quoted(name));
        let (stored, read) = self.stored.get_mut(name).ok_or_else(unknown)?;
        let in_tensor = |cause| format!("the tensor {}: {cause}", quoted(name));
        let tensor = self.builder.file.read(stored).map_err(in_tensor)?;
        match std::mem::replace(read, true) {
            true => self.builder.budget.spend(tensor.size())?,
            false => self.builder.budget.earn(tensor.size())?,
        }
        tensor.stored_as(name)
    }

    /// The stored tensors that have been read, in the file's order.
    pub fn read_so_far(&self) -> impl Iterator<Item = &'a proto::Tensor> {
        let all = self.builder.file.graph.initializer.iter();
        all.filter(|tensor| self.stored[&*tensor.name].1)
    }

    /// A node with its inputs, for its output at `place`.
    pub fn node(&mut self, written: &'a proto::Node, place: usize) -> Parsed<Node<'a>> {
        let inputs =
            written.input.iter().map(|it| (!it.is_empty()).then(|| self.tensor(it)).transpose());
        let inputs = inputs.collect::<Parsed<_>>()?;
        self.builder.layer = printable(name_of(written));
        let node = Node::new(written, place, inputs, self.builder.file.opset);
        self.builder.parameters.start(&node);
        Ok(node)
    }

    fn step(&mut self, written: &'a proto::Node, place: usize) -> Parsed<()> {
        let operator = operator(written)?;
        let node = self.node(written, place)?;
        // Old opsets ask for broadcasting, and mark inputs that may be overwritten.
        node.ignore(&["broadcast", "consumed_inputs"]);
        let result = operator(&mut self.builder, &node)?;
        node.finish()?;
        size_of_tensor(&result.dims)?;
        self.builder.image_stride(&result)?;
        let name = &*written.output[place];
        let is_new = !self.stored.contains_key(name) && self.tensors.insert(name, result).is_none();
        require!(is_new, "its output's name is taken");
        self.makers.insert(name, (written, place));
        Ok(())
    }

    /// Something of the shape that the file declares for a refused node's output, if that depends on
    /// the image. The nodes after it can then be tried too.
    fn stand_in(
        &self,
        node: &proto::Node,
        declared: &proto::ValueInfo,
        image: &Tensor,
    ) -> Option<Tensor> {
        let is_variable =
            |input: &String| self.tensors.get(&**input).is_some_and(|it| !it.is_constant());
        let dims = dims_of(declared).filter(|_| node.input.iter().any(is_variable))?;
        let batch = self.builder.batch();
        let size = size_of_tensor(&dims).ok().filter(|_| dims.first() == Some(&batch))?;
        let source = image.strided.source;
        let runs = [
            Run { length: batch, stride: source / batch },
            Run { length: size / batch, stride: 0 },
        ];
        Some(Tensor { strided: Strided::new(source, 0, runs), dims, ..image.clone() })
    }
}

/// Only the batch may be left open.
fn dims_of(declared: &proto::ValueInfo) -> Option<Vec<usize>> {
    let dims = &declared.kind.as_ref()?.tensor.as_ref()?.shape.as_ref()?.dim;
    let side = |(axis, dim): (usize, &proto::Dimension)| dim.value.or((axis == 0).then_some(1));
    dims.iter().enumerate().map(|it| side(it)?.try_into().ok()).collect()
}

fn operator(node: &proto::Node) -> Parsed<Operator> {
    let found = operators::find(&node.op_type).filter(|_| proto::is_standard(&node.domain));
    Ok(found.ok_or("this operator is not supported")?)
}

/// Each output of a node that `output` depends on, in the file's order.
fn needed<'a>(graph: &'a proto::Graph, output: &'a str) -> Vec<(&'a proto::Node, usize)> {
    let mut wanted = HashSet::from([output]);
    let mut steps = Vec::new();
    for node in graph.node.iter().rev() {
        let before = steps.len();
        let outputs = node.output.iter().enumerate().rev();
        let used = outputs.filter(|(_, name)| !name.is_empty() && wanted.contains(name.as_str()));
        steps.extend(used.map(|(place, _)| (node, place)));
        if steps.len() > before {
            wanted.extend(node.input.iter().map(String::as_str));
        }
    }
    steps.reverse();
    steps
}
