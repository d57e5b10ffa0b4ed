//! Reading and writing ONNX classifiers.
//!
//! An import runs the graph once, node by node. Constants are computed on the host. A value that
//! depends on the image is a [`Flow`](value::Flow): a tensor of the layers drafted so far, with the
//! order in which the graph sees it. So reshaping and transposing usually cost no layer.

/// Refuses the file unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}

mod constants;
mod drafts;
mod export;
mod file;
mod flows;
mod graph;
mod input;
mod layers;
mod limits;
mod moves;
mod node;
mod proto;
mod value;

pub(super) use export::export;
pub(super) use file::File;
pub use input::Layout;

use super::{Model, Operation};
use crate::Shape;
use crate::container::Parsed;

/// The model for images of this shape. Where the channels might lie on either side, the right
/// reading is the one that gives a convolution its image as it is.
pub(super) fn import(file: &File, layout: Option<Layout>, images: Option<Shape>) -> Parsed<Model> {
    let (mut models, mut refusal) = (Vec::new(), None);
    for reading in file.input.readings(layout, images)? {
        match graph::lower(file, &reading) {
            Ok(model) => models.push(model),
            Err(cause) => refusal = refusal.or(Some(cause)),
        }
    }
    let strain = |model: &Model| {
        let layers = model.architecture().layers().iter();
        let moves = layers.filter(|layer| matches!(layer.operation, Operation::Rearrange(_)));
        (moves.count(), !matches!(model.architecture().input().channels, 1 | 3))
    };
    models.sort_by_key(strain);
    require!(
        !matches!(&models[..], [first, second] if strain(first) == strain(second)),
        "the input {} could have its channels first or last: give --input-layout",
        file.input
    );
    models.into_iter().next().ok_or_else(|| refusal.unwrap_or("the input has no layout".into()))
}

/// A name from the file, made fit for a one-line message.
fn quoted(name: &str) -> String {
    format!("'{}'", name.chars().take(200).flat_map(char::escape_debug).collect::<String>())
}
