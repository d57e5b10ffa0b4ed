//! Writing a fine-tuned model back into the file that it came from.
//!
//! The file is edited as protobuf fields, so all that gibbon doesn't read stays as it was.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use half::{bf16, f16};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use super::input::Reading;
use super::limits::LARGEST_FILE;
use super::metadata::{KEY, Metadata};
use super::proto::{self, element};
use super::{File, classifier};
use crate::container::Parsed;
use crate::graph::Parameter;
use crate::model::Model;

/// The numbers of fields in onnx.proto.
const GRAPH: u32 = 7;
const METADATA: u32 = 14;
const NODE: u32 = 1;
const INITIALIZER: u32 = 5;
const INPUT: u32 = 11;
const OUTPUT: u32 = 12;
const VALUE_INFO: u32 = 13;

/// The most that side files may hold, besides the parameters.
const MOST_SIDE_BYTES: usize = 256 << 20;

/// An ONNX file without its parameters' values, and how it was read.
#[derive(Clone)]
pub struct Source {
    bytes: Vec<u8>,
    /// The number type of each parameter, by its name.
    elements: HashMap<String, i32>,
    reading: Reading,
    output: String,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

/// The source of a model, if its weights can go back there. Only memory holds it, so it
/// makes no two models unequal.
#[derive(Clone, Debug, Default)]
pub struct Kept(pub Option<Arc<Source>>);

impl PartialEq for Kept {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Source {
    /// What a file computes for a parameter gives way to the parameter. Side files are taken in.
    pub(super) fn new(
        file: &File,
        elements: HashMap<String, i32>,
        reading: &Reading,
        output: &str,
    ) -> Parsed<Self> {
        let mut room = MOST_SIDE_BYTES;
        let bytes = edited(&file.bytes, |tag, payload| {
            Ok(match tag {
                GRAPH => Edit::Replace(without_parameters(file, payload, &elements, &mut room)?),
                METADATA if proto::Entry::decode(payload)?.key == KEY => Edit::Drop,
                _ => Edit::Keep,
            })
        })?;
        Ok(Self { bytes, elements, reading: reading.clone(), output: output.into() })
    }

    /// The file with the model's parameters. It is refused unless it then reads as that model.
    pub fn with_weights_of(&self, model: &Model) -> Parsed<Vec<u8>> {
        let bytes =
            self.filled(model.named_parameters(), Some(Metadata::beside_source(model)), None)?;
        let read = self.read(&bytes)?;
        let is_same = read.architecture.has_imported_graph_of(&model.architecture);
        require!(is_same, "its graph also takes a parameter as a constant");
        Ok(bytes)
    }

    /// The model that the file is with these parameters, whose last layer has `classes` outputs.
    pub fn with_classes<'a>(
        &self,
        parameters: impl Iterator<Item = (&'a Parameter, Vec<f32>)>,
        classes: usize,
    ) -> Parsed<Model> {
        let model = self.read(&self.filled(parameters, None, Some(classes))?)?;
        require!(model.architecture.classes() == classes, "its graph fixes the number of classes");
        Ok(model)
    }

    fn read(&self, bytes: &[u8]) -> Parsed<Model> {
        classifier::read(&File::from_bytes(bytes)?, &self.reading, &self.output)
    }

    fn filled<'a>(
        &self,
        parameters: impl Iterator<Item = (&'a Parameter, Vec<f32>)>,
        metadata: Option<Metadata>,
        classes: Option<usize>,
    ) -> Parsed<Vec<u8>> {
        let mut stored = Vec::new();
        for (Parameter { name, dims, .. }, values) in parameters {
            let data_type =
                *self.elements.get(name).ok_or("a parameter is no tensor of its file")?;
            let tensor = proto::Tensor {
                name: name.clone(),
                dims: dims.iter().map(|&side| side as i64).collect(),
                data_type,
                raw_data: encoded(&values, data_type)?.into(),
                ..Default::default()
            };
            prost::encoding::message::encode(INITIALIZER, &tensor, &mut stored);
        }
        let mut bytes = edited(&self.bytes, |tag, graph| {
            Ok(match (tag, classes) {
                (GRAPH, None) => Edit::Replace([graph, &stored].concat()),
                (GRAPH, Some(classes)) => {
                    Edit::Replace([&self.resized(graph, classes)?, &stored[..]].concat())
                }
                _ => Edit::Keep,
            })
        })?;
        if let Some(metadata) = metadata {
            prost::encoding::message::encode(METADATA, &metadata.entry()?, &mut bytes);
        }
        require!(bytes.len() as u64 <= LARGEST_FILE, "an ONNX file cannot exceed 2 GiB");
        Ok(bytes)
    }

