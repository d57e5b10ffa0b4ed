//! Writing a model as ONNX.

mod moves;
mod operations;
mod writer;

use std::collections::BTreeMap;

use prost::Message;

use super::limits::LARGEST_FILE;
use super::metadata::Metadata;
use super::proto::{self, element};
use crate::container::Parsed;
use crate::graph::{
    Channelwise, Expr, Graph, Node, Op, Parameter, Port, Reduction, Value, rewrite,
};
use crate::model::Model;
use crate::model::tail::{SECOND_ONLY, Step};
use operations::Operand;
use writer::{Named, Writer, int, signed};

pub const PRODUCER: &str = "gibbon";

/// `with_run` keeps the record of the training run that made the model.
pub fn export(model: &Model, with_run: bool) -> Parsed<Vec<u8>> {
    let architecture = model.architecture();
    let blocks: Vec<_> = model.parameters().iter().map(Into::into).collect();
    let own = &rewrite::fix_parameters(architecture.graph().clone(), &blocks);
    let [version, ir_version] =
        own.nodes().map(|(_, node)| versions(&node.op)).fold([0; 2], Ord::max);
    let mut writer = Writer { opset: version, ..Writer::default() };
    for (_, node) in own.nodes() {
        let Op::Input(Port::Block(index), _) = node.op else { continue };
        for (parameter, values) in own.blocks()[index].split(&blocks[index]) {
            let Parameter { name, usual_dims, .. } = parameter;
            writer.store(name.clone(), usual_dims, element::FLOAT, &parameter.as_usual(values));
        }
    }
    let images = Named::image("images".into(), architecture.input());
    let mut tensors = BTreeMap::new();
    for (value, node) in own.nodes() {
        if node.is_computed() {
            tensors.insert(value, writer.write(own, node, &tensors)?);
        } else if let Op::Input(Port::Images, _) = node.op {
            tensors.insert(value, images.clone());
        }
    }
    writer.layer = "tail".into();
    let logits = writer.plain(&tensors[&own.outputs()[&Port::Logits]], &[architecture.classes()]);
    let tail = model.import.iter().flat_map(|import| &import.tail.0);
    let scores = tail.fold(logits, |scores, step| writer.tail_step(step, &scores));

    let mut graph = writer.finish(&scores, "logits");
    graph.name = "gibbon".into();
    graph.input = vec![declared("images", &images.dims)];
    graph.output = vec![declared("logits", &[model.outputs()])];
    let mut metadata = Metadata::of(model);
    metadata.run.take_if(|_| !with_run);
    let file = proto::Model {
        ir_version,
        producer_name: PRODUCER.into(),
        metadata_props: vec![metadata.entry()?],
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(graph),
        opset_import: vec![proto::OperatorSet { domain: String::new(), version }],
    };
    require!(
        file.encoded_len() as u64 <= LARGEST_FILE,
        "an ONNX file cannot exceed 2 GiB: keep this model as safetensors"
    );
    Ok(file.encode_to_vec())
}

/// The oldest opset that can say an operation, with its version of the file.
fn versions(op: &Op) -> [i64; 2] {
    match op {
        Op::AveragePool(it) if it.pooling.window.dilation != [1, 1] => [19, 9],
        Op::Reduce(Reduction::Standardize { .. }, _) => [17, 8],
        _ => [13, 7],
    }
}

impl Writer {
    /// `tensors` hold the earlier values that depend on the image.
    fn write(
        &mut self,
        graph: &Graph,
        node: &Node,
        tensors: &BTreeMap<Value, Named>,
    ) -> Parsed<Named> {
        self.layer.clone_from(&node.layer);
        let input =
            node.inputs.iter().find_map(|it| tensors.get(it)).ok_or("a node has no input")?;
        let operand = |value: &Value| match &graph[*value].op {
            Op::Constant(values) => Operand::Constant(values),
            _ => Operand::Tensor(&tensors[value]),
        };
        let operands = || Vec::from_iter(node.inputs.iter().map(operand));
        Ok(match (&node.op, node.inputs.last().map(|&last| &graph[last].op)) {
            (Op::Convolve(it), Some(&Op::Input(Port::Block(block), _))) => {
                self.convolve(it, input, &graph.blocks()[block])
            }
            (&Op::Channelwise(Channelwise::BatchNorm(norm), channels), _) => {
                let lists = |&input: &Value| match graph[input].op {
                    Op::Input(Port::Block(block), _) => &graph.blocks()[block].parameters[..],
                    _ => &[],
                };
                let names: Vec<_> =
                    node.inputs.iter().flat_map(lists).map(|it| &*it.name).collect();
                self.batch_norm(norm, channels, input, &names)
            }
            (Op::MatMul(it), _) => self.matmul(it, &operands()),
            (Op::MaxPool(it), _) => self.max_pool(it, input),
            (Op::AveragePool(it), _) => self.average_pool(it, input),
            (Op::Map(expr), _) => {
                let part = |&value: &Value| match &graph[value].op {
                    Op::Place(strided) => Some((strided, &tensors[&graph[value].inputs[0]])),
                    _ => None,
                };
                let parts: Option<Vec<_>> = node.inputs.iter().map(part).collect();
                let parts = parts.filter(|it| *expr == Expr::sum_of(it.len()));
                let joined = parts.and_then(|parts| self.concat(&parts));
                joined.unwrap_or_else(|| self.map(expr, &operands(), input))
            }
            (Op::Reduce(reduction, rows), _) => self.reduce(*reduction, rows, input),
            (Op::Pick(it), _) => self.pick(it, input),
            (Op::Place(it), _) => self.place(it, input)?,
            (Op::Gather(it), _) => self.gather(it, input),
            (other, _) => unreachable!("no layer lowers to {other:?}"),
        })
    }

    fn tail_step(&mut self, Step { operator, constants }: &Step, scores: &str) -> String {
        if operator == SECOND_ONLY {
            let second = self.wholes(&[1]);
            return self.node(operator, &[scores, &second], vec![int("axis", 1)]);
        }
        let stored: Vec<_> = constants.iter().map(|&it| self.floats(&[], &[it])).collect();
        let inputs: Vec<_> =
            std::iter::once(scores).chain(stored.iter().map(String::as_str)).collect();
        self.node(operator, &inputs, Vec::new())
    }
}

/// A float tensor with a batch of any size.
fn declared(name: &str, sides: &[usize]) -> proto::ValueInfo {
    let batch = proto::Dimension { value: None, param: Some("batch".into()) };
    let sides =
        signed(sides).into_iter().map(|side| proto::Dimension { value: Some(side), param: None });
    let shape = Some(proto::TensorShape { dim: std::iter::once(batch).chain(sides).collect() });
    let tensor = Some(proto::TensorType { element: element::FLOAT, shape });
    proto::ValueInfo { name: name.into(), kind: Some(proto::Type { tensor }) }
}
