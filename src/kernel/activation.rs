//! ReLU, dropout and sums, where there is no other kernel to fuse them into.

use super::{Batch, Kernels, Output, Sink, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan};

impl Kernels {
    /// Applies `output`'s rule to `input`, or to `input + addend`, with `size` values an image.
    /// With a plain output and no addend it is a copy.
    pub fn activate(
        &self,
        size: usize,
        batch: Batch,
        input: &Buffer,
        addend: Option<&Buffer>,
        output: &Output,
    ) -> Result<Plan> {
        output.refuse_pool("activate")?;
        let label = if addend.is_some() { "add" } else { "copy" };
        let mut dispatch =
            Dispatch::new(label, "ops/activate.wgsl").reads("input", input, batch.values(size));
        if let Some(addend) = addend {
            dispatch = dispatch.reads("addend", addend, batch.values(size));
        }
        self.for_each(output.bind(dispatch, batch, size)?, batch, size, width_for(&[size]))
    }

    /// Stores `output_gradient`, with `size` values an image, in `sink`. With [`Sink::through`]
    /// this is the backward pass of ReLU, dropout and the fused pool.
    pub fn send_back(
        &self,
        size: usize,
        batch: Batch,
        output_gradient: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = Dispatch::new("send back", "ops/send_back.wgsl");
        let dispatch = dispatch.reads("output_gradient", output_gradient, batch.values(size));
        self.for_each(sink.bind(dispatch, batch, size)?, batch, size, sink.width(size))
    }
}
