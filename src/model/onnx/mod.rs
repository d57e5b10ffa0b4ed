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
mod metadata;
mod moves;
mod node;
mod output;
mod proto;
mod tail;
mod value;
mod windows;

pub(super) use export::export;
pub(super) use file::File;
pub use file::is_export;

use super::kind::Kind;
use super::windows::Pool;
use super::{Model, OnnxOptions};
use crate::container::Parsed;
use crate::{Layout, Shape};

/// The model for images of this shape.
pub(super) fn import(file: &File, options: &OnnxOptions, images: Option<Shape>) -> Parsed<Model> {
    let outputs = output::candidates(&file.graph.output, options.output.as_deref())?;
    let lowered = |output| lower(file, output, options.input_layout, images);
    let mut model = lowered(outputs[0]);
    // Logits beside their own softmax are no real choice.
    let is_same = |other: Model| {
        model.as_ref().is_ok_and(|it| {
            (&it.architecture, &it.parameters) == (&other.architecture, &other.parameters)
        })
    };
    require!(
        outputs[1..].iter().all(|output| lowered(output).is_ok_and(is_same)),
        "any of the outputs {} may hold the scores: name one with `OnnxOptions::output`",
        output::listed(&outputs)
    );
    if let Ok(Model { import: Some(import), class_names, run, .. }) = &mut model {
        let metadata = &file.metadata;
        import.budget = metadata.budget;
        import.normalization = metadata.normalization.clone().or(import.normalization.take());
        class_names.clone_from(&metadata.class_names);
        run.clone_from(&metadata.run);
    }
    model
}

/// Where the channels might lie on either side, the right reading is the one that gives a
/// convolution its image as it is.
fn lower(
    file: &File,
    output: &str,
    layout: Option<Layout>,
    images: Option<Shape>,
) -> Parsed<Model> {
    let mut best = None;
    let mut refusal = None;
    let mut tied = false;
    for reading in file.input.readings(layout, images)? {
        let oddness = (!reading.is_picture(), !matches!(reading.shape.channels, 1 | 3));
        if best.as_ref().is_some_and(|(least, _)| *least < (false, oddness)) {
            continue;
        }
        match graph::lower(file, &reading, output) {
            Ok(model) => {
                let strain = (!sees_image_as_it_is(&model), oddness);
                tied = best.as_ref().is_some_and(|(least, _)| *least == strain);
                best = best.filter(|(least, _)| *least < strain).or(Some((strain, model)));
            }
            Err(cause) => refusal = refusal.or(Some(cause)),
        }
    }
    let input = &file.input;
    require!(
        !tied,
        "the input {input} could have its channels first or last: give `OnnxOptions::input_layout`"
    );
    best.map(|(_, model)| model).ok_or_else(|| refusal.unwrap_or("the input has no layout".into()))
}

/// Whether a window slides over the image before anything has had to move its values.
fn sees_image_as_it_is(model: &Model) -> bool {
    let verdict = |kind: &Kind| match kind {
        Kind::Conv { .. } | Kind::MaxPool(_) | Kind::AveragePool(Pool { kernel: Some(_), .. }) => {
            Some(true)
        }
        Kind::Gather { .. } | Kind::Dense { .. } | Kind::AveragePool(_) => Some(false),
        _ => None,
    };
    model.architecture().description().layers.iter().find_map(|it| verdict(&it.kind)) == Some(true)
}

/// A name from the file, made fit for a one-line message.
fn quoted(name: &str) -> String {
    format!("'{}'", name.chars().take(200).flat_map(char::escape_debug).collect::<String>())
}
