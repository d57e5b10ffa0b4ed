//! Searches in which each image has its own state, its own best point and its own end.

use super::perturb::confine;
use super::{Batch, Kernels, Limits, Random, Step};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan};
use crate::model::Norm;
use crate::{Result, Shape};

/// Pairs of steps and gradient changes that L-BFGS keeps. Ten reach no lower an objective.
const LONGEST_HISTORY: usize = 6;
/// The vectors that L-BFGS keeps beside its history.
const LBFGS_VECTORS: usize = 5;
/// JSMA carries a value's number in an `f32`.
const MOST_JSMA_VALUES: usize = 1 << 24;
const RECORD_WORDS: usize = 16;

/// How many values of its constant Carlini and Wagner's attack tries.
pub const CARLINI_WAGNER_ROUNDS: usize = 9;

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

/// How a search finds its next trial. Each has a file under `shaders/searches`.
#[derive(Clone, Debug)]
pub enum Technique {
    /// It reads one or two buffers of losses instead of scores, and leaves them at zero.
    Lbfgs {
        aim: Aim,
        lambda: f32,
        losses: Vec<Buffer>,
    },
    Apgd,
    Square(Random),
    DeepFool,
    CarliniWagner {
        rate: f32,
        round_steps: usize,
    },
    Jsma,
}

/// A technique's shader, and what it needs for each image.
struct Shader {
    label: &'static str,
    template: &'static str,
    /// Images' worth of state.
    vectors: usize,
    /// The most loops over the image in one turn.
    passes: usize,
}

impl Technique {
    /// The most images' worth of state that any keeps for an image.
    pub const MOST_VECTORS: usize = LBFGS_VECTORS + 2 * LONGEST_HISTORY;

    /// The pairs that L-BFGS keeps for an image of `size` values: fewer than usual where its state
    /// would outgrow a buffer.
    pub fn history(gpu: &Gpu, size: usize) -> usize {
        let spare_vectors = (gpu.largest_buffer() / size).saturating_sub(LBFGS_VECTORS);
        (spare_vectors / 2).clamp(1, LONGEST_HISTORY)
    }

    fn shader(&self, gpu: &Gpu, size: usize) -> Shader {
        let (label, template, vectors, passes) = match self {
            Self::Lbfgs { .. } => {
                let pairs = Self::history(gpu, size);
                ("l-bfgs", "searches/lbfgs.wgsl", LBFGS_VECTORS + 2 * pairs, 9 + 4 * pairs)
            }
            Self::Apgd => ("apgd", "searches/apgd.wgsl", 4, 12),
            Self::Square(_) => ("square", "searches/square.wgsl", 1, 12),
            Self::DeepFool => ("deepfool", "searches/deepfool.wgsl", 2, 9),
            Self::CarliniWagner { .. } => ("carlini-wagner", "searches/carlini_wagner.wgsl", 4, 8),
            Self::Jsma => ("jsma", "searches/jsma.wgsl", 2, 10),
        };
        Shader { label, template, vectors, passes }
    }
}

/// Where searches may go, and when they end.
#[derive(Clone, Debug)]
pub struct Terms {
    pub shape: Shape,
    pub norm: Norm,
    /// Left out, there is no budget.
    pub radius: Option<f32>,
    pub clip: bool,
    /// As in [`Ball::region`](super::Ball::region).
    pub region: Option<Buffer>,
    /// The most trials of each image.
    pub turns: usize,
    /// The margin above which an image fools the model.
    pub enough: f32,
    /// Whether a search within a budget goes on after that.
    pub persists: bool,
}

/// How one row's search stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub finished: bool,
    /// The weight of the squared distance, at its best point.
    pub lambda: f32,
}

/// A search for every row of a pass.
#[derive(Clone, Debug)]
pub struct Searches {
    pub technique: Technique,
    pub terms: Terms,
    /// Where [`Kernels::objective`] leaves each trial's result.
    pub scores: Buffer,
    pub records: Buffer,
    pub vectors: Buffer,
}

/// What the network has just made of the trials.
#[derive(Clone, Copy, Debug)]
pub struct Trials<'a> {
    pub originals: &'a Buffer,
    pub images: &'a Buffer,
    pub gradient: &'a Buffer,
    /// Which of how many gradients this is, where a turn takes several.
    pub phase: (usize, usize),
}

impl Searches {
    pub fn new(gpu: &Gpu, batch: Batch, technique: Technique, terms: Terms) -> Result<Self> {
        let zeros = |size| gpu.zeros(batch.values(size));
        let size = terms.shape.size();
        let vectors = zeros(technique.shader(gpu, size).vectors * size)?;
        Ok(Self { technique, terms, scores: zeros(2)?, records: zeros(RECORD_WORDS)?, vectors })
    }

    /// Waits for all work so far, and tells how each row stands.
    pub fn status(&self, gpu: &Gpu) -> Result<Vec<Status>> {
        let status = |words: &[u32; RECORD_WORDS]| Status {
            finished: words[0] != 0,
            lambda: f32::from_bits(words[1]),
        };
        Ok(gpu.read(&self.records)?.iter().map(status).collect())
    }

