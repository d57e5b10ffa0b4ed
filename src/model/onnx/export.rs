//! Writing a model as ONNX.

use prost::Message;

use super::limits::LARGEST_FILE;
use super::metadata::Metadata;
use super::proto::{self, Attribute, attribute, element};
use crate::Shape;
use crate::container::Parsed;
use crate::graph::Border;
use crate::model::kind::Kind;
use crate::model::tail::{SECOND_ONLY, Step};
use crate::model::windows::{Pair, Pool};
use crate::model::{Layer, Model, Window};

pub const PRODUCER: &str = "gibbon";

/// Opsets, each with its version of the file. An export takes the oldest that can say its layers.
const USUAL: [i64; 2] = [13, 7];
/// For dilated average pools, wrapping pads and Mish.
const DILATING: [i64; 2] = [19, 9];
/// Before this, `ceil_mode` was specified to keep a window that lies wholly in the padding.
const OVERHANGING: [i64; 2] = [22, 10];

/// A tensor of the graph.
#[derive(Clone)]
struct Named {
    name: String,
    shape: Shape,
    /// Whether it is `[n, values]` rather than `[n, c, h, w]`.
    flat: bool,
}

#[derive(Default)]
struct Writer {
    graph: proto::Graph,
    /// The layer that nodes are named after.
    layer: String,
}

