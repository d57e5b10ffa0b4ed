//! What an ONNX file says of a model, beyond its layers.

use serde::{Deserialize, Serialize};

use super::Norm;
use super::tail::Tail;
use crate::Layout;

/// What a user can say about an ONNX file that doesn't say it itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct OnnxOptions {
    /// The order of an ONNX model's input, where its graph doesn't tell
    #[cfg_attr(feature = "cli", arg(long, value_enum, value_name = "ORDER"))]
    pub input_layout: Option<Layout>,
    /// The ONNX output that holds the scores, where several might
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub output: Option<String>,
}

/// (x − mean) / std, with one value of each or one for each channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalization {
    /// What is subtracted.
    pub mean: Vec<f32>,
    /// What the rest is divided by.
    pub std: Vec<f32>,
}

impl Normalization {
    /// One mean and one deviation for every channel.
    pub fn uniform(mean: f32, std: f32) -> Self {
        Self { mean: vec![mean], std: vec![std] }
    }

    /// The mean and the deviation of one channel.
    pub(crate) fn of_channel(&self, channel: usize) -> [f32; 2] {
        [&self.mean, &self.std].map(|list| list[channel % list.len()])
    }

    /// Whether the two agree, as far as people type such numbers.
    pub fn is_like(&self, other: &Self) -> bool {
        let lists = [&self.mean, &self.std, &other.mean, &other.std].map(Vec::len);
        let agree = |channel| {
            let mut pairs = self.of_channel(channel).into_iter().zip(other.of_channel(channel));
            pairs.all(|(a, b)| (a - b).abs() <= 1e-3 * a.abs().max(1e-2))
        };
        !lists.contains(&0) && (0..lists.into_iter().max().unwrap_or(0)).all(agree)
    }
}

/// The threat that a model was trained against.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// What ε is measured in.
    pub norm: Norm,
    /// How far an attack may move an image.
    pub epsilon: f32,
}

/// What an imported model keeps of its file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Import {
    pub tail: Tail,
    /// What the graph does to pixels by itself.
    pub normalization: Option<Normalization>,
    pub budget: Option<Budget>,
    /// Where the parameters have PyTorch's own names, the other tensors that its module holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffers: Option<Vec<Buffer>>,
}

/// A constant that a `state_dict` holds, such as the means of a normalisation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Buffer {
    pub name: String,
    pub dims: Vec<usize>,
    /// Whether its values are whole numbers.
    pub is_whole: bool,
    pub values: Vec<f64>,
}
