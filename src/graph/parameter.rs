//! Named parameters, and the blocks in which kernels read them.

use serde::{Deserialize, Serialize};

use super::compute::moves::{pick, place};
use super::{Convolution, LARGEST_TENSOR, Strided};
use crate::error::ensure;
use crate::shape::transpose_each;
use crate::{Result, Shape};

/// What a parameter is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It is the matrix of a convolution or a dense layer.
    Weight,
    /// It is added to a value, as a bias, a norm's shift or an embedding is.
    Bias,
    /// It multiplies a value element by element, as a norm's scale does.
    Scale,
    /// It is a batch norm's running mean, which has no gradient.
    Mean,
    /// It is a batch norm's running variance, which has none either.
    Variance,
}

/// A tensor that training changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name in files, such as `conv1.weight`.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Its shape in files: PyTorch's, or else the one that it was imported with.
    pub dims: Vec<usize>,
    /// The shape that PyTorch gives this kind of layer. The first axis counts the layer's outputs.
    pub(crate) usual_dims: Vec<usize>,
    /// Where each element of that shape lies in a file.
    pub(crate) order: Strided,
    /// What one output has of it. The usual shape holds that with channels first, output after output.
    /// Kernels want channels last, and the outputs side by side.
    pub(crate) filter: Shape,
}

impl Parameter {
    /// One that kernels read in the order of its file.
    pub(crate) fn new(name: String, role: Role, dims: Vec<usize>) -> Self {
        let size = dims.iter().product();
        let order = Strided::whole(size);
        Self { name, role, dims, usual_dims: vec![size], order, filter: Shape::flat(1) }
    }

    /// The number of values.
    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    /// The values that one output has.
    pub fn fan_in(&self) -> usize {
        self.filter.size()
    }

    /// Whether its name starts with `prefix`. No number is cut in two, so `layer1` leaves `layer10`.
    pub fn is_under(&self, prefix: &str) -> bool {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let rest = self.name.strip_prefix(prefix);
        rest.is_some_and(|rest| !(prefix.ends_with(is_digit) && rest.starts_with(is_digit)))
    }

    /// Reorders its values from a block's layout to that of its usual shape.
    pub(crate) fn as_usual(&self, values: &[f32]) -> Vec<f32> {
        self.filter.to_channels_first(&transpose_each(values, self.fan_in(), self.usual_dims[0]))
    }

    /// Reorders its values from a block's layout to a file's.
    pub(crate) fn for_file(&self, values: &[f32]) -> Vec<f32> {
        place(&self.order, &self.as_usual(values))
    }

    /// The reverse of [`Parameter::for_file`].
    pub(crate) fn for_block(&self, values: &[f32]) -> Vec<f32> {
        self.usual_to_block(&pick(&self.order, values))
    }

    /// The reverse of [`Parameter::as_usual`].
    pub(crate) fn usual_to_block(&self, values: &[f32]) -> Vec<f32> {
        transpose_each(&self.filter.to_channels_last(values), self.usual_dims[0], self.fan_in())
    }

    /// Refuses a parameter from a file whose sizes don't agree.
    fn check(&self) -> Result<()> {
        let Self { name, dims, usual_dims, order, filter, .. } = self;
        let product = |sides: &[usize]| sides.iter().copied().fold(1, usize::saturating_mul);
        let size = product(dims);
        let lengths = Vec::from_iter(order.runs.iter().map(|run| run.length));
        let agrees = (1..=LARGEST_TENSOR).contains(&size)
            && usual_dims.first().map(|it| it.saturating_mul(filter.size())) == Some(size)
            && [product(usual_dims), product(&lengths), order.source] == [size; 3]
            && order.slices().is_some()
            && !order.repeats();
        ensure!(agrees, Mismatch, "{name:?} cannot be {dims:?}, with {filter} filters");
        Ok(())
    }
}

/// Parameters that lie one after another in a buffer, since one kernel reads them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// The layer that they belong to.
    pub layer: String,
    /// One or two, in the order that they lie in.
    pub parameters: Vec<Parameter>,
}

impl Block {
    /// The matrix of a convolution, as [`Convolution`] describes it.
    pub(crate) fn of_convolution(layer: &str, geometry: &Convolution) -> Self {
        let [height, width] = geometry.window.size;
        let inputs = geometry.group_inputs();
        let dims = vec![geometry.out_channels, inputs, height, width];
        Self::of_product(layer, dims, Shape::new(inputs, height, width), geometry.bias)
    }

    /// The matrix of a dense layer that flattens `input`.
    pub(crate) fn of_dense(layer: &str, input: Shape, geometry: &Convolution) -> Self {
        Self::of_product(layer, vec![geometry.out_channels, input.size()], input, geometry.bias)
    }

    fn of_product(layer: &str, dims: Vec<usize>, filter: Shape, has_bias: bool) -> Self {
        let weight = Parameter::new(format!("{layer}.weight"), Role::Weight, dims.clone());
        let bias = Parameter::new(format!("{layer}.bias"), Role::Bias, vec![dims[0]]);
        let mut parameters = vec![Parameter { usual_dims: dims, filter, ..weight }];
        parameters.extend(has_bias.then_some(bias));
        Self { layer: layer.into(), parameters }
    }

    /// Parameters with a number for each channel, which are named after the layer.
    pub(crate) fn of_lists(layer: &str, channels: usize, lists: &[(&str, Role)]) -> Self {
        let list = |&(name, role)| Parameter::new(format!("{layer}.{name}"), role, vec![channels]);
        Self { layer: layer.into(), parameters: lists.iter().map(list).collect() }
    }

    /// A batch norm's scales and shifts, and its running statistics.
    pub(crate) fn of_batch_norm(layer: &str, channels: usize) -> [Self; 2] {
        let affine = [("weight", Role::Scale), ("bias", Role::Bias)];
        let statistics = [("running_mean", Role::Mean), ("running_var", Role::Variance)];
        [affine, statistics].map(|lists| Self::of_lists(layer, channels, &lists))
    }

    /// Refuses a block from a file that no layer has.
    pub(super) fn check(&self) -> Result<()> {
        use Role::{Bias, Mean, Scale, Variance, Weight};
        let roles: Vec<_> = self.parameters.iter().map(|parameter| parameter.role).collect();
        ensure!(
            matches!(
                roles[..],
                [Weight | Bias | Scale] | [Weight | Scale, Bias] | [Mean, Variance]
            ),
            Mismatch,
            "{} cannot have the parameters {roles:?}",
            self.layer
        );
        self.parameters.iter().try_for_each(Parameter::check)
    }

    /// Whether it holds running statistics.
    pub fn is_statistics(&self) -> bool {
        self.parameters[0].role == Role::Mean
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
