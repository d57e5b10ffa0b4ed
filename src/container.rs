//! What gibbon's own files share: safetensors, with a format, a version and JSON in the metadata.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, file};

/// All the metadata is under one key, because safetensors writes several in a random order.
const METADATA_KEY: &str = "gibbon";

/// A checkpoint of the largest network fits.
const LARGEST_FILE: u64 = 17 << 30;
const LARGEST_JSON: u64 = 64 << 20;

/// A result whose error still lacks the file's name.
pub(crate) type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

/// Returns a message as the error of a function whose result is [`Parsed`].
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err(format!($($message)+).into())
    };
}
pub(crate) use refuse;

pub(crate) struct Format {
    pub name: &'static str,
    pub version: u32,
}

pub(crate) struct Tensor {
    name: String,
    kind: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    pub fn new<T: bytemuck::Pod>(
        name: impl Into<String>,
        kind: Dtype,
        shape: Vec<usize>,
        values: &[T],
    ) -> Self {
        Self { name: name.into(), kind, shape, bytes: bytemuck::cast_slice(values).to_vec() }
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: String,
    format_version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Anything {}

/// The start of a safetensors file, which can be read without the rest.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "__metadata__")]
    metadata: HashMap<String, String>,
}

impl Format {
    pub fn encode(&self, content: &impl Serialize, tensors: &[Tensor]) -> Parsed<Vec<u8>> {
        let views = tensors
            .iter()
            .map(|it| Ok((&it.name, TensorView::new(it.kind, it.shape.clone(), &it.bytes)?)));
        let metadata = String::from_utf8(self.json(content)?)?;
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), metadata)]);
        let bytes = safetensors::serialize(views.collect::<Parsed<Vec<_>>>()?, Some(metadata))?;
        let header = bytes.len() - tensors.iter().map(|it| it.bytes.len()).sum::<usize>();
        if header as u64 > LARGEST_JSON {
            refuse!("the graph has too many constants for a {} file: keep it as ONNX", self.name);
        }
        Ok(bytes)
    }

    /// The metadata alone, for a file that has no tensors.
    pub fn json(&self, content: &impl Serialize) -> Parsed<Vec<u8>> {
        Ok(serde_json::to_vec(&Envelope {
            format: self.name.into(),
            format_version: self.version,
            content,
        })?)
    }

    pub fn metadata<T: DeserializeOwned>(&self, bytes: &[u8]) -> Parsed<T> {
        let name = self.name;
        let (_, header) = SafeTensors::read_metadata(bytes)
            .map_err(|cause| format!("not a safetensors {name}, or a truncated one ({cause})"))?;
        let text = header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY));
        let text =
            text.ok_or("these weights have no gibbon metadata, so their architecture is unknown")?;
        self.parse_json(text.as_bytes())
    }

    /// Refuses other formats and newer versions by name.
    pub fn parse_json<T: DeserializeOwned>(&self, text: &[u8]) -> Parsed<T> {
        let Self { name, version } = self;
        let damaged = |cause| format!("the {name}'s metadata is damaged ({cause})");
        let Envelope { format, format_version, content: Anything {} } =
            serde_json::from_slice(text).map_err(damaged)?;
        if format != *name {
            return Err(format!("this is a {format}, but a {name} is needed").into());
        }
        if format_version > *version {
            return Err(Box::new(Error::NewerFormat {
                path: None,
                format: name,
                version: format_version,
                supported: *version,
            }));
        }
        Ok(serde_json::from_slice::<Envelope<T>>(text).map_err(damaged)?.content)
    }
}

/// Whether the bytes start as safetensors do: with a modest length, and then JSON.
pub(crate) fn is_safetensors(bytes: &[u8]) -> bool {
    bytes.get(4..9) == Some(b"\0\0\0\0{")
}

/// The format of a file that gibbon saved, such as `model`, whatever its version.
pub fn format_of(path: &Path) -> Option<String> {
    let mut opening = Vec::new();
    File::open(path).ok()?.take(LARGEST_JSON).read_to_end(&mut opening).ok()?;
    let (length, rest) = opening.split_first_chunk()?;
    let header: Header =
        serde_json::from_slice(rest.get(..u64::from_le_bytes(*length) as usize)?).ok()?;
    let envelope: Envelope<Anything> =
        serde_json::from_str(header.metadata.get(METADATA_KEY)?).ok()?;
    Some(envelope.format)
}

pub(crate) fn load<T>(path: &Path, decode: impl FnOnce(&[u8]) -> Parsed<T>) -> Result<T> {
    let bytes = read(path).map_err(|cause| Error::file(path, cause))?;
    decode(&bytes).map_err(|cause| Error::file(path, cause))
}

/// A file that doesn't start like safetensors is cut short, so a wrong one is refused quickly.
fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.by_ref().take(LARGEST_JSON).read_to_end(&mut bytes)?;
    if is_safetensors(&bytes) {
        file.take(LARGEST_FILE - LARGEST_JSON).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub(crate) fn save(path: &Path, encoded: Parsed<Vec<u8>>) -> Result<()> {
    file::write(path, &encoded.map_err(|cause| Error::file(path, cause))?)
}
