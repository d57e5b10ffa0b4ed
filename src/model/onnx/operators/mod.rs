//! ONNX's operators. Each works alike on constants and on values that depend on the image.

mod constants;
mod elementwise;
mod moves;
mod products;
mod reductions;
mod resize;
mod windows;

use super::builder::Builder;
use super::node::Node;
use super::tensor::Tensor;
use crate::container::Parsed;

/// Gives the one of a node's outputs that the node asks for.
pub type Operator = fn(&mut Builder, &Node) -> Parsed<Tensor>;

pub fn find(name: &str) -> Option<Operator> {
    let families = [
        constants::find,
        elementwise::find,
        moves::find,
        products::find,
        reductions::find,
        resize::find,
        windows::find,
    ];
    families.into_iter().find_map(|find| find(name))
}

/// Whether every element of its result is a copy of one of its inputs'.
pub fn only_moves(name: &str) -> bool {
    moves::find(name).is_some() && name != "Pad"
}
