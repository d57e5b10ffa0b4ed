//! Layers whose every value comes from one input value: curves, scales and rearrangements.

use super::{Batch, Kernels, Output, Sink, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::{Affine, Curve, Rearrangement};

impl Kernels {
    /// Applies `curve` to `input`, with `size` values an image.
    pub fn curve(
        &self,
        curve: Curve,
        size: usize,
        batch: Batch,
        input: &Buffer,
        output: &Output,
    ) -> Result<Plan> {
        output.refuse_pool("curve")?;
        let dispatch = bind_curve(curve).reads("input", input, batch.values(size));
        self.for_each(output.bind(dispatch, batch, size)?, batch, size, width_for(&[size]))
    }

    /// The gradient of a curve's input.
    pub fn curve_gradient(
        &self,
        curve: Curve,
        size: usize,
        batch: Batch,
        input: &Buffer,
        output_gradient: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = (bind_curve(curve).noting("gradient"))
            .reads("input", input, batch.values(size))
            .reads("output_gradient", output_gradient, batch.values(size));
        self.for_each(sink.bind(dispatch, batch, size)?, batch, size, sink.width(size))
    }

    /// Scales and shifts `input`, with `size` values an image.
    pub fn scale(
        &self,
        affine: &Affine,
        size: usize,
        batch: Batch,
        input: &Buffer,
        output: &Output,
    ) -> Result<Plan> {
        output.refuse_pool("scale")?;
        let dispatch = self.bind_scale(affine, size)?.reads("input", input, batch.values(size));
        let width = width_for(&[affine.scale.len()]);
        self.for_each(output.bind(dispatch, batch, size)?, batch, size, width)
    }

    /// The gradient of a scale's input.
    pub fn scale_gradient(
        &self,
        affine: &Affine,
        size: usize,
        batch: Batch,
        output_gradient: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        let dispatch = self.bind_scale(affine, size)?.noting("gradient");
        let dispatch = dispatch.reads("input", output_gradient, batch.values(size));
        let width = sink.width(affine.scale.len());
        self.for_each(sink.bind(dispatch, batch, size)?, batch, size, width)
    }

    /// Copies each output value from its source in `input`.
    pub fn rearrange(
        &self,
        moves: &Rearrangement,
        batch: Batch,
        input: &Buffer,
        output: &Output,
    ) -> Result<Plan> {
        output.refuse_pool("rearrange")?;
        moves.check()?;
        let table: Vec<_> = moves.sources.iter().map(|source| source.unwrap_or(u32::MAX)).collect();
        let dispatch = self.bind_moves(&table, batch, input, moves.inputs)?;
        let size = table.len();
        let dispatch = output.bind(dispatch.number("fill", moves.fill), batch, size)?;
        self.for_each(dispatch, batch, size, 1)
    }

    /// Sums, for each input value, the gradients of its copies.
    pub fn rearrange_gradient(
        &self,
        moves: &Rearrangement,
        batch: Batch,
        output_gradient: &Buffer,
        sink: &Sink,
    ) -> Result<Plan> {
        moves.check()?;
        let copies = moves.sources.iter().zip(0..).filter_map(|(&source, at)| Some((source?, at)));
        let mut copies: Vec<(u32, u32)> = copies.collect();
        copies.sort_unstable();
        let size = moves.inputs;
        let starts = (0..=size).map(|input| {
            (size + 1 + copies.partition_point(|&(source, _)| (source as usize) < input)) as u32
        });
        let table: Vec<_> = starts.chain(copies.iter().map(|&(_, at)| at)).collect();
        let dispatch = self.bind_moves(&table, batch, output_gradient, moves.sources.len())?;
        self.for_each(sink.bind(dispatch.noting("gradient"), batch, size)?, batch, size, 1)
    }

    fn bind_scale(&self, Affine { scale, shift }: &Affine, size: usize) -> Result<Dispatch> {
        let period = scale.len();
        ensure!(
            period > 0 && shift.len() == period && size.is_multiple_of(period),
            Mismatch,
            "scale: {period} factors and {} terms don't repeat along {size} values",
            shift.len()
        );
        let constants = self.gpu.upload(&[&scale[..], shift].concat())?;
        let dispatch = Dispatch::new("scale", "ops/scale.wgsl").constant("PERIOD", period);
        Ok(dispatch.reads("scales", &constants, 2 * period))
    }

    fn bind_moves(
        &self,
        table: &[u32],
        batch: Batch,
        input: &Buffer,
        size: usize,
    ) -> Result<Dispatch> {
        Ok(Dispatch::new("rearrange", "ops/rearrange.wgsl")
            .constant("IN_SIZE", size)
            .reads("table", &self.gpu.upload(table)?, table.len())
            .reads("input", input, batch.values(size)))
    }
}

fn bind_curve(curve: Curve) -> Dispatch {
    let named = |name| Dispatch::new(name, "ops/curve.wgsl").part("curve", name);
    match curve {
        Curve::LeakyRelu(slope) => named("leaky relu").number("slope", slope),
        Curve::Sigmoid => named("sigmoid"),
        Curve::Tanh => named("tanh"),
    }
}
