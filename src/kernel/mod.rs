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
mod choice;
mod clock;
mod convolution;
mod gather;
mod lbfgs;
mod loss;
mod perturb;
mod pooling;
mod product;
mod rule;
mod slices;
mod squeeze;
mod tiles;
mod tiling;

use std::sync::Arc;

pub use adam::Moments;
pub use batch::Batch;
pub(crate) use choice::Log;
pub use choice::{Precision, Tuning};
pub use clock::{Clock, Clocks, Purpose, Random};
pub use gather::{Gathered, Shard};
pub use lbfgs::{Aim, Minimiser, Status};
pub use loss::{Loss, Scores};
pub use perturb::{Ascent, Ball, Noise};
pub(crate) use product::Product;
pub use rule::{BLOCKED, Dropout, Output, Rule, Sink};
pub use slices::Slices;
pub use squeeze::Squeezer;
pub use tiling::Schedule;
pub(crate) use tiling::{Extent, Tiling};

use crate::Result;
use crate::Shape;
use crate::gpu::{Dispatch, Gpu, Plan};
use crate::model::Window;

/// The workgroup size of kernels that have no tiles.
const INVOCATIONS: usize = 128;

/// The kernels for one device, and the choice of their variants.
#[derive(Clone)]
pub struct Kernels {
    gpu: Gpu,
    /// For `f32`.
    schedule: Schedule,
    /// For `f16`, where that is on.
    matrix: Option<Schedule>,
    gradient_scale: f32,
    tuning: Arc<Tuning>,
    forced: Option<Tiling>,
    log: Option<Log>,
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
        let dispatch = batch
            .describe(dispatch)?
            .streams(batch.models() * batch.images() * size)
            .constant("INVOCATIONS", INVOCATIONS);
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
