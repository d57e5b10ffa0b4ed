//! Padding, flipping and picking, forward and backward.

use super::{Batch, Epilogue, Kernels};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan, Setting};
use crate::graph::{Axis, Gather};

impl Kernels {
    /// Copies each output element from its source in `input`.
    pub fn gather(
        &self,
        gather: &Gather,
        batch: Batch,
        input: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        gather.check()?;
        let sources = |axis: &Axis| axis.sources.iter().map(|it| it.unwrap_or(u32::MAX)).collect();
        let dispatch = Dispatch::new("gather", "ops/gather.wgsl")
            .flag("backward", false)
            .number("fill", gather.fill)
            .reads("input", input, batch.span(gather.inputs()));
        let dispatch = self.bind_axes(dispatch, gather, sources)?;
        self.for_each_result(dispatch, batch, gather.outputs(), run(gather), &epilogue.into())
    }

    /// The gradient of a gather's input: for each element, the sum of its copies' gradients.
    pub fn scatter_add(
        &self,
        gather: &Gather,
        batch: Batch,
        output_gradient: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        gather.check()?;
        let most_copies = |axis: &Axis| axis.copies().iter().map(Vec::len).fold(1, usize::max);
        let copies: usize = gather.axes.iter().map(most_copies).product();
        self.check_loop(copies, 2, "copies of one value")?;
        let dispatch = Dispatch::new("scatter-add", "ops/gather.wgsl")
            .flag("backward", true)
            .reads("input", output_gradient, batch.span(gather.outputs()));
        let dispatch = self.bind_axes(dispatch, gather, lists_of_copies)?;
        self.for_each_result(dispatch, batch, gather.inputs(), run(gather), &epilogue.into())
    }

    /// Describes each axis, and binds the tables of those that move anything, one after another.
    fn bind_axes(
        &self,
        dispatch: Dispatch,
        gather: &Gather,
        table_of: impl Fn(&Axis) -> Vec<u32>,
    ) -> Result<Dispatch> {
        // A first entry, since an empty buffer can't be bound.
        let mut tables = vec![0];
        let mut axes = Vec::new();
        for axis in &gather.axes {
            axes.push(vec![
                ("inputs", axis.inputs.into()),
                ("outputs", axis.outputs().into()),
                ("moves", Setting::Flag(moves(axis))),
                ("table", tables.len().into()),
            ]);
            if moves(axis) {
                tables.extend(table_of(axis));
            }
        }
        Ok(dispatch.list("axes", axes).reads("tables", &self.gpu.constant(&tables)?, tables.len()))
    }
}

fn moves(axis: &Axis) -> bool {
    axis.padding() != Some([0, 0])
}

/// How many elements are sure to stay neighbours.
fn run(gather: &Gather) -> usize {
    gather.axes.last().filter(|axis| !moves(axis)).map_or(1, |axis| axis.inputs)
}

/// Where in this table each place's list of copies starts, where the last ends, and then the lists.
fn lists_of_copies(axis: &Axis) -> Vec<u32> {
    let copies = axis.copies();
    let mut starts = vec![axis.inputs as u32 + 1];
    copies.iter().for_each(|list| starts.push(starts[starts.len() - 1] + list.len() as u32));
    [starts, copies.concat()].concat()
}
