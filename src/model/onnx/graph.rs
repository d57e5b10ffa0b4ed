//! Running a graph's nodes in order, from the image to the logits.

use std::collections::{HashMap, HashSet};

use super::drafts::Drafts;
use super::input::Reading;
use super::limits::{Budget, size_of_tensor};
use super::node::{Node, title};
use super::value::{Flow, Value, index_among};
use super::{File, Layout, moves, proto, quoted};
use crate::Shape;
use crate::container::Parsed;
use crate::model::Model;

pub const UNSUPPORTED: &str = "this operator is not supported";

/// An import under way.
pub struct Graph<'a> {
    pub file: &'a File,
    /// The images that the graph takes at once.
    pub batch: usize,
    pub drafts: Drafts,
    pub budget: Budget,
    values: HashMap<&'a str, Value>,
    /// Each stored tensor, and whether it has been read. None is kept, so a large model's weights
    /// are never all in `f64`.
    stored: HashMap<&'a str, (&'a proto::Tensor, bool)>,
}

pub fn lower(file: &File, reading: &Reading) -> Parsed<Model> {
    let mut graph = Graph {
        file,
        batch: file.input.batch,
        drafts: Drafts::new(reading.shape),
        budget: Budget::default(),
        values: HashMap::new(),
        stored: file.graph.initializer.iter().map(|it| (&*it.name, (it, false))).collect(),
    };
    let image = graph.image(reading)?;
    graph.values.insert(&file.input.name, Value::Flow(image));
    let output = &file.graph.output[0].name;
    for (node, extra_output) in needed(&file.graph, output) {
        graph.run(node, extra_output).map_err(|cause| format!("{}: {cause}", title(node)))?;
    }
    let Value::Flow(logits) = graph.value(output)? else {
        return Err(format!("the output {} doesn't depend on the image", quoted(output)).into());
    };
    let classes = graph.size(&logits);
    require!(
        logits.dims[usize::from(graph.batch > 1)..].contains(&classes),
        "the output {} is {:?}, but a classifier gives one row of scores for each image",
        quoted(output),
        logits.dims
    );
    let last = graph.arranged(&logits, Shape::flat(classes))?;
    graph.drafts.into_model(last, &graph.budget)
}

/// The nodes that `output` depends on, each with any output after its first that is used.
fn needed<'a>(graph: &'a proto::Graph, output: &'a str) -> Vec<(&'a proto::Node, Option<&'a str>)> {
    let (mut wanted, mut nodes) = (HashSet::from([output]), Vec::new());
    for node in graph.node.iter().rev() {
        let used = |name: &&String| !name.is_empty() && wanted.contains(name.as_str());
        if node.output.iter().any(|name| used(&name)) {
            nodes.push((node, node.output[1..].iter().find(used).map(String::as_str)));
            wanted.extend(node.input.iter().map(String::as_str));
        }
    }
    nodes.reverse();
    nodes
}

impl<'a> Graph<'a> {
    fn image(&mut self, Reading { shape, layout, sides }: &Reading) -> Parsed<Flow> {
        let mut image = Flow::plain(0, vec![self.batch, shape.channels, shape.pixels()]);
        if *layout == Layout::ChannelsLast {
            image = self.transposed(&image, &[0, 2, 1])?;
        }
        Ok(Flow { dims: [&[self.batch], &sides[..]].concat(), ..image })
    }

    fn value(&mut self, name: &str) -> Parsed<Value> {
        if let Some(value) = self.values.get(name) {
            return Ok(value.clone());
        }
        let unknown = || format!("no earlier node or stored tensor is named {}", quoted(name));
        let (tensor, read) = self.stored.get_mut(name).ok_or_else(unknown)?;
        let in_tensor = |cause| format!("the tensor {}: {cause}", quoted(name));
        let constant = self.file.read(tensor).map_err(in_tensor)?;
        match std::mem::replace(read, true) {
            true => self.budget.spend(constant.values.len())?,
            false => self.budget.earn(constant.values.len())?,
        }
        Ok(Value::Constant(constant))
    }

