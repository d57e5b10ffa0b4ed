//! The layers of an import, and the model that they make.

use std::collections::VecDeque;

use super::limits::{Budget, EXPORT_LESS, MOST_LAYERS};
use crate::Shape;
use crate::container::Parsed;
use crate::graph::{Op, Port, Role};
use crate::model::architecture::default_name;
use crate::model::description::{Entry, IMAGE};
use crate::model::kind::{Kind, stretched};
use crate::model::{Architecture, Description, Model, Normalization, Window};

/// A layer's parameters as ONNX lays them out.
#[derive(Clone, Default)]
pub struct Filters {
    /// For each output, what it sees with channels first.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Tensor 0 is the image, and layer `i` makes tensor `i + 1`.
pub struct Drafts {
    image: Shape,
    layers: Vec<Draft>,
}

struct Draft {
    kind: Kind,
    inputs: Vec<usize>,
    output: Shape,
    filters: Filters,
}

impl Drafts {
    pub fn new(image: Shape) -> Self {
        Self { image, layers: Vec::new() }
    }

    pub fn shape(&self, tensor: usize) -> Shape {
        tensor.checked_sub(1).map_or(self.image, |layer| self.layers[layer].output)
    }

    /// Checks a layer against its input, and gives the tensor that it makes.
    pub fn push(
        &mut self,
        kind: Kind,
        inputs: &[usize],
        filters: Filters,
        budget: &Budget,
    ) -> Parsed<usize> {
        require!(
            self.layers.len() < MOST_LAYERS,
            "the network has more than {MOST_LAYERS} layers: {EXPORT_LESS}"
        );
        let finite = filters.weights.iter().chain(&filters.bias).all(|value| value.is_finite());
        require!(finite, "its weights hold NaN or infinity");
        let graph = kind.alone(self.shape(inputs[0]))?;
        for (_, node) in graph.nodes() {
            budget.spend(match &node.op {
                Op::Constant(values) => values.len(),
                Op::Gather(gather) => {
                    gather.axes.iter().map(|axis| axis.inputs.max(axis.outputs())).sum()
                }
                _ => 0,
            })?;
        }
        let output = graph[graph.outputs()[&Port::Logits]].result.shape();
        self.layers.push(Draft { kind, inputs: inputs.into(), output, filters });
        Ok(self.layers.len())
    }

    /// The layer that makes a tensor, and its input, if a layer with weights comes before it.
    pub fn layer_after_weights(&self, tensor: usize) -> Option<(&Kind, usize)> {
        let (layer, earlier) = self.layers[..tensor].split_last()?;
        earlier.iter().any(Draft::is_weighted).then(|| (&layer.kind, layer.inputs[0]))
    }

    /// What the layers before the tensor `end` do to pixels, if they open by normalising values in
    /// [0, 1]. A graph that opens by dividing by 255 expects other values, and so doesn't count.
    pub fn normalization(&self, end: usize) -> Option<Normalization> {
        let channels = self.image.channels;
        let mut means = vec![0.0; channels];
        let mut deviations = vec![1.0; channels];
        for (layer, tensor) in self.layers.iter().zip(1..end) {
            match &layer.kind {
                Kind::Scale { scale, shift }
                    if layer.inputs == [tensor - 1] && scale.len().max(shift.len()) <= channels =>
                {
                    for (channel, (mean, deviation)) in
                        means.iter_mut().zip(&mut deviations).enumerate()
                    {
                        *deviation /= f64::from(scale[channel % scale.len()]);
                        *mean -= f64::from(shift[channel % shift.len()]) * *deviation;
                    }
                }
                _ => break,
            }
        }
        // The graph's constants were rounded on the way, so this gives them back as they were typed.
        let [mean, std] = [means, deviations].map(|list| {
            let mut list: Vec<_> =
                list.iter().map(|it| ((it * 1e6).round() / 1e6) as f32).collect();
            list.truncate(if list.iter().all(|&it| it == list[0]) { 1 } else { channels });
            list
        });
        let for_unit_range =
            mean.iter().all(|it| it.abs() <= 1.0) && std.iter().all(|&it| it > 0.0 && it <= 1.0);
        Some(Normalization { mean, std })
            .filter(|it| for_unit_range && !it.is_like(&Normalization::uniform(0.0, 1.0)))
    }

