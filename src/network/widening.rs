//! Widening odd channel counts to a multiple of four, so that kernels move 16 bytes at a time.
//!
//! The extra channels have weights of zero on both sides. Their values and gradients are then zero
//! too, so they change no result, and training leaves them as they are.

use super::stage::{Core, Stage};
use crate::model::Convolution;

/// Where a layer's parameters lie among the wider ones on the device.
#[derive(Clone, Copy)]
pub(super) struct Widening {
    /// Runs of weight rows, one for each tap or, in a dense layer, for each pixel.
    runs: usize,
    /// The rows in a run, in the model and on the device.
    inputs: [usize; 2],
    /// The columns, likewise.
    outputs: [usize; 2],
}

impl Widening {
    /// For each row of the model's matrix, the bias last, where it starts on the device.
    fn row_starts(self) -> impl Iterator<Item = usize> {
        let Self { runs, inputs: [narrow, wide], outputs } = self;
        (0..=runs * narrow).map(move |row| (row / narrow * wide + row % narrow) * outputs[1])
    }

    pub fn size(self) -> usize {
        (self.runs * self.inputs[1] + 1) * self.outputs[1]
    }

    pub fn widen(self, parameters: &[f32]) -> Vec<f32> {
        let mut wide = vec![0.0; self.size()];
        for (start, row) in self.row_starts().zip(parameters.chunks(self.outputs[0])) {
            wide[start..start + row.len()].copy_from_slice(row);
        }
        wide
    }

    pub fn narrow(self, wide: &[f32]) -> Vec<f32> {
        self.row_starts().flat_map(|start| &wide[start..start + self.outputs[0]]).copied().collect()
    }
}

/// Widens each stage that only plain products make and read. Dropout's random numbers go by
/// element, so a stage with dropout stays as it is.
pub(super) fn widen(stages: &mut [Stage]) -> Vec<Widening> {
    let plain =
        |stage: &Stage| matches!(stage.core, Core::Product(Convolution { groups: 1, .. }, _));
    let wide_channels = |(index, stage): (usize, &Stage)| {
        let mut readers =
            stages.iter().filter(|reader| reader.inputs.contains(&Some(index))).peekable();
        let widens = plain(stage)
            && stage.dropout.is_none()
            && readers.peek().is_some()
            && readers.all(plain);
        [stage.output.channels, stage.output.channels.next_multiple_of(if widens { 4 } else { 1 })]
    };
    let channels: Vec<_> = stages.iter().enumerate().map(wide_channels).collect();
    let mut widenings = Vec::new();
    for (stage, &outputs) in stages.iter_mut().zip(&channels) {
        let Core::Product(geometry, _) = &mut stage.core else { continue };
        let source =
            stage.inputs[0].map(|source| channels[source]).filter(|[narrow, wide]| narrow != wide);
        let inputs = source.unwrap_or([geometry.group_inputs(); 2]);
        widenings.push(Widening { runs: geometry.weight_rows() / inputs[0], inputs, outputs });
        geometry.input.channels = geometry.input.channels / inputs[0] * inputs[1];
        (geometry.out_channels, stage.output.channels) = (outputs[1], outputs[1]);
    }
    widenings
}
