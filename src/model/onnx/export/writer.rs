//! Adding nodes to an ONNX graph, and keeping track of how its tensors lie.

use std::collections::HashSet;

use crate::Shape;
use crate::graph::Window;
use crate::model::onnx::proto::{self, Attribute, attribute, element};

/// A tensor of the file that holds one of the graph's values. Its first axis is the batch.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    /// Its other axes.
    pub dims: Vec<usize>,
    /// Whether they are channels, rows and columns, where the value has its channels last.
    pub is_image: bool,
}

impl Named {
    pub fn plain(name: String, dims: &[usize]) -> Self {
        Self { name, dims: dims.into(), is_image: false }
    }

    pub fn image(name: String, shape: Shape) -> Self {
        Self { name, dims: vec![shape.channels, shape.height, shape.width], is_image: true }
    }

    pub fn shape(&self) -> Option<Shape> {
        self.is_image.then(|| Shape::new(self.dims[0], self.dims[1], self.dims[2]))
    }
}

#[derive(Default)]
pub struct Writer {
    pub graph: proto::Graph,
    pub opset: i64,
    /// The layer that nodes are named after.
    pub layer: String,
}

impl Writer {
    /// The tensor in the value's own order, under these axes.
    pub fn plain(&mut self, tensor: &Named, dims: &[usize]) -> String {
        match tensor.shape().filter(|&shape| is_reordered(shape)) {
            Some(Shape { channels, height, width }) => {
                let name = self.transpose(&tensor.name, &[1, 2, 0]);
                self.reshape(&Named::plain(name, &[height, width, channels]), dims)
            }
            None => self.reshape(tensor, dims),
        }
    }

    /// The tensor with the channels of `shape` first, under these axes.
    pub fn channels_first(&mut self, tensor: &Named, shape: Shape, dims: &[usize]) -> String {
        if tensor.shape().is_some_and(|own| own.channels == shape.channels) {
            return self.reshape(tensor, dims);
        }
        if !is_reordered(shape) {
            return self.plain(tensor, dims);
        }
        let last = self.plain(tensor, &[shape.height, shape.width, shape.channels]);
        let first = Named::image(self.transpose(&last, &[2, 0, 1]), shape);
        self.reshape(&first, dims)
    }

    /// The tensor as `[n, c, h, w]`.
    pub fn image(&mut self, tensor: &Named, shape: Shape) -> String {
        self.channels_first(tensor, shape, &[shape.channels, shape.height, shape.width])
    }

    fn reshape(&mut self, tensor: &Named, dims: &[usize]) -> String {
        match dims {
            _ if tensor.dims == dims => tensor.name.clone(),
            [_] if !tensor.dims.is_empty() => self.node("Flatten", &[&tensor.name], Vec::new()),
            // A zero keeps the batch as it is.
            _ => {
                let dims = self.wholes(&[&[0], dims].concat());
                self.node("Reshape", &[&tensor.name, &dims], Vec::new())
            }
        }
    }

    /// `axes` leave out the batch.
    pub fn transpose(&mut self, tensor: &str, axes: &[usize]) -> String {
        if axes.is_sorted() {
            return tensor.into();
        }
        let axes: Vec<_> = std::iter::once(0).chain(axes.iter().map(|axis| axis + 1)).collect();
        self.node("Transpose", &[tensor], vec![ints("perm", &axes)])
    }

    /// `amounts` are before and after each axis but the batch.
    pub fn pad(&mut self, tensor: &str, amounts: &[[usize; 2]], fill: f32) -> String {
        if amounts.iter().all(|&it| it == [0, 0]) {
            return tensor.into();
        }
        let side = |side: usize| std::iter::once(0).chain(amounts.iter().map(move |it| it[side]));
        let pads = self.wholes(&Vec::from_iter(side(0).chain(side(1))));
        let fill = self.floats(&[], &[fill]);
        self.node("Pad", &[tensor, &pads, &fill], Vec::new())
    }

    /// Adds a node, and gives its output. The number keeps names apart, whatever the layers' are.
    pub fn node(&mut self, operator: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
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

    pub fn wholes(&mut self, values: &[usize]) -> String {
        self.constant(&[values.len()], element::INT64, &signed(values))
    }

    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> String {
        self.constant(dims, element::FLOAT, values)
    }

    fn constant<T: bytemuck::Pod>(&mut self, dims: &[usize], kind: i32, values: &[T]) -> String {
        let name = format!("{}/constant_{}", self.layer, self.graph.initializer.len());
        self.store(name.clone(), dims, kind, values);
        name
    }

    pub fn store<T: bytemuck::Pod>(
        &mut self,
        name: String,
        dims: &[usize],
        kind: i32,
        values: &[T],
    ) {
        let raw_data = bytemuck::cast_slice::<_, u8>(values).to_vec().into();
        let dims = signed(dims);
        let tensor = proto::Tensor { name, dims, data_type: kind, raw_data, ..Default::default() };
        self.graph.initializer.push(tensor);
    }

    /// The graph, with `last` as its output `name`, and without what that doesn't need.
    pub fn finish(mut self, last: &str, name: &str) -> proto::Graph {
        if self.graph.node.last().is_none_or(|node| node.name != last) {
            self.node("Identity", &[last], Vec::new());
        }
        let mut graph = self.graph;
        graph.node.last_mut().into_iter().for_each(|node| node.output = vec![name.into()]);
        let mut needed = HashSet::from([name.to_owned()]);
        for node in graph.node.iter().rev() {
            if needed.contains(&node.output[0]) {
                needed.extend(node.input.iter().cloned());
            }
        }
        graph.node.retain(|node| needed.contains(&node.output[0]));
        graph.initializer.retain(|tensor| needed.contains(&tensor.name));
        graph
    }
}

/// Whether it matters on which side its channels are.
fn is_reordered(shape: Shape) -> bool {
    shape.channels > 1 && shape.pixels() > 1
}

pub fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

fn blank(name: &str, kind: i32) -> Attribute {
    Attribute { name: name.into(), kind, ..Attribute::default() }
}

pub fn int(name: &str, value: usize) -> Attribute {
    Attribute { int: Some(value as i64), ..blank(name, attribute::INT) }
}

pub fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute { ints: signed(values), ..blank(name, attribute::INTS) }
}

pub fn float(name: &str, value: f32) -> Attribute {
    Attribute { float: Some(value), ..blank(name, attribute::FLOAT) }
}

pub fn window_attributes(Window { size, stride, dilation, padding }: Window) -> Vec<Attribute> {
    let mut all =
        vec![ints("kernel_shape", &size), ints("strides", &stride), ints("pads", &padding)];
    all.extend((dilation != [1, 1]).then(|| ints("dilations", &dilation)));
    all
}
