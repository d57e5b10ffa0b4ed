//! An epilogue by itself, where there is no other kernel to fuse it into.

use super::{Batch, Epilogue, Kernels};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan};

impl Kernels {
    /// Passes `input`, with `size` values an image, through the epilogue. If that only stores them,
    /// this is a copy.
    pub fn map(
        &self,
        size: usize,
        batch: Batch,
        input: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        let dispatch = Dispatch::new("map", "ops/map.wgsl").reads("input", input, batch.span(size));
        self.for_each_result(dispatch, batch, size, size, &epilogue.into())
    }
}
