//! The trials of the optimiser, and of the kernels that only move values.

use crate::check::rig::{At, Rig, WHOLE};
use crate::gpu::Plan;
use crate::graph::Number;
use crate::kernel::{Clocks, Drawn, Kernels, Moments, Shard};
use crate::{Result, reference};

pub(super) fn adam(kernels: &Kernels, rig: &mut Rig, size: usize) -> Result<Plan> {
    let layout = rig.per_model();
    let (clocks, times) = rig.clocks()?;
    // Small parameters and large rates, so that the step is what gets compared.
    let parameters = rig.floats(layout, size, [-1e-3, 1e-3])?;
    let gradient = rig.floats(layout, size, [-1.0, 1.0])?;
    let means = rig.floats(layout, size, [-0.1, 0.1])?;
    let variances = rig.floats(layout, size, [0.0, 0.01])?;
    let rates: Vec<_> = (1..=layout.models()).map(|model| 0.1 * model as f32).collect();
    let stepped = |at: At| {
        let means = means.at(at).to_vec();
        let variances = variances.at(at).to_vec();
        let mut state = reference::Adam { steps: times[at.model].step, means, variances };
        let mut values = parameters.at(at).to_vec();
        state.step(&mut values, gradient.at(at), rates[at.model].into());
        (values, state)
    };
    rig.expect(&parameters, |at| stepped(at).0);
    let once = rig.reference_seconds;
    rig.expect(&means, |at| stepped(at).1.means);
    rig.expect(&variances, |at| stepped(at).1.variances);
    rig.reference_seconds = once;
    let moments = Moments { means: means.buffer, variances: variances.buffer };
    kernels.adam(
        size,
        &gradient.buffer,
        &rig.gpu.upload(&rates)?,
        &clocks,
        &moments,
        &parameters.buffer,
    )
}

/// Draws from two shards, with a period shorter than the batch.
pub(super) fn draw(kernels: &Kernels, rig: &mut Rig, size: usize, bytes: bool) -> Result<Plan> {
    const TOTAL: usize = 11;
    let batch = rig.batch;
    let gpu = rig.gpu.clone();
    let (clocks, times) = rig.clocks()?;
    let period = batch.images().div_ceil(2);
    let named = |model: usize, position: usize| (3 * position + model) % TOTAL;
    let source =
        |at: At| named(at.model, (times[at.model].position as usize + at.image % period) % TOTAL);
    let pixels = |image: usize| (0..size).map(move |element| (37 * image + 11 * element) as u8);

    let images = rig.blank(Number::F32, batch, size)?;
    let originals = rig.blank(Number::F32, batch, size)?;
    let labels = rig.blank(WHOLE, batch, 1)?;
    for tensor in [&images, &originals] {
        rig.expect(tensor, |at| pixels(source(at)).map(|byte| f64::from(byte) / 255.0).collect());
    }
    rig.expect(&labels, |at| vec![100.0 + source(at) as f64]);

    let order: Vec<_> = (0..batch.models() * TOTAL)
        .map(|index| named(index / TOTAL, index % TOTAL) as u32)
        .collect();
    let order = gpu.upload(&order)?;
    let into = Drawn {
        size,
        period,
        images: &images.buffer,
        originals: &originals.buffer,
        labels: &labels.buffer,
    };
    [0..5, 5..TOTAL].into_iter().try_fold(Plan::new(&gpu), |plan, held| {
        let values: Vec<_> = held.clone().flat_map(pixels).collect();
        let floats: Vec<_> = values.iter().map(|&byte| f32::from(byte) / 255.0).collect();
        let labels =
            gpu.upload(&held.clone().map(|image| 100 + image as u32).collect::<Vec<_>>())?;
        let pixels = if bytes { gpu.upload(&values)? } else { gpu.upload(&floats)? };
        let shard = Shard { first: held.start, pixels, bytes, labels };
        Ok(plan.then(kernels.draw(batch, &shard, &order, &clocks, into)?))
    })
}

pub(super) fn look_up(kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    const PERIOD: usize = 7;
    let models = rig.batch.models();
    let (clocks, times) = rig.clocks()?;
    let table: Vec<_> = (0..models * PERIOD * 3).map(|entry| 1.0 + entry as f32).collect();
    // A buffer's size gives the number of models, so these can have no guards.
    let values = [0; 3].map(|_| rig.gpu.zeros(models)).into_iter().collect::<Result<Vec<_>>>()?;
    for (column, buffer) in values.iter().enumerate() {
        let entry = |model: usize| {
            table[3 * (model * PERIOD + times[model].step as usize % PERIOD) + column]
        };
        rig.expect_whole(
            buffer,
            Number::F32,
            (0..models).map(|model| entry(model).into()).collect(),
        );
    }
    kernels.look_up(&rig.gpu.upload(&table)?, &clocks, [&values[0], &values[1], &values[2]])
}

pub(super) fn tick(kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    let clock = rig.gpu.upload(&[1u32, 2, 30, 400])?;
    rig.expect_whole(&clock, WHOLE, vec![1.0, 2.0, 31.0, 450.0]);
    kernels.tick(&Clocks::in_buffer(&clock), 50)
}

pub(super) fn swap_rows(kernels: &Kernels, rig: &mut Rig) -> Result<Plan> {
    const SIZE: usize = 70;
    let rows = rig.gpu.upload(&Vec::from_iter(0..5 * SIZE as u32))?;
    let swapped = [3, 1, 4, 0, 2].into_iter().flat_map(|row| row * SIZE..(row + 1) * SIZE);
    rig.expect_whole(&rows, WHOLE, swapped.map(|value| value as f64).collect());
    kernels.swap_rows(5, &[[0, 3], [4, 2]], &[&rows])
}
