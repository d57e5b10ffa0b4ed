//! One typed function for each operation. Each returns a [`Plan`], to run or to append to another.
//!
//! # Layouts
//!
//! Buffers hold `f32`, except for labels, which are `u32`, and masks and argmaxes, which are packed as
//! [`Number`] says. Every buffer starts with a models axis, so one dispatch serves many models.
//!
//! | Buffer | Layout |
//! |---|---|
//! | Images, activations and their gradients | `[models][capacity][height][width][channels]` |
//! | Parameters and their gradients | `[models][weight rows + bias][out channels]`: see [`Convolution`] |
//! | Labels, losses and other values for each image | `[models][capacity]` |
//! | Settings, such as ε or the learning rate | `[models]` |
//!
//! A [`Batch`] says which of the `capacity` images a call covers, and the others are left alone.
//! Sizes are checked when the plan is made.
//!
//! A layer's kernel, forward or backward, hands its result to an [`Epilogue`], or to an [`Output`] for
//! the usual cases. [`Slices`] offers the same operations on host memory.
//!
//! [`Convolution`]: crate::graph::Convolution
//! [`Number`]: crate::graph::Number

mod batch;
mod channelwise;
mod choice;
mod clock;
mod convolution;
mod depthwise;
mod draw;
mod epilogue;
mod gather;
mod loss;
mod map;
mod matmul;
mod objective;
mod optimizer;
mod output;
mod perturb;
mod pooling;
mod product;
mod reduce;
mod search;
mod slices;
mod software;
mod squeeze;
mod step;
mod tiles;
mod tiling;
mod tuning;
mod views;
mod wgsl;
mod winograd;

use std::sync::Arc;

pub use batch::Batch;
pub(crate) use channelwise::Channels;
pub(crate) use choice::Log;
pub use choice::Precision;
pub use clock::{Clock, Clocks, Purpose, Random};
pub(crate) use draw::{Drawn, Shard};
pub use epilogue::{Epilogue, Register};
pub use loss::{Loss, Scores};
pub(crate) use matmul::Matrices;
pub(crate) use objective::{Objective, Rival};
pub use optimizer::Update;
pub use output::{Output, Rule};
pub use perturb::{Ascent, Ball, Noise};
pub(crate) use product::Product;
pub(crate) use search::{Aim, CARLINI_WAGNER_ROUNDS, Searches, Status, Technique, Terms, Trials};
pub use slices::Slices;
pub use squeeze::Squeezer;
pub(crate) use step::{Limits, Step};
pub use tiling::Schedule;
pub(crate) use tiling::{Extent, Tiling};
pub use tuning::Tuning;

use crate::Result;
use crate::Shape;
use crate::error::ensure;
use crate::gpu::{Dispatch, Gpu, KeptMirrors, Plan};
use crate::graph::Window;

/// The workgroup size of kernels that have no tiles.
const INVOCATIONS: usize = 128;
/// A workgroup grows until no share has more items than this, or it has all that WebGPU is sure to allow.
const USUAL_SHARE: usize = 1500;
const MOST_INVOCATIONS: usize = 256;
/// Only a limit on loops makes a workgroup grow further, as far as this if the adapter allows.
const LARGEST_WORKGROUP: usize = 1024;

/// The kernels for one device, and the choice of their variants.
#[derive(Clone)]
pub struct Kernels {
    gpu: Gpu,
    /// For `f32`.
    schedule: Schedule,
    /// For `f16`, where that is on.
    matrix: Option<Schedule>,
    gradient_scale: f32,
    /// Whether 3×3 layers may take Winograd's algorithm.
    winograd: bool,
    tuning: Arc<Tuning>,
    forced: Option<Tiling>,
    /// Whether a software schedule reads through textures.
    mirroring: bool,
    kept_parameters: Option<KeptMirrors>,
    log: Option<Log>,
    self_check: bool,
    step_check: Option<step::StepCheck>,
}

