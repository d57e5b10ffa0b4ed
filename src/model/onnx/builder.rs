//! Adding operations to the graph of an import, and laying tensors out for them.
//!
//! An *order* is a permutation of a tensor's elements: for each place in memory, the element that lies
//! there. An operation takes its input in whichever order that already has, if it can. So the
//! transposes round a convolution or a norm cost nothing.

use super::File;
use super::limits::{Budget, EXPORT_LESS, MOST_NODES};
use super::parameters::{Origin, Parameters};
use super::shapes::{aligned, permuted};
use super::tensor::{Data, Tensor};
use crate::container::Parsed;
use crate::graph::{Block, Convolution, Graph, Op, Run, Strided, Value, contiguous, finite};

pub const MIXES_IMAGES: &str = "it mixes the images of a batch";

pub struct Builder<'a> {
    pub file: &'a File,
    pub graph: Graph,
    pub parameters: Parameters,
    pub budget: Budget,
    /// What new nodes are named.
    pub layer: String,
}

impl<'a> Builder<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            graph: Graph::default(),
            parameters: Parameters::new(),
            budget: Budget::default(),
            layer: String::new(),
        }
    }

    /// The images that the file takes at once.
    pub fn batch(&self) -> usize {
        self.file.input.batch
    }

    /// What one image has of `count` things that lie image after image. A constant is taken whole.
    pub fn share(&self, count: usize, of: &Data) -> Parsed<usize> {
        let batch = if let Data::Variable(_) = of { self.batch() } else { 1 };
        require!(count.is_multiple_of(batch), "{MIXES_IMAGES}");
        Ok(count / batch)
    }

    /// Adds a node or, if its inputs are constants, computes its `size` values at once.
    pub fn apply(&mut self, op: Op, inputs: &[Data], size: usize) -> Parsed<Data> {
        let constants = inputs.iter().map(|input| match input {
            Data::Constant(values, _) => Some(&values[..]),
            Data::Variable(_) => None,
        });
        if let Some(constants) = constants.collect::<Option<Vec<_>>>() {
            self.budget.spend(size.saturating_add(op.flops() as usize / 64))?;
            let values = op.compute(&constants, size, None).into();
            return Ok(Data::Constant(values, Origin::of_result(op, inputs)));
        }
        let mut values = Vec::new();
        for (place, input) in inputs.iter().enumerate() {
            let own =
                if let Op::MatMul(it) = op { it.operand_size(place) } else { size / self.batch() };
            values.push(self.input_of(&op, place, input, own)?);
        }
        self.push(op, &values).map(Data::Variable)
    }

    pub fn value(&mut self, data: &Data) -> Parsed<Value> {
        match data {
            Data::Variable(value) => Ok(*value),
            Data::Constant(values, _) => {
                self.budget.spend(values.len())?;
                self.push(Op::Constant(values.iter().map(|&it| finite(it)).collect()), &[])
            }
        }
    }

    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Parsed<Value> {
        let count = self.graph.nodes().len();
        require!(count < MOST_NODES, "the network has more than {MOST_NODES} nodes: {EXPORT_LESS}");
        let value = self.graph.try_push(&self.layer, op, inputs)?;
        self.parameters.follow(value, &self.graph[value].op, inputs);
        Ok(value)
    }

    /// A convolution whose weights and bias become parameters. They come as ONNX lays out a
    /// convolution's, and `block` describes them under a name.
    pub fn convolve(
        &mut self,
        geometry: Convolution,
        input: Data,
        (weights, bias): (&Tensor, Option<&Tensor>),
        block: impl FnOnce(&str) -> Block,
    ) -> Parsed<Data> {
        geometry.check()?;
        let block = block(&self.layer_of(weights));
        let tensors = Vec::from_iter(std::iter::once(weights).chain(bias));
        let parameters = match input {
            Data::Variable(_) => Data::Variable(self.declare(block, &tensors)?),
            Data::Constant(..) => {
                self.budget.spend(block.size())?;
                let mut values = Vec::new();
                for (parameter, tensor) in block.parameters.iter().zip(tensors) {
                    let usual: Vec<_> = tensor.values()?.iter().map(|&it| it as f32).collect();
                    values.extend(parameter.usual_to_block(&usual).into_iter().map(f64::from));
                }
                Data::fixed(values)
            }
        };
        self.apply(Op::Convolve(geometry), &[input, parameters], geometry.output().size())
    }

    /// The elements that `next` takes from a tensor, under these `dims`.
    pub fn moved(&mut self, tensor: &Tensor, next: &Strided, dims: Vec<usize>) -> Parsed<Tensor> {
        if let Some(strided) = tensor.strided.then(next) {
            return Ok(Tensor { strided, dims, ..tensor.clone() });
        }
        let settled = self.settled(tensor)?;
        Ok(Tensor { strided: settled.strided.then(next).ok_or(MIXES_IMAGES)?, dims, ..settled })
    }

    pub fn transposed(&mut self, tensor: &Tensor, axes: &[usize]) -> Parsed<Tensor> {
        self.moved(tensor, &Strided::transposing(&tensor.dims, axes), permuted(&tensor.dims, axes))
    }

    /// Repeats a tensor to fill `dims`, which it broadcasts to.
    pub fn expanded(&mut self, tensor: &Tensor, dims: &[usize]) -> Parsed<Tensor> {
        let axes = contiguous(&aligned(&tensor.dims, dims.len())).into_iter().zip(dims);
        let runs = axes.map(
            |(own, &length)| if own.length == length { own } else { Run { length, stride: 0 } },
        );
        self.moved(tensor, &Strided::new(tensor.size(), 0, runs), dims.into())
    }

    /// A tensor whose data is in its own order, except that each image's elements lie together.
    pub fn settled(&mut self, tensor: &Tensor) -> Parsed<Tensor> {
        let unit = self.image_stride(tensor)?;
        let images = if tensor.is_constant() { 1 } else { self.batch() };
        let outer = tensor.size() / (images * unit).max(1);
        let order = Strided::transposing(&[outer, images, unit], &[1, 0, 2]);
        let strided = tensor.strided.then(&order).unwrap_or(tensor.strided.clone());
        let data = self.stored(&Tensor { strided, ..tensor.clone() })?;
        Ok(Tensor::lying(data, &order, tensor.dims.clone()).of_type(tensor.element))
    }

    /// Data that holds a tensor's elements in this order.
    pub fn arranged(&mut self, tensor: &Tensor, order: &Strided) -> Parsed<Data> {
        let moved = self.moved(tensor, order, vec![order.size()])?;
        self.stored(&moved)
    }

    /// Like [`Builder::arranged`], for an operation that has a variable among its inputs. A constant
    /// is cut to the shortest piece that repeats to fill an image, and is a multiple of `unit`.
    pub fn operand(&mut self, tensor: &Tensor, order: &Strided, unit: usize) -> Parsed<Data> {
        if !tensor.is_constant() {
            return self.arranged(tensor, order);
        }
        let mut piece = self.moved(tensor, order, vec![order.size()])?;
        let repeats = piece.strided.runs.first().filter(|run| run.stride == 0);
        let period = piece.size() / repeats.map_or(1, |run| run.length);
        if period.is_multiple_of(unit) {
            piece =
                self.moved(&piece, &Strided::slicing(&piece.dims, 0, 0, period), vec![period])?;
        }
        self.budget.spend(piece.size())?;
        let values = piece.values()?;
        let mut images = values.chunks((tensor.size() / self.batch()).max(1));
        let first = images.next().unwrap_or_default();
        let is_shared = images.all(|image| image == first);
        require!(is_shared, "its constant differs between the images of a batch");
        let length = first.len();
        self.arranged(&piece, &Strided::slicing(&piece.dims, 0, 0, length))
    }

    /// Data that holds a tensor's elements in their own order.
    fn stored(&mut self, tensor: &Tensor) -> Parsed<Data> {
        let size = self.share(tensor.size(), &tensor.data)?;
        require!(self.image_stride(tensor)? == size, "{MIXES_IMAGES}");
        let first_image = tensor.strided.then(&Strided::slicing(&[tensor.size()], 0, 0, size));
        let source = self.share(tensor.strided.source, &tensor.data)?;
        let strided = Strided { source, ..first_image.ok_or(MIXES_IMAGES)? };
        match strided.is_whole() {
            true => Ok(tensor.data.clone()),
            false => self.apply(Op::Pick(strided), std::slice::from_ref(&tensor.data), size),
        }
    }

    /// How far apart, among a tensor's elements, the same one of two neighbouring images is. This is
    /// how the batch is followed through reshapes and transposes.
    pub fn image_stride(&self, tensor: &Tensor) -> Parsed<usize> {
        if self.batch() == 1 || tensor.is_constant() || tensor.size() == 0 {
            return Ok(tensor.size());
        }
        let source = tensor.strided.source;
        let image = source / self.batch();
        let spans_batch = |(run, _): &(Run, _)| {
            run.stride * run.length == source && image.is_multiple_of(run.stride)
        };
        let (run, unit) =
            tensor.strided.with_result_strides().find(spans_batch).ok_or(MIXES_IMAGES)?;
        Ok(unit * (image / run.stride))
    }
}
