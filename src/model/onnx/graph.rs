//! Running a graph's nodes in order, from the image to the logits.

use std::collections::{HashMap, HashSet};

use super::drafts::Drafts;
use super::drafts::Filters;
use super::input::Reading;
use super::limits::{Budget, size_of_tensor};
use super::node::{Node, title};
use super::tail::OPENERS;
use super::value::{Flow, Value};
use super::{File, Layout, moves, proto, quoted};
use crate::Shape;
use crate::container::Parsed;
use crate::model::import::Import;
use crate::model::kind::Kind;
use crate::model::tail::{SECOND_ONLY, Step};
use crate::model::{Model, Normalization};

pub const UNSUPPORTED: &str = "this operator is not supported";

/// An import under way.
pub struct Graph<'a> {
    pub file: &'a File,
    /// The images that the graph takes at once.
    pub batch: usize,
    pub drafts: Drafts,
    pub budget: Budget,
    /// The first tensor that a batch norm made. From there on, arithmetic isn't preprocessing.
    pub first_batch_norm: Option<usize>,
    values: HashMap<&'a str, Value>,
    /// Each stored tensor, and whether it has been read. None is kept, so a large model's weights
    /// are never all in `f64`.
    stored: HashMap<&'a str, (&'a proto::Tensor, bool)>,
}

pub fn lower(file: &File, reading: &Reading, output: &str) -> Parsed<Model> {
    let mut graph = Graph {
        file,
        batch: file.input.batch,
        drafts: Drafts::new(reading.shape),
        budget: Budget::default(),
        first_batch_norm: None,
        values: HashMap::new(),
        stored: file.graph.initializer.iter().map(|it| (&*it.name, (it, false))).collect(),
    };
    let image = graph.image(reading)?;
    graph.values.insert(&file.input.name, Value::Flow(image));

    for (node, extra_output) in needed(&file.graph, output) {
        graph.run(node, extra_output).map_err(|cause| format!("{}: {cause}", title(node)))?;
    }
    let Value::Flow(logits) = graph.value(output)? else {
        return Err(format!("the output {} doesn't depend on the image", quoted(output)).into());
    };
    let logits = graph.with_activations_in_tail(&logits);
    let classes = graph.size(&logits);
    require!(
        classes == 1 || logits.dims[usize::from(graph.batch > 1)..].contains(&classes),
        "the output {} is {:?}, but a classifier gives one row of scores for each image",
        quoted(output),
        logits.dims
    );
    let mut last = graph.arranged(&logits, Shape::flat(classes))?;
    let mut tail = logits.tail;
    if classes == 1 {
        require!(!tail.has_softmax(), "a softmax over one score is always 1");
        // The softmax of (0, z) is (1 − sigmoid(z), sigmoid(z)), so one score makes two classes.
        let filters = Filters { weights: vec![0.0, 1.0], bias: vec![0.0; 2] };
        last =
            graph.drafts.push(Kind::Dense { units: Some(2) }, &[last], filters, &graph.budget)?;
        tail.0.insert(0, Step::new(SECOND_ONLY, &[]));
    }
    let own = graph.drafts.normalization(graph.first_batch_norm.unwrap_or(usize::MAX));
    let normalization = own.or(file.input.bytes.then(|| Normalization::uniform(0.0, 1.0 / 255.0)));
    let import = Some(Import { tail, normalization, budget: None });
    Ok(Model { import, ..graph.drafts.into_model(last, &graph.budget)? })
}

/// The nodes that `output` depends on, each with any output after its first that is used.
fn needed<'a>(graph: &'a proto::Graph, output: &'a str) -> Vec<(&'a proto::Node, Option<&'a str>)> {
    let mut wanted = HashSet::from([output]);
    let mut nodes = Vec::new();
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
        if self.file.input.bytes {
            image =
                self.each_value(Kind::Scale { scale: vec![255.0], shift: vec![0.0] }, &image)?;
        }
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
                (Some(it), Value::Flow(flow))
                    if it.offsets.is_none() || flow.tail_opener.is_none() =>
                {
                    return self.moved(flow, it, node.operator == "Transpose").map(Value::Flow);
                }
                _ => {}
            }
        }
        if only_looks || flows.is_empty() {
            return self.compute(node).map(Value::Constant);
        }
        let in_tail = flows.iter().any(|flow| flow.tail_opener.is_some());
        let flow = match node.operator {
            "Cast" | "CastLike" => self.cast(node)?,
            _ if in_tail || OPENERS.contains(&node.operator) => {
                self.extend_tail(node, title(written))?
            }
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
}
