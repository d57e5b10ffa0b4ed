//! An ONNX file's graph, and the tensors that it stores in itself or beside itself.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use half::{bf16, f16};
use prost::Message;
use prost::bytes::Bytes;

use super::input::Input;
use super::limits::{EXPORT_LESS, LARGEST_FILE, MOST_NODES, OPSETS, count_fields, size_of_tensor};
use super::metadata::{KEY, Metadata};
use super::proto::{self, element};
use super::shapes::sides;
use super::tensor::Tensor;
use super::{export, output, quoted};
use crate::container::Parsed;

/// A graph with one input.
pub struct File {
    /// The folder of its path, and that of the file which a link there leads to. Bytes have none.
    folders: Option<[PathBuf; 2]>,
    pub(super) bytes: Bytes,
    pub(super) opset: i64,
    pub(super) graph: proto::Graph,
    pub(super) metadata: Metadata,
    pub input: Input,
}

/// Whether this is an ONNX file that gibbon wrote.
pub fn is_export(path: &Path) -> bool {
    read(path).and_then(decode).is_ok_and(|model| {
        model.producer_name == export::PRODUCER
            || model.metadata_props.iter().any(|it| it.key == KEY)
    })
}

fn read(path: &Path) -> Parsed<Bytes> {
    let facts = fs::metadata(path)?;
    require!(facts.is_file(), "this is a folder or a device, not a file");
    require!(
        facts.len() <= LARGEST_FILE,
        "an ONNX file cannot exceed 2 GiB: put its weights in a side file"
    );
    Ok(fs::read(path)?.into())
}

fn decode(bytes: Bytes) -> Parsed<proto::Model> {
    count_fields(&bytes, &proto::MODEL, &mut 0)
        .and_then(|()| Ok(proto::Model::decode(bytes)?))
        .map_err(|cause| format!("not an ONNX model, or a truncated one ({cause})").into())
}

impl File {
    pub fn open(path: &Path) -> Parsed<Self> {
        let file = Self::new(read(path)?)?;
        let own = std::path::absolute(path)?.with_file_name("").canonicalize()?;
        Ok(Self { folders: Some([own, path.canonicalize()?.with_file_name("")]), ..file })
    }

    pub fn from_bytes(bytes: &[u8]) -> Parsed<Self> {
        Self::new(Bytes::copy_from_slice(bytes))
    }

    fn new(bytes: Bytes) -> Parsed<Self> {
        let model = decode(bytes.clone())?;
        let graph = model.graph.ok_or("not an ONNX model: it has no graph")?;
        let standard = model.opset_import.iter().find(|set| proto::is_standard(&set.domain));
        let opset = standard.ok_or("the model names no opset of ONNX's own operators")?.version;
        let (oldest, newest) = OPSETS.into_inner();
        require!(
            OPSETS.contains(&opset),
            "opset {opset} is not supported: export with one from {oldest} to {newest}"
        );
        require!(
            graph.node.len() <= MOST_NODES,
            "the graph has more than {MOST_NODES} nodes: {EXPORT_LESS}"
        );

        // Old exporters list the weights among the inputs.
        let stored: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
        require!(stored.len() == graph.initializer.len(), "two stored tensors share a name");
        let inputs: Vec<_> = graph.input.iter().filter(|it| !stored.contains(&it.name)).collect();
        let names: Vec<_> = inputs.iter().map(|input| &*input.name).collect();
        let count = names.len();
        let listed = output::listed(&names);
        require!(count == 1, "a classifier has one input, but this graph has {count} [{listed}]");
        let input = Input::new(inputs[0])?;
        let metadata = Metadata::among(&model.metadata_props)?;
        Ok(Self { folders: None, bytes, opset, graph, metadata, input })
    }

    pub(super) fn read(&self, tensor: &proto::Tensor) -> Parsed<Tensor> {
        let dims = sides(&tensor.dims)?;
        let size = size_of_tensor(&dims)?;
        let values = match tensor.data_type {
            element::FLOAT => self.values(tensor, size, &tensor.float_data, f64::from, |it| {
                f32::from_le_bytes(it).into()
            }),
            element::DOUBLE => {
                self.values(tensor, size, &tensor.double_data, |it| it, f64::from_le_bytes)
            }
            element::BOOL | element::UINT8 => self.wholes(tensor, size, u8::from_le_bytes),
            element::INT8 => self.wholes(tensor, size, i8::from_le_bytes),
            element::UINT16 => self.wholes(tensor, size, u16::from_le_bytes),
            element::INT16 => self.wholes(tensor, size, i16::from_le_bytes),
            element::INT32 => self.wholes(tensor, size, i32::from_le_bytes),
            element::INT64 => self.values(
                tensor,
                size,
                &tensor.int64_data,
                |it| it as f64,
                |it| i64::from_le_bytes(it) as f64,
            ),
            element::FLOAT16 => self.halves(tensor, size, |bits| f16::from_bits(bits).into()),
            element::BFLOAT16 => self.halves(tensor, size, |bits| bf16::from_bits(bits).into()),
            other => Err(format!("{} values are not supported", element::name(other)).into()),
        }?;
        let held = values.len();
        require!(held == size, "its shape is {dims:?}, but it holds {held} values");
        Ok(Tensor::constant(dims, values, tensor.data_type))
    }

