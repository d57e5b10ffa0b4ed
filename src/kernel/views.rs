//! A convolution's products, as matrices.

use super::product::{Operand, Problem};
use super::tiling::Extent;
use super::{Batch, bind_window, width_for};
use crate::gpu::Dispatch;
use crate::graph::{Convolution, Window};

/// Which of a convolution's products is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    Forward,
    InputGradient,
    WeightGradient,
    /// The two gradients from a tagged, pooled output gradient.
    WinnersInputGradient,
    WinnersWeightGradient,
}

/// One of a convolution's products.
pub(super) struct Viewed {
    pub view: View,
    pub geometry: Convolution,
}

/// Gives `common/convolution.wgsl` its constants.
pub(super) fn bind_convolution(dispatch: Dispatch, geometry: &Convolution) -> Dispatch {
    bind_window(dispatch, geometry.window, geometry.input, geometry.output())
        .constant("IN_CHANNELS", geometry.input.channels)
        .constant("OUT_CHANNELS", geometry.out_channels)
        .constant("GROUPS", geometry.groups)
        .constant("BIAS_ROWS", geometry.bias.into())
}

impl Problem for Viewed {
    fn label(&self) -> &'static str {
        match self.view {
            View::Forward => "forward",
            View::InputGradient => "input gradient",
            View::WeightGradient => "weight gradient",
            View::WinnersInputGradient => "input gradient of the winners",
            View::WinnersWeightGradient => "weight gradient of the winners",
        }
    }

    fn key(&self, images: usize) -> String {
        let Convolution { input, out_channels, window, groups, .. } = self.geometry;
        let Window { size: [height, width], stride, dilation, padding } = window;
        let mut key = format!("{:?} {}×{input} → {out_channels}", self.view, images);
        if window != Window::square(1) || groups > 1 {
            key += &format!(", {height}×{width} {stride:?} {dilation:?} {padding:?} /{groups}");
        }
        key
    }

    fn extent(&self, images: usize) -> Extent {
        let geometry = &self.geometry;
        let inputs = geometry.group_inputs();
        let outputs = geometry.group_outputs();
        let output_pixels = images * geometry.output().pixels();
        let (rows, columns, depth) = match self.view {
            View::Forward => (output_pixels, outputs, geometry.weight_rows()),
            View::InputGradient => {
                let Window { size, padding, .. } = geometry.window;
                let step = geometry.window.tap_step();
                let squares = |axis: usize, side: usize| {
                    (side + padding[axis] % step[axis]).div_ceil(step[axis])
                };
                let rows =
                    images * squares(0, geometry.input.height) * squares(1, geometry.input.width);
                (
                    rows,
                    step[0] * step[1] * inputs,
                    size[0].div_ceil(step[0]) * size[1].div_ceil(step[1]) * outputs,
                )
            }
            View::WeightGradient => (geometry.parameter_rows(), outputs, output_pixels),
            View::WinnersInputGradient => {
                let Window { size, padding, .. } = geometry.window;
                let squares = |axis: usize, side: usize| {
                    (side + (padding[axis] + size[axis] + 1) % 2).div_ceil(2)
                };
                let rows =
                    images * squares(0, geometry.input.height) * squares(1, geometry.input.width);
                (rows, 4 * inputs, (size[0] / 2 + 1) * (size[1] / 2 + 1) * outputs)
            }
            View::WinnersWeightGradient => (outputs, geometry.parameter_rows(), output_pixels / 4),
        };
        let winners = matches!(self.view, View::WinnersInputGradient | View::WinnersWeightGradient);
        Extent { rows, columns, depth, groups: geometry.groups, winners }
    }

    fn operands(&self, batch: Batch) -> [Operand; 2] {
        let geometry = &self.geometry;
        let images = |size, run| Operand {
            along_k: true,
            width: width_for(&[run]),
            span: batch.span(size),
            is_fixed: false,
            has_gaps: false,
            has_ones: false,
        };
        let input = images(geometry.input.size(), geometry.group_inputs());
        let output = images(geometry.output().size(), geometry.group_outputs());
        let pooled = images(geometry.output().size() / 4, geometry.group_outputs());
        let span = (batch.models() * geometry.parameter_count()).into();
        let parameters = Operand { span, is_fixed: true, ..output };
        let across = |operand| Operand { along_k: false, ..operand };
        let gaps_if = |has_gaps, operand| Operand { has_gaps, ..operand };
        let window = geometry.window;
        let patches = gaps_if(window.padding != [0; 4], input);
        let with_ones = |patches: Operand| Operand {
            has_gaps: patches.has_gaps || geometry.bias,
            has_ones: geometry.bias,
            ..across(patches)
        };
        match self.view {
            View::Forward => [patches, across(parameters)],
            View::InputGradient => [
                gaps_if(window != Window::square(1), output),
                gaps_if(window.tap_step() != [1, 1], parameters),
            ],
            View::WinnersInputGradient => [pooled, parameters].map(|it| gaps_if(true, it)),
            View::WinnersWeightGradient => [across(pooled), with_ones(patches)],
            View::WeightGradient => [with_ones(patches), across(output)],
        }
    }

    fn result(&self, _images: usize) -> (usize, usize) {
        let geometry = &self.geometry;
        match self.view {
            View::Forward => (geometry.output().size(), geometry.group_outputs()),
            View::InputGradient | View::WinnersInputGradient => {
                (geometry.input.size(), geometry.group_inputs())
            }
            View::WeightGradient => (geometry.parameter_count(), geometry.group_outputs()),
            View::WinnersWeightGradient => (geometry.parameter_count(), 1),
        }
    }

    fn biases(&self) -> Option<usize> {
        (self.view == View::Forward).then_some(self.geometry.out_channels)
    }

    fn flops(&self) -> u64 {
        self.geometry.flops()
    }

    fn gradient_operand(&self) -> &'static str {
        match self.view {
            View::Forward => "",
            View::WeightGradient => "b",
            _ => "a",
        }
    }

    fn bind(&self, dispatch: Dispatch) -> Dispatch {
        let template = match self.view {
            View::Forward => "views/forward.wgsl",
            View::InputGradient if self.geometry.window.tap_step() != [1, 1] => {
                "views/strided_input_gradient.wgsl"
            }
            View::InputGradient => "views/input_gradient.wgsl",
            View::WinnersInputGradient => "views/winners_input_gradient.wgsl",
            View::WinnersWeightGradient => "views/winners_weight_gradient.wgsl",
            View::WeightGradient => "views/weight_gradient.wgsl",
        };
        bind_convolution(dispatch, &self.geometry).part("view", template)
    }
}
