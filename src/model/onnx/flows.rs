//! Keeping track of where the graph's values lie in the drafted tensors.

use super::drafts::Filters;
use super::graph::Graph;
use super::moves::{Move, aligned, broadcast, places};
use super::value::{Constant, Flow};
use crate::Shape;
use crate::container::Parsed;
use crate::model::kind::Kind;

pub const MIXES_IMAGES: &str = "it mixes the images of a batch";

impl Graph<'_> {
    /// The values for one image.
    pub(super) fn size(&self, flow: &Flow) -> usize {
        self.drafts.shape(flow.tensor).size()
    }

    /// Drafts a layer with no weights, and gives its tensor.
    pub(super) fn draft(&mut self, kind: Kind, inputs: &[usize]) -> Parsed<usize> {
        self.drafts.push(kind, inputs, Filters::default(), &self.budget)
    }

    /// A drafted tensor as `[n, c, h, w]`.
    pub(super) fn image_flow(&self, tensor: usize) -> Flow {
        let Shape { channels, height, width } = self.drafts.shape(tensor);
        Flow::plain(tensor, vec![self.batch, channels, height, width])
    }

    /// A layer that treats each value alike, wherever it lies.
    pub(super) fn each_value(&mut self, kind: Kind, flow: &Flow) -> Parsed<Flow> {
        Ok(Flow { tensor: self.draft(kind, &[flow.tensor])?, ..flow.clone() })
    }

    /// A move that `permutes` the values is only noted. One that drops or repeats some is a layer.
    pub(super) fn moved(
        &mut self,
        flow: &Flow,
        Move { dims, offsets }: Move,
        permutes: bool,
    ) -> Parsed<Flow> {
        require!(self.batch == 1 || dims.first() == Some(&self.batch), "{MIXES_IMAGES}");
        let Some(mut offsets) = offsets else { return Ok(Flow { dims, ..flow.clone() }) };
        let size = self.size(flow);
        if self.batch > 1 {
            let images = (0..self.batch).map(|image| image * size);
            require!(offsets.remove(0).into_iter().eq(images), "{MIXES_IMAGES}");
        }
        let picked = places(&offsets, &self.budget)?;
        require!(picked.iter().all(|&index| index < size), "{MIXES_IMAGES}");
        let sources: Vec<_> = picked.iter().map(|&index| flow.place(index)).collect();
        if permutes || picked.into_iter().eq(0..size) {
            return Ok(Flow { dims, ..flow.clone() }.ordered(sources));
        }
        let shape = self.image_shape(&dims).unwrap_or(Shape::flat(sources.len()));
        Ok(Flow::plain(self.gather(flow.tensor, shape, sources)?, dims))
    }

    pub(super) fn transposed(&mut self, flow: &Flow, axes: &[usize]) -> Parsed<Flow> {
        self.moved(flow, Move::transposing(&flow.dims, axes, &self.budget)?, true)
    }

    /// The shape of one image, if `dims` are `[n, c, h, w]`.
    pub(super) fn image_shape(&self, dims: &[usize]) -> Parsed<Shape> {
        match *dims {
            [batch, channels, height, width] if batch == self.batch => {
                Ok(Shape::new(channels, height, width))
            }
            _ => Err(format!("it needs images as [n, c, h, w], but its input is {dims:?}").into()),
        }
    }

    /// Whether the flow's tensor has this shape, and is in the graph's order.
    pub(super) fn lies_as(&self, flow: &Flow, shape: Shape) -> bool {
        flow.order.is_none() && self.drafts.shape(flow.tensor) == shape
    }

    /// A tensor of this shape with the flow's values in the graph's order.
    pub(super) fn arranged(&mut self, flow: &Flow, shape: Shape) -> Parsed<usize> {
        if self.lies_as(flow, shape) {
            return Ok(flow.tensor);
        }
        self.budget.spend(shape.size())?;
        self.gather(flow.tensor, shape, (0..shape.size()).map(|index| flow.place(index)).collect())
    }

    /// A tensor that holds the flow's values in its order, with this many channels and any sides.
    pub(super) fn in_channels(&mut self, flow: &Flow, channels: usize) -> Parsed<usize> {
        let own = self.drafts.shape(flow.tensor);
        let row = Shape::new(channels, 1, own.size() / channels);
        self.arranged(flow, if own.channels == channels { own } else { row })
    }

    fn gather(&mut self, tensor: usize, shape: Shape, sources: Vec<usize>) -> Parsed<usize> {
        let shape = [shape.channels, shape.height, shape.width];
        self.draft(Kind::Gather { shape, sources }, &[tensor])
    }

    /// A residual sum.
    pub(super) fn sum(&mut self, a: &Flow, b: &Flow) -> Parsed<Flow> {
        require!(
            a.dims == b.dims,
            "two tensors that depend on the image need one shape, but are {:?} and {:?}",
            a.dims,
            b.dims
        );
        let shape = self.drafts.shape(a.tensor);
        let mut addend = b.tensor;
        if (shape, &a.order) != (self.drafts.shape(b.tensor), &b.order) {
            let sources = self.scattered(a, |index| b.place(index))?;
            addend = self.gather(b.tensor, shape, sources)?;
        }
        let tensor = self.draft(Kind::Add { with: String::new() }, &[a.tensor, addend])?;
        Ok(Flow { tensor, ..a.clone() })
    }

    /// flow · scale + shift, with broadcasting.
    pub(super) fn scaled(
        &mut self,
        flow: &Flow,
        scale: &Constant,
        shift: &Constant,
    ) -> Parsed<Flow> {
        let dims = broadcast(&broadcast(&flow.dims, &scale.dims)?, &shift.dims)?;
        require!(
            dims == aligned(&flow.dims, dims.len()) && (self.batch == 1 || dims == flow.dims),
            "its constant would enlarge {:?} to {dims:?}",
            flow.dims
        );
        let flow = Flow { dims, ..flow.clone() };
        let kind = Kind::Scale {
            scale: self.laid_out(scale, &flow)?,
            shift: self.laid_out(shift, &flow)?,
        };
        self.each_value(kind, &flow)
    }

    /// A constant as a scale layer takes it: in the order of the flow's tensor, and as short as can be.
    fn laid_out(&self, constant: &Constant, flow: &Flow) -> Parsed<Vec<f32>> {
        let shape = self.drafts.shape(flow.tensor);
        let own = aligned(&constant.dims, flow.dims.len());
        let count = constant.values.len();
        let by_channel = flow.order.is_none()
            && flow.dims.starts_with(&[self.batch, shape.channels])
            && own.starts_with(&[1, count]);
        if count == 1 || by_channel {
            return Ok(constant.floats());
        }
        let mut image = flow.dims.clone();
        if self.batch > 1 {
            require!(own[0] == 1, "its constant differs between the images of a batch");
            image[0] = 1;
        }
        let full = Move::expanding(&own, &image, &self.budget)?.applied(constant, &self.budget)?;
        let values = self.scattered(flow, |index| full.values[index] as f32)?;
        let channels = values.chunks(shape.pixels());
        let uniform = channels.clone().all(|channel| channel.iter().all(|&it| it == channel[0]));
        Ok(if uniform { channels.map(|channel| channel[0]).collect() } else { values })
    }

    /// Something for each of the graph's values, in the order of the flow's tensor.
    fn scattered<T: Copy + Default>(
        &self,
        flow: &Flow,
        item: impl Fn(usize) -> T,
    ) -> Parsed<Vec<T>> {
        self.budget.spend(self.size(flow))?;
        let mut items = vec![T::default(); self.size(flow)];
        (0..items.len()).for_each(|index| items[flow.place(index)] = item(index));
        Ok(items)
    }
}
