//! Outputs and sinks that expect the output rule to have been applied.

use rand::RngExt;

use crate::check::rig::{At, Kind, Rig};
use crate::kernel::{BLOCKED, Clock, Dropout, Output, Purpose, Rule, Sink};
use crate::model::{Pooling, Window};
use crate::{Result, Shape, reference};

const RATE: f32 = 0.3;
const PURPOSE: Purpose = Purpose::Dropout(3);

/// What a case fuses into its store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fusion {
    pub pool: bool,
    pub relu: bool,
    pub dropout: bool,
    /// Only for gradients.
    pub accumulate: bool,
}

pub(super) fn indices(wholes: &[f64]) -> Vec<usize> {
    wholes.iter().map(|&whole| whole as usize).collect()
}

fn rule(rig: &mut Rig, Fusion { pool, relu, dropout, .. }: Fusion) -> Result<(Rule, Vec<Clock>)> {
    let (clocks, times) = rig.clocks()?;
    let dropout = dropout.then(|| Dropout { rate: RATE, random: clocks.random(PURPOSE) });
    Ok((Rule { pool, relu, dropout }, times))
}

/// An output that expects `sums`, which have this shape, to have passed through the rule.
pub(super) fn output(
    rig: &mut Rig,
    shape: Shape,
    fusion: Fusion,
    sums: impl Fn(At) -> Vec<f64>,
) -> Result<Output> {
    let ((rule, clocks), first) = (rule(rig, fusion)?, rig.batch.first());
    let size = if fusion.pool { shape.size() / 4 } else { shape.size() };
    let (values, routes) =
        (rig.blank(Kind::Float, rig.batch, size)?, rig.blank(Kind::Whole, rig.batch, size)?);
    let mut expected_routes = Vec::new();
    rig.expect(&values, |at| {
        let (sums, winners) = match fusion.pool {
            true => reference::max_pool(&Pooling::halving(shape), &sums(at)),
            false => (sums(at), vec![0; size]),
        };
        let draws = reference::random(clocks[at.model], PURPOSE, first + at.image);
        let factors = reference::dropout_factors(if fusion.dropout { RATE } else { 0.0 }, draws);
        let (values, routes) = (sums.into_iter().zip(winners).zip(factors))
            .map(|((sum, winner), factor)| match factor == 0.0 || (fusion.relu && sum <= 0.0) {
                true => (0.0, f64::from(BLOCKED)),
                false => (sum * factor, winner as f64),
            })
            .unzip::<_, _, Vec<_>, Vec<_>>();
        expected_routes.push(routes);
        values
    });
    if rule.is_identity() {
        return Ok(Output::plain(&values.buffer));
    }
    let mut expected_routes = expected_routes.into_iter();
    rig.expect(&routes, |_| expected_routes.next().unwrap_or_default());
    Ok(Output { values: values.buffer, rule, routes: Some(routes.buffer) })
}

/// A sink that expects `gradient`, which has this shape, to have followed random routes.
pub(super) fn sink(
    rig: &mut Rig,
    shape: Shape,
    fusion: Fusion,
    gradient: impl Fn(At) -> Vec<f64>,
) -> Result<Sink> {
    let (rule, _) = rule(rig, fusion)?;
    let choices: &[u32] = match fusion {
        Fusion { pool: true, .. } => &[0, 1, 2, 3, BLOCKED],
        _ if rule.is_identity() => &[0],
        _ => &[0, BLOCKED],
    };
    let routes = rig.filled(Kind::Whole, rig.batch, shape.size(), |random, _| {
        choices[random.random_range(0..choices.len())].into()
    })?;
    let pooling = match fusion.pool {
        true => Pooling::halving(Shape::new(shape.channels, 2 * shape.height, 2 * shape.width)),
        false => Pooling { input: shape, window: Window::square(1) },
    };
    let size = pooling.input.size();
    let target = if fusion.accumulate {
        rig.images(size)?
    } else {
        rig.blank(Kind::Float, rig.batch, size)?
    };
    let scale = if fusion.dropout { 1.0 / (1.0 - f64::from(RATE)) } else { 1.0 };
    rig.expect(&target, |at| {
        let routed = reference::max_pool_gradient(&pooling, &gradient(at), &indices(routes.at(at)));
        let earlier = |index: usize| if fusion.accumulate { target.at(at)[index] } else { 0.0 };
        routed.iter().enumerate().map(|(index, slope)| earlier(index) + scale * slope).collect()
    });
    let values = rig.computed(shape.size(), |at, element| {
        if routes.at(at)[element] == f64::from(BLOCKED) { 0.0 } else { 0.7 }
    })?;
    // Plain ReLU goes by its zeros, and everything else by its routes.
    let routes = (fusion.pool || fusion.dropout).then_some(routes.buffer);
    let origin = Output { values: values.buffer, rule, routes };
    Ok(Sink::through(&origin, shape, &target.buffer).accumulating(fusion.accumulate))
}
