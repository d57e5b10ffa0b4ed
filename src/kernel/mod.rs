//! One typed function for each operation. Each returns a [`Plan`], to run or to append to another.
//!
//! # Layouts
//!
//! Buffers hold `f32`, except for labels, routes and winners, which are `u32`. Every buffer starts
//! with a models axis, so one dispatch serves many models.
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
//! [`Slices`] offers the same operations on host memory.
//!
//! [`Convolution`]: crate::model::Convolution

mod activation;
mod adam;
mod batch;
mod clock;
mod convolution;
mod gather;
mod loss;
mod perturb;
mod pooling;
mod product;
mod rule;
mod slices;
mod tiling;

pub use adam::Moments;
pub use batch::Batch;
pub use clock::{Clock, Clocks, Purpose, Random};
pub use gather::{Gathered, Shard};
pub use loss::Scores;
pub use perturb::{Ascent, Ball, Noise};
pub use rule::{BLOCKED, Dropout, Output, Rule, Sink};
pub use slices::Slices;
pub use tiling::{Schedule, Tiling};

use crate::Result;
use crate::Shape;
use crate::gpu::{Dispatch, Gpu, Plan};
use crate::model::Window;

/// The kernels for one device, and the choice of their variants.
#[derive(Clone)]
pub struct Kernels {
    gpu: Gpu,
    schedule: Schedule,
    tiling: Option<Tiling>,
}

impl Kernels {
    /// The kernels that suit this device.
    pub fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), schedule: Schedule::available(gpu)[0], tiling: None }
    }

    /// The kernels under each schedule that this device can run, the fastest first.
    pub fn every_schedule(gpu: &Gpu) -> Vec<Self> {
        let with = |schedule| Self { schedule, ..Self::new(gpu) };
        Schedule::available(gpu).into_iter().map(with).collect()
    }

    /// The same kernels with one tiling for every matrix product, to test or time that variant.
    pub fn with_tiling(&self, tiling: Tiling) -> Self {
        Self { tiling: Some(tiling), ..self.clone() }
    }

    /// The device.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The schedule of the matrix products.
    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    /// Plans a shader of `schedules/each.wgsl` over `size` elements of each image.
    fn for_each(
        &self,
        dispatch: Dispatch,
        batch: Batch,
        size: usize,
        width: usize,
    ) -> Result<Plan> {
        let invocations = self.schedule.invocations();
        let workgroups = (batch.images() * size / width).div_ceil(invocations);
        let dispatch = batch.describe(dispatch)?.constant("INVOCATIONS", invocations);
        dispatch.constant("SIZE", size).constant("WIDTH", width).plan(
            &self.gpu,
            workgroups,
            batch.models(),
        )
    }
}

/// How many neighbouring values can move together, where runs have these lengths.
fn width_for(runs: &[usize]) -> usize {
    if runs.iter().all(|run| run.is_multiple_of(4)) { 4 } else { 1 }
}

/// Gives `common/window.wgsl` its constants.
fn describe_window(dispatch: Dispatch, window: Window, input: Shape, output: Shape) -> Dispatch {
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
