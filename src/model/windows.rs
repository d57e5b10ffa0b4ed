//! How descriptions write a window's sizes and its padding.

use serde::{Deserialize, Serialize};

use crate::graph::{Pooling, Window};
use crate::{Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number, or two as [down, across]")]
pub(super) enum Pair {
    Both(usize),
    Each([usize; 2]),
}

impl Pair {
    pub fn one() -> Self {
        Self::Both(1)
    }

    pub fn both(self) -> [usize; 2] {
        match self {
            Self::Both(size) => [size; 2],
            Self::Each(sizes) => sizes,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[serde(expecting = "expected a padding: \"same\", \"valid\", or one, two or four whole numbers")]
pub(super) enum Padding {
    #[default]
    Valid,
    Same,
    #[serde(untagged)]
    Symmetric(Pair),
    #[serde(untagged)]
    Sides([usize; 4]),
}

impl Padding {
    /// `[top, left, bottom, right]`, where there is no window.
    pub fn sides(self, input: Shape) -> [usize; 4] {
        self.applied(Window::square(1), input).padding
    }

    pub fn applied(self, window: Window, input: Shape) -> Window {
        match self {
            Self::Valid => window,
            Self::Same => window.with_same_padding(input),
            Self::Symmetric(pair) => {
                let [down, across] = pair.both();
                Window { padding: [down, across, down, across], ..window }
            }
            Self::Sides(padding) => Window { padding, ..window },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    /// Left out, it is the whole image.
    pub kernel: Option<Pair>,
    /// Left out, it equals the kernel.
    pub stride: Option<Pair>,
    #[serde(default)]
    pub padding: Padding,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dilation: Option<Pair>,
    /// Whether a last window may hang over the edge.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ceil: bool,
    /// Whether an average counts the padding's zeros.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub count_padding: bool,
}

impl Pool {
    /// The window, with no padding for `ceil`.
    pub fn window(&self, input: Shape) -> Window {
        let size = self.kernel.map_or([input.height, input.width], Pair::both);
        let stride = self.stride.map_or(size, Pair::both);
        let dilation = self.dilation.map_or([1; 2], Pair::both);
        self.padding.applied(Window { size, stride, dilation, padding: [0; 4] }, input)
    }

    pub fn pooling(&self, input: Shape) -> Result<Pooling> {
        let window = self.window(input);
        let window = if self.ceil { window.with_overhang(input)? } else { window };
        let pooling = Pooling { input, window };
        pooling.check().map(|()| pooling)
    }
}
