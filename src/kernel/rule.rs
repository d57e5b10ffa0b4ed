//! What happens to values as a kernel stores them, and to their gradients on the way back.

use super::{Batch, Random, width_for};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch};
use crate::{Result, Shape};

/// The route of a value that ReLU or dropout made zero, and that so gets no gradient.
pub const BLOCKED: u32 = 4;

/// The operations fused into a kernel's store, in the order of the fields.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    /// A 2×2 max-pool with stride 2. Only a convolution with even output sides can fuse it.
    pub pool: bool,
    /// ReLU.
    pub relu: bool,
    /// Dropout.
    pub dropout: Option<Dropout>,
}

/// Zeroes a share of the values, and scales the rest up to keep their mean.
#[derive(Clone, Debug)]
pub struct Dropout {
    /// The share, in [0, 1).
    pub rate: f32,
    /// Decides which.
    pub random: Random,
}

impl Rule {
    /// Whether the rule leaves values as they are.
    pub(crate) fn is_identity(&self) -> bool {
        !self.pool && !self.relu && self.dropout.is_none()
    }

    /// What the forward pass and its derivative both need.
    fn bind(&self, dispatch: Dispatch, size: usize) -> Dispatch {
        let dispatch = dispatch.constant("RULE_SIZE", size).flag("pool", self.pool);
        let dispatch = dispatch.flag("dropout", self.dropout.is_some());
        match &self.dropout {
            Some(dropout) => dispatch.number("dropout_scale", 1.0 / (1.0 - dropout.rate)),
            None => dispatch,
        }
    }

    fn noted(&self, dispatch: Dispatch, joint: &str) -> Dispatch {
        let parts = [(self.pool, "pool"), (self.relu, "relu"), (self.dropout.is_some(), "dropout")];
        let present = parts.into_iter().filter(|(present, _)| *present);
        present.fold(dispatch, |dispatch, (_, name)| dispatch.noting(format!("{joint} {name}")))
    }
}

/// Where a forward kernel stores its result.
#[derive(Clone, Debug)]
pub struct Output {
    /// The values after the rule.
    pub values: Buffer,
    /// What is fused into the store.
    pub rule: Rule,
    /// For a backward pass, a `u32` beside each value: [`BLOCKED`], or else the position in its
    /// pooling window (row × 2 + column) that it came from, which is 0 without a pool.
    /// ReLU without a pool needs none, since its zeros tell.
    pub routes: Option<Buffer>,
}

impl Output {
    /// Stores the values as they are.
    pub fn plain(values: &Buffer) -> Self {
        Self { values: values.clone(), rule: Rule::default(), routes: None }
    }

    /// Binds the forward half of `common/rule.wgsl`, for `size` values an image after the rule.
    pub(super) fn bind(&self, dispatch: Dispatch, batch: Batch, size: usize) -> Result<Dispatch> {
        let mut dispatch = self.rule.bind(self.rule.noted(dispatch, "+"), size);
        dispatch = dispatch.flag("relu", self.rule.relu).writes(
            "output",
            &self.values,
            batch.values(size),
        );
        if let Some(routes) = &self.routes {
            dispatch = dispatch.writes("routes", routes, batch.values(size));
        }
        if let Some(Dropout { rate, random }) = &self.rule.dropout {
            ensure!(
                (0.0..1.0).contains(rate),
                Setting,
                "the dropout rate {rate} is outside [0, 1)"
            );
            dispatch = random.bind(dispatch.number("dropout_rate", *rate), batch);
        }
        Ok(dispatch)
    }

    pub(super) fn refuse_pool(&self, operation: &str) -> Result<()> {
        ensure!(!self.rule.pool, Mismatch, "{operation}: only a convolution can fuse a pool");
        Ok(())
    }
}

/// Where a backward kernel stores the gradient of its input.
#[derive(Clone, Debug)]
pub struct Sink {
    pub(super) gradient: Buffer,
    /// How the input was made, and its shape.
    origin: Option<(Output, Shape)>,
    accumulate: bool,
    tagged: bool,
}

impl Sink {
    /// Stores the gradient as it is.
    pub fn plain(gradient: &Buffer) -> Self {
        Self { gradient: gradient.clone(), origin: None, accumulate: false, tagged: false }
    }

    /// Carries the gradient on through the rule of `output`, whose values have this shape.
    /// `gradient` is then that of the values before the rule: four times as many, with a pool.
    pub fn through(output: &Output, shape: Shape, gradient: &Buffer) -> Self {
        let origin = (!output.rule.is_identity()).then(|| (output.clone(), shape));
        Self { origin, ..Self::plain(gradient) }
    }

    /// Adds to what the buffer holds, for a tensor that several layers read.
    pub fn accumulating(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    /// Keeps the gradient behind a fused pool as small as the pooled values, each with its winner's
    /// position in its two lowest bits. See [`Kernels::visits_winners`](super::Kernels::visits_winners).
    pub(crate) fn tagged(self, tagged: bool) -> Self {
        Self { tagged, ..self }
    }

    /// How many neighbouring values can be stored together, by a kernel with runs of this length.
    pub(super) fn width(&self, run: usize) -> usize {
        match &self.origin {
            Some((output, shape)) if output.rule.pool => width_for(&[run, shape.channels]),
            _ => width_for(&[run]),
        }
    }

    /// Binds the backward half of `common/rule.wgsl`, for `size` gradients an image.
    pub(super) fn bind(&self, dispatch: Dispatch, batch: Batch, size: usize) -> Result<Dispatch> {
        let dispatch = dispatch
            .flag("accumulate", self.accumulate)
            .flag("tagged", self.tagged && self.origin.is_some());
        let Some((Output { values, rule, routes }, shape)) = &self.origin else {
            return Ok(Rule::default().bind(dispatch, size).writes(
                "sink",
                &self.gradient,
                batch.values(size),
            ));
        };
        ensure!(
            shape.size() == size,
            Mismatch,
            "{size} gradients don't fit a sink of shape {shape}"
        );
        let zeros_tell = routes.is_none() && rule.relu && !rule.pool;
        ensure!(
            routes.is_some() || zeros_tell,
            Mismatch,
            "a gradient can't pass a rule that kept no routes"
        );
        let (routes, dispatch) =
            (routes.as_ref().unwrap_or(values), dispatch.flag("zeros_tell", zeros_tell));
        let unpooled = if rule.pool && !self.tagged { 4 * size } else { size };
        Ok(rule
            .bind(rule.noted(dispatch, "through"), size)
            .constant("RULE_CHANNELS", shape.channels)
            .constant("RULE_COLUMNS", shape.width)
            .reads("routes", routes, batch.values(size))
            .writes("sink", &self.gradient, batch.values(unpooled)))
    }
}
