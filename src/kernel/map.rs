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
        let dispatch = Dispatch::new("map", "ops/map.wgsl").flag("has_input", true);
        let dispatch = dispatch.reads("input", input, batch.span(size));
        self.for_each_result(dispatch, batch, size, size, &epilogue.into())
    }

    /// Runs an epilogue that loads all that it needs, on `size` elements of each image.
    pub(crate) fn map_loads(&self, size: usize, batch: Batch, epilogue: &Epilogue) -> Result<Plan> {
        let dispatch = Dispatch::new("map", "ops/map.wgsl").flag("has_input", false);
        self.for_each_result(dispatch, batch, size, size, epilogue)
    }
}
