//! What a training step does round the network: augmentation and the optimisers.

use super::steps::{absorb, random_key};
use crate::Shape;
use crate::kernel::{Clock, Purpose, Update};
use crate::model::{Augment, Optimizer};

/// The image at `row` of a step, after its augmentation.
pub fn augmented(
    image: &[f64],
    shape: Shape,
    augment: Augment,
    clock: Clock,
    row: usize,
) -> Vec<f64> {
    let key = random_key(clock, Purpose::Augment, clock.position + row as u32);
    let below = |draw: usize, bound: usize| (absorb(key, draw as u32) as usize % bound) as isize;
    let sides = shape.sides();
    let padding = augment.padding(shape);
    let patch = augment.patch(shape).map(|side| side as isize);
    let shift = [0, 1].map(|axis| below(axis, 2 * padding[axis] + 1) - padding[axis] as isize);
    let is_flipped = augment.flip && below(2, 2) == 1;
    let corner = [0, 1].map(|axis| below(3 + axis, sides[axis]) - patch[axis] / 2);

    let [height, width] = sides.map(|side| side as isize);
    let value = |element: usize| {
        let pixel = (element / shape.channels) as isize;
        let point = [pixel / width, pixel % width];
        let is_cut = (0..2).all(|axis| (0..patch[axis]).contains(&(point[axis] - corner[axis])));
        let down = point[0] + shift[0];
        let across = if is_flipped { width - 1 - point[1] } else { point[1] } + shift[1];
        match !is_cut && (0..height).contains(&down) && (0..width).contains(&across) {
            true => {
                image[(down * width + across) as usize * shape.channels + element % shape.channels]
            }
            false => 0.0,
        }
    };
    (0..image.len()).map(value).collect()
}

/// An optimiser's state for some parameters.
#[derive(Clone, Debug)]
pub struct Optimizing {
    /// The optimiser and its settings.
    pub update: Update,
    /// The steps taken.
    pub steps: u32,
    /// What [`Optimizer::state`] names.
    pub state: Vec<Vec<f64>>,
}

impl Optimizing {
    /// The state before the first step.
    pub fn new(update: Update) -> Self {
        let state = vec![vec![0.0; update.size]; update.optimizer.state().len()];
        Self { update, steps: 0, state }
    }

    /// Moves the parameters by one step.
    pub fn step(&mut self, parameters: &mut [f64], gradient: &[f64], learning_rate: f64) {
        let Update { optimizer, momentum, weight_decay, ref trained, decayed, .. } = self.update;
        self.steps += 1;
        let [for_mean, for_variance] = [0.9f64, 0.999].map(|it| 1.0 - it.powf(self.steps.into()));
        for (i, parameter) in parameters.iter_mut().enumerate() {
            let decay = if i < decayed { f64::from(weight_decay) * *parameter } else { 0.0 };
            let apart = if optimizer == Optimizer::AdamW { decay } else { 0.0 };
            let slope = gradient[i] + (decay - apart);
            let change = match &mut self.state[..] {
                [means, variances] => {
                    means[i] = 0.9 * means[i] + 0.1 * slope;
                    variances[i] = 0.999 * variances[i] + 0.001 * slope * slope;
                    means[i] / for_mean / ((variances[i] / for_variance).sqrt() + 1e-8)
                }
                sgd => {
                    sgd[0][i] = f64::from(momentum) * sgd[0][i] + slope;
                    sgd[0][i]
                }
            };
            if trained.contains(&i) {
                *parameter -= learning_rate * (change + apart);
            }
        }
    }
}

/// One step of a moving average. With the earlier `steps`, its decay warms up.
pub fn average(average: &mut [f64], latest: &[f64], decay: f32, steps: Option<u32>) {
    let most = steps.map_or(1.0, |steps| f64::from(1 + steps) / f64::from(10 + steps));
    let decay = f64::from(decay).min(most);
    average.iter_mut().zip(latest).for_each(|(own, new)| *own = decay * *own + (1.0 - decay) * new);
}
