//! What only software adapters need: a limit on loops, masks in whole bytes, copies of the weights in
//! textures, and backward passes that visit only a pool's winners.

use super::epilogue::Access;
use super::product::{Product, Store};
use super::views::View;
use super::{Batch, Epilogue, Kernels, Register, Schedule};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, KeptMirrors, Plan, Span};
use crate::graph::{Convolution, Graph, Pooling, Window, rewrite};

/// Debian 12's lavapipe silently ends an invocation's loops after 65,535 turns in all.
const MOST_TURNS: usize = 65_000;
/// Fewer loads than this don't repay the fixed cost of filling a texture.
const FEWEST_MIRRORED: usize = 1 << 14;

impl Kernels {
    pub(super) fn is_software_schedule(&self) -> bool {
        matches!(self.schedule, Schedule::Subgroup { .. })
    }

    /// Whether its products take a software schedule too, which under `f16` they don't.
    pub(super) fn has_software_products(&self) -> bool {
        matches!(self.schedule(), Schedule::Subgroup { .. })
    }

    /// The most turns that all of one invocation's loops may take.
    pub(super) fn longest_loop(&self) -> usize {
        if self.gpu.adapter().software { MOST_TURNS } else { usize::MAX }
    }

    /// Refuses `count` `things`, if an invocation can't loop over them `times` times.
    pub(super) fn check_loop(&self, count: usize, times: usize, things: &str) -> Result<()> {
        let most = self.longest_loop() / times;
        ensure!(
            count <= most,
            Limit,
            "a software adapter takes up to {most} {things}, not {count}: use fewer, or a GPU"
        );
        Ok(())
    }

    /// The graph with its masks stored as suits the schedule. Packing bits takes atomics, which a CPU
    /// runs one lane at a time.
    pub(crate) fn with_suitable_masks(&self, graph: Graph) -> Graph {
        if self.is_software_schedule() { rewrite::in_whole_bytes(graph) } else { graph }
    }

    /// These kernels, for products whose parameters never change. A schedule that reads those through
    /// textures then copies them into `kept` once, and not before every dispatch.
    pub(crate) fn with_fixed_parameters(&self, kept: Option<&KeptMirrors>) -> Self {
        Self { kept_parameters: kept.cloned(), ..self.clone() }
    }

    /// Binds a buffer for `common/readable.wgsl`, to be read `width` values at a time.
    pub(super) fn bind_readable(
        &self,
        dispatch: Dispatch,
        name: &str,
        buffer: &Buffer,
        width: usize,
        span: impl Into<Span>,
    ) -> Dispatch {
        match self.mirrors(&dispatch, buffer, width) {
            true => dispatch.mirrors(name, buffer, width, span.into(), None),
            false => dispatch.reads(name, buffer, span),
        }
    }

    /// Like [`Kernels::bind_readable`], for values that only training changes.
    pub(super) fn bind_parameters(
        &self,
        dispatch: Dispatch,
        name: &str,
        buffer: &Buffer,
        width: usize,
        span: impl Into<Span>,
    ) -> Dispatch {
        match self.mirrors(&dispatch, buffer, width) {
            true => {
                dispatch.mirrors(name, buffer, width, span.into(), self.kept_parameters.clone())
            }
            false => dispatch.reads(name, buffer, span),
        }
    }

    /// Binds a buffer for the macro `updatable`, which reads its values and then overwrites them.
    pub(super) fn bind_updatable(
        &self,
        dispatch: Dispatch,
        name: &str,
        buffer: &Buffer,
        width: usize,
        size: usize,
    ) -> Dispatch {
        let dispatch = dispatch.writes(name, buffer, size);
        match self.mirrors(&dispatch, buffer, width) {
            true => dispatch.mirrors(&format!("old_{name}"), buffer, width, size.into(), None),
            false => dispatch,
        }
    }

    /// These kernels, for a dispatch that would load only `values` from each of its buffers.
    pub(super) fn for_reading(&self, values: usize) -> Self {
        Self { mirroring: self.mirroring && values >= FEWEST_MIRRORED, ..self.clone() }
    }

    fn mirrors(&self, dispatch: &Dispatch, buffer: &Buffer, width: usize) -> bool {
        self.mirroring
            && self.has_software_products()
            && self.gpu.can_mirror(dispatch, buffer, width)
    }

    /// Whether this convolution, with a 2×2 max-pool after it, has backward passes that visit only the
    /// pool's winners. They take their gradient from [`Epilogue::tag`], and do a third of the work.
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
        epilogue: Epilogue,
    ) -> Result<Plan> {
        self.product(Product::of_convolution(
            View::WinnersInputGradient,
            geometry,
            batch,
            [tagged, parameters],
            Store::Epilogue(epilogue),
        )?)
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
        let store = Store::Whole(parameter_gradient.clone());
        self.product(Product::of_convolution(
            View::WinnersWeightGradient,
            geometry,
            batch,
            [tagged, input],
            store,
        )?)
    }
}

impl Epilogue {
    /// Like [`Epilogue::unpool`], but the gradient stays pooled, and each value carries its argmax in
    /// its two lowest bits.
    pub(crate) fn tag(&mut self, gradient: Register, argmax: Register, buffer: &Buffer) {
        self.access(buffer, Access::Tag { gradient, argmax });
    }
}
