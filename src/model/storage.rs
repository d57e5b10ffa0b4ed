//! Model files: safetensors with PyTorch's names and layouts.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::import::{Buffer, Import};
use super::{Architecture, Model, OnnxOptions, Training, onnx};
use crate::container::{self, Format, Parsed, Tensor};
use crate::graph::Parameter;
use crate::{Error, Result, Shape};

/// Version 2 adds imported graphs and further layers. A model with neither is still written as version 1.
const FORMAT: Format = Format { name: "model", version: 2 };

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
    /// A name that ends in `.onnx` gets [`Model::export`]'s file. But a model that was fine-tuned
    /// from an ONNX file gets that file with new weights, where it [fits](Model::fits_its_onnx_file).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if !names_onnx(path) {
            return container::save(path, self.encode());
        }
        let source = self.source().filter(|_| self.training.is_some());
        let own = source.and_then(|source| source.with_weights_of(self).ok());
        container::save(path, own.map_or_else(|| onnx::export(self, true), Ok))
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
        let tensor = |(Parameter { name, dims, .. }, values): (&Parameter, Vec<f32>)| {
            Tensor::new(format!("{prefix}{name}"), Dtype::F32, dims.clone(), &values)
        };
        self.named_parameters().map(tensor).collect()
    }

    /// The reverse of [`Model::tensors`].
    pub(crate) fn from_tensors(
        architecture: Architecture,
        tensors: &SafeTensors,
        prefix: &str,
    ) -> Parsed<Self> {
        Self::from_named(architecture, |it| {
            Ok(read_tensor(tensors, &format!("{prefix}{}", it.name), &it.dims)?)
        })
    }

    pub(crate) fn encode(&self) -> Parsed<Vec<u8>> {
        let version = if self.architecture.is_in_version_1() { 1 } else { FORMAT.version };
        let mut tensors = self.tensors("");
        let buffers = self.import.iter().flat_map(|import| import.buffers.iter().flatten());
        tensors.extend(buffers.map(Buffer::tensor));
        Format { version, ..FORMAT }.encode(
            &Metadata {
                architecture: self.architecture.clone(),
                training: self.training.clone(),
                imported: self.is_imported(),
                import: self.import.clone(),
                run: self.run.clone(),
                class_names: self.class_names.clone(),
            },
            &tensors,
        )
    }

    pub(crate) fn decode(bytes: &[u8]) -> Parsed<Self> {
        let Metadata { architecture, training, imported, import, class_names, run } =
            FORMAT.metadata(bytes)?;
        let import = imported.then(|| import.unwrap_or_default());
        let weights = Self::from_tensors(architecture, &SafeTensors::deserialize(bytes)?, "")?;
        Ok(Self { training, import, class_names, run, ..weights })
    }
}

impl Buffer {
    fn tensor(&self) -> Tensor {
        let Self { name, dims, values, .. } = self;
        let values = values.iter().copied();
        match self.is_whole {
            true => Tensor::new(
                name,
                Dtype::I64,
                dims.clone(),
                &Vec::from_iter(values.map(|it| it as i64)),
            ),
            false => Tensor::new(
                name,
                Dtype::F32,
                dims.clone(),
                &Vec::from_iter(values.map(|it| it as f32)),
            ),
        }
    }
}

fn names_onnx(path: &Path) -> bool {
    crate::file::has_extension(path, &["onnx"])
}

fn read_tensor(tensors: &SafeTensors, name: &str, shape: &[usize]) -> Result<Vec<f32>, String> {
    let tensor = tensors.tensor(name).map_err(|_| format!("the tensor {name} is missing"))?;
    let found_type = tensor.dtype();
    let found_shape = tensor.shape();
    if (found_type, found_shape) != (Dtype::F32, shape) {
        return Err(format!(
            "{name} is {found_type} {found_shape:?}, but the architecture needs F32 {shape:?}"
        ));
    }
    Ok(bytemuck::pod_collect_to_vec(tensor.data()))
}
