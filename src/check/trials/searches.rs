//! The trials of the searches: a few turns, each compared with the reference.
//!
//! A search branches on comparisons, so if it followed its own images, f32 and f64 would part ways
//! at the first near tie. Here every turn gets a made-up image, gradient and score instead. Images
//! are multiples of 1/8, so both sides agree on which values touch a bound, and the scores settle
//! every other branch by a wide margin.

use std::collections::HashMap;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::Result;
use crate::Shape;
use crate::check::rig::{At, Rig, Tensor};
use crate::gpu::Plan;
use crate::graph::Number;
use crate::kernel::{Aim, Kernels, Limits, Purpose, Searches, Step, Technique, Terms, Trials};
use crate::model::Norm;
use crate::reference::{self, Budget, Search, Strategy, Turn};

/// The L∞ budget, and the most that a made-up image differs from its original in any value.
const RADIUS: f32 = 0.25;
const LAMBDA: f32 = 0.5;
/// Adam's correction for bias is good to about 1e-4 of a step in f32, so the steps are short.
const RATE: f32 = 1.0 / 32.0;
const ROUND_STEPS: usize = 3;

/// The scores of each turn's phases, or L-BFGS's loss, as multiples of the image's size. The last
/// turn ends the search.
fn script(step: Step) -> &'static [&'static [f64]] {
    match step {
        // Checkpoints that keep the step, and others that halve it and go back to the best image.
        Step::Apgd(_) => &[&[-9.0], &[-8.0], &[-7.0], &[-8.0], &[-6.0], &[-7.0], &[-8.0], &[-9.0]],
        // The opening pattern, a square that is dropped, one that is kept, and a success.
        Step::Square { .. } => &[&[-3.0], &[-5.0], &[-6.0], &[-4.0], &[1.0]],
        // A long step towards the first rival, and a short one towards the second.
        Step::DeepFool(_) => &[&[-0.13, -1300.0], &[-30.0, -0.003], &[-0.13, -1300.0]],
        // A round that fails, one that succeeds, and a step with the constant between theirs.
        Step::CarliniWagner(_) => {
            &[&[-40.0], &[-30.0], &[-20.0], &[-9.0], &[-5.0], &[1.0], &[-9.0], &[-5.0], &[-4.0]]
        }
        Step::Jsma(_) => &[&[-5.0; 2], &[-4.0; 2], &[-6.0; 2]],
        // The line search refuses the third image, and the sixth meets any confidence and moves λ.
        _ => &[&[40.0], &[32.0], &[36.0], &[24.0], &[16.0], &[0.0], &[12.0]],
    }
}

/// Makes the reference's state for one row.
type NewStrategy = Box<dyn Fn(At) -> Box<dyn Strategy>>;

/// The technique on the device, and in the reference. L-BFGS gets its buffers turn by turn.
fn techniques(rig: &mut Rig, step: Step) -> Result<(Technique, NewStrategy)> {
    Ok(match step {
        Step::Apgd(_) => (Technique::Apgd, Box::new(|_| Box::<reference::Apgd>::default())),
        Step::DeepFool(_) => (Technique::DeepFool, Box::new(|_| Box::new(reference::DeepFool))),
        Step::Jsma(_) => (Technique::Jsma, Box::new(|_| Box::new(reference::Jsma))),
        Step::CarliniWagner(_) => (
            Technique::CarliniWagner { rate: RATE, round_steps: ROUND_STEPS },
            Box::new(|_| Box::new(reference::CarliniWagner::new(RATE.into(), ROUND_STEPS as u32))),
        ),
        Step::Lbfgs { limits, aim, .. } => {
            // So short that λ moves by the largest factor, which is exact.
            let distance = Aim::Distance(1e-3 * (limits.size as f32).sqrt());
            let aim = if let Aim::Distance(_) = aim { distance } else { aim };
            let history = Technique::history(&rig.gpu, limits.size);
            (
                Technique::Lbfgs { aim, lambda: LAMBDA, losses: Vec::new() },
                Box::new(move |_| Box::new(reference::Lbfgs::new(aim, LAMBDA.into(), history))),
            )
        }
        Step::Square { shape, numbered, .. } => {
            let first = rig.batch.first();
            let (mut clocks, times) = rig.clocks()?;
            let places: Vec<_> = (0..rig.batch.capacity() as u32).map(|row| 7 * row + 3).collect();
            if numbered {
                clocks = clocks.at_places(&rig.gpu, &places)?;
            }
            let new_strategy = move |at: At| -> Box<dyn Strategy> {
                let clock = times[at.model];
                let row = first + at.image;
                let place = if numbered { places[row] } else { clock.position + row as u32 };
                Box::new(reference::Square::new(shape, clock, Purpose::Start, place))
            };
            (Technique::Square(clocks.random(Purpose::Start)), Box::new(new_strategy))
        }
        _ => unreachable!("{step:?} is no search"),
    })
}

