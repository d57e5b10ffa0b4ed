//! What a file may ask for. Each limit is checked before the memory is taken.

use std::cell::Cell;
use std::ops::RangeInclusive;

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use super::proto::Nesting;
use crate::container::Parsed;
use crate::graph::LARGEST_TENSOR;

/// A later opset may give an operator a new meaning, as 13 did for Softmax.
pub const OPSETS: RangeInclusive<i64> = 6..=29;
/// Protobuf's own limit.
pub const LARGEST_FILE: u64 = i32::MAX as u64;
pub const MOST_NODES: usize = 1 << 16;
pub const LARGEST_IMAGE: usize = 1 << 24;
/// The remedy for every limit on a graph.
pub const EXPORT_LESS: &str = "export a smaller model, with its constants folded";
const MOST_AXES: usize = 12;
const MOST_FIELDS: usize = 1 << 21;
const MOST_WEIGHTS: usize = 1 << 29;
/// An import may compute this many values, and more for each that the file stores.
const FREE_VALUES: usize = 1 << 24;
const VALUES_FOR_A_WEIGHT: usize = 16;

/// Counts a message's fields without decoding them, since two bytes can stand for a whole node.
pub fn count_fields(mut bytes: &[u8], nesting: &Nesting, count: &mut usize) -> Parsed<()> {
    while !bytes.is_empty() {
        *count += 1;
        require!(*count <= MOST_FIELDS, "it has more than {MOST_FIELDS} fields: {EXPORT_LESS}");
        let (tag, wire) = decode_key(&mut bytes)?;
        let mut field = bytes;
        skip_field(wire, tag, &mut bytes, DecodeContext::default())?;
        let nested = nesting.0.iter().find(|(nested, _)| *nested == tag);
        if let (Some((_, inner)), WireType::LengthDelimited) = (nested, wire) {
            let length = prost::decode_length_delimiter(&mut field)?;
            count_fields(&field[..length], inner, count)?;
        }
    }
    Ok(())
}

/// The number of values in a tensor with these sides.
pub fn size_of_tensor(dims: &[usize]) -> Parsed<usize> {
    require!(
        dims.len() <= MOST_AXES,
        "a tensor has more than {MOST_AXES} axes: merge some with Reshape"
    );
    let bound = dims.iter().fold(1, |size: usize, &side| size.saturating_mul(side.max(1)));
    require!(
        bound <= LARGEST_TENSOR,
        "a {dims:?} tensor exceeds {LARGEST_TENSOR} values: {EXPORT_LESS}"
    );
    Ok(dims.iter().product())
}

/// Keeps an import's time and memory in proportion to the weights that the file really holds.
#[derive(Default)]
pub struct Budget {
    weights: Cell<usize>,
    spent: Cell<usize>,
}

impl Budget {
    pub fn earn(&self, weights: usize) -> Parsed<()> {
        self.weights.set(self.weights.get() + weights);
        require!(
            self.weights.get() <= MOST_WEIGHTS,
            "there are more than {MOST_WEIGHTS} weights: {EXPORT_LESS}"
        );
        Ok(())
    }

    pub fn spend(&self, values: usize) -> Parsed<()> {
        self.spent.set(self.spent.get().saturating_add(values));
        let allowed =
            self.weights.get().saturating_mul(VALUES_FOR_A_WEIGHT).saturating_add(FREE_VALUES);
        require!(
            self.spent.get() <= allowed,
            "its constants and tables exceed {allowed} values: {EXPORT_LESS}"
        );
        Ok(())
    }
}
