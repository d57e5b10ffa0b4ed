//! The sizes of convolutions and pools, and the arithmetic that follows from them.

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::{Result, Shape};

/// The most values that one image's tensor, or one layer's parameters, may hold.
pub(crate) const LARGEST_TENSOR: usize = 1 << 28;
/// The longest side of an image or a window, and the largest stride, dilation or padding.
pub(crate) const LONGEST_SIDE: usize = 1 << 14;

/// A window that slides over an image. Pairs are `[down, across]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Taps on each side.
    pub size: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
    /// `[top, left, bottom, right]`.
    pub padding: [usize; 4],
}

impl Window {
    /// A square window with stride 1 and no padding.
    pub const fn square(size: usize) -> Self {
        Self { size: [size; 2], stride: [1; 2], dilation: [1; 2], padding: [0; 4] }
    }

    /// This window with this stride both ways.
    pub const fn with_stride(self, stride: usize) -> Self {
        Self { stride: [stride; 2], ..self }
    }

    /// This window with this padding on every side.
    pub const fn with_padding(self, padding: usize) -> Self {
        Self { padding: [padding; 4], ..self }
    }

    /// Pads so that the output is the input divided by the stride, rounded up. An odd pixel goes
    /// to the bottom and the right.
    pub fn with_same_padding(self, input: Shape) -> Self {
        let [down, across] = [(0, input.height), (1, input.width)].map(|(axis, side)| {
            let last_start = side.saturating_sub(1) / self.stride[axis].max(1) * self.stride[axis];
            last_start.saturating_add(self.span(axis)).saturating_sub(side)
        });
        Self { padding: [down / 2, across / 2, down.div_ceil(2), across.div_ceil(2)], ..self }
    }

    /// Pads the bottom and the right, so that a last window that starts in the image may hang over.
    pub(crate) fn with_overhang(mut self, input: Shape) -> Result<Self> {
        self.check_sides(input)?;
        for (axis, side) in [(0, input.height), (1, input.width)] {
            let end = self.padding[axis] + side;
            let stride = self.stride[axis];
            let reach = end + self.padding[axis + 2] + stride - 1;
            let start = reach.checked_sub(self.span(axis)).map(|room| room / stride * stride);
            if let Some(start) = start.filter(|&start| start < end) {
                let needed = (start + self.span(axis)).saturating_sub(end);
                self.padding[axis + 2] = self.padding[axis + 2].max(needed);
            }
        }
        Ok(self)
    }

    /// Drops the padding at the bottom and the right that no window reaches.
    pub(crate) fn trimmed(mut self, input: Shape) -> Self {
        for (axis, side) in [(0, input.height), (1, input.width)] {
            let end = (self.positions(axis, side) - 1) * self.stride[axis] + self.span(axis);
            self.padding[axis + 2] = end.saturating_sub(self.padding[axis] + side);
        }
        self
    }

    /// The number of taps.
    pub const fn taps(self) -> usize {
        self.size[0] * self.size[1]
    }

    /// Along each axis, the distance between the taps that can lie over one input pixel.
    pub(crate) fn tap_step(self) -> [usize; 2] {
        [0, 1].map(|axis| if self.dilation[axis] == 1 { self.stride[axis] } else { 1 })
    }

    fn span(self, axis: usize) -> usize {
        self.size[axis].saturating_sub(1).saturating_mul(self.dilation[axis]).saturating_add(1)
    }

    /// How many windows fit along an axis: zero if none does.
    fn positions(self, axis: usize, side: usize) -> usize {
        let padded = side + self.padding[axis] + self.padding[axis + 2];
        padded.checked_sub(self.span(axis)).map_or(0, |room| room / self.stride[axis] + 1)
    }

    fn output(self, input: Shape, channels: usize) -> Shape {
        Shape::new(channels, self.positions(0, input.height), self.positions(1, input.width))
    }

    /// Whether every window has a tap in the image, along an axis.
    fn always_sees(self, axis: usize, side: usize) -> bool {
        let before = self.padding[axis];
        let step = self.dilation[axis];
        (0..self.positions(axis, side)).map(|position| position * self.stride[axis]).all(|start| {
            let tap = before.saturating_sub(start).div_ceil(step);
            tap < self.size[axis] && start + tap * step < before + side
        })
    }

    fn check_sides(self, input: Shape) -> Result<()> {
        let sides = [self.size, self.stride, self.dilation, [input.height, input.width]].concat();
        ensure!(
            sides.iter().all(|side| (1..=LONGEST_SIDE).contains(side))
                && self.padding.iter().all(|&pad| pad <= LONGEST_SIDE),
            Mismatch,
            "sizes, strides and dilations must lie between 1 and {LONGEST_SIDE}, \
             but the input is {input} and the window is {self:?}"
        );
        Ok(())
    }

    fn check(self, input: Shape, channels: usize) -> Result<()> {
        self.check_sides(input)?;
        let [height, width] = self.size;
        let output = self.output(input, channels);
        ensure!(
            output.pixels() > 0,
            Mismatch,
            "a {height}×{width} window doesn't fit a {input} input"
        );
        ensure!(
            [input, output].iter().all(|shape| (1..=LARGEST_TENSOR).contains(&shape.size())),
            Mismatch,
            "{input} → {output}: a tensor must hold between 1 and {LARGEST_TENSOR} values: use smaller images or layers"
        );
        Ok(())
    }
}

