//! The trials of losses, and of the searches' objectives.

use crate::check::rig::{At, Rig};
use crate::gpu::Plan;
use crate::graph::Number;
use crate::kernel::{Batch, Kernels, Loss, Objective, Rival, Scores};
use crate::{Result, reference};

pub(super) fn loss(
    kernels: &Kernels,
    rig: &mut Rig,
    classes: usize,
    spread: f32,
    loss: Option<Loss>,
) -> Result<Plan> {
    let batch = rig.batch;
    let logits = rig.floats(batch, classes, [-spread, spread])?;
    let labels = rig.wholes(1, classes)?;
    let weights = rig.floats(batch, 1, [0.1, 1.0])?;
    let totals = rig.images(1)?;
    let expected = |at| {
        let logits = logits.at(at);
        let label = labels.at(at)[0] as usize;
        let weight = weights.at(at)[0];
        let (loss, gradient) = match loss {
            Some(Loss::CrossEntropy) => reference::cross_entropy(logits, label),
            Some(Loss::Smoothed(share)) => reference::smoothed_cross_entropy(logits, label, share),
            Some(Loss::LogOdds) => reference::log_odds(logits, label),
            None => {
                return (reference::margin(logits, label), reference::log_odds(logits, label).1);
            }
        };
        (totals.at(at)[0] + weight * loss, gradient.iter().map(|slope| weight * slope).collect())
    };
    rig.expect(&totals, |at| vec![expected(at).0]);
    let gradient = rig.blank(Number::F32, batch, classes)?;
    rig.expect(&gradient, |at| expected(at).1);
    let scores = Scores { classes, logits: &logits.buffer, labels: &labels.buffer };
    match loss {
        Some(loss) => {
            kernels.loss(loss, batch, scores, &weights.buffer, &totals.buffer, &gradient.buffer)
        }
        None => kernels.margins(batch, scores, &totals.buffer, &gradient.buffer),
    }
}

/// An objective with a target, which negates it.
pub(super) fn objective(
    kernels: &Kernels,
    rig: &mut Rig,
    name: &str,
    classes: usize,
    gradient: bool,
) -> Result<Plan> {
    let batch = rig.batch;
    let random = rig.floats(rig.batch, classes, [-5.0, 5.0])?;
    // One clear leader keeps the ratio's denominator from cancelling among many classes.
    let logits = rig
        .computed(classes, |at, class| random.at(at)[class] + if class == 1 { 9.0 } else { 0.0 })?;
    let labels = rig.wholes(1, classes)?;
    let rivals = rig.wholes(3, classes)?;
    let results = rig.blank(Number::F32, batch, 2)?;
    let expected = |at| {
        let logits = logits.at(at);
        let label = labels.at(at)[0] as usize;
        let margin = reference::margin(logits, label);
        let rival = match name {
            "lead" | "ratio" => rivals.at(at)[1] as usize,
            _ => (0..classes)
                .filter(|&it| it != label)
                .max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
                .unwrap_or(0),
        };
        let slope = |class| match name {
            "label" => -f64::from(class == label),
            "others" => f64::from(class != label),
            _ => f64::from(class == rival) - f64::from(class == label),
        };
        let (value, slopes) = match name {
            "log-odds" => reference::log_odds(logits, label),
            "ratio" if classes >= 4 => reference::ratio(logits, label, rival),
            _ => (logits[rival] - logits[label], (0..classes).map(slope).collect()),
        };
        (vec![-value, -margin], slopes.iter().map(|slope| -slope).collect())
    };
    rig.expect(&results, |at| expected(at).0);
    let slopes = gradient.then(|| rig.blank(Number::F32, batch, classes)).transpose()?;
    slopes.iter().for_each(|slopes| rig.expect(slopes, |at| expected(at).1));
    let rival = Rival { table: &rivals.buffer, column: 1, columns: 3 };
    let objective = match name {
        "log-odds" => Objective::LogOdds,
        "lead" => Objective::Lead(rival),
        "ratio" => Objective::Ratio(rival),
        "label" => Objective::Label,
        "others" => Objective::Others,
        _ => Objective::Margin,
    };
    let scores = Scores { classes, logits: &logits.buffer, labels: &labels.buffer };
    kernels.objective(
        objective,
        true,
        batch,
        scores,
        &results.buffer,
        slopes.as_ref().map(|it| &it.buffer),
    )
}

/// The first half of the rows are the twins of the second.
pub(super) fn divergence(
    kernels: &Kernels,
    rig: &mut Rig,
    classes: usize,
    weighted: bool,
) -> Result<Plan> {
    let models = rig.batch.models();
    let half = rig.batch.images();
    let both = Batch::new(models, 2 * half);
    let batches = [both.range(half, half), both.range(0, half)];
    let logits = rig.floats(both, classes, [-5.0, 5.0])?;
    let weights = rig.floats(rig.per_model(), 1, [0.1, 1.0])?;
    let scores = Scores { classes, logits: &logits.buffer, labels: &logits.buffer };
    let expected = |at: At| {
        let [twin, own] =
            [0, half].map(|first| logits.at(At { image: first + at.image % half, ..at }));
        reference::divergence(twin, own)
    };
    if !weighted {
        let direction = rig.blank(Number::F32, batches[0], classes)?;
        rig.expect(&direction, |at| {
            let [_, slopes] = expected(at).1;
            let largest = slopes.iter().map(|slope| slope.abs()).fold(0.0, f64::max);
            slopes.iter().map(|slope| slope / largest).collect()
        });
        return kernels.divergence(batches, scores, None, &direction.buffer);
    }
    let losses = rig.floats(both, 1, [-1.0, 1.0])?;
    let gradient = rig.floats(both, classes, [-1.0, 1.0])?;
    rig.expect(&losses, |at| {
        vec![losses.at(at)[0] + f64::from(at.image >= half) * weights.at(at)[0] * expected(at).0]
    });
    rig.expect(&gradient, |at| {
        let slopes = &expected(at).1[at.image / half];
        slopes
            .iter()
            .zip(gradient.at(at))
            .map(|(slope, earlier)| earlier + weights.at(at)[0] * slope)
            .collect()
    });
    kernels.divergence(batches, scores, Some([&weights.buffer, &losses.buffer]), &gradient.buffer)
}