    /// The model whose logits are the flat tensor `last`.
    pub fn into_model(mut self, mut last: usize, budget: &Budget) -> Parsed<Model> {
        let classes = self.shape(last).size();

        let readers = self.readers(last);
        if !self
            .layers
            .iter()
            .zip(&readers[1..])
            .any(|(it, &readers)| readers > 0 && it.is_weighted())
        {
            // A network needs parameters, so one that has none gets a layer that changes nothing.
            budget.spend(classes)?;
            let filters = Filters { weights: vec![1.0; classes], bias: vec![0.0; classes] };
            last = self.push(
                Kind::conv(classes, Window::square(1), classes),
                &[last],
                filters,
                budget,
            )?;
        }
        let last = self.absorb_biases(last);
        let readers = self.readers(last);
        let mut names = vec![IMAGE.to_owned(); readers.len()];
        let mut previous = 0;
        let mut layers = Vec::new();
        let mut weights = VecDeque::new();
        let mut biases = VecDeque::new();
        for (draft, tensor) in self.layers.into_iter().zip(1..).filter(|&(_, it)| readers[it] > 0) {
            let is_weighted = draft.is_weighted();
            let Draft { mut kind, inputs, filters, .. } = draft;
            if is_weighted {
                weights.push_back(filters.weights);
                biases.push_back(filters.bias);
            }
            if let Kind::Add { with } = &mut kind {
                with.clone_from(&names[inputs[1]]);
            }
            names[tensor] = default_name(&layers, &kind);
            let from = (inputs[0] != previous).then(|| names[inputs[0]].clone());
            layers.push(Entry { name: None, from, kind });
            previous = tensor;
        }
        let description = Description { initialization: Default::default(), layers };
        Model::from_named(Architecture::new(&description, self.image, classes)?, |parameter| {
            let next = match parameter.role {
                Role::Weight => weights.pop_front(),
                Role::Bias => biases.pop_front(),
            };
            next.ok_or_else(|| format!("{} has no values", parameter.name).into())
        })
    }

    /// How often each tensor is read on the way to `last`, which the output reads.
    fn readers(&self, last: usize) -> Vec<usize> {
        let mut readers = vec![0; self.layers.len() + 1];
        readers[last] = 1;
        for (layer, draft) in self.layers.iter().enumerate().rev() {
            if readers[layer + 1] > 0 {
                draft.inputs.iter().for_each(|&input| readers[input] += 1);
            }
        }
        readers
    }

    /// A constant that is added to a product's output is its bias, which many exporters write apart.
    /// The layers that this leaves unread stay in the list. Gives the tensor that stands for `last`.
    fn absorb_biases(&mut self, last: usize) -> usize {
        let mut readers = self.readers(last);
        let mut stand_ins: Vec<_> = (0..readers.len()).collect();
        for tensor in 1..readers.len() {
            let (earlier, [draft, ..]) = self.layers.split_at_mut(tensor - 1) else { continue };
            draft.inputs.iter_mut().for_each(|input| *input = stand_ins[*input]);
            let source = draft.inputs[0];
            let is_sole_reader = readers[tensor] > 0 && source > 0 && readers[source] == 1;
            if is_sole_reader && earlier[source - 1].absorb_bias(&draft.kind) {
                stand_ins[tensor] = source;
                readers[source] = readers[tensor];
            }
        }
        stand_ins[last]
    }
}

impl Draft {
    fn is_weighted(&self) -> bool {
        matches!(self.kind, Kind::Conv { .. } | Kind::Dense { .. })
    }

    /// Takes in the layer after it, if that only adds a number to each of its channels.
    fn absorb_bias(&mut self, later: &Kind) -> bool {
        let Kind::Scale { scale, shift } = later else { return false };
        let channels = self.output.channels;
        let is_bias = self.is_weighted() && *scale == [1.0] && shift.len() <= channels;
        if is_bias {
            self.filters
                .bias
                .iter_mut()
                .zip(stretched(shift, channels))
                .for_each(|(bias, more)| *bias += more);
        }
        is_bias
    }
}
