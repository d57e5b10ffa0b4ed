//! A description fitted to an input shape and a number of classes, and so lowered to a graph. In an
//! imported model, the file's own graph follows it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, IMAGE, MOST_LAYERS};
use super::kind::{Kind, Site};
use super::{Description, Normalization};
use crate::error::ensure;
use crate::graph::{Block, Fragment, Graph, Port, Scope, Type, Value};
use crate::{Error, Result, Shape};

/// More than any classifier has. Labels that high are identifiers of something else.
const MOST_CLASSES: usize = 1 << 20;
const MOST_PARAMETERS: usize = 1 << 30;

/// One layer of an [`Architecture`], as its description has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// Its name in messages and in model files.
    pub name: String,
    /// The tensors that it reads. Tensor 0 is the image, and layer `i` makes tensor `i + 1`.
    pub inputs: Vec<usize>,
    /// The shape of the tensor that it makes.
    pub output: Shape,
}

/// A checked network with every size known. The last layer's output is the logits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub struct Architecture {
    saved: Saved,
    layers: Vec<Layer>,
    graph: Graph,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Saved {
    input: Shape,
    classes: usize,
    description: Description,
    #[serde(skip_serializing_if = "Option::is_none")]
    imported: Option<Arc<Fragment>>,
}

impl TryFrom<Saved> for Architecture {
    type Error = Error;

    fn try_from(saved: Saved) -> Result<Self> {
        Self::build(saved)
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
        Self::build(Saved { input, classes, description: description.clone(), imported: None })
    }

    /// The graph of an ONNX file, with no layer before it.
    pub(super) fn imported(graph: Fragment, input: Shape, classes: usize) -> Result<Self> {
        let description = Description { initialization: Default::default(), layers: Vec::new() };
        Self::build(Saved { input, classes, description, imported: Some(graph.into()) })
    }

    /// This architecture behind one more layer.
    pub(super) fn behind(&self, layer: Kind) -> Result<Self> {
        self.with_description(self.description().clone().with_first(layer.stem(), layer))
    }

    pub(super) fn with_description(&self, description: Description) -> Result<Self> {
        Self::build(Saved { description, ..self.saved.clone() })
    }

    /// Whether the two differ at most in the layers before their imported graphs.
    pub(super) fn has_imported_graph_of(&self, other: &Self) -> bool {
        self.saved.imported == other.saved.imported
    }

