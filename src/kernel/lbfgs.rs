//! Projected L-BFGS for a batch of images, each with its own history, line search and stopping.

use super::perturb::confine;
use super::{Batch, INVOCATIONS, Kernels, width_for};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan};

/// Pairs of steps and gradient changes that are kept. Ten reach no lower an objective.
const HISTORY: usize = 6;
/// The shader's checks tie these to its own declarations.
const VECTORS: usize = 6 + 2 * HISTORY;
const SEARCH_WORDS: usize = 12;
/// An invocation loops some thirty times over its share of an image, within lavapipe's limit.
const LARGEST_SHARE: usize = 1500;

/// What L-BFGS is to achieve, as it minimises loss + λ·‖x − x₀‖².
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    /// The minimum at the given λ.
    Lambda,
    /// The nearest image whose losses are each at most 1. Each image searches for its own λ.
    Confidence,
    /// The lowest loss within this L2 distance. Each image searches for its own λ.
    Distance(f32),
}

/// How one image's search stands.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// λ at its best point.
    pub lambda: f32,
    /// Whether it has stopped.
    pub finished: bool,
}

/// The problem and the state of L-BFGS, for every image of a batch's capacity.
///
/// [`Kernels::propose`] puts trial points into the rows of a pass. The caller adds each row's loss
/// to `losses` and takes its gradient, and [`Kernels::advance`] judges them.
#[derive(Clone, Debug)]
pub struct Minimiser {
    size: usize,
    /// What to achieve.
    pub aim: Aim,
    /// λ, or where the search for it starts.
    pub lambda: f32,
    /// The L∞ distance that images must stay within.
    pub radius: f32,
    /// Whether they also stay in [0, 1].
    pub clip: bool,
    /// As in [`Ball::region`](super::Ball::region).
    pub region: Option<Buffer>,
    /// A `u32` for each row: the image that it works on.
    pub owners: Buffer,
    /// Each row's loss. It is zero again after each advance.
    pub losses: Buffer,
    /// A second loss that is added to it, if there is one.
    pub second_losses: Option<Buffer>,
    searches: Buffer,
    vectors: Buffer,
}

impl Minimiser {
    /// The values of state for each value of an image.
    pub const STATE_PER_VALUE: usize = VECTORS;

    /// State for images of `size` values, which stay in [0, 1].
    pub fn new(gpu: &Gpu, batch: Batch, size: usize, aim: Aim, lambda: f32) -> Result<Self> {
        let zeros = |size| gpu.zeros(batch.values(size));
        let minimiser = Self {
            size,
            aim,
            lambda,
            radius: 1e9,
            clip: true,
            region: None,
            owners: zeros(1)?,
            losses: zeros(1)?,
            second_losses: None,
            searches: zeros(SEARCH_WORDS)?,
            vectors: zeros(VECTORS * size)?,
        };
        minimiser.restart(gpu, batch).map(|()| minimiser)
    }

    /// Forgets every search, and gives each row its own image.
    pub fn restart(&self, gpu: &Gpu, batch: Batch) -> Result<()> {
        let owners: Vec<_> =
            (0..batch.values(1)).map(|row| (row % batch.capacity()) as u32).collect();
        gpu.write(&self.owners, 0, &owners)?;
        gpu.write(&self.searches, 0, &vec![0u32; self.searches.size()])
    }

    /// Waits for all work so far, and tells how each image's search stands.
    pub fn status(&self, gpu: &Gpu) -> Result<Vec<Status>> {
        let searches = gpu.read::<[u32; SEARCH_WORDS]>(&self.searches)?;
        Ok(searches
            .iter()
            .map(|words| Status { lambda: f32::from_bits(words[0]), finished: words[1] != 0 })
            .collect())
    }

    fn describe(&self, dispatch: Dispatch, batch: Batch) -> Dispatch {
        confine(dispatch, self.size, self.clip, self.region.as_ref())
            .constant("HISTORY", HISTORY)
            .constant("VECTORS", VECTORS)
            .constant("SEARCH_WORDS", SEARCH_WORDS)
            .number("radius", self.radius)
            .reads("owners", &self.owners, batch.values(1))
            .writes("searches", &self.searches, batch.values(SEARCH_WORDS))
            .writes("vectors", &self.vectors, batch.values(VECTORS * self.size))
    }
}

impl Kernels {
    /// Fills each row of `images` with its owner's next trial point. `originals` is by image.
    pub fn propose(
        &self,
        batch: Batch,
        minimiser: &Minimiser,
        originals: &Buffer,
        images: &Buffer,
    ) -> Result<Plan> {
        let size = minimiser.size;
        let dispatch = minimiser
            .describe(Dispatch::new("l-bfgs: propose", "ops/lbfgs_propose.wgsl"), batch)
            .reads("originals", originals, batch.values(size))
            .writes("images", images, batch.values(size));
        self.for_each(dispatch, batch, size, width_for(&[size]))
    }

    /// Fills `images` with each image's best point so far.
    pub fn best_points(
        &self,
        batch: Batch,
        minimiser: &Minimiser,
        images: &Buffer,
    ) -> Result<Plan> {
        let dispatch = minimiser
            .describe(Dispatch::new("l-bfgs: best points", "ops/lbfgs_propose.wgsl"), batch);
        let size = minimiser.size;
        self.for_each(
            dispatch.writes("images", images, batch.values(size)),
            batch,
            size,
            width_for(&[size]),
        )
    }

    /// Judges the trial points in `images`, whose losses have this `gradient`.
    pub fn advance(
        &self,
        batch: Batch,
        minimiser: &Minimiser,
        images: &Buffer,
        gradient: &Buffer,
    ) -> Result<Plan> {
        let Minimiser { size, aim, lambda, .. } = *minimiser;
        let width = width_for(&[size]);
        // On a CPU, a barrier between subgroups costs more than it gains.
        let fewest =
            self.gpu.subgroup_size().filter(|_| self.gpu.adapter().software).unwrap_or(INVOCATIONS);
        let invocations = (size / width).div_ceil(LARGEST_SHARE).next_power_of_two().max(fewest);
        ensure!(
            invocations <= 256,
            Limit,
            "L-BFGS takes images of up to {} values, not {size}",
            256 * LARGEST_SHARE * width
        );
        let (aim, distance) = match aim {
            Aim::Lambda => ("lambda", 0.0),
            Aim::Confidence => ("confidence", 0.0),
            Aim::Distance(distance) => ("distance", distance),
        };
        let mut dispatch =
            minimiser.describe(Dispatch::new("l-bfgs: advance", "ops/lbfgs_advance.wgsl"), batch);
        if let Some(losses) = &minimiser.second_losses {
            dispatch = dispatch.writes("second_losses", losses, batch.values(1));
        }
        batch
            .describe(dispatch)?
            .part("aim", aim)
            .constant("SIZE", size)
            .constant("WIDTH", width)
            .constant("INVOCATIONS", invocations)
            .number("lambda", lambda)
            .number("distance", distance)
            .reads("images", images, batch.values(size))
            .reads("gradient", gradient, batch.values(size))
            .writes("losses", &minimiser.losses, batch.values(1))
            .plan(&self.gpu, batch.images(), batch.models())
    }
}
