//! Convolutions, dense layers and matrix products, forward and backward.

use super::product::{Product, Store};
use super::views::{View, bind_convolution};
use super::{Batch, Epilogue, Kernels};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::graph::{Convolution, Pooling, Window};
use crate::{Result, Shape};

/// With fewer input channels than this, an input gradient is too narrow to fill a tile.
const NARROW: usize = 8;

impl Kernels {
    /// Convolves `input` with `parameters`, and adds the bias. [`Convolution::dense`] and
    /// [`Convolution::matmul`] make this a matrix product.
    pub fn convolve(
        &self,
        geometry: &Convolution,
        batch: Batch,
        input: &Buffer,
        parameters: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        geometry.check()?;
        let epilogue = epilogue.into();
        let shape = geometry.output();
        ensure!(
            !epilogue.pool || Pooling::halving(shape).halves_exactly(),
            Mismatch,
            "convolve: a fused pool needs even sides, but the output is {shape}"
        );
        if super::depthwise::suits(geometry) && !epilogue.pool {
            return self.depthwise(geometry, false, batch, [input, parameters], &epilogue);
        }
        if !epilogue.pool && self.takes_winograd(View::Forward, geometry, batch) {
            return self.winograd(View::Forward, geometry, batch, [input, parameters], &epilogue);
        }
        self.product(Product::of_convolution(
            View::Forward,
            geometry,
            batch,
            [input, parameters],
            Store::Epilogue(epilogue),
        )?)
    }

    /// The gradient of a convolution's input, from that of its output.
    pub fn input_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        output_gradient: &Buffer,
        parameters: &Buffer,
        epilogue: impl Into<Epilogue>,
    ) -> Result<Plan> {
        geometry.check()?;
        let operands = [output_gradient, parameters];
        if super::depthwise::suits(geometry) {
            return self.depthwise(geometry, true, batch, operands, &epilogue.into());
        }
        if self.takes_winograd(View::InputGradient, geometry, batch) {
            return self.winograd(View::InputGradient, geometry, batch, operands, &epilogue.into());
        }
        let product = |geometry, epilogue| {
            let store = Store::Epilogue(epilogue);
            self.product(Product::of_convolution(
                View::InputGradient,
                geometry,
                batch,
                operands,
                store,
            )?)
        };
        let Some(over_patches) = self.over_patches(geometry, batch) else {
            return product(geometry, epilogue.into());
        };
        let patches = self.gpu.scratch(batch.values(over_patches.input.size()))?;
        let sums = product(&over_patches, Epilogue::storing(&patches))?;
        Ok(sums.then(self.col2im(geometry, batch, &patches, &epilogue.into())?))
    }

    /// The gradient of a convolution's weights and bias, summed over the batch, from that of its output.
    pub fn weight_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        input: &Buffer,
        output_gradient: &Buffer,
        parameter_gradient: &Buffer,
    ) -> Result<Plan> {
        geometry.check()?;
        let operands = [input, output_gradient];
        if super::depthwise::suits(geometry) {
            return self.depthwise_weight_gradient(geometry, batch, operands, parameter_gradient);
        }
        if self.takes_winograd(View::WeightGradient, geometry, batch) {
            return self.winograd_weight_gradient(geometry, batch, operands, parameter_gradient);
        }
        let store = Store::Whole(parameter_gradient.clone());
        self.product(Product::of_convolution(
            View::WeightGradient,
            geometry,
            batch,
            operands,
            store,
        )?)
    }

    /// The 1×1 convolution whose input is `geometry`'s im2col patches, if the input gradient is faster
    /// by way of those. Its input gradient has a column for every tap, and none of the zeros that a
    /// stride puts into the direct sum.
    fn over_patches(&self, geometry: &Convolution, batch: Batch) -> Option<Convolution> {
        let input =
            Shape { channels: geometry.groups * geometry.weight_rows(), ..geometry.output() };
        let over_patches = Convolution { input, window: Window::square(1), ..*geometry };
        let Window { size, stride, .. } = geometry.window;
        let step = geometry.window.tap_step();
        // Storing patches is what costs on a CPU. The defaults for GPUs were measured with them.
        let direct = self.has_software_products()
            && step == stride
            && size[0] >= step[0]
            && size[1] >= step[1];
        let wasteful =
            geometry.group_inputs() * step[0] * step[1] < NARROW || (stride != [1, 1] && !direct);
        // The number of models plays no part, so that a model's bits don't depend on its company.
        let fits = over_patches.check().is_ok()
            && batch.capacity() * input.size() <= self.gpu.largest_buffer()
            && geometry.window.taps() <= self.longest_loop();
        (wasteful && fits && over_patches != *geometry).then_some(over_patches)
    }

    /// Sums the gradients of overlapping patches into the gradient of the input.
    fn col2im(
        &self,
        geometry: &Convolution,
        batch: Batch,
        patches: &Buffer,
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        let run = geometry.group_inputs();
        let width = epilogue.width(run);
        let span = batch.span(patches.size() / batch.values(1));
        let dispatch = bind_convolution(Dispatch::new("col2im", "ops/col2im.wgsl"), geometry);
        let dispatch = self.bind_readable(dispatch, "patches", patches, width, span);
        self.for_each_result(dispatch, batch, geometry.input.size(), run, epilogue)
    }
}