    fn build(saved: Saved) -> Result<Self> {
        let Saved { input, classes, description, imported } = saved.clone();
        ensure!(
            (2..=MOST_CLASSES).contains(&classes),
            Mismatch,
            "a classifier needs between 2 and {MOST_CLASSES} classes, but the labels give {classes}: \
             number the classes from 0 without gaps, or list them in `Options::classes` = FILE"
        );
        let layers = description.layers.len();
        ensure!(layers <= MOST_LAYERS, Mismatch, "{layers} layers exceed {MOST_LAYERS}: use fewer");
        let mut architecture = Self { saved, layers: Vec::new(), graph: Graph::default() };
        let mut tensors = vec![architecture.graph.input(Port::Images, Type::of_image(input))];
        for (index, entry) in description.layers.iter().enumerate() {
            let name = Entry::name_among(&description.layers, index);
            let in_layer =
                |cause| Error::Mismatch(format!("layer {} ({name}): {cause}", index + 1));
            tensors.push(architecture.add_layer(entry, &name, &tensors).map_err(in_layer)?);
        }
        let logits = match &imported {
            Some(fragment) => architecture.graph.append(fragment, tensors[layers])?,
            None => tensors[layers],
        };
        architecture.graph.set_output(Port::Logits, logits);
        let count = architecture.parameter_count();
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

    /// The description that this was made from. An imported model's has only the layers that were put
    /// in front of its graph.
    pub fn description(&self) -> &Description {
        &self.saved.description
    }

    /// Whether part of its graph has no description.
    pub(super) fn has_imported_graph(&self) -> bool {
        self.saved.imported.is_some()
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

    /// The layers of its description, in the order they run.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// What the layers compute, before any gradient or rewrite.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The number of values that have a gradient. As in PyTorch, running statistics don't count.
    pub fn parameter_count(&self) -> usize {
        self.graph.blocks().iter().filter(|it| !it.is_statistics()).map(Block::size).sum()
    }

    /// Whether any of its layers is a batch norm.
    pub fn has_batch_norm(&self) -> bool {
        self.graph.blocks().iter().any(Block::is_statistics)
    }

    /// Whether version 1 of the model format can hold it.
    pub(super) fn is_in_version_1(&self) -> bool {
        let mut layers = self.description().layers.iter();
        !self.has_imported_graph() && layers.all(|entry| entry.kind.is_in_version_1())
    }

    /// Refuses a second model that can't be shown the same images, or has other classes.
    pub fn check_alike(&self, other: &Self) -> Result<()> {
        let [own, other] =
            [self, other].map(|it| format!("{} images in {} classes", it.input(), it.classes()));
        ensure!(own == other, Mismatch, "one model takes {own}, but the other {other}");
        Ok(())
    }

    /// The shape of a tensor, numbered as in [`Layer::inputs`].
    fn shape(&self, tensor: usize) -> Shape {
        tensor.checked_sub(1).map_or(self.input(), |layer| self.layers[layer].output)
    }

    /// Returns the layer's value in the graph, where `tensors` are those of the image and the earlier layers.
    fn add_layer(&mut self, entry: &Entry, name: &str, tensors: &[Value]) -> Result<Value> {
        ensure!(self.tensor_named(name).is_err(), Mismatch, "this name is taken");
        let index = self.layers.len();
        let mut inputs =
            vec![entry.from.as_ref().map_or(Ok(index), |from| self.tensor_named(from))?];
        if let Kind::Add { with } = &entry.kind {
            inputs.push(self.tensor_named(with)?);
            let [input, other] = [0, 1].map(|place| self.shape(inputs[place]));
            ensure!(other == input, Mismatch, "cannot add {with}, which is {other}, to {input}");
        }
        let values: Vec<_> = inputs.iter().map(|&tensor| tensors[tensor]).collect();
        let site = Site { name, index, inputs: &values, classes: self.classes() };
        let value = entry.kind.lower(&mut self.graph, &site)?;
        self.layers.push(Layer {
            name: name.to_owned(),
            inputs,
            output: self.graph[value].result.shape(),
        });
        Ok(value)
    }

    fn tensor_named(&self, name: &str) -> Result<usize> {
        let mut names = std::iter::once(IMAGE).chain(self.layers.iter().map(|layer| &*layer.name));
        let missing = || Error::Mismatch(format!("no earlier layer is named '{name}'"));
        names.position(|candidate| candidate == name).ok_or_else(missing)
    }

    fn check_ends(&self) -> Result<()> {
        let classes = self.classes();
        if self.has_imported_graph() {
            let logits = &self.graph[self.graph.outputs()[&Port::Logits]].result;
            let suits = logits.scope == Scope::Image && logits.size() == classes;
            ensure!(suits, Mismatch, "the graph doesn't give {classes} scores for an image");
            return Ok(());
        }
        ensure!(
            !self.graph.blocks().is_empty(),
            Mismatch,
            "the network has no conv or dense layer"
        );
        let last = self.shape(self.layers.len());
        ensure!(
            last == Shape::flat(classes),
            Mismatch,
            "the last layer gives {last} values, but there are {classes} classes: \
             end with a dense layer that has no `units`"
        );
        for (tensor, layer) in (1..self.layers.len()).zip(&self.layers) {
            ensure!(
                self.layers[tensor..].iter().any(|later| later.inputs.contains(&tensor)),
                Mismatch,
                "nothing reads layer {tensor} ({})",
                layer.name
            );
        }
        Ok(())
    }
}
