//! Convolutions, dense layers and matrix products, forward and backward.

use super::product::{Product, View};
use super::{Batch, Kernels, Output, Schedule, Sink, bind_window, width_for};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::{Convolution, Pooling, Window};
use crate::{Result, Shape};

/// With fewer input channels than this, an input gradient is too narrow to fill a tile.
const NARROW: usize = 8;

impl Kernels {
    /// Convolves `input` with `parameters`, adds the bias, and applies `output`'s rule.
    /// [`Convolution::dense`] and [`Convolution::matmul`] make this a matrix product.
    pub fn convolve(
        &self,
        geometry: &Convolution,
        batch: Batch,
        input: &Buffer,
        parameters: &Buffer,
        output: &Output,
    ) -> Result<Plan> {
        let dispatch = bind(Dispatch::new("forward", "product.wgsl"), geometry)?;
        let shape = geometry.output();
        ensure!(
            !output.rule.pool || Pooling::halving(shape).halves_exactly(),
            Mismatch,
            "convolve: a fused pool needs even sides, but the output is {shape}"
        );
        let size = if output.rule.pool { shape.size() / 4 } else { shape.size() };
        let dispatch = output.bind(dispatch, batch, size)?.reads(
            "biases",
            parameters,
            batch.models() * geometry.parameter_count(),
        );
        self.product(Product {
            view: View::Forward,
            geometry: *geometry,
            batch,
            operands: [input.clone(), parameters.clone()],
            dispatch,
            width: width_for(&[geometry.group_outputs()]),
            result: output.values.clone(),
        })
    }

