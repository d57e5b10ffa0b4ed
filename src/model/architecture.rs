//! A description fitted to an input shape and a number of classes: the one source of shapes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::description::{Entry, IMAGE};
use super::kind::Kind;
use super::{
    Affine, Averaging, Convolution, Curve, Description, Normalization, Pooling, Rearrangement,
};
use crate::error::ensure;
use crate::{Error, Result, Shape};

/// The loss loops over the classes three times, and lavapipe ends loops at 65,535 turns.
const MOST_CLASSES: usize = 20_000;
const MOST_LAYERS: usize = 8192;
const MOST_PARAMETERS: usize = 1 << 30;

/// What a layer computes.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// A convolution.
    Convolution(Convolution),
    /// A dense layer over its flattened input.
    Dense(Convolution),
    /// A max-pool.
    MaxPool(Pooling),
    /// An average pool.
    AveragePool(Averaging),
    /// max(0, x).
    Relu,
    /// Another function of each value.
    Curve(Curve),
    /// A constant scale and shift.
    Scale(Arc<Affine>),
    /// Padding, or any other moving of values.
    Rearrange(Arc<Rearrangement>),
    /// Dropout at this rate, while training.
    Dropout(f32),
    /// The sum of two tensors.
    Add,
}

/// One layer of an [`Architecture`].
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// Its name in messages and in model files.
    pub name: String,
    /// What it computes.
    pub operation: Operation,
    /// The tensors that it reads. Tensor 0 is the image, and layer `i` makes tensor `i + 1`.
    pub inputs: Vec<usize>,
    /// The shape of the tensor that it makes.
    pub output: Shape,
}

impl Layer {
    /// The geometry of its parameters, if it has any.
    pub fn convolution(&self) -> Option<Convolution> {
        match self.operation {
            Operation::Convolution(geometry) | Operation::Dense(geometry) => Some(geometry),
            _ => None,
        }
    }
}

/// A checked network with every size known. The last layer's output is the logits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub struct Architecture {
    saved: Saved,
    layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Saved {
    input: Shape,
    classes: usize,
    description: Description,
}

impl TryFrom<Saved> for Architecture {
    type Error = Error;

    fn try_from(saved: Saved) -> Result<Self> {
        Self::new(&saved.description, saved.input, saved.classes)
    }
}

impl From<Architecture> for Saved {
    fn from(architecture: Architecture) -> Self {
        architecture.saved
    }
}

impl Architecture {
    /// Works out every layer's size for images of shape `input`.
    pub fn new(description: &Description, input: Shape, classes: usize) -> Result<Self> {
        ensure!(
            (2..=MOST_CLASSES).contains(&classes),
            Mismatch,
            "a classifier needs between 2 and {MOST_CLASSES} classes, but the labels give {classes}: \
             number the classes from 0 without gaps, or list them in --classes FILE"
        );
        let layers = description.layers.len();
        ensure!(layers <= MOST_LAYERS, Mismatch, "{layers} layers exceed {MOST_LAYERS}: use fewer");
        let saved = Saved { input, classes, description: description.clone() };
        let mut architecture = Self { saved, layers: Vec::new() };
        for (index, entry) in description.layers.iter().enumerate() {
            let name = entry
                .name
                .clone()
                .unwrap_or_else(|| default_name(&description.layers[..index], &entry.kind));
            let layer = architecture.next_layer(entry, &name);
            let in_layer =
                |cause| Error::Mismatch(format!("layer {} ({name}): {cause}", index + 1));
            architecture.layers.push(layer.map_err(in_layer)?);
        }
        let count: usize = architecture.weighted().map(|(_, it)| it.parameter_count()).sum();
        ensure!(
            count <= MOST_PARAMETERS,
            Mismatch,
            "{count} parameters in all exceed {MOST_PARAMETERS}: use a smaller network"
        );
        architecture.check_ends().map(|()| architecture)
    }

