//! The trials of the optimiser, and of the kernels that only move values.

use crate::check::rig::{At, Rig, WHOLE};
use crate::gpu::Plan;
use crate::graph::Number;
use crate::kernel::{Clocks, Drawn, Kernels, Shard, Update};
use crate::model::{Augment, Optimizer};
use crate::{Result, Shape, reference};

/// Its ends are frozen, and only its first half decays.
pub(super) fn optimize(
    kernels: &Kernels,
    rig: &mut Rig,
    optimizer: Optimizer,
    size: usize,
) -> Result<Plan> {
    let layout = rig.per_model();
    let (clocks, times) = rig.clocks()?;
    // Small parameters and large rates, so that the step is what gets compared.
    let parameters = rig.floats(layout, size, [-1e-3, 1e-3])?;
    let gradient = rig.floats(layout, size, [-1.0, 1.0])?;
    let ranges = &[[-0.1, 0.1], [0.0, 0.01]][..optimizer.state().len()];
    let state =
        ranges.iter().map(|&it| rig.floats(layout, size, it)).collect::<Result<Vec<_>>>()?;
    let rates: Vec<_> = (1..=layout.models()).map(|model| 0.1 * model as f32).collect();
    let update = Update {
        optimizer,
        momentum: 0.8,
        weight_decay: 300.0,
        size,
        trained: 3..size - 2,
        decayed: size / 2,
    };
    let stepped = |at: At| {
        let state = state.iter().map(|tensor| tensor.at(at).to_vec()).collect();
        let mut own =
            reference::Optimizing { update: update.clone(), steps: times[at.model].step, state };
        let mut values = parameters.at(at).to_vec();
        own.step(&mut values, gradient.at(at), rates[at.model].into());
        (values, own.state)
    };
    rig.expect(&parameters, |at| stepped(at).0);
    let once = rig.reference_seconds;
    for (index, tensor) in state.iter().enumerate() {
        rig.expect(tensor, |at| stepped(at).1.swap_remove(index));
    }
    rig.reference_seconds = once;
    let state: Vec<_> = state.iter().map(|tensor| &tensor.buffer).collect();
    let rates = rig.gpu.upload(&rates)?;
    kernels.optimize(&update, &gradient.buffer, &rates, &clocks, &state, &parameters.buffer)
}

pub(super) fn average(
    kernels: &Kernels,
    rig: &mut Rig,
    size: usize,
    warms_up: bool,
) -> Result<Plan> {
    const DECAY: f32 = 0.9;
    let layout = rig.per_model();
    let (clocks, times) = rig.clocks()?;
    let latest = rig.floats(layout, size, [-1.0, 1.0])?;
    let average = rig.floats(layout, size, [-1.0, 1.0])?;
    rig.expect(&average, |at| {
        let mut values = average.at(at).to_vec();
        reference::average(
            &mut values,
            latest.at(at),
            DECAY,
            warms_up.then_some(times[at.model].step),
        );
        values
    });
    let clocks = warms_up.then_some(&clocks);
    kernels.average([layout.models(), size], DECAY, clocks, &latest.buffer, &average.buffer)
}

/// Draws from two shards, with a period shorter than the batch.
pub(super) fn draw(
    kernels: &Kernels,
    rig: &mut Rig,
    shape: Shape,
    bytes: bool,
    augment: Augment,
) -> Result<Plan> {
    const TOTAL: usize = 11;
    let size = shape.size();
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
        rig.expect(tensor, |at| {
            let image: Vec<_> = pixels(source(at)).map(|byte| f64::from(byte) / 255.0).collect();
            let row = batch.first() + at.image % period;
            reference::augmented(&image, shape, augment, times[at.model], row)
        });
    }
    rig.expect(&labels, |at| vec![100.0 + source(at) as f64]);

    let order: Vec<_> = (0..batch.models() * TOTAL)
        .map(|index| named(index / TOTAL, index % TOTAL) as u32)
        .collect();
    let order = gpu.upload(&order)?;
    let into = Drawn {
        shape,
        augment,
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