fn terms(rig: &Rig, step: Step, limits: Limits) -> Result<Terms> {
    let Limits { size, norm, clip, .. } = limits;
    // Made-up images overrun this L2 budget, so the last projection has work to do.
    let radius = if norm == Norm::L2 { 0.5 * RADIUS * (size as f32).sqrt() } else { RADIUS };
    let terms = Terms {
        shape: Shape::flat(size),
        norm,
        radius: Some(radius),
        clip,
        region: limits.upload_region(&rig.gpu)?,
        turns: script(step).len(),
        enough: 0.0,
        persists: false,
    };
    let Step::Square { shape, .. } = step else { return Ok(terms) };
    // Square takes the root of the L2 budget that is left, so some must be. With 45 turns its
    // squares have a tenth of the image's area, whose root never lies halfway between two sides.
    let radius = if norm == Norm::L2 { 2.0 * radius } else { radius };
    Ok(Terms { shape, radius: Some(radius), turns: 45, ..terms })
}

/// For each image, the values that `value` draws for its elements.
fn drawn(
    rig: &mut Rig,
    size: usize,
    value: impl Fn(&mut ChaCha8Rng, At, usize) -> f64,
) -> Result<Tensor> {
    let mut elements = (0..size).cycle();
    rig.filled(Number::F32, rig.batch, size, |random, at| {
        value(random, at, elements.next().unwrap_or_default())
    })
}

/// An odd multiple of 1/64, which no multiple of an image's change cancels.
fn slope(random: &mut ChaCha8Rng) -> f64 {
    let magnitude = f64::from(2 * random.random_range(8..32) + 1) / 64.0;
    if random.random() { magnitude } else { -magnitude }
}

/// What a search's made-up turns are drawn from.
struct Problem {
    step: Step,
    limits: Limits,
    originals: Tensor,
    /// The gradient at the originals.
    slopes: Tensor,
}

impl Problem {
    fn new(rig: &mut Rig, step: Step, limits: Limits) -> Result<Self> {
        let eighths = |random: &mut ChaCha8Rng, _, _| f64::from(random.random_range(0..=8)) / 8.0;
        let originals = drawn(rig, limits.size, eighths)?;
        let slopes = drawn(rig, limits.size, |random, _, _| slope(random))?;
        Ok(Self { step, limits, originals, slopes })
    }

    fn images(&self, rig: &mut Rig, turn: usize) -> Result<Tensor> {
        let Limits { size, norm, clip, .. } = self.limits;
        let changes = |i: usize| match self.step {
            // JSMA chooses among the values that haven't changed.
            Step::Jsma(_) => i % 4 == turn % 4,
            // A square of one pixel could cancel the change there, and leave only rounding to scale up.
            Step::Square { shape, .. } => norm == Norm::Linf || shape.height.min(shape.width) > 1,
            _ => true,
        };
        drawn(rig, size, |random, at, i| {
            let eighths =
                if self.limits.is_free(i) && changes(i) { random.random_range(-2..=2) } else { 0 };
            let value = self.originals.at(at)[i] + f64::from(eighths) / 8.0;
            if clip { value.clamp(0.0, 1.0) } else { value }
        })
    }

