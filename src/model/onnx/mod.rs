//! Reading and writing ONNX classifiers.
//!
//! An import runs the file's nodes once. Each [operator](operators) is made of the graph's
//! [operations], which are computed at once on constants, and become nodes where they depend on the
//! image.

/// Refuses the file unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}

mod builder;
mod classifier;
mod export;
mod file;
mod import;
mod input;
mod limits;
mod metadata;
mod node;
mod obstacles;
mod operations;
mod operators;
mod output;
mod parameters;
mod proto;
mod shapes;
mod source;
mod tail;
mod tensor;

pub(super) use export::export;
pub(super) use file::File;
pub use file::is_export;
pub(super) use source::{Kept, Source};

use super::{Model, OnnxOptions};
use crate::container::Parsed;
use crate::graph::Op;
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
    match file.metadata.front.clone() {
        Some(front) => Ok(model?.with_front(front)?),
        None => model,
    }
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
        match classifier::read(file, &reading, output) {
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
    let verdict = |op: &Op| match op {
        Op::Convolve(it) => Some(it.window.taps() > 1 || it.input == model.architecture().input()),
        Op::MaxPool(_) | Op::AveragePool(_) => Some(true),
        Op::Pick(_) | Op::Reduce(..) | Op::MatMul(_) => Some(false),
        _ => None,
    };
    model.architecture().graph().nodes().find_map(|(_, node)| verdict(&node.op)) == Some(true)
}

/// A name from the file, made fit for one line of a terminal.
fn printable(name: &str) -> String {
    name.chars().take(200).flat_map(char::escape_debug).collect()
}

fn quoted(name: &str) -> String {
    format!("'{}'", printable(name))
}
