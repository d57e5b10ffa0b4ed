//! How images lie in a graph's input.

use std::fmt;

use super::limits::{LARGEST_IMAGE, size_of_tensor};
use super::proto::{ValueInfo, element};
use super::quoted;
use crate::container::Parsed;
use crate::{Layout, Shape};

/// No picture has more channels than this, so a longer axis is probably a side.
const MOST_COLOURS: usize = 4;

/// A graph's input as it is declared.
pub struct Input {
    pub(super) name: String,
    /// Whether it takes pixels as bytes, from 0 to 255.
    pub(super) bytes: bool,
    /// A batch of any size is run as a batch of one.
    pub(super) batch: usize,
    /// The other axes, where they are fixed.
    sides: Vec<Option<usize>>,
}

/// One way to give images to the input.
#[derive(Clone)]
pub struct Reading {
    pub shape: Shape,
    pub layout: Layout,
    /// The input's axes after the batch.
    pub sides: Vec<usize>,
}

impl Reading {
    pub fn is_picture(&self) -> bool {
        self.shape.channels <= MOST_COLOURS
    }
}

impl Input {
    pub(super) fn new(declared: &ValueInfo) -> Parsed<Self> {
        let name = quoted(&declared.name);
        let tensor = declared.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
        let tensor = tensor.ok_or_else(|| format!("the input {name} is not a tensor"))?;
        let bytes = tensor.element == element::UINT8;
        require!(
            bytes || element::FLOATING.contains(&tensor.element),
            "the input {name} is {}, but images are floating-point numbers or uint8",
            element::name(tensor.element)
        );
        let dims = tensor.shape.as_ref().map_or(&[][..], |shape| &shape.dim);
        require!(
            (2..=4).contains(&dims.len()),
            "the input {name} declares {} axes, but a batch of images has 2, 3 or 4",
            dims.len()
        );
        let fixed =
            dims.iter().map(|dim| usize::try_from(dim.value?).ok().filter(|&side| side > 0));
        let mut sides: Vec<_> = fixed.collect();
        Ok(Self { name: declared.name.clone(), bytes, batch: sides.remove(0).unwrap_or(1), sides })
    }

    /// Whether the shape of its images has to come from elsewhere.
    pub fn is_open(&self) -> bool {
        self.sides.len() == 1 || self.sides.contains(&None)
    }

    /// The readings that fit both the declaration and `images`, if those are known. Pictures come first.
    pub(super) fn readings(
        &self,
        layout: Option<Layout>,
        images: Option<Shape>,
    ) -> Parsed<Vec<Reading>> {
        let layouts =
            layout.map_or(vec![Layout::ChannelsFirst, Layout::ChannelsLast], |it| vec![it]);
        let mut readings = Vec::new();
        for layout in layouts {
            let open = || format!("the input {self} takes images of any size, and none are given");
            let shape = images.or_else(|| self.declared(layout)).ok_or_else(open)?;
            require!(
                shape.size() <= LARGEST_IMAGE,
                "{shape} images exceed {LARGEST_IMAGE} values: use smaller ones"
            );
            let Shape { channels, height, width } = shape;
            let sides = match (self.sides.len(), layout) {
                (1, _) => vec![shape.size()],
                (2, _) if channels == 1 => vec![height, width],
                (2, _) => continue,
                (_, Layout::ChannelsFirst) => vec![channels, height, width],
                (_, Layout::ChannelsLast) => vec![height, width, channels],
            };
            size_of_tensor(&[self.batch, shape.size()])?;
            if self.sides.iter().zip(&sides).all(|(fixed, side)| fixed.is_none_or(|it| it == *side))
            {
                readings.push(Reading { shape, layout, sides });
            }
        }
        if let (true, Some(shape)) = (readings.is_empty(), images) {
            return Err(format!("the input {self} cannot take {shape} images").into());
        }
        readings.sort_by_key(|reading| !reading.is_picture());
        // With one channel or one pixel, the two orders are the same.
        readings.dedup_by(|a, b| {
            let Shape { channels, .. } = a.shape;
            (a.shape, &a.sides) == (b.shape, &b.sides)
                && (channels == 1 || channels == a.shape.size())
        });
        Ok(readings)
    }

    fn declared(&self, layout: Layout) -> Option<Shape> {
        match (&self.sides[..], layout) {
            (&[Some(size)], _) if size.isqrt().pow(2) == size => {
                Some(Shape::new(1, size.isqrt(), size.isqrt()))
            }
            (&[size], _) => size.map(Shape::flat),
            (&[height, width], _) => Some(Shape::new(1, height?, width?)),
            (&[channels, height, width], Layout::ChannelsFirst)
            | (&[height, width, channels], Layout::ChannelsLast) => {
                Some(Shape::new(channels?, height?, width?))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = self.sides.iter().map(|side| side.map_or("?".into(), |it| it.to_string()));
        write!(f, "{} [n, {}]", quoted(&self.name), sides.collect::<Vec<_>>().join(", "))
    }
}