    /// A graph that declares this many scores, and no longer the shapes that may have changed.
    fn resized(&self, graph: &[u8], classes: usize) -> Parsed<Vec<u8>> {
        edited(graph, |tag, payload| {
            Ok(match tag {
                VALUE_INFO => Edit::Drop,
                INPUT if self.elements.contains_key(&proto::ValueInfo::decode(payload)?.name) => {
                    Edit::Drop
                }
                OUTPUT => {
                    let mut output = proto::ValueInfo::decode(payload)?;
                    let tensor = output.kind.as_mut().and_then(|kind| kind.tensor.as_mut());
                    let sides = tensor.and_then(|it| it.shape.as_mut()).map(|shape| &mut shape.dim);
                    let scores =
                        sides.and_then(|it| it.iter_mut().rev().max_by_key(|side| side.value));
                    match scores.filter(|side| side.value.is_some() && output.name == self.output) {
                        Some(side) => side.value = Some(classes as i64),
                        None => return Ok(Edit::Keep),
                    }
                    Edit::Replace(output.encode_to_vec())
                }
                _ => Edit::Keep,
            })
        })
    }
}

/// `room` counts down the bytes that side files may still give.
fn without_parameters(
    file: &File,
    graph: &[u8],
    parameters: &HashMap<String, i32>,
    room: &mut usize,
) -> Parsed<Vec<u8>> {
    let mut needed: HashSet<_> = file.graph.output.iter().map(|it| &it.name).collect();
    let mut is_needed = Vec::new();
    for node in file.graph.node.iter().rev() {
        let makes = |name| needed.contains(name) && !parameters.contains_key(name);
        let stays = node.output.iter().any(makes);
        needed.extend(node.input.iter().filter(|_| stays));
        is_needed.push(stays);
    }
    // The bodies of control flow read names that no node lists.
    let reads_unseen =
        file.graph.node.iter().any(|it| matches!(&*it.op_type, "If" | "Loop" | "Scan"));
    let mut stored = file.graph.initializer.iter();
    edited(graph, |tag, _| {
        Ok(match tag {
            NODE if is_needed.pop() == Some(false) && !reads_unseen => Edit::Drop,
            INITIALIZER => match stored.next() {
                Some(tensor) if parameters.contains_key(&tensor.name) => Edit::Drop,
                Some(tensor) if tensor.data_location == proto::EXTERNAL => {
                    Edit::Replace(file.taken_in(tensor, room)?.encode_to_vec())
                }
                _ => Edit::Keep,
            },
            _ => Edit::Keep,
        })
    })
}

fn encoded(values: &[f32], data_type: i32) -> Parsed<Vec<u8>> {
    let values = values.iter().copied();
    Ok(match data_type {
        element::FLOAT => values.flat_map(f32::to_le_bytes).collect(),
        element::DOUBLE => values.flat_map(|it| f64::from(it).to_le_bytes()).collect(),
        element::FLOAT16 => values.flat_map(|it| f16::from_f32(it).to_le_bytes()).collect(),
        element::BFLOAT16 => values.flat_map(|it| bf16::from_f32(it).to_le_bytes()).collect(),
        other => return Err(format!("its weights are {}", element::name(other)).into()),
    })
}

/// What becomes of a field that holds a message.
enum Edit {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

/// A message after `edit` has seen the number and the content of each such field.
fn edited(mut rest: &[u8], mut edit: impl FnMut(u32, &[u8]) -> Parsed<Edit>) -> Parsed<Vec<u8>> {
    let mut result = Vec::new();
    while !rest.is_empty() {
        let whole = rest;
        let (tag, wire) = decode_key(&mut rest)?;
        let mut content = rest;
        skip_field(wire, tag, &mut rest, DecodeContext::default())?;
        let mut change = Edit::Keep;
        if wire == WireType::LengthDelimited {
            let length = prost::decode_length_delimiter(&mut content)?;
            change = edit(tag, &content[..length])?;
        }
        match change {
            Edit::Keep => result.extend(&whole[..whole.len() - rest.len()]),
            Edit::Drop => {}
            Edit::Replace(content) => prost::encoding::bytes::encode(tag, &content, &mut result),
        }
    }
    Ok(result)
}
