//! Named parameters, and the blocks in which kernels read them.

use serde::{Deserialize, Serialize};

use super::{Convolution, LARGEST_TENSOR};
use crate::error::ensure;
use crate::shape::transpose_each;
use crate::{Result, Shape};

/// What a parameter is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It multiplies a layer's input.
    Weight,
    /// It is added to a layer's output.
    Bias,
}

/// A tensor that training changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name in files, such as `conv1.weight`.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Its shape in files, which is PyTorch's. The first axis counts the layer's outputs.
    pub dims: Vec<usize>,
    /// What one output has of it. Files hold that with channels first, output after output. Kernels
    /// want channels last, and the outputs side by side.
    filter: Shape,
}

impl Parameter {
    /// The number of values.
    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    /// The values that one output has.
    pub fn fan_in(&self) -> usize {
        self.filter.size()
    }

    /// What one output has of it.
    pub(crate) fn filter(&self) -> Shape {
        self.filter
    }

    /// Reorders its values from a block's layout to a file's.
    pub(crate) fn for_file(&self, values: &[f32]) -> Vec<f32> {
        self.filter.to_channels_first(&transpose_each(values, self.fan_in(), self.dims[0]))
    }

    /// The reverse of [`Parameter::for_file`].
    pub(crate) fn for_block(&self, values: &[f32]) -> Vec<f32> {
        transpose_each(&self.filter.to_channels_last(values), self.dims[0], self.fan_in())
    }
}

/// Parameters that lie one after another in a buffer, since one kernel reads them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// The layer that they belong to.
    pub layer: String,
    /// In the order that they lie in.
    pub parameters: Vec<Parameter>,
}

impl Block {
    /// The matrix of a convolution, as [`Convolution`] describes it.
    pub(crate) fn of_convolution(layer: &str, geometry: &Convolution) -> Self {
        let [height, width] = geometry.window.size;
        let inputs = geometry.group_inputs();
        Self::of_product(
            layer,
            vec![geometry.out_channels, inputs, height, width],
            Shape::new(inputs, height, width),
        )
    }

    /// The matrix of a dense layer that flattens `input`.
    pub(crate) fn of_dense(layer: &str, input: Shape, units: usize) -> Self {
        Self::of_product(layer, vec![units, input.size()], input)
    }

    fn of_product(layer: &str, dims: Vec<usize>, filter: Shape) -> Self {
        let bias = Parameter {
            name: format!("{layer}.bias"),
            role: Role::Bias,
            dims: vec![dims[0]],
            filter: Shape::flat(1),
        };
        let weight =
            Parameter { name: format!("{layer}.weight"), role: Role::Weight, dims, filter };
        Self { layer: layer.into(), parameters: vec![weight, bias] }
    }

    /// Refuses a block from a file whose sizes don't agree.
    pub(super) fn check(&self) -> Result<()> {
        let roles = self.parameters.iter().map(|parameter| parameter.role);
        let layer = &self.layer;
        ensure!(
            roles.eq([Role::Weight, Role::Bias]),
            Mismatch,
            "{layer} needs a weight and a bias"
        );
        for Parameter { name, dims, filter, .. } in &self.parameters {
            let size = dims.iter().copied().fold(1, usize::saturating_mul);
            let agrees = dims.first().map(|it| it.saturating_mul(filter.size())) == Some(size);
            let fits = (1..=LARGEST_TENSOR).contains(&size);
            ensure!(agrees && fits, Mismatch, "{name} cannot be {dims:?}, with {filter} filters");
        }
        Ok(())
    }

    /// The number of values.
    pub fn size(&self) -> usize {
        self.parameters.iter().map(Parameter::size).sum()
    }

    /// Each parameter, with its part of the block's `values`.
    pub fn split<'a, T>(
        &'a self,
        values: &'a [T],
    ) -> impl Iterator<Item = (&'a Parameter, &'a [T])> {
        self.parameters.iter().scan(values, |rest, it| Some((it, rest.split_off(..it.size())?)))
    }
}
