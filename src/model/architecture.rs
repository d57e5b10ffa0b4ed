//! A description fitted to an input shape and a number of classes: the one source of shapes.

use serde::{Deserialize, Serialize};

use super::description::{Entry, Kind};
use super::{Convolution, Description, Pooling, Window};
use crate::error::ensure;
use crate::{Error, Result, Shape};

/// The loss loops over the classes three times, and lavapipe ends loops at 65,535 turns.
const MOST_CLASSES: usize = 20_000;

/// What a layer computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// A convolution.
    Convolution(Convolution),
    /// A dense layer over its flattened input.
    Dense(Convolution),
    /// A max-pool.
    MaxPool(Pooling),
    /// max(0, x).
    Relu,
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
            "a classifier needs between 2 and {MOST_CLASSES} classes, but the labels give {classes}"
        );
        let saved = Saved { input, classes, description: description.clone() };
        let mut architecture = Self { saved, layers: Vec::new() };
        for (index, entry) in description.layers.iter().enumerate() {
            let name = entry.name.clone().unwrap_or_else(|| default_name(description, index));
            let layer = architecture.next_layer(entry, &name);
            let in_layer =
                |cause| Error::Mismatch(format!("layer {} ({name}): {cause}", index + 1));
            architecture.layers.push(layer.map_err(in_layer)?);
        }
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
        let operation = match entry.kind {
            Kind::Conv { channels, kernel, stride, dilation, padding, groups } => {
                let [size, stride, dilation] = [kernel, stride, dilation].map(|pair| pair.both());
                let window =
                    padding.applied(Window { size, stride, dilation, padding: [0; 4] }, input);
                Operation::Convolution(Convolution {
                    groups,
                    ..Convolution::new(input, channels, window)
                })
            }
            Kind::Dense { units } => {
                Operation::Dense(Convolution::dense(input.size(), units.unwrap_or(self.classes())))
            }
            Kind::MaxPool { kernel, stride, padding } => {
                let (size, stride) = (kernel.both(), stride.unwrap_or(kernel).both());
                let window = padding.applied(Window { size, stride, ..Window::square(1) }, input);
                Operation::MaxPool(Pooling { input, window })
            }
            Kind::Relu {} => Operation::Relu,
            Kind::Dropout { rate } => {
                ensure!((0.0..1.0).contains(&rate), Mismatch, "the rate {rate} is outside [0, 1)");
                Operation::Dropout(rate)
            }
            Kind::Add { ref with } => {
                inputs.push(self.tensor_named(with)?);
                let other = self.shape(inputs[1]);
                ensure!(
                    other == input,
                    Mismatch,
                    "cannot add {with}, which is {other}, to {input}"
                );
                Operation::Add
            }
        };
        let output = match operation {
            Operation::Convolution(geometry) | Operation::Dense(geometry) => {
                geometry.check().map(|()| geometry.output())?
            }
            Operation::MaxPool(pooling) => pooling.check().map(|()| pooling.output())?,
            Operation::Relu | Operation::Dropout(_) | Operation::Add => input,
        };
        Ok(Layer { name: name.to_owned(), operation, inputs, output })
    }

    fn tensor_named(&self, name: &str) -> Result<usize> {
        let mut names =
            std::iter::once("image").chain(self.layers.iter().map(|layer| &*layer.name));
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

/// PyTorch's customary names: conv1, conv2, fc1 and so on.
fn default_name(description: &Description, index: usize) -> String {
    let stem = |entry: &Entry| match entry.kind {
        Kind::Conv { .. } => "conv",
        Kind::Dense { .. } => "fc",
        Kind::MaxPool { .. } => "pool",
        Kind::Relu {} => "relu",
        Kind::Dropout { .. } => "dropout",
        Kind::Add { .. } => "add",
    };
    let own = stem(&description.layers[index]);
    let number = description.layers[..=index].iter().filter(|entry| stem(entry) == own).count();
    format!("{own}{number}")
}
