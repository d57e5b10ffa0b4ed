//! Model files: safetensors with PyTorch's names and layouts.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{Architecture, Convolution, Layer, Model, Operation, Training};
use crate::shape::transpose_each;
use crate::{Error, Result, Shape, file};

const FORMAT_VERSION: u32 = 1;
/// All the metadata is under one key, because safetensors writes several in a random order.
const METADATA_KEY: &str = "gibbon";

#[derive(Serialize, Deserialize)]
struct Metadata {
    format_version: u32,
    architecture: Architecture,
    training: Option<Training>,
}

#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

impl Model {
    /// Reads a file that [`Model::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
        Self::decode(&bytes).map_err(|cause| Error::file(path, cause))
    }

    /// Writes the model, whole or not at all. The same model always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        file::write(path, &self.encode().map_err(|cause| Error::file(path, cause))?)
    }

    fn encode(&self) -> Result<Vec<u8>, Box<dyn StdError>> {
        let mut tensors = Vec::new();
        for ((layer, geometry), values) in self.architecture.weighted().zip(&self.parameters) {
            let (filter, shape) = filter_shapes(&self.architecture, layer, geometry);
            let (weights, bias) = values.split_at(filter.size() * geometry.out_channels);
            let filters = transpose_each(weights, filter.size(), geometry.out_channels);
            tensors.push((
                format!("{}.weight", layer.name),
                shape,
                filter.to_channels_first(&filters),
            ));
            tensors.push((format!("{}.bias", layer.name), vec![bias.len()], bias.to_vec()));
        }
        let views = tensors.iter().map(|(name, shape, values)| {
            TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))
                .map(|view| (name, view))
        });
        let metadata = serde_json::to_string(&Metadata {
            format_version: FORMAT_VERSION,
            architecture: self.architecture.clone(),
            training: self.training.clone(),
        })?;
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), metadata)]);
        Ok(safetensors::serialize(views.collect::<Result<Vec<_>, _>>()?, Some(metadata))?)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Box<dyn StdError>> {
        let Metadata { architecture, training, .. } = read_metadata(bytes)?;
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

fn read_metadata(bytes: &[u8]) -> Result<Metadata, Box<dyn StdError>> {
    let (_, header) = SafeTensors::read_metadata(bytes)
        .map_err(|cause| format!("not a safetensors model, or a truncated one ({cause})"))?;
    let text = header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
    let text =
        text.ok_or("these weights have no gibbon metadata, so their architecture is unknown")?;
    let damaged = |cause| format!("the model's metadata is damaged ({cause})");
    let Version { format_version } = serde_json::from_str(text).map_err(damaged)?;
    if format_version > FORMAT_VERSION {
        let cause =
            format!("model format {format_version} is newer than {FORMAT_VERSION}: upgrade gibbon");
        return Err(cause.into());
    }
    Ok(serde_json::from_str(text).map_err(damaged)?)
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
