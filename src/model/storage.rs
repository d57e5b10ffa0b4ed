//! Model files: safetensors with PyTorch's names and layouts.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::import::Import;
use super::{Architecture, Convolution, Layer, Model, OnnxOptions, Operation, Training, onnx};
use crate::container::{self, Format, Parsed, Tensor};
use crate::shape::transpose_each;
use crate::{Error, Result, Shape};

const FORMAT: Format = Format { name: "model", version: 1 };

#[derive(Serialize, Deserialize)]
struct Metadata {
    architecture: Architecture,
    training: Option<Training>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    imported: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    import: Option<Import>,
    #[serde(skip_serializing_if = "Option::is_none")]
    class_names: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<serde_json::Value>,
}

/// A layer's parameters as PyTorch and ONNX lay them out.
#[derive(Clone, Default)]
pub(super) struct Filters {
    /// For each output, what it sees with channels first.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Model {
    /// Reads a file that [`Model::save`] wrote or, if its name ends in `.onnx`, an ONNX classifier.
    /// A flat input is taken as a square grey image where its size allows.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_for(path, &OnnxOptions::default(), || Ok::<_, Error>(None))
    }

    /// Like [`Model::load`], for ONNX files that leave something open. `images` is asked for their
    /// shape only if the input is flat or of any size.
    pub fn load_for<E: From<Error>>(
        path: impl AsRef<Path>,
        options: &OnnxOptions,
        images: impl FnOnce() -> Result<Option<Shape>, E>,
    ) -> Result<Self, E> {
        let path = path.as_ref();
        if !names_onnx(path) {
            return Ok(container::load(path, Self::decode)?);
        }
        let in_file = |cause| Error::file(path, cause);
        let file = onnx::File::open(path).map_err(in_file)?;
        let images = if file.input.is_open() { images()? } else { None };
        Ok(onnx::import(&file, options, images).map_err(in_file)?)
    }

    /// Writes the model as ONNX, from `images` as `[n, c, h, w]` to `logits`, without dropout. An
    /// imported model gets back what its file did after the logits, such as a softmax.
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        container::save(path.as_ref(), onnx::export(self, false))
    }

    /// Writes the model, whole or not at all. The same model always gives the same bytes.
    /// A name that ends in `.onnx` gets [`Model::export`]'s file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        container::save(
            path,
            if names_onnx(path) { onnx::export(self, true) } else { self.encode() },
        )
    }

    /// Reads the content of a file of gibbon's own, or of an ONNX file that has no side file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_for(bytes, &OnnxOptions::default(), None)
    }

    /// Like [`Model::from_bytes`], for ONNX files that leave something open, such as the shape of
    /// their `images`.
    pub fn from_bytes_for(
        bytes: &[u8],
        options: &OnnxOptions,
        images: Option<Shape>,
    ) -> Result<Self> {
        let model = match container::is_safetensors(bytes) {
            true => Self::decode(bytes),
            false => {
                onnx::File::from_bytes(bytes).and_then(|file| onnx::import(&file, options, images))
            }
        };
        model.map_err(Error::invalid)
    }

    /// What [`Model::save`] writes in a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.encode().map_err(Error::invalid)
    }

    /// Its parameters as PyTorch lays them out, each with `prefix` before its name.
    pub(crate) fn tensors(&self, prefix: &str) -> Vec<Tensor> {
        let of_layer = |(Layer { name, .. }, shape, Filters { weights, bias }): (&Layer, _, _)| {
            [
                Tensor::new(format!("{prefix}{name}.weight"), Dtype::F32, shape, &weights),
                Tensor::new(format!("{prefix}{name}.bias"), Dtype::F32, vec![bias.len()], &bias),
            ]
        };
        self.filters().flat_map(of_layer).collect()
    }

    /// The reverse of [`Model::tensors`].
    pub(crate) fn from_tensors(
        architecture: Architecture,
        tensors: &SafeTensors,
        prefix: &str,
    ) -> Parsed<Self> {
        let mut filters = Vec::new();
        for (layer, geometry) in architecture.weighted() {
            let (_, shape) = filter_shapes(&architecture, layer, geometry);
            filters.push(Filters {
                weights: read_tensor(tensors, &format!("{prefix}{}.weight", layer.name), &shape)?,
                bias: read_tensor(tensors, &format!("{prefix}{}.bias", layer.name), &shape[..1])?,
            });
        }
        Ok(Self::from_filters(architecture, filters)?)
    }

    pub(crate) fn encode(&self) -> Parsed<Vec<u8>> {
        let (architecture, training) = (self.architecture.clone(), self.training.clone());
        FORMAT.encode(
            &Metadata {
                architecture,
                training,
                imported: self.is_imported(),
                import: self.import.clone(),
                run: self.run.clone(),
                class_names: self.class_names.clone(),
            },
            &self.tensors(""),
        )
    }

    pub(crate) fn decode(bytes: &[u8]) -> Parsed<Self> {
        let Metadata { architecture, training, imported, import, class_names, run } =
            FORMAT.metadata(bytes)?;
        let import = imported.then(|| import.unwrap_or_default());
        let weights = Self::from_tensors(architecture, &SafeTensors::deserialize(bytes)?, "")?;
        Ok(Self { training, import, class_names, run, ..weights })
    }

    /// Each weighted layer, with PyTorch's shape for its weights.
    pub(super) fn filters(&self) -> impl Iterator<Item = (&Layer, Vec<usize>, Filters)> {
        self.architecture.weighted().zip(&self.parameters).map(|((layer, geometry), values)| {
            let (filter, shape) = filter_shapes(&self.architecture, layer, geometry);
            let (weights, bias) = values.split_at(filter.size() * geometry.out_channels);
            let weights = transpose_each(weights, filter.size(), geometry.out_channels);
            (
                layer,
                shape,
                Filters { weights: filter.to_channels_first(&weights), bias: bias.into() },
            )
        })
    }

    pub(super) fn from_filters(architecture: Architecture, filters: Vec<Filters>) -> Result<Self> {
        let matrices = architecture.weighted().zip(filters).map(|((layer, geometry), filters)| {
            let (filter, _) = filter_shapes(&architecture, layer, geometry);
            let weights = filter.to_channels_last(&filters.weights);
            [transpose_each(&weights, geometry.out_channels, filter.size()), filters.bias].concat()
        });
        let parameters = matrices.collect();
        Self::new(architecture, parameters)
    }
}

fn names_onnx(path: &Path) -> bool {
    crate::file::has_extension(path, &["onnx"])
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