    /// All that decides the text of its shader.
    pub(crate) fn step(&self) -> Step {
        let Terms { shape, norm, clip, .. } = self.terms;
        let limits = Limits { size: shape.size(), norm, clip, region: self.terms.region.is_some() };
        match &self.technique {
            Technique::Lbfgs { aim, losses, .. } => {
                Step::Lbfgs { limits, aim: *aim, losses: losses.len() }
            }
            Technique::Apgd => Step::Apgd(limits),
            Technique::Square(random) => {
                Step::Square { limits, shape, numbered: random.is_numbered() }
            }
            Technique::DeepFool => Step::DeepFool(limits),
            Technique::CarliniWagner { .. } => Step::CarliniWagner(limits),
            Technique::Jsma => Step::Jsma(limits),
        }
    }

    fn bind_technique(&self, dispatch: Dispatch, batch: Batch) -> Dispatch {
        let scored = |dispatch: Dispatch| dispatch.reads("scores", &self.scores, batch.span(2));
        let shape = self.terms.shape;
        match &self.technique {
            Technique::Lbfgs { aim, lambda, losses } => {
                let (aim, distance) = match *aim {
                    Aim::Lambda => ("lambda", 0.0),
                    Aim::Confidence => ("confidence", 0.0),
                    Aim::Distance(distance) => ("distance", distance),
                };
                let dispatch = dispatch
                    .part("aim", aim)
                    .flag("two_losses", losses.len() == 2)
                    .number("lambda", *lambda)
                    .number("distance", distance);
                let named = ["losses", "second_losses"].into_iter().zip(losses);
                named
                    .fold(dispatch, |dispatch, (name, it)| dispatch.writes(name, it, batch.span(1)))
            }
            Technique::Square(random) => scored(random.bind(dispatch, batch))
                .constant("CHANNELS", shape.channels)
                .constant("HEIGHT", shape.height)
                .constant("ACROSS", shape.width),
            Technique::CarliniWagner { rate, round_steps } => scored(dispatch)
                .constant("ROUNDS", CARLINI_WAGNER_ROUNDS)
                .number("rate", *rate)
                .count("round_steps", *round_steps),
            Technique::Apgd | Technique::DeepFool | Technique::Jsma => scored(dispatch),
        }
    }
}

impl Kernels {
    /// Judges each row's trial, and replaces it with the next, or at the end with the best.
    pub(crate) fn advance(
        &self,
        batch: Batch,
        searches: &Searches,
        trials: Trials,
    ) -> Result<Plan> {
        let Searches { technique, terms, records, vectors, .. } = searches;
        let size = terms.shape.size();
        let Shader { label, template, vectors: count, passes } = technique.shader(&self.gpu, size);
        ensure!(
            size <= MOST_JSMA_VALUES || !matches!(technique, Technique::Jsma),
            Limit,
            "jsma takes images of up to {MOST_JSMA_VALUES} values, not {size}: use smaller images"
        );
        let uses_gradient = !matches!(technique, Technique::Square(_));
        let mut dispatch =
            confine(Dispatch::new(label, template), size, terms.clip, terms.region.as_ref())
                .flag("euclidean", terms.norm == Norm::L2)
                .flag("uses_gradient", uses_gradient)
                .flag("uses_scores", !matches!(technique, Technique::Lbfgs { .. }))
                .constant("VECTORS", count)
                .constant("RECORD_WORDS", RECORD_WORDS)
                .number("radius", terms.radius.unwrap_or(1e9))
                .number("enough", terms.enough)
                .number("stop_at", if terms.persists { f32::MAX } else { terms.enough })
                .count("turns", terms.turns)
                .count("phase", trials.phase.0)
                .count("phases", trials.phase.1)
                .reads("originals", trials.originals, batch.span(size))
                .writes("images", trials.images, batch.span(size))
                .writes("records", records, batch.span(RECORD_WORDS))
                .writes("vectors", vectors, batch.span(count * size));
        if uses_gradient {
            dispatch = dispatch.reads("gradient", trials.gradient, batch.span(size));
        }
        let plan =
            self.for_each_image(searches.bind_technique(dispatch, batch), batch, size, passes);
        self.checked(searches.step(), plan)
    }

    /// Swaps these pairs of rows in each buffer, which has `rows` rows. No row may be in two pairs.
    pub(crate) fn swap_rows(
        &self,
        rows: usize,
        pairs: &[[u32; 2]],
        buffers: &[&Buffer],
    ) -> Result<Plan> {
        let listed = self.gpu.constant(pairs)?;
        buffers.iter().try_fold(Plan::new(&self.gpu), |plan, buffer| {
            let size = buffer.size() / rows;
            let dispatch = Dispatch::new("swap rows", "ops/swap_rows.wgsl")
                .count("row_items", size)
                .reads("pairs", &listed, 2 * pairs.len())
                .writes("words", buffer, rows * size);
            let swap = self.for_each(dispatch, Batch::of(pairs.len() * size), 1, 1);
            Ok(plan.then(self.checked(Step::SwapRows, swap)?))
        })
    }
}
