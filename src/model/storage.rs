//! Model files: safetensors with PyTorch's names and layouts.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{Architecture, Convolution, Layer, Model, Operation, Training};
use crate::container::{self, Format, Parsed, Tensor};
use crate::shape::transpose_each;
use crate::{Result, Shape};

const FORMAT: Format = Format { name: "model", version: 1 };

#[derive(Serialize, Deserialize)]
struct Metadata {
    architecture: Architecture,
    training: Option<Training>,
}

impl Model {
    /// Reads a file that [`Model::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        container::load(path.as_ref(), Self::decode)
    }

    /// Writes the model, whole or not at all. The same model always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        container::save(path.as_ref(), self.encode())
    }

    pub(crate) fn encode(&self) -> Parsed<Vec<u8>> {
        let mut tensors = Vec::new();
        for ((layer, geometry), values) in self.architecture.weighted().zip(&self.parameters) {
            let (filter, shape) = filter_shapes(&self.architecture, layer, geometry);
            let (weights, bias) = values.split_at(filter.size() * geometry.out_channels);
            let filters = filter.to_channels_first(&transpose_each(
                weights,
                filter.size(),
                geometry.out_channels,
            ));
            tensors.push(Tensor::new(
                format!("{}.weight", layer.name),
                Dtype::F32,
                shape,
                &filters,
            ));
            tensors.push(Tensor::new(
                format!("{}.bias", layer.name),
                Dtype::F32,
                vec![bias.len()],
                bias,
            ));
        }
        FORMAT.encode(
            &Metadata { architecture: self.architecture.clone(), training: self.training.clone() },
            &tensors,
        )
    }

    pub(crate) fn decode(bytes: &[u8]) -> Parsed<Self> {
        let Metadata { architecture, training } = FORMAT.metadata(bytes)?;
        let tensors = SafeTensors::deserialize(bytes)?;
        let mut parameters = Vec::new();
        for (layer, geometry) in architecture.weighted() {
            let (filter, shape) = filter_shapes(&architecture, layer, geometry);
            let filters = read_tensor(&tensors, &format!("{}.weight", layer.name), &shape)?;
            let filters = filter.to_channels_last(&filters);
            let mut values = transpose_each(&filters, geometry.out_channels, filter.size());
            values.extend(read_tensor(&tensors, &format!("{}.bias", layer.name), &shape[..1])?);
            parameters.push(values);
        }
        Ok(Self { training, ..Self::new(architecture, parameters)? })
    }
}

/// The shape of what one output of a layer sees, and PyTorch's shape for all its weights.
fn filter_shapes(
    architecture: &Architecture,
    layer: &Layer,
    geometry: Convolution,
) -> (Shape, Vec<usize>) {
    let outputs = geometry.out_channels;
    if let Operation::Dense(_) = layer.operation {
        let input = architecture.shape(layer.inputs[0]);
        return (input, vec![outputs, input.size()]);
    }
    let (inputs, [height, width]) = (geometry.group_inputs(), geometry.window.size);
    (Shape::new(inputs, height, width), vec![outputs, inputs, height, width])
}

fn read_tensor(tensors: &SafeTensors, name: &str, shape: &[usize]) -> Result<Vec<f32>, String> {
    let tensor = tensors.tensor(name).map_err(|_| format!("the tensor {name} is missing"))?;
    let (found_type, found_shape) = (tensor.dtype(), tensor.shape());
    if (found_type, found_shape) != (Dtype::F32, shape) {
        return Err(format!(
            "{name} is {found_type} {found_shape:?}, but the architecture needs F32 {shape:?}"
        ));
    }
    Ok(bytemuck::pod_collect_to_vec(tensor.data()))
}