impl Kernels {
    /// The device.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Plans a shader of `schedules/each.wgsl` over `size` elements of each image.
    pub(crate) fn for_each(
        &self,
        dispatch: Dispatch,
        batch: Batch,
        size: usize,
        width: usize,
    ) -> Result<Plan> {
        let workgroups = (batch.images() * size / width).div_ceil(INVOCATIONS);
        let dispatch = batch.bind(dispatch)?.constant("INVOCATIONS", INVOCATIONS);
        dispatch.constant("SIZE", size).constant("WIDTH", width).plan(
            &self.gpu,
            workgroups,
            batch.models(),
        )
    }

    /// Like [`Kernels::for_each`], for a shader that hands each element to `epilogue`. It can compute
    /// `run` neighbours alike.
    fn for_each_result(
        &self,
        dispatch: Dispatch,
        batch: Batch,
        size: usize,
        run: usize,
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        epilogue.refuse_pool()?;
        let width = epilogue.width(run);
        self.for_each(epilogue.bind(self, dispatch, batch, size, width)?, batch, size, width)
    }

    /// Plans a shader of `schedules/together.wgsl` over images of `size` elements. It may loop over
    /// an invocation's share of an image up to `passes` times.
    fn for_each_image(
        &self,
        dispatch: Dispatch,
        batch: Batch,
        size: usize,
        passes: usize,
    ) -> Result<Plan> {
        let width = width_for(&[size]);
        let items = size / width;
        let longest_share = self.longest_loop() / passes;
        let needed = items.div_ceil(longest_share).next_power_of_two();
        // Each invocation has a subtotal of 16 bytes, and the rest takes less than those do.
        let has_room = self.gpu.fits_workgroup(LARGEST_WORKGROUP, 32 * LARGEST_WORKGROUP);
        let most = if has_room { LARGEST_WORKGROUP } else { MOST_INVOCATIONS };
        ensure!(
            needed <= most,
            Limit,
            "on a software adapter this attack takes images of up to {} values, not {size}: \
             use smaller images, a GPU, or fgsm, bim or pgd in L∞",
            longest_share * most * width
        );
        // On a CPU, a barrier between subgroups costs more than it gains.
        let fewest =
            self.gpu.subgroup_size().filter(|_| self.gpu.adapter().software).unwrap_or(INVOCATIONS);
        let usual = items.div_ceil(USUAL_SHARE).next_power_of_two().max(fewest);
        let invocations = usual.min(MOST_INVOCATIONS).max(needed);
        let dispatch = batch.bind(dispatch)?.constant("INVOCATIONS", invocations);
        dispatch.constant("SIZE", size).constant("WIDTH", width).plan(
            &self.gpu,
            batch.images(),
            batch.models(),
        )
    }
}

/// How many neighbouring values can move together, where runs have these lengths.
fn width_for(runs: &[usize]) -> usize {
    if runs.iter().all(|run| run.is_multiple_of(4)) { 4 } else { 1 }
}

/// Gives `common/window.wgsl` its constants.
fn bind_window(dispatch: Dispatch, window: Window, input: Shape, output: Shape) -> Dispatch {
    dispatch
        .constant("IN_HEIGHT", input.height)
        .constant("IN_WIDTH", input.width)
        .constant("OUT_HEIGHT", output.height)
        .constant("OUT_WIDTH", output.width)
        .constant("WINDOW_HEIGHT", window.size[0])
        .constant("WINDOW_WIDTH", window.size[1])
        .constant("STRIDE_DOWN", window.stride[0])
        .constant("STRIDE_ACROSS", window.stride[1])
        .constant("DILATION_DOWN", window.dilation[0])
        .constant("DILATION_ACROSS", window.dilation[1])
        .constant("PAD_TOP", window.padding[0])
        .constant("PAD_LEFT", window.padding[1])
        .flag("padded", window.padding != [0; 4])
}