    fn wholes<T: Into<f64>, const BYTES: usize>(
        &self,
        tensor: &proto::Tensor,
        size: usize,
        raw: fn([u8; BYTES]) -> T,
    ) -> Parsed<Vec<f64>> {
        self.values(tensor, size, &tensor.int32_data, f64::from, |it| raw(it).into())
    }

    fn halves(
        &self,
        tensor: &proto::Tensor,
        size: usize,
        value: impl Fn(u16) -> f64,
    ) -> Parsed<Vec<f64>> {
        self.values(
            tensor,
            size,
            &tensor.int32_data,
            |it| value(it as u16),
            |it| value(u16::from_le_bytes(it)),
        )
    }

    /// From the side file, the raw bytes, or the list for its type.
    fn values<T: Copy, const BYTES: usize>(
        &self,
        tensor: &proto::Tensor,
        size: usize,
        list: &[T],
        listed: impl Fn(T) -> f64,
        raw: impl Fn([u8; BYTES]) -> f64,
    ) -> Parsed<Vec<f64>> {
        let bytes = match tensor.data_location {
            proto::EXTERNAL => self.beside(tensor, size * BYTES)?.into(),
            _ if tensor.raw_data.is_empty() => {
                return Ok(list.iter().copied().map(listed).collect());
            }
            _ => tensor.raw_data.clone(),
        };
        let held = bytes.len();
        let needed = size * BYTES;
        require!(held == needed, "its shape needs {needed} bytes, but it holds {held}");
        Ok(bytes.as_chunks().0.iter().copied().map(raw).collect())
    }

    /// A tensor from a side file, with its bytes in itself. They are taken off `room`.
    pub(super) fn taken_in(
        &self,
        tensor: &proto::Tensor,
        room: &mut usize,
    ) -> Parsed<proto::Tensor> {
        let length = size_of_tensor(&sides(&tensor.dims)?)? * element::bytes(tensor.data_type)?;
        *room = room.checked_sub(length).ok_or("its side files are too large")?;
        Ok(proto::Tensor {
            name: tensor.name.clone(),
            dims: tensor.dims.clone(),
            data_type: tensor.data_type,
            raw_data: self.beside(tensor, length)?.into(),
            ..Default::default()
        })
    }

    fn beside(&self, tensor: &proto::Tensor, length: usize) -> Parsed<Vec<u8>> {
        let entry = |key: &str| {
            tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
        };
        let location = entry("location").ok_or("it names no side file")?;
        let read = || -> Parsed<Vec<u8>> {
            let outside = "it lies outside the model's folder";
            let downward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            require!(Path::new(location).components().all(downward), "{outside}");
            let folders = self
                .folders
                .as_ref()
                .ok_or("bytes have no folder: load the model from its path")?;
            let [beside_link, beside_target] = folders.each_ref().map(|it| it.join(location));
            let path = beside_link.canonicalize().or_else(|_| beside_target.canonicalize())?;
            require!(folders.iter().any(|folder| path.starts_with(folder)), "{outside}");
            require!(path.is_file(), "it is not a file");
            let offset: u64 = entry("offset").map_or(Ok(0), str::parse)?;
            let stated = entry("length").map_or(Ok(length), str::parse)?;
            require!(stated == length, "the shape needs {length} bytes, not {stated}");
            let mut file = fs::File::open(path)?;
            let end = offset.saturating_add(length as u64);
            require!(end <= file.metadata()?.len(), "it ends before byte {end}");
            let mut bytes = vec![0; length];
            file.seek(SeekFrom::Start(offset))?;
            Ok(file.read_exact(&mut bytes).map(|()| bytes)?)
        };
        read().map_err(|cause| format!("the side file {}: {cause}", quoted(location)).into())
    }
}
