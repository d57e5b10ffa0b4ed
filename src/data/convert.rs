//! Resizing images, and converting between grey and colour.

use image::imageops::{self, FilterType};
use image::{ImageBuffer, Luma};

use super::{Options, Resize, limits};
use crate::container::{Parsed, refuse};
use crate::error::ensure;
use crate::{Result, Shape};

/// Bilinear, and averaging when it shrinks, like Pillow's and torchvision's.
pub(super) const FILTER: FilterType = FilterType::Triangle;
/// Those of ITU-R 601, which Pillow, OpenCV and TensorFlow use.
const GREY_WEIGHTS: [f32; 3] = [0.299, 0.587, 0.114];

/// Refuses settings that no image could meet.
pub(super) fn check_options(options: &Options) -> Result<()> {
    ensure!(
        matches!(options.channels, None | Some(1 | 3 | 4)),
        Setting,
        "`Options::channels` must be 1, 3 or 4"
    );
    ensure!(
        options.resize != Some(Resize::ToModel) || options.model_image().is_some(),
        Setting,
        "no model gives a height and a width here, so `Options::resize` needs them, as in \
         `Options::resize` = 32x32"
    );
    ensure!(options.limit != Some(0), Setting, "the limit must be at least 1 image");
    Ok(())
}

pub(super) fn check_fit(shape: Shape, input: Shape) -> Result<()> {
    if input.pixels() == 1 {
        ensure!(
            shape.size() == input.size(),
            Mismatch,
            "the model takes {} values, but the data's images are {shape}: see `Options::resize` \
             and `Options::channels`",
            input.size()
        );
        return Ok(());
    }
    let fix =
        if shape.pixels() == input.pixels() { "" } else { ": `Options::resize` stretches them" };
    ensure!(
        shape == input,
        Mismatch,
        "the model takes {input} images, but the data's are {shape}{fix}"
    );
    Ok(())
}

/// The shape that the options make of an image, once it is known to suit the model.
pub(super) fn target(stored: Shape, options: &Options) -> Parsed<Shape> {
    let (height, width) = match (options.resize, options.model_image()) {
        (Some(Resize::To { height, width }), _) => (height, width),
        (Some(Resize::ToModel), Some(model)) => (model.height, model.width),
        _ => (stored.height, stored.width),
    };
    let plane = Shape::new(1, height, width);
    limits::check_sides(plane)?;
    let of_model = options.model_input.map(|input| match input.pixels() {
        1 => input.size() / plane.pixels(),
        _ => input.channels,
    });
    let channels = match (stored.channels, options.channels.or(of_model)) {
        (1 | 3, Some(wanted @ (1 | 3))) => wanted,
        (own, Some(wanted)) if own != wanted && options.channels.is_some() => {
            refuse!("images with {own} channels can't be converted to {wanted}")
        }
        (own, _) => own,
    };
    let target = Shape::new(channels, height, width);
    options.model_input.map_or(Ok(()), |input| check_fit(target, input))?;
    Ok(target)
}

/// Adds the notes on a conversion that aren't there yet.
pub(super) fn describe(from: Shape, to: Shape, notes: &mut Vec<String>) {
    let resized = ((from.height, from.width) != (to.height, to.width))
        .then(|| format!("resized to {}×{}", to.height, to.width));
    let recoloured = match (from.channels, to.channels) {
        (3, 1) => Some("colour converted to grey".to_owned()),
        (1, 3) => Some("grey converted to colour".to_owned()),
        _ => None,
    };
    for note in resized.into_iter().chain(recoloured) {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

/// Grey to colour or back. Other pairs are left as they are.
pub(super) fn recolour(values: Vec<f32>, from: usize, to: usize) -> Vec<f32> {
    let grey = |pixel: &[f32]| pixel.iter().zip(GREY_WEIGHTS).map(|(it, weight)| it * weight).sum();
    match (from, to) {
        (1, 3) => values.into_iter().flat_map(|value| [value; 3]).collect(),
        (3, 1) => values.chunks_exact(3).map(grey).collect(),
        _ => values,
    }
}

/// One channel at a time, so that any number of them works.
pub(super) fn resize(image: Vec<f32>, from: Shape, to: Shape) -> Vec<f32> {
    if (from.height, from.width) == (to.height, to.width) {
        return image;
    }
    let plane = |channel| {
        let value = |x: u32, y: u32| {
            Luma([image[(y as usize * from.width + x as usize) * from.channels + channel]])
        };
        let plane = ImageBuffer::from_fn(from.width as u32, from.height as u32, value);
        imageops::resize(&plane, to.width as u32, to.height as u32, FILTER).into_raw()
    };
    let planes: Vec<_> = (0..from.channels).flat_map(plane).collect();
    Shape { channels: from.channels, ..to }.to_channels_last(&planes)
}