    fn run(&mut self, written: &'a proto::Node, extra_output: Option<&str>) -> Parsed<()> {
        require!(proto::is_standard(&written.domain), "{UNSUPPORTED}");
        let inputs = written
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.value(name)).transpose());
        let node = Node::new(written, inputs.collect::<Parsed<_>>()?);
        let value = self.evaluate(&node, written)?;
        node.finish()?;
        size_of_tensor(value.dims())?;
        if let Some(name) = extra_output {
            return Err(format!(
                "only its first output is supported, but {} is used",
                quoted(name)
            )
            .into());
        }
        let name = &*written.output[0];
        let new = !self.stored.contains_key(name) && self.values.insert(name, value).is_none();
        require!(new, "its output's name is taken");
        Ok(())
    }

    fn evaluate(&mut self, node: &Node, written: &proto::Node) -> Parsed<Value> {
        // Old opsets ask for broadcasting, and mark inputs that may be overwritten.
        node.ignore(&["broadcast", "consumed_inputs"]);
        let flows: Vec<_> = (0..node.inputs.len()).filter_map(|at| node.flow(at).ok()).collect();
        let only_looks = matches!(node.operator, "Shape" | "Size")
            || (node.operator == "CastLike" && node.constant(0).is_ok());
        if !only_looks && !node.inputs.is_empty() {
            let batch = Some(self.batch).filter(|&batch| batch > 1 && !flows.is_empty());
            match (moves::of(node, batch, &self.budget)?, node.input(0)?) {
                (Some(it), Value::Constant(constant)) => {
                    return it.applied(constant, &self.budget).map(Value::Constant);
                }
                (Some(it), Value::Flow(flow)) if it.offsets.is_none() || flow.peeled.is_none() => {
                    return self.moved(flow, it, node.operator == "Transpose").map(Value::Flow);
                }
                _ => {}
            }
        }
        if only_looks || flows.is_empty() {
            return self.compute(node).map(Value::Constant);
        }
        let flow = match (node.operator, flows.iter().find_map(|flow| flow.peeled.clone())) {
            ("Cast" | "CastLike", _) => self.cast(node)?,
            ("Log", Some((softmax, false))) => {
                Flow { peeled: Some((softmax, true)), ..node.flow(0)?.clone() }
            }
            (_, Some((softmax, _))) => {
                return Err(
                    format!("it reads {softmax}, but only a final softmax is supported").into()
                );
            }
            ("Softmax" | "LogSoftmax", None) => self.peel(node, title(written))?,
            _ => self.layer(node)?,
        };
        Ok(Value::Flow(flow))
    }

    fn cast(&self, node: &Node) -> Parsed<Flow> {
        node.ignore(&["saturate", "round_mode"]);
        let floating = match node.operator {
            "Cast" => proto::element::FLOATING.map(i64::from).contains(&node.int("to", 0)?),
            _ => !node.constant(1).is_ok_and(|like| like.whole),
        };
        require!(floating, "only a cast between floating-point types has a gradient");
        node.flow(0).cloned()
    }

    /// Leaves a softmax over the classes out, so that attacks see the logits.
    fn peel(&self, node: &Node, title: String) -> Parsed<Flow> {
        let (flow, one_axis) = (node.flow(0)?, self.file.opset >= 13);
        let axis = index_among(node.int("axis", if one_axis { -1 } else { 1 })?, flow.dims.len())?;
        let covered = &flow.dims[axis..if one_axis { axis + 1 } else { flow.dims.len() }];
        require!(
            covered.iter().product::<usize>() == self.size(flow) && (axis > 0 || self.batch == 1),
            "its axis {axis} of {:?} doesn't cover exactly one image's scores",
            flow.dims
        );
        Ok(Flow { peeled: Some((title, node.operator == "LogSoftmax")), ..flow.clone() })
    }
}