/// A convolution. Dense layers and matrix products are convolutions over one pixel.
///
/// Its parameters are one matrix with a column for each output channel. The rows are the weights,
/// in the order `[window row][window column][input channel of the group]`, and then the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Convolution {
    /// The shape of one input image.
    pub input: Shape,
    /// The number of filters.
    pub out_channels: usize,
    /// The filters' window.
    pub window: Window,
    /// The channels are split into this many groups, which don't mix.
    pub groups: usize,
    /// Whether the parameters end with a row of biases.
    pub bias: bool,
}

impl Convolution {
    /// A convolution with a bias and one group.
    pub const fn new(input: Shape, out_channels: usize, window: Window) -> Self {
        Self { input, out_channels, window, groups: 1, bias: true }
    }

    /// A dense layer with a bias.
    pub const fn dense(inputs: usize, outputs: usize) -> Self {
        Self::new(Shape::flat(inputs), outputs, Window::square(1))
    }

    /// The product `[images][depth] · [depth][columns]` of row-major matrices.
    pub const fn matmul(depth: usize, columns: usize) -> Self {
        Self { bias: false, ..Self::dense(depth, columns) }
    }

    /// The shape of one output image.
    pub fn output(&self) -> Shape {
        self.window.output(self.input, self.out_channels)
    }

    /// The input channels that one filter sees.
    pub const fn group_inputs(&self) -> usize {
        self.input.channels / self.groups
    }

    /// The filters in one group.
    pub const fn group_outputs(&self) -> usize {
        self.out_channels / self.groups
    }

    /// Whether each channel has one filter to itself.
    pub const fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.input.channels && self.groups == self.out_channels
    }

    /// The weights of one filter.
    pub const fn weight_rows(&self) -> usize {
        self.window.taps() * self.group_inputs()
    }

    /// The rows of the parameter matrix.
    pub const fn parameter_rows(&self) -> usize {
        self.weight_rows() + self.bias as usize
    }

    /// The size of the parameter matrix.
    pub const fn parameter_count(&self) -> usize {
        self.parameter_rows().saturating_mul(self.out_channels)
    }

    /// Floating-point operations for one image, forward or for either gradient.
    pub fn flops(&self) -> u64 {
        2 * self.output().size() as u64 * self.weight_rows() as u64
    }

    /// Refuses sizes that make no sense.
    pub fn check(&self) -> Result<()> {
        self.window.check(self.input, self.out_channels)?;
        let inputs = self.input.channels;
        let outputs = self.out_channels;
        let groups = self.groups;
        ensure!(
            inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
            Mismatch,
            "{groups} groups don't divide {inputs} input and {outputs} output channels"
        );
        let count = self.parameter_count();
        ensure!(
            count <= LARGEST_TENSOR,
            Mismatch,
            "{count} parameters exceed {LARGEST_TENSOR}: use a smaller layer, or pool before it"
        );
        Ok(())
    }
}

/// A pool over each channel. Padding never wins a max-pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pooling {
    /// The shape of one input image.
    pub input: Shape,
    /// The pool's window.
    pub window: Window,
}

impl Pooling {
    /// The usual pool: 2×2 with stride 2.
    pub const fn halving(input: Shape) -> Self {
        Self { input, window: Window::square(2).with_stride(2) }
    }

    /// The shape of one output image.
    pub fn output(&self) -> Shape {
        self.window.output(self.input, self.input.channels)
    }

    /// This pool as one along the rows and then one down the columns. A maximum keeps its
    /// argmax, and a mean its divisor.
    pub(crate) fn by_axis(&self) -> [Self; 2] {
        let along = |axis: usize| {
            let own = |pair: [usize; 2]| [0, 1].map(|it| if it == axis { pair[it] } else { 1 });
            let Window { size, stride, dilation, padding } = self.window;
            Window {
                size: own(size),
                stride: own(stride),
                dilation: own(dilation),
                padding: on_axis(axis, padding),
            }
        };
        let rows = Self { input: self.input, window: along(1) };
        [rows, Self { input: rows.output(), window: along(0) }]
    }

    /// Whether this is [`Pooling::halving`] with no row or column left over.
    pub(crate) fn halves_exactly(&self) -> bool {
        *self == Self::halving(self.input) && self.output().pixels() * 4 == self.input.pixels()
    }

    /// Refuses sizes that make no sense.
    pub fn check(&self) -> Result<()> {
        self.window.check(self.input, self.input.channels)?;
        let Window { size, padding, .. } = self.window;
        ensure!(
            self.window.always_sees(0, self.input.height)
                && self.window.always_sees(1, self.input.width),
            Mismatch,
            "a pool's padding {padding:?} leaves a {size:?} window with nothing of the image"
        );
        Ok(())
    }
}

/// An average pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Averaging {
    /// Its windows.
    pub pooling: Pooling,
    /// How much of the padding on each side counts, as zeros, towards a mean.
    pub counted: [usize; 4],
}

impl Averaging {
    /// Refuses sizes that make no sense.
    pub fn check(&self) -> Result<()> {
        let Self { pooling, counted } = self;
        let padding = pooling.window.padding;
        let within = counted.iter().zip(&padding).all(|(counted, padding)| counted <= padding);
        ensure!(
            within,
            Mismatch,
            "average pool: cannot count {counted:?} of the padding {padding:?}"
        );
        pooling.check()
    }

    /// See [`Pooling::by_axis`].
    pub(crate) fn by_axis(&self) -> [Self; 2] {
        let [rows, columns] = self.pooling.by_axis();
        [(rows, 1), (columns, 0)]
            .map(|(pooling, axis)| Self { pooling, counted: on_axis(axis, self.counted) })
    }
}

/// `[top, left, bottom, right]`, with zeros on the other axis.
fn on_axis(axis: usize, sides: [usize; 4]) -> [usize; 4] {
    std::array::from_fn(|side| if side % 2 == axis { sides[side] } else { 0 })
}
