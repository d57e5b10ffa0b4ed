//! Finding the images in a table or an array: their shape, and the order of their channels.

use super::found::Found;
use super::pixels::{Declared, Numbers};
use super::{Layout, Options, Pixels};
use crate::Shape;
use crate::container::{Parsed, refuse};

/// How much rougher one order must make the images before the other counts as evident. The
/// wrong one makes noise no rougher at all.
const CLEARLY_ROUGHER: f64 = 1.25;
/// The order is judged on about this many values.
const JUDGED_VALUES: usize = 1 << 20;
const GIVE_LAYOUT: &str =
    "give `Options::layout` = channels-first or `Options::layout` = channels-last";

/// Numbers as a file holds them.
pub(super) struct Stored {
    pub sides: Vec<usize>,
    pub numbers: Numbers,
    pub scale: Declared,
    /// Whether the first side is known to count images. If not, this may be one image.
    pub is_batch: bool,
    /// The order that the file's kind has by convention.
    pub usual_layout: Option<Layout>,
}

impl Stored {
    pub fn into_images(self, options: &Options) -> Parsed<Found> {
        if self.sides.contains(&0) {
            refuse!("there are no images");
        }
        let (shape, layout) = self.arrangement(options)?;
        let mut notes = Vec::new();
        let pixels = self.numbers.into_pixels(options.pixel_range, self.scale, &mut notes)?;
        let mut first = false;
        if shape.channels > 1 && shape.pixels() > 1 {
            let layout = layout.map_or_else(|| smoother_layout(shape, &pixels), Ok)?;
            first = layout == Layout::ChannelsFirst;
            notes
                .push(format!("read as {shape} channels {}", if first { "first" } else { "last" }));
        } else if self.sides.len() < 3 {
            notes.push(format!("read as {shape}"));
        }
        let mut found = Found { notes, ..Found::exact(shape, pixels) };
        if first {
            found.pixels =
                found.pixels.map_images(shape.size(), |it| shape.to_channels_last(&it))?;
        }
        Ok(found)
    }

    /// The shape of an image, and its layout unless only the values can tell.
    fn arrangement(&self, options: &Options) -> Parsed<(Shape, Option<Layout>)> {
        let sides = &self.sides[..];
        let expected = options.shape.or(options.model_image());
        let is_one = |shape: Shape| !self.is_batch && expected == Some(shape);
        match *sides {
            [size] if !self.is_batch => Ok((row_shape(size, options)?, options.layout)),
            [height, width] if is_one(Shape::new(1, height, width)) => {
                Ok((Shape::new(1, height, width), None))
            }
            [height, width]
                if !self.is_batch
                    && height == width
                    && options.shape.is_none()
                    && options.model_input.is_none_or(|input| input.size() != width) =>
            {
                refuse!(
                    "{sides:?} may be one image or a row for each: give one's \
                     `Options::shape` = CxHxW"
                )
            }
            [_, size] => Ok((row_shape(size, options)?, options.layout)),
            [a, b, c] if is_one(Shape::new(a, b, c)) || is_one(Shape::new(c, a, b)) => {
                self.colour_axes([a, b, c], options)
            }
            [count, height, width] => {
                let grey = Shape::new(1, height, width);
                if !self.is_batch && (count == 3 || width == 3) && expected != Some(grey) {
                    refuse!(
                        "{sides:?} may be one colour image or {count} grey ones: give one's \
                         `Options::shape` = CxHxW"
                    );
                }
                check_given(grey, sides, options).map(|()| (grey, None))
            }
            [_, a, b, c] => self.colour_axes([a, b, c], options),
            _ => refuse!("images have 2 to 4 axes, such as [n, c, h, w], but these are {sides:?}"),
        }
    }

