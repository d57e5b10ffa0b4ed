//! The types of a graph's values.

use crate::Shape;

/// How each element is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    /// A 32-bit float.
    F32,
    /// A whole number in 1, 2, 4, 8 or 32 bits. Those of one image are packed into words of their own,
    /// from the lowest bit up.
    Bits(usize),
}

impl Number {
    /// The smallest type for whole numbers below `bound`.
    pub fn below(bound: usize) -> Self {
        Self::Bits([1, 2, 4, 8].into_iter().find(|bits| bound <= 1 << bits).unwrap_or(32))
    }

    /// The four-byte words that hold `count` elements.
    pub fn words(self, count: usize) -> usize {
        match self {
            Self::F32 => count,
            Self::Bits(bits) => (count * bits).div_ceil(32),
        }
    }
}

/// What there is one of a value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Each image of each model, as with an activation.
    Image,
    /// Each model, as with parameters and their gradients.
    Model,
    /// The whole graph, as with a constant.
    Graph,
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    /// Its axes, the last running fastest. An image's are height, width and channels. A node may read
    /// it under any others of the same size, so flattening costs nothing.
    pub dims: Vec<usize>,
    /// How each element is stored.
    pub number: Number,
    /// What there is one of it for.
    pub scope: Scope,
}

impl Type {
    /// Floats of this shape for each image.
    pub fn of_image(shape: Shape) -> Self {
        Self {
            dims: vec![shape.height, shape.width, shape.channels],
            number: Number::F32,
            scope: Scope::Image,
        }
    }

    /// This many floats for each model.
    pub fn of_model(size: usize) -> Self {
        Self { dims: vec![size], number: Number::F32, scope: Scope::Model }
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    /// Its axes as an image's. With any other number of them, it is one pixel.
    pub fn shape(&self) -> Shape {
        match self.dims[..] {
            [height, width, channels] => Shape::new(channels, height, width),
            _ => Shape::flat(self.size()),
        }
    }
}

/// The nearest finite `f32`. WGSL has no infinity, which files use for masks and open bounds.
pub(crate) fn finite(value: f64) -> f32 {
    (value as f32).clamp(f32::MIN, f32::MAX)
}
