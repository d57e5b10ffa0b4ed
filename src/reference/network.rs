//! Whole networks, layer by layer, with nothing fused.

use super::{add_to, cross_entropy, dropout_factors, layers, pointwise, random, widen};
use crate::kernel::{Clock, Purpose};
use crate::model::{Architecture, Model, Operation};

/// A model in `f64`.
#[derive(Clone, Debug)]
pub struct Net {
    architecture: Architecture,
    /// How many of the architecture's layers it runs.
    layers: usize,
    /// As in [`Model::parameters`].
    pub parameters: Vec<Vec<f64>>,
}

/// A loss and its gradients.
#[derive(Clone, Debug)]
pub struct Backward {
    /// The weighted sum over the images.
    pub loss: f64,
    /// For the last image.
    pub image: Vec<f64>,
    /// For the parameters.
    pub parameters: Vec<Vec<f64>>,
}

/// Dropout is on where there is a clock, and the image's row in its pass.
type Dropping = Option<(Clock, usize)>;

impl Net {
    /// A copy of `model`.
    pub fn new(model: &Model) -> Self {
        let parameters = model.parameters().iter().map(|values| widen(values)).collect();
        let architecture = model.architecture().clone();
        Self { layers: architecture.layers().len(), architecture, parameters }
    }

    /// The same model, cut off after this many layers.
    pub(crate) fn up_to(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// The logits of one image, with dropout off.
    pub fn logits(&self, image: &[f64]) -> Vec<f64> {
        self.dropped_logits(image, None)
    }

    /// The cross-entropy of weighted, labelled images. With a clock, dropout is on.
    pub fn cross_entropy(&self, rows: &[(f64, Vec<f64>, usize)], clock: Option<Clock>) -> Backward {
        let mut total = self.zero();
        for (row, (weight, image, label)) in rows.iter().enumerate() {
            self.differentiate(image, clock.map(|clock| (clock, row)), &mut total, |logits| {
                let (loss, gradient) = cross_entropy(logits, *label);
                (weight * loss, gradient.iter().map(|slope| weight * slope).collect())
            });
        }
        total
    }

    pub(crate) fn dropped_logits(&self, image: &[f64], dropping: Dropping) -> Vec<f64> {
        self.forward(image, dropping).pop().unwrap_or_default()
    }

    pub(crate) fn zero(&self) -> Backward {
        let parameters = self.parameters.iter().map(|values| vec![0.0; values.len()]).collect();
        Backward { loss: 0.0, image: Vec::new(), parameters }
    }

    /// Every tensor, the image first.
    fn forward(&self, image: &[f64], dropping: Dropping) -> Vec<Vec<f64>> {
        let mut tensors = vec![image.to_vec()];
        for (index, layer) in self.architecture.layers()[..self.layers].iter().enumerate() {
            let input = &tensors[layer.inputs[0]];
            tensors.push(match layer.operation {
                Operation::Convolution(geometry) | Operation::Dense(geometry) => layers::convolve(
                    &geometry,
                    input,
                    &self.parameters[self.weighted_before(index)],
                ),
                Operation::MaxPool(pooling) => layers::max_pool(&pooling, input).0,
                Operation::AveragePool(averaging) => layers::average_pool(&averaging, input),
                Operation::Curve(curve) => pointwise::curve(curve, input),
                Operation::Scale(ref affine) => pointwise::scale(affine, input),
                Operation::Rearrange(ref moves) => pointwise::rearrange(moves, input),
                Operation::Relu => input.iter().map(|value| value.max(0.0)).collect(),
                Operation::Dropout(rate) => dropped(input, rate, index, dropping),
                Operation::Add => {
                    input.iter().zip(&tensors[layer.inputs[1]]).map(|(a, b)| a + b).collect()
                }
            });
        }
        tensors
    }

    /// Adds one image's loss and gradients to `total`.
    pub(crate) fn differentiate(
        &self,
        image: &[f64],
        dropping: Dropping,
        total: &mut Backward,
        loss: impl FnOnce(&[f64]) -> (f64, Vec<f64>),
    ) {
        let tensors = self.forward(image, dropping);
        let mut gradients: Vec<_> = tensors.iter().map(|tensor| vec![0.0; tensor.len()]).collect();
        let last = tensors.len() - 1;
        let (value, gradient) = loss(&tensors[last]);
        (total.loss, gradients[last]) = (total.loss + value, gradient);
        for (index, layer) in self.architecture.layers()[..self.layers].iter().enumerate().rev() {
            let (input, after) = (&tensors[layer.inputs[0]], &gradients[index + 1]);
            let before = match layer.operation {
                Operation::Convolution(geometry) | Operation::Dense(geometry) => {
                    let own = self.weighted_before(index);
                    layers::weight_gradient(&geometry, input, after, &mut total.parameters[own]);
                    layers::input_gradient(&geometry, after, &self.parameters[own])
                }
                Operation::MaxPool(pooling) => {
                    layers::max_pool_gradient(&pooling, after, &layers::max_pool(&pooling, input).1)
                }
                Operation::AveragePool(averaging) => {
                    layers::average_pool_gradient(&averaging, after)
                }
                Operation::Curve(curve) => pointwise::curve_gradient(curve, input, after),
                Operation::Scale(ref affine) => pointwise::scale_gradient(affine, after),
                Operation::Rearrange(ref moves) => pointwise::rearrange_gradient(moves, after),
                Operation::Relu => input
                    .iter()
                    .zip(after)
                    .map(|(&value, &slope)| if value > 0.0 { slope } else { 0.0 })
                    .collect(),
                Operation::Dropout(rate) => dropped(after, rate, index, dropping),
                Operation::Add => after.clone(),
            };
            layer.inputs.iter().for_each(|&tensor| add_to(&mut gradients[tensor], &before));
        }
        total.image = gradients.swap_remove(0);
    }

    fn weighted_before(&self, layer: usize) -> usize {
        self.architecture.layers()[..layer]
            .iter()
            .filter(|layer| layer.convolution().is_some())
            .count()
    }
}

fn dropped(values: &[f64], rate: f32, layer: usize, dropping: Dropping) -> Vec<f64> {
    let Some((clock, row)) = dropping else { return values.to_vec() };
    let factors = dropout_factors(rate, random(clock, Purpose::Dropout(layer), row));
    values.iter().zip(factors).map(|(value, factor)| value * factor).collect()
}