    fn colour_axes(
        &self,
        [a, b, c]: [usize; 3],
        options: &Options,
    ) -> Parsed<(Shape, Option<Layout>)> {
        let first = Shape::new(a, b, c);
        let last = Shape::new(c, a, b);
        let only = |holds: &dyn Fn(Shape) -> bool| match (holds(first), holds(last)) {
            (true, false) => Some(Layout::ChannelsFirst),
            (false, true) => Some(Layout::ChannelsLast),
            _ => None,
        };
        let own = self.usual_layout.filter(|_| self.scale == Declared::Fractions || a <= 4);
        let layout = (options.layout)
            .or_else(|| only(&|shape| options.shape == Some(shape)))
            .or(own)
            .or_else(|| only(&|shape| options.model_input == Some(shape)))
            .or_else(|| only(&|shape| matches!(shape.channels, 1 | 3)))
            .or_else(|| only(&|shape| shape.channels <= 4))
            .or_else(|| only(&|shape| shape.height == shape.width))
            .or(self.usual_layout);
        let shape = match layout {
            Some(Layout::ChannelsFirst) => first,
            Some(Layout::ChannelsLast) => last,
            None => refuse!("{:?} may hold {first} or {last} images: {GIVE_LAYOUT}", self.sides),
        };
        check_given(shape, &self.sides, options).map(|()| (shape, layout))
    }
}

fn check_given(shape: Shape, sides: &[usize], options: &Options) -> Parsed<()> {
    match options.shape {
        Some(given) if given != shape => {
            refuse!("{sides:?} doesn't hold images of `Options::shape` = {given}")
        }
        _ => Ok(()),
    }
}

/// The shape of a row of `size` values: the given one, the model's, or a grey or colour square.
pub(super) fn row_shape(size: usize, options: &Options) -> Parsed<Shape> {
    let square = |channels: usize| {
        let side = (size / channels).isqrt();
        Some(Shape::new(channels, side, side)).filter(|shape| size > 0 && shape.size() == size)
    };
    if let Some(given) = options.shape {
        if given.size() != size {
            refuse!(
                "a row has {size} pixel values, but `Options::shape` = {given} needs {}",
                given.size()
            );
        }
        return Ok(given);
    }
    let shape = match options.model_input.filter(|input| input.size() == size) {
        // A flat model takes a row as it stands, so the order of its colours doesn't matter.
        Some(flat) if flat.pixels() == 1 => square(1).or(Some(flat)),
        model => model.or(square(1)).or(square(3)),
    };
    shape.ok_or_else(|| {
        format!(
            "a row has {size} pixel values, which make no square image: give `Options::shape` \
                 = CxHxW"
        )
        .into()
    })
}

/// The order in which neighbouring pixels are clearly more alike.
fn smoother_layout(shape: Shape, pixels: &Pixels) -> Parsed<Layout> {
    let size = shape.size();
    let count = pixels.len() / shape.size();
    let mut as_first = 0.0;
    let mut as_last = 0.0;
    for image in (0..count).step_by(pixels.len().div_ceil(JUDGED_VALUES)) {
        let image = pixels.part(image * size..(image + 1) * size).into_fractions();
        as_first += roughness(shape, &shape.to_channels_last(&image));
        as_last += roughness(shape, &image);
    }
    if as_first > CLEARLY_ROUGHER * as_last {
        Ok(Layout::ChannelsLast)
    } else if as_last > CLEARLY_ROUGHER * as_first {
        Ok(Layout::ChannelsFirst)
    } else {
        refuse!("the rows hold {shape} images, in an order that isn't evident: {GIVE_LAYOUT}")
    }
}

/// The summed differences between each value and those to its right and below.
fn roughness(shape: Shape, image: &[f32]) -> f64 {
    let differences = |values: &[f32], step: usize| -> f64 {
        values.iter().zip(&values[step..]).map(|(a, b)| f64::from((a - b).abs())).sum()
    };
    let row = shape.width * shape.channels;
    let across: f64 = image.chunks(row).map(|row| differences(row, shape.channels)).sum();
    across + differences(image, row)
}