    /// The shape of one image.
    pub fn input(&self) -> Shape {
        self.saved.input
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.saved.classes
    }

    /// The description that this was made from.
    pub fn description(&self) -> &Description {
        &self.saved.description
    }

    /// Whether it opens by swapping red and blue.
    pub fn takes_bgr(&self) -> bool {
        self.description().layers.first().is_some_and(|layer| layer.kind == Kind::Bgr {})
    }

    /// How its first layer, after any such swap, normalises the image.
    pub fn normalization(&self) -> Option<Normalization> {
        match self.description().layers.get(usize::from(self.takes_bgr()))?.kind.clone() {
            Kind::Normalize { mean, std } => Some(Normalization { mean, std }),
            _ => None,
        }
    }

    /// The layers, in the order they run.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The shape of a tensor, numbered as in [`Layer::inputs`].
    pub fn shape(&self, tensor: usize) -> Shape {
        tensor.checked_sub(1).map_or(self.input(), |layer| self.layers[layer].output)
    }

    /// How many times layers read a tensor.
    pub fn readers(&self, tensor: usize) -> usize {
        self.layers.iter().flat_map(|layer| &layer.inputs).filter(|&&input| input == tensor).count()
    }

    /// The layers that have parameters, with their geometry.
    pub fn weighted(&self) -> impl Iterator<Item = (&Layer, Convolution)> {
        self.layers.iter().filter_map(|layer| Some((layer, layer.convolution()?)))
    }

    /// Refuses a second model that can't be shown the same images, or has other classes.
    pub fn check_alike(&self, other: &Self) -> Result<()> {
        let [own, other] =
            [self, other].map(|it| format!("{} images in {} classes", it.input(), it.classes()));
        ensure!(own == other, Mismatch, "one model takes {own}, but the other {other}");
        Ok(())
    }

    fn next_layer(&self, entry: &Entry, name: &str) -> Result<Layer> {
        ensure!(self.tensor_named(name).is_err(), Mismatch, "this name is taken");
        let source =
            entry.from.as_ref().map_or(Ok(self.layers.len()), |from| self.tensor_named(from))?;
        let (mut inputs, input) = (vec![source], self.shape(source));
        if let Kind::Add { with } = &entry.kind {
            inputs.push(self.tensor_named(with)?);
            let other = self.shape(inputs[1]);
            ensure!(other == input, Mismatch, "cannot add {with}, which is {other}, to {input}");
        }
        let (operation, output) = entry.kind.fit(input, self.classes())?;
        Ok(Layer { name: name.to_owned(), operation, inputs, output })
    }

    fn tensor_named(&self, name: &str) -> Result<usize> {
        let mut names = std::iter::once(IMAGE).chain(self.layers.iter().map(|layer| &*layer.name));
        let missing = || Error::Mismatch(format!("no earlier layer is named '{name}'"));
        names.position(|candidate| candidate == name).ok_or_else(missing)
    }

    fn check_ends(&self) -> Result<()> {
        ensure!(
            self.weighted().next().is_some(),
            Mismatch,
            "the network has no conv or dense layer"
        );
        let (last, classes) = (self.shape(self.layers.len()), self.classes());
        ensure!(
            last == Shape::flat(classes),
            Mismatch,
            "the last layer gives {last} values, but there are {classes} classes: \
             end with a dense layer that has no `units`"
        );
        for (tensor, layer) in (1..self.layers.len()).zip(&self.layers) {
            ensure!(
                self.readers(tensor) > 0,
                Mismatch,
                "nothing reads layer {tensor} ({})",
                layer.name
            );
        }
        Ok(())
    }
}

/// The kind's stem, and how many layers so far have it.
pub(super) fn default_name(earlier: &[Entry], kind: &Kind) -> String {
    let stem = kind.stem();
    format!("{stem}{}", 1 + earlier.iter().filter(|entry| entry.kind.stem() == stem).count())
}