    /// The gradient of a convolution's input, from that of its output before any rule.
    pub fn input_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        output_gradient: &Buffer,
        parameters: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = bind(Dispatch::new("input gradient", "product.wgsl"), geometry)?;
        if let Some(unfolded) = self.worth_unfolding(geometry, batch) {
            let patches = self.gpu.zeros(batch.values(unfolded.input.size()))?;
            let product = self.input_gradient(
                &unfolded,
                batch,
                output_gradient,
                parameters,
                &Sink::plain(&patches),
            )?;
            return Ok(product.then(self.fold(geometry, batch, &patches, sink)?));
        }
        let dispatch = sink.bind(dispatch, batch, geometry.input.size())?;
        self.product(Product {
            view: View::InputGradient,
            geometry: *geometry,
            batch,
            operands: [output_gradient.clone(), parameters.clone()],
            dispatch,
            width: sink.width(geometry.group_inputs()),
            result: sink.gradient.clone(),
        })
    }

    /// The gradient of a convolution's weights and bias, summed over the batch, from that of its
    /// output before any rule.
    pub fn weight_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        input: &Buffer,
        output_gradient: &Buffer,
        parameter_gradient: &Buffer,
    ) -> Result<Plan> {
        let dispatch = bind(Dispatch::new("weight gradient", "product.wgsl"), geometry)?.writes(
            "parameter_gradient",
            parameter_gradient,
            batch.models() * geometry.parameter_count(),
        );
        self.product(Product {
            view: View::WeightGradient,
            geometry: *geometry,
            batch,
            operands: [input.clone(), output_gradient.clone()],
            dispatch,
            width: width_for(&[geometry.group_outputs()]),
            result: parameter_gradient.clone(),
        })
    }

    /// Whether this convolution, with a fused pool, has backward passes that visit only the pool's
    /// winners. They take their gradient from a [`Sink::tagged`], and do a third of the work.
    pub(crate) fn visits_winners(&self, geometry: &Convolution) -> bool {
        let Window { stride, dilation, .. } = geometry.window;
        let suits = matches!(self.schedule(), Schedule::Subgroup { shuffles: true, .. })
            && [stride, dilation] == [[1, 1]; 2];
        suits && Pooling::halving(geometry.output()).halves_exactly()
    }

    /// [`Kernels::input_gradient`] from a tagged gradient.
    pub(crate) fn winners_input_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        tagged: &Buffer,
        parameters: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch =
            sink.bind(self.bind_winners("input", geometry)?, batch, geometry.input.size())?;
        let (operands, width) =
            ([tagged.clone(), parameters.clone()], sink.width(geometry.group_inputs()));
        let (view, geometry, result) =
            (View::WinnersInputGradient, *geometry, sink.gradient.clone());
        self.product(Product { view, geometry, batch, operands, dispatch, width, result })
    }

    /// [`Kernels::weight_gradient`] from a tagged gradient.
    pub(crate) fn winners_weight_gradient(
        &self,
        geometry: &Convolution,
        batch: Batch,
        input: &Buffer,
        tagged: &Buffer,
        parameter_gradient: &Buffer,
    ) -> Result<Plan> {
        let size = batch.models() * geometry.parameter_count();
        let dispatch = self.bind_winners("weight", geometry)?.writes(
            "parameter_gradient",
            parameter_gradient,
            size,
        );
        let (view, geometry, result) =
            (View::WinnersWeightGradient, *geometry, parameter_gradient.clone());
        self.product(Product {
            view,
            geometry,
            batch,
            operands: [tagged.clone(), input.clone()],
            dispatch,
            width: 1,
            result,
        })
    }

    fn bind_winners(&self, of: &str, geometry: &Convolution) -> Result<Dispatch> {
        let label = format!("{of} gradient of the winners");
        let dispatch = bind(Dispatch::new(&label, "product.wgsl"), geometry)?;
        ensure!(
            self.visits_winners(geometry),
            Mismatch,
            "{label}: there is none for this convolution on this adapter"
        );
        Ok(dispatch)
    }

    /// The 1×1 convolution whose input is `geometry`'s patches. Its input gradient has a column for
    /// every tap, and none of the zeros that a stride puts into the direct sum.
    fn worth_unfolding(&self, geometry: &Convolution, batch: Batch) -> Option<Convolution> {
        let input =
            Shape { channels: geometry.groups * geometry.weight_rows(), ..geometry.output() };
        let unfolded = Convolution { input, window: Window::square(1), ..*geometry };
        let (Window { size, stride, .. }, step) = (geometry.window, geometry.window.tap_step());
        // Storing patches is what costs on a CPU. The defaults for GPUs were measured with them.
        let direct = matches!(self.schedule(), Schedule::Subgroup { .. })
            && step == stride
            && size[0] >= step[0]
            && size[1] >= step[1];
        let wasteful =
            geometry.group_inputs() * step[0] * step[1] < NARROW || (stride != [1, 1] && !direct);
        let fits = unfolded.check().is_ok()
            && batch.capacity() * input.size() <= self.gpu.largest_buffer();
        (wasteful && fits && unfolded != *geometry).then_some(unfolded)
    }

    fn fold(
        &self,
        geometry: &Convolution,
        batch: Batch,
        patches: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = bind(Dispatch::new("fold", "ops/fold.wgsl"), geometry)?;
        let (size, width) = (geometry.input.size(), sink.width(geometry.group_inputs()));
        let mirrored = self.gpu.adapter().software && self.gpu.can_mirror(patches, width);
        let dispatch = match mirrored {
            true => dispatch.mirrors(
                "patches",
                patches,
                width,
                batch.span(patches.size() / batch.values(1)),
            ),
            false => dispatch.reads("patches", patches, patches.size()),
        };
        self.for_each(
            sink.bind(dispatch.flag("mirrored", mirrored), batch, size)?,
            batch,
            size,
            width,
        )
    }
}

/// Gives `common/convolution.wgsl` its constants.
fn bind(dispatch: Dispatch, geometry: &Convolution) -> Result<Dispatch> {
    geometry.check()?;
    Ok(bind_window(dispatch, geometry.window, geometry.input, geometry.output())
        .constant("IN_CHANNELS", geometry.input.channels)
        .constant("OUT_CHANNELS", geometry.out_channels)
        .constant("GROUPS", geometry.groups)
        .constant("BIAS_ROWS", geometry.bias.into()))
}