    fn gradient(
        &self,
        rig: &mut Rig,
        images: &Tensor,
        turn: usize,
        phase: usize,
    ) -> Result<Tensor> {
        let size = self.limits.size;
        drawn(rig, size, |random, at, i| match self.step {
            // A convex loss, so that no curvature is near zero.
            Step::Lbfgs { .. } => {
                let change = images.at(at)[i] - self.originals.at(at)[i];
                self.slopes.at(at)[i] + (1 + i % 3) as f64 * change
            }
            // Values move by 1 to 8 eighths, so with these divisors no two gain alike. On odd turns
            // the second phase opposes the first.
            Step::Jsma(_) => {
                let rank = (i + (1 + turn + at.image) * size / 5) % size;
                let share = [1.0, [0.5, -0.5][turn % 2]][phase];
                share * self.slopes.at(at)[i].signum() / (8 * rank + 1) as f64
            }
            _ => slope(random),
        })
    }

    /// A tensor for each of a turn's phases, or for each of L-BFGS's losses.
    fn scores(&self, rig: &mut Rig, line: &[f64]) -> Result<Vec<Tensor>> {
        let size = self.limits.size as f64;
        match self.step {
            Step::Lbfgs { losses, .. } => {
                (1..=losses).map(|n| rig.computed(1, |_, _| n as f64 * line[0] * size)).collect()
            }
            _ => line.iter().map(|score| rig.computed(2, |_, _| score * size)).collect(),
        }
    }
}

/// Runs the search's script, and then one turn more, which must change nothing.
pub(super) fn search(kernels: &Kernels, rig: &mut Rig, step: Step, limits: Limits) -> Result<Plan> {
    let problem = Problem::new(rig, step, limits)?;
    let (technique, new_strategy) = techniques(rig, step)?;
    let terms = terms(rig, step, limits)?;
    let mut searches = Searches::new(&rig.gpu, rig.batch, technique, terms.clone())?;
    let region: Vec<_> = (0..limits.size).map(|i| limits.is_free(i)).collect();
    let new_row = |at| {
        let budget = Budget {
            original: problem.originals.at(at),
            region: &region,
            radius: terms.radius.unwrap_or_default().into(),
            norm: limits.norm,
            clip: limits.clip,
        };
        (Search::new(budget, terms.turns), new_strategy(at))
    };

    let mut rows = HashMap::<_, (Search, _)>::new();
    let mut plan = Plan::new(&rig.gpu);
    for (turn, line) in script(step).iter().chain(script(step).last()).enumerate() {
        let images = problem.images(rig, turn)?;
        let scores = problem.scores(rig, line)?;
        let gradients: Vec<_> = (0..line.len())
            .map(|phase| problem.gradient(rig, &images, turn, phase))
            .collect::<Result<_>>()?;
        if let Technique::Lbfgs { losses, .. } = &mut searches.technique {
            *losses = scores.iter().map(|it| it.buffer.clone()).collect();
            let is_over = |at: At| rows.get(&(at.model, at.image)).is_some_and(|it| it.0.finished);
            for loss in &scores {
                rig.expect(loss, |at| if is_over(at) { loss.at(at).to_vec() } else { vec![0.0] });
            }
        }
        rig.expect(&images, |at| {
            let (search, strategy) =
                rows.entry((at.model, at.image)).or_insert_with(|| new_row(at));
            let turn = Turn {
                image: images.at(at),
                scores: scores.iter().map(|it| it.at(at)[0]).collect(),
                gradients: gradients.iter().map(|it| it.at(at)).collect(),
            };
            search.advance(strategy.as_mut(), &turn)
        });
        for (phase, gradient) in gradients.iter().enumerate() {
            searches.scores = scores[phase].buffer.clone();
            let trials = Trials {
                originals: &problem.originals.buffer,
                images: &images.buffer,
                gradient: &gradient.buffer,
                phase: (phase, line.len()),
            };
            plan.append(kernels.advance(rig.batch, &searches, trials)?);
        }
    }
    Ok(plan)
}