/// `with_run` keeps the record of the training run that made the model.
pub fn export(model: &Model, with_run: bool) -> Parsed<Vec<u8>> {
    let architecture = model.architecture();
    let mut writer = Writer::default();
    for (parameter, values) in model.named_parameters() {
        writer.store(parameter.name.clone(), &parameter.dims, element::FLOAT, &values);
    }
    let mut tensors =
        vec![Named { name: "images".into(), shape: architecture.input(), flat: false }];
    for (layer, entry) in architecture.layers().iter().zip(&architecture.description().layers) {
        writer.layer.clone_from(&layer.name);
        tensors.push(writer.write(layer, &entry.kind, &tensors));
    }
    let last = &tensors[architecture.layers().len()];
    let logits =
        writer.node(if last.flat { "Identity" } else { "Flatten" }, &[&last.name], Vec::new());
    let tail = model.import.iter().flat_map(|import| &import.tail.0);
    writer.layer = "tail".into();
    tail.fold(logits, |scores, step| writer.tail_step(step, &scores));
    let mut graph = writer.graph;
    graph.node.last_mut().into_iter().for_each(|node| node.output = vec!["logits".into()]);
    graph.name = "gibbon".into();
    graph.input = vec![declared("images", &sides(architecture.input()))];
    graph.output = vec![declared("logits", &[model.outputs()])];
    let mut metadata = Metadata::of(model);
    metadata.run.take_if(|_| !with_run);
    let needs = architecture.description().layers.iter().map(|entry| versions(&entry.kind));
    let [version, ir_version] = needs.max().unwrap_or(USUAL);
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

fn versions(kind: &Kind) -> [i64; 2] {
    match kind {
        Kind::MaxPool(pool) | Kind::AveragePool(pool) if pool.ceil => OVERHANGING,
        Kind::AveragePool(Pool { dilation: Some(it), .. }) if it.both() != [1, 1] => DILATING,
        Kind::Pad { mode: Border::Wrap, .. } | Kind::Mish {} => DILATING,
        _ => USUAL,
    }
}

impl Writer {
    fn write(&mut self, layer: &Layer, kind: &Kind, tensors: &[Named]) -> Named {
        let input = &tensors[layer.inputs[0]];
        let [weight, bias] = ["weight", "bias"].map(|part| format!("{}.{part}", layer.name));
        let named = |name, flat| Named { name, shape: layer.output, flat };
        let mut each = |operator, attributes| {
            named(self.node(operator, &[&input.name], attributes), input.flat)
        };
        match *kind {
            Kind::Relu {} => each("Relu", Vec::new()),
            Kind::Sigmoid {} => each("Sigmoid", Vec::new()),
            Kind::Tanh {} => each("Tanh", Vec::new()),
            Kind::Mish {} => each("Mish", Vec::new()),
            Kind::LeakyRelu { slope } => each(
                "LeakyRelu",
                vec![Attribute { float: Some(slope), ..blank("alpha", attribute::FLOAT) }],
            ),
            Kind::Dropout { .. } => input.clone(),
            Kind::Conv { kernel, stride, dilation, padding, groups, .. } => {
                let [size, stride, dilation] = [kernel, stride, dilation].map(Pair::both);
                let window = padding
                    .applied(Window { size, stride, dilation, padding: [0; 4] }, input.shape);
                let mut attributes = vec![int("group", groups)];
                attributes.extend(window_attributes(window));
                let image = self.shaped(input, false);
                named(self.node("Conv", &[&image, &weight, &bias], attributes), false)
            }
            Kind::Dense { .. } => {
                let rows = self.shaped(input, true);
                named(self.node("Gemm", &[&rows, &weight, &bias], vec![int("transB", 1)]), true)
            }
            Kind::MaxPool(pool) => named(self.pool("MaxPool", pool, input), false),
            Kind::AveragePool(pool) => named(self.pool("AveragePool", pool, input), false),
            Kind::Add { .. } => {
                let addend = self.shaped(&tensors[layer.inputs[1]], input.flat);
                named(self.node("Add", &[&input.name, &addend], Vec::new()), input.flat)
            }
            Kind::Scale { ref scale, ref shift } => {
                self.arithmetic(input, [("Mul", scale), ("Add", shift)])
            }
            Kind::Normalize { ref mean, ref std } => {
                self.arithmetic(input, [("Sub", mean), ("Div", std)])
            }
            Kind::Pad { padding, channels: [before, after], mode, value } => {
                let [top, left, bottom, right] = padding.sides(input.shape);
                let pads = self.wholes(&[8], &[0, before, top, left, 0, after, bottom, right]);
                let image = self.shaped(input, false);
                let value = self.constant(&[], element::FLOAT, &[value]);
                let text = match mode {
                    Border::Constant => "constant",
                    Border::Reflect => "reflect",
                    Border::Edge => "edge",
                    Border::Wrap => "wrap",
                };
                let mode = Attribute { text: text.into(), ..blank("mode", attribute::STRING) };
                named(self.node("Pad", &[&image, &pads, &value], vec![mode]), false)
            }
            Kind::Bgr {} => {
                let image = self.shaped(input, false);
                let order = self.wholes(&[3], &[2, 1, 0]);
                named(self.node("Gather", &[&image, &order], vec![int("axis", 1)]), false)
            }
            Kind::Gather { ref shape, ref sources } => {
                let rows = self.shaped(input, true);
                let indices = self.wholes(shape, sources);
                named(self.node("Gather", &[&rows, &indices], vec![int("axis", 1)]), false)
            }
        }
    }

    fn tail_step(&mut self, Step { operator, constants }: &Step, scores: &str) -> String {
        if operator == SECOND_ONLY {
            let second = self.wholes(&[1], &[1]);
            return self.node(operator, &[scores, &second], vec![int("axis", 1)]);
        }
        let stored: Vec<_> =
            constants.iter().map(|&it| self.constant(&[], element::FLOAT, &[it])).collect();
        let inputs: Vec<_> =
            std::iter::once(scores).chain(stored.iter().map(String::as_str)).collect();
        self.node(operator, &inputs, Vec::new())
    }

    fn pool(&mut self, operator: &str, pool: Pool, input: &Named) -> String {
        // ONNX Runtime refuses padding as long as the kernel, even where no window reaches it.
        let window = pool.window(input.shape);
        let mut attributes =
            window_attributes(if pool.ceil { window } else { window.trimmed(input.shape) });
        attributes.push(int("ceil_mode", pool.ceil.into()));
        attributes.extend(pool.count_padding.then(|| int("count_include_pad", 1)));
        let image = self.shaped(input, false);
        self.node(operator, &[&image], attributes)
    }

    /// Two operations in a row, each with a list of constants as a scale layer holds them.
    fn arithmetic(&mut self, input: &Named, steps: [(&str, &Vec<f32>); 2]) -> Named {
        let mut result = input.clone();
        for (operator, list) in steps {
            let dims = match list.len() {
                count if input.flat => vec![count],
                count if count <= input.shape.channels => vec![count, 1, 1],
                _ => sides(input.shape).into(),
            };
            let constant = self.constant(&dims, element::FLOAT, list);
            result.name = self.node(operator, &[&result.name, &constant], Vec::new());
        }
        result
    }

    /// The tensor as rows, or as images.
    fn shaped(&mut self, tensor: &Named, flat: bool) -> String {
        match (tensor.flat, flat) {
            (false, true) => self.node("Flatten", &[&tensor.name], Vec::new()),
            (true, false) => {
                let dims = self.wholes(&[4], &[&[0], &sides(tensor.shape)[..]].concat());
                self.node("Reshape", &[&tensor.name, &dims], Vec::new())
            }
            _ => tensor.name.clone(),
        }
    }

    /// Adds a node, and gives its output. The number keeps names apart, whatever the layers' are.
    fn node(&mut self, operator: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let name = format!("{}/{operator}_{}", self.layer, self.graph.node.len());
        self.graph.node.push(proto::Node {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            op_type: operator.into(),
            attribute,
            domain: String::new(),
        });
        name
    }

    fn wholes(&mut self, dims: &[usize], values: &[usize]) -> String {
        self.constant(dims, element::INT64, &signed(values))
    }

    fn constant<T: bytemuck::Pod>(
        &mut self,
        dims: &[usize],
        data_type: i32,
        values: &[T],
    ) -> String {
        let name = format!("{}/constant_{}", self.layer, self.graph.initializer.len());
        self.store(name.clone(), dims, data_type, values);
        name
    }

    fn store<T: bytemuck::Pod>(
        &mut self,
        name: String,
        dims: &[usize],
        data_type: i32,
        values: &[T],
    ) {
        let raw_data = bytemuck::cast_slice::<_, u8>(values).to_vec().into();
        let tensor =
            proto::Tensor { name, dims: signed(dims), data_type, raw_data, ..Default::default() };
        self.graph.initializer.push(tensor);
    }
}

fn sides(shape: Shape) -> [usize; 3] {
    [shape.channels, shape.height, shape.width]
}

fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

fn blank(name: &str, kind: i32) -> Attribute {
    Attribute { name: name.into(), kind, ..Attribute::default() }
}

fn int(name: &str, value: usize) -> Attribute {
    Attribute { int: Some(value as i64), ..blank(name, attribute::INT) }
}

fn window_attributes(Window { size, stride, dilation, padding }: Window) -> Vec<Attribute> {
    let lists = [
        ("kernel_shape", &size[..]),
        ("strides", &stride),
        ("dilations", &dilation),
        ("pads", &padding),
    ];
    let stated = lists.into_iter().filter(|&list| list != ("dilations", &[1, 1]));
    stated
        .map(|(name, list)| Attribute { ints: signed(list), ..blank(name, attribute::INTS) })
        .collect()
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
