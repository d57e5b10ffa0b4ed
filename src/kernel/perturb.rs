//! Changing images within a budget: noise, and the step of FGSM and PGD.

use super::{Batch, Kernels, Limits, Random, Step, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Plan};
use crate::model::Norm;

/// A step in L2 loops over an image twice to move it, and twice to draw it into the ball.
const L2_PASSES: usize = 4;

/// Images that may move within a ball round their originals.
#[derive(Clone, Copy, Debug)]
pub struct Ball<'a> {
    /// The values in one image.
    pub size: usize,
    /// The centres.
    pub originals: &'a Buffer,
    /// The images that move.
    pub images: &'a Buffer,
    /// ε or ζ for each model.
    pub radii: &'a Buffer,
    /// The norm that the radii and the steps are measured in.
    pub norm: Norm,
    /// Whether the images also stay in [0, 1].
    pub clip: bool,
    /// One image's worth of ones where values may move, and zeros where they keep their bits.
    pub region: Option<&'a Buffer>,
}

impl Ball<'_> {
    fn limits(&self) -> Limits {
        Limits { size: self.size, norm: self.norm, clip: self.clip, region: self.region.is_some() }
    }

    fn dispatch(&self, label: &str) -> Dispatch {
        match self.norm {
            Norm::Linf => Dispatch::new(label, "ops/perturb.wgsl"),
            Norm::L2 => Dispatch::new(label, "ops/perturb_l2.wgsl").noting("in L2"),
        }
    }
}

/// How noise is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Noise {
    /// Plus or minus the radius, with equal odds: the paper's noise.
    Signs,
    /// PGD's start: anywhere in an L∞ ball, or on the surface of an L2 one.
    Uniform,
}

/// One step along a gradient's sign, where sign(0) = 0, or in L2 along the gradient itself.
#[derive(Clone, Copy, Debug)]
pub struct Ascent<'a> {
    /// Laid out like the images.
    pub gradient: &'a Buffer,
    /// Where the batch's gradients start. That is the batch's own first image, unless they were
    /// taken on a copy elsewhere in the buffers.
    pub gradient_first: usize,
    /// The step's size for each model.
    pub step_sizes: &'a Buffer,
    /// Whether to step against the gradient, as an attack with a target does.
    pub descend: bool,
    /// Margins that lie like the gradients, and how far past zero, in the direction of the steps,
    /// an image's margin must be for it to stay where it is.
    pub stop: Option<(&'a Buffer, f32)>,
}

impl Kernels {
    /// Sets the images to their originals plus noise.
    pub fn add_noise(
        &self,
        batch: Batch,
        ball: Ball,
        noise: Noise,
        random: &Random,
    ) -> Result<Plan> {
        let signs = noise == Noise::Signs;
        let label = if signs { "sign noise" } else { "uniform noise" };
        ensure!(!signs || ball.norm == Norm::Linf, Mismatch, "sign noise needs an L∞ ball");
        let dispatch = ball.dispatch(label).flag("ascends", false).flag("signs", signs);
        let step = Step::Noise { limits: ball.limits(), noise, numbered: random.is_numbered() };
        self.checked(step, self.perturb(random.bind(dispatch, batch), batch, ball))
    }

    /// Moves the images one step, and back into the ball. One step of the radius is FGSM.
    pub fn ascend(&self, batch: Batch, ball: Ball, ascent: Ascent) -> Result<Plan> {
        let first = ascent.gradient_first;
        let images = batch.images();
        let capacity = batch.capacity();
        ensure!(
            first.saturating_add(images) <= capacity,
            Mismatch,
            "ascend: {images} gradients from {first} on don't fit a capacity of {capacity}"
        );
        let mut dispatch = ball
            .dispatch("ascend")
            .flag("ascends", true)
            .flag("stops", ascent.stop.is_some())
            .count("gradient_first", first)
            .number("sense", if ascent.descend { -1.0 } else { 1.0 })
            .reads("gradient", ascent.gradient, batch.span(ball.size))
            .reads("step_sizes", ascent.step_sizes, batch.models());
        if let Some((margins, enough)) = ascent.stop {
            dispatch = dispatch.reads("margins", margins, batch.span(1)).number("enough", enough);
        }
        let step = Step::Ascend {
            limits: ball.limits(),
            stop: ascent.stop.is_some(),
            descend: ascent.descend,
        };
        self.checked(step, self.perturb(dispatch, batch, ball))
    }

    fn perturb(&self, dispatch: Dispatch, batch: Batch, ball: Ball) -> Result<Plan> {
        let dispatch = confine(dispatch, ball.size, ball.clip, ball.region)
            .reads("originals", ball.originals, batch.span(ball.size))
            .reads("radii", ball.radii, batch.models())
            .writes("images", ball.images, batch.span(ball.size));
        let size = ball.size;
        match ball.norm {
            Norm::Linf => self.for_each(dispatch, batch, size, width_for(&[size])),
            Norm::L2 => {
                self.for_each_image(dispatch.flag("euclidean", true), batch, size, L2_PASSES)
            }
        }
    }
}

/// Tells a shader where images may go.
pub(super) fn confine(
    dispatch: Dispatch,
    size: usize,
    clip: bool,
    region: Option<&Buffer>,
) -> Dispatch {
    region
        .into_iter()
        .fold(dispatch.flag("clip", clip).flag("confined", region.is_some()), |dispatch, region| {
            dispatch.reads("region", region, size)
        })
}
