//! The trials of the searches, on linear models whose optimum is known.

use crate::check::rig::Rig;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{
    Aim, Kernels, Limits, Objective, Output, Purpose, Scores, Searches, Step, Technique, Terms,
    Trials,
};
use crate::model::{Convolution, Norm};
use crate::{Result, Shape};

const RADIUS: f64 = 0.125;
const LAMBDA: f64 = 0.8;

/// The slope of a model's objective along an element.
fn weight(model: usize, element: usize) -> f64 {
    (((5 * element + 3 * model) % 8) as f64 - 3.5) / 4.0
}

/// APGD reaches the optimum at any size. The others get a size and limits at which they do.
fn problem(step: Step) -> (Shape, Limits, usize) {
    let of = |shape: Shape, norm, clip, region, turns| {
        (shape, Limits { size: shape.size(), norm, clip, region }, turns)
    };
    match step {
        Step::Apgd(limits) => (Shape::flat(limits.size), limits, 8),
        Step::DeepFool => of(Shape::new(3, 5, 4), Norm::L2, false, false, 7),
        Step::Lbfgs { region } => {
            of(Shape::flat(if region { 37 } else { 784 }), Norm::L2, true, region, 6)
        }
        _ => of(Shape::new(1, 3, 4), Norm::Linf, true, false, 900),
    }
}

fn optimum(step: Step, limits: Limits, original: &[f64], model: usize) -> Vec<f64> {
    let weights = (0..limits.size).map(|i| f64::from(limits.is_free(i)) * weight(model, i));
    let squared: f64 = weights.clone().map(|it| it * it).sum();
    let gap = limits.size as f64 - weights.clone().zip(original).map(|(w, x)| w * x).sum::<f64>();
    let change = |w: f64| match (step, limits.norm) {
        _ if w == 0.0 => 0.0,
        (Step::Lbfgs { .. }, _) => -w / (2.0 * LAMBDA),
        // Four steps of half the rest, and one that overshoots it.
        (Step::DeepFool, _) => (15.0 + 1.02) / 16.0 * gap * w / squared,
        (_, Norm::L2) => RADIUS * w / squared.sqrt(),
        (_, Norm::Linf) => RADIUS * w.signum(),
    };
    let moved = weights.zip(original).map(|(w, x)| x + change(w));
    moved.map(|value| if limits.clip { value.clamp(0.0, 1.0) } else { value }).collect()
}

/// Runs a whole search, which should end at the optimum.
pub(super) fn search(kernels: &Kernels, rig: &mut Rig, step: Step) -> Result<Plan> {
    let (batch, gpu, (shape, limits, turns)) = (rig.batch, rig.gpu.clone(), problem(step));
    let Limits { size, norm, clip, .. } = limits;
    let has_budget = matches!(step, Step::Apgd(_) | Step::Square);
    // An L2 ball's optimum has no closed form where a bound cuts it.
    let range = if has_budget && norm == Norm::L2 { [0.25, 0.75] } else { [0.0, 1.0] };
    let originals = rig.floats(batch, size, range)?;
    let images = rig.computed(size, |at, i| originals.at(at)[i])?;
    let gradient = rig.computed(size, |at, i| weight(at.model, i))?;
    rig.expect(&images, |at| optimum(step, limits, originals.at(at), at.model));

    let losses = gpu.zeros(batch.values(1))?;
    let technique = match step {
        Step::Lbfgs { .. } => Technique::Lbfgs {
            aim: Aim::Lambda,
            lambda: LAMBDA as f32,
            losses: vec![losses.clone()],
        },
        Step::Apgd(_) => Technique::Apgd,
        Step::DeepFool => Technique::DeepFool,
        _ => Technique::Square(rig.clocks()?.0.random(Purpose::Start)),
    };
    let (radius, region) = (has_budget.then_some(RADIUS as f32), limits.upload_region(&gpu)?);
    let terms = Terms { shape, norm, radius, clip, region, turns, enough: 0.0, persists: false };
    let searches = Searches::new(&gpu, batch, technique, terms)?;
    let evaluation = if let Step::Lbfgs { .. } = step {
        let column: Vec<_> =
            (0..batch.models() * size).map(|i| weight(i / size, i % size) as f32).collect();
        kernels.convolve(
            &Convolution::matmul(size, 1),
            batch,
            &images.buffer,
            &gpu.upload(&column)?,
            &Output::plain(&losses),
        )?
    } else {
        score(kernels, rig, &images.buffer, &searches)?
    };
    let trials = Trials {
        originals: &originals.buffer,
        images: &images.buffer,
        gradient: &gradient.buffer,
        phase: (0, 1),
    };
    Ok(evaluation.then(kernels.advance(batch, &searches, trials)?).repeated(turns))
}

/// Class 0's logit is zero, and class 1's is the weights' product with the image, less its size.
fn score(kernels: &Kernels, rig: &Rig, images: &Buffer, searches: &Searches) -> Result<Plan> {
    let (batch, gpu, size) = (rig.batch, &rig.gpu, searches.terms.shape.size());
    let of_model = |model| {
        (0..size).flat_map(move |i| [0.0, weight(model, i) as f32]).chain([0.0, -(size as f32)])
    };
    let parameters = gpu.upload(&(0..batch.models()).flat_map(of_model).collect::<Vec<_>>())?;
    let (logits, labels) = (&gpu.zeros(batch.values(2))?, &gpu.zeros(batch.values(1))?);
    let forward = kernels.convolve(
        &Convolution::dense(size, 2),
        batch,
        images,
        &parameters,
        &Output::plain(logits),
    )?;
    let scores = Scores { classes: 2, logits, labels };
    Ok(forward.then(kernels.objective(
        Objective::Margin,
        false,
        batch,
        scores,
        &searches.scores,
        None,
    )?))
}
