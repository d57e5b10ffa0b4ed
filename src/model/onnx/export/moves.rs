//! Moves as ONNX nodes.

use std::cmp::Reverse;

use super::writer::{Named, Writer, int};
use crate::Shape;
use crate::container::Parsed;
use crate::graph::{Gather, Slice, Strided};

impl Writer {
    /// A slice, a transpose and a broadcast, as far as each is needed.
    pub fn pick(&mut self, strided: &Strided, input: &Named) -> Named {
        if strided.is_whole() {
            return input.clone();
        }
        let slices = strided.slices().unwrap_or_default();
        let each = |part: fn(&Slice) -> usize| Vec::from_iter(slices.iter().map(part));
        let mut name = self.plain(input, &each(|it| it.axis.length));
        if strided.without_repeats().size() < strided.source {
            let starts = self.wholes(&each(|it| it.start));
            let ends = self.wholes(&each(|it| it.start + (it.taken.length - 1) * it.step + 1));
            let axes = self.wholes(&Vec::from_iter(1..=slices.len()));
            let steps = self.wholes(&each(|it| it.step));
            name = self.node("Slice", &[&name, &starts, &ends, &axes, &steps], Vec::new());
        }
        let order = result_order(&slices);
        let dims: Vec<_> = order.iter().map(|&axis| slices[axis].taken.length).collect();
        let once = Named::plain(self.transpose(&name, &order), &dims);
        if !strided.repeats() {
            return once;
        }
        let runs = strided.runs.iter();
        let dims: Vec<_> =
            runs.clone().map(|it| if it.stride == 0 { 1 } else { it.length }).collect();
        let lengths: Vec<_> = runs.map(|run| run.length).collect();
        let name = self.plain(&once, &dims);
        let shape = self.wholes(&lengths);
        Named::plain(self.node("Expand", &[&name, &shape], Vec::new()), &lengths)
    }

    pub fn place(&mut self, strided: &Strided, input: &Named) -> Parsed<Named> {
        let slices = strided.slices().unwrap_or_default();
        let is_dense = slices.iter().all(|it| it.step == 1) && result_order(&slices).is_sorted();
        require!(is_dense, "ONNX has no operator for the move in {}", self.layer);
        let each = |part: fn(&Slice) -> usize| Vec::from_iter(slices.iter().map(part));
        let name = self.plain(input, &each(|it| it.taken.length));
        let amounts =
            slices.iter().map(|it| [it.start, it.axis.length - it.start - it.taken.length]);
        let padded = self.pad(&name, &amounts.collect::<Vec<_>>(), 0.0);
        Ok(Named::plain(padded, &each(|it| it.axis.length)))
    }

    /// The sum of these places, if they follow each other along one axis and fill it.
    pub fn concat(&mut self, parts: &[(&Strided, &Named)]) -> Option<Named> {
        let (first, tensor) = parts[0];
        // The second part starts where the first one's share of a row ends.
        let rows = first.size().checked_div(parts.get(1)?.0.offset).filter(|&rows| rows > 0)?;
        let dims = [rows, first.source / rows];
        let mut end = 0;
        for (strided, _) in parts {
            let length = strided.size() / rows;
            (**strided == Strided::slicing(&dims, 1, end, length)).then_some(())?;
            end += length;
        }
        (end == dims[1]).then_some(())?;

        let image = tensor.shape().filter(|shape| shape.pixels() == rows);
        let names = parts.iter().map(|(strided, tensor)| match (image, strided.size() / rows) {
            (Some(shape), channels) => self.image(tensor, Shape { channels, ..shape }),
            (None, length) => self.plain(tensor, &[rows, length]),
        });
        let names: Vec<_> = names.collect();
        let axis = int("axis", if image.is_some() { 1 } else { 2 });
        let name = self.node("Concat", &Vec::from_iter(names.iter().map(|it| &**it)), vec![axis]);
        Some(match image {
            Some(shape) => Named::image(name, Shape { channels: end, ..shape }),
            None => Named::plain(name, &dims),
        })
    }

    /// One pad for all axes, and then a gather for each that does more than pad.
    pub fn gather(&mut self, gather: &Gather, input: &Named) -> Named {
        let mut axes: Vec<_> = gather.axes.iter().collect();
        let is_image = axes.len() == 3;
        let mut name = if is_image {
            axes.rotate_right(1);
            self.image(input, Shape::new(axes[0].inputs, axes[1].inputs, axes[2].inputs))
        } else {
            self.plain(input, &Vec::from_iter(axes.iter().map(|axis| axis.inputs)))
        };
        // A table takes the fill from one more place at the end.
        let amounts =
            axes.iter().map(|it| it.padding().unwrap_or([0, it.sources.contains(&None).into()]));
        name = self.pad(&name, &amounts.collect::<Vec<_>>(), gather.fill);
        for (axis, place) in axes.iter().zip(1..).filter(|(axis, _)| axis.padding().is_none()) {
            let sources = axis.sources.iter().map(|it| it.map_or(axis.inputs, |it| it as usize));
            let indices = self.wholes(&sources.collect::<Vec<_>>());
            name = self.node("Gather", &[&name, &indices], vec![int("axis", place)]);
        }
        Named { name, dims: axes.iter().map(|axis| axis.outputs()).collect(), is_image }
    }
}

/// The source's axes, in the order in which the result has them.
fn result_order(slices: &[Slice]) -> Vec<usize> {
    let mut axes: Vec<_> = (0..slices.len()).collect();
    axes.sort_by_key(|&axis| Reverse(slices[axis].taken.stride));
    axes
}
