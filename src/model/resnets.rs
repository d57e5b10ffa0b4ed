//! The built-in residual networks, with the layer names of their usual PyTorch versions.

use super::entry::Entry;
use super::kind::Kind;
use super::windows::{Padding, Pair, Pool};
use crate::Shape;

/// The 18-layer networks halve larger images than this twice before their first block, as for ImageNet.
const LARGEST_SMALL_SIDE: usize = 64;
/// Beyond these, a wide ResNet's name is more likely a slip.
const DEEPEST: usize = 1000;
const WIDEST: usize = 64;

/// A network of blocks with two 3×3 convolutions. Each stage after the first halves the image.
pub(super) struct ResNet {
    stem: usize,
    /// The channels of each stage.
    stages: Vec<usize>,
    /// The blocks in each.
    blocks: usize,
    /// Whether the norm and the ReLU come before each convolution.
    is_preactivated: bool,
}

impl ResNet {
    /// `resnet20`, `resnet18`, `preact-resnet18` or `wrn-DEPTH-WIDTH`. For a wide ResNet that can't
    /// exist, it gives the reason.
    pub fn named(name: &str) -> Option<Result<Self, String>> {
        let (stem, stages, blocks, is_preactivated) = match name {
            "resnet20" => (16, vec![16, 32, 64], 3, false),
            "resnet18" | "preact-resnet18" => (64, vec![64, 128, 256, 512], 2, name != "resnet18"),
            _ => {
                let (depth, width) = name.strip_prefix("wrn-")?.split_once('-')?;
                let [depth, width]: [usize; 2] = [depth.parse().ok()?, width.parse().ok()?];
                if !(10..=DEEPEST).contains(&depth)
                    || depth % 6 != 4
                    || !(1..=WIDEST).contains(&width)
                {
                    return Some(Err(format!(
                        "{name}: the depth must be 10, 16, 22, 28 and so on up to {DEEPEST}, and \
                         the width from 1 to {WIDEST}"
                    )));
                }
                (16, vec![16 * width, 32 * width, 64 * width], (depth - 4) / 6, true)
            }
        };
        Some(Ok(Self { stem, stages, blocks, is_preactivated }))
    }

    pub fn layers(&self, images: Shape) -> Vec<Entry> {
        let mut layers = Layers(Vec::new());
        let is_large =
            self.stages.len() == 4 && images.height.min(images.width) > LARGEST_SMALL_SIDE;
        layers.push("conv1", if is_large { conv(self.stem, 7, 2) } else { conv(self.stem, 3, 1) });
        if !self.is_preactivated {
            layers.activate("", 1);
        }
        if is_large {
            let [kernel, stride] = [3, 2].map(|size| Some(Pair::Both(size)));
            let padding = Padding::Symmetric(Pair::one());
            layers.push(
                "maxpool",
                Kind::MaxPool(Pool { kernel, stride, padding, ..Pool::default() }),
            );
        }
        let mut inputs = self.stem;
        for (stage, &channels) in self.stages.iter().enumerate() {
            for block in 0..self.blocks {
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                let prefix = format!("layer{}.{block}.", stage + 1);
                let shortcut =
                    (stride > 1 || inputs != channels).then(|| conv(channels, 1, stride));
                let convolutions = [conv(channels, 3, stride), conv(channels, 3, 1)];
                match self.is_preactivated {
                    true => layers.preactivated_block(&prefix, convolutions, shortcut),
                    false => layers.block(&prefix, convolutions, shortcut),
                }
                inputs = channels;
            }
        }
        if self.is_preactivated {
            layers.push("bn", Kind::batch_norm());
            layers.push("relu", Kind::Relu {});
        }
        layers.push("avgpool", Kind::AveragePool(Pool::default()));
        layers.push("fc", Kind::Dense { units: None, bias: true });
        layers.0
    }
}

fn conv(channels: usize, kernel: usize, stride: usize) -> Kind {
    Kind::Conv {
        channels,
        kernel: Pair::Both(kernel),
        stride: Pair::Both(stride),
        dilation: Pair::one(),
        padding: Padding::Symmetric(Pair::Both(kernel / 2)),
        groups: 1,
        bias: false,
    }
}

struct Layers(Vec<Entry>);

impl Layers {
    /// The name of the latest layer.
    fn last(&self) -> String {
        self.0.last().and_then(|entry| entry.name.clone()).unwrap_or_default()
    }

    fn push(&mut self, name: impl Into<String>, kind: Kind) {
        self.0.push(Entry { name: Some(name.into()), from: None, kind });
    }

    fn branch(&mut self, from: String, name: String, kind: Kind) {
        self.0.push(Entry { name: Some(name), from: Some(from), kind });
    }

    fn activate(&mut self, prefix: &str, number: usize) {
        self.push(format!("{prefix}bn{number}"), Kind::batch_norm());
        self.push(format!("{prefix}relu{number}"), Kind::Relu {});
    }

    fn block(&mut self, prefix: &str, [first, second]: [Kind; 2], shortcut: Option<Kind>) {
        let mut other = self.last();
        self.push(format!("{prefix}conv1"), first);
        self.activate(prefix, 1);
        self.push(format!("{prefix}conv2"), second);
        self.push(format!("{prefix}bn2"), Kind::batch_norm());
        if let Some(shortcut) = shortcut {
            let input = std::mem::replace(&mut other, self.last());
            self.branch(input, format!("{prefix}downsample.0"), shortcut);
            self.push(format!("{prefix}downsample.1"), Kind::batch_norm());
        }
        self.push(format!("{prefix}add"), Kind::Add { with: other });
        self.push(format!("{prefix}relu2"), Kind::Relu {});
    }

    fn preactivated_block(
        &mut self,
        prefix: &str,
        [first, second]: [Kind; 2],
        shortcut: Option<Kind>,
    ) {
        let mut other = self.last();
        self.activate(prefix, 1);
        let activated = self.last();
        self.push(format!("{prefix}conv1"), first);
        self.activate(prefix, 2);
        self.push(format!("{prefix}conv2"), second);
        if let Some(shortcut) = shortcut {
            other = self.last();
            self.branch(activated, format!("{prefix}shortcut.0"), shortcut);
        }
        self.push(format!("{prefix}add"), Kind::Add { with: other });
    }
}
