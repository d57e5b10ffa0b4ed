//! The layers of an import, and folding its constants and pads into the weighted ones.

use super::limits::{Budget, EXPORT_LESS, MOST_LAYERS};
use crate::Shape;
use crate::container::Parsed;
use crate::model::architecture::default_name;
use crate::model::description::{Entry, IMAGE, Padding};
use crate::model::kind::Kind;
use crate::model::operations::{Border, stretched};
use crate::model::storage::Filters;
use crate::model::{Architecture, Description, Model, Normalization, Operation, Window};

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
        let (operation, output) = kind.fit(self.shape(inputs[0]), 0)?;
        budget.spend(match operation {
            Operation::Scale(affine) => affine.scale.len(),
            Operation::Rearrange(moves) => moves.inputs.max(moves.sources.len()),
            _ => 0,
        })?;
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
        let (mut means, mut deviations) = (vec![0.0; channels], vec![1.0; channels]);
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
        let last = self.fold(last, budget)?;
        let readers = self.readers(last);
        let (mut names, mut previous) = (vec![IMAGE.to_owned(); readers.len()], 0);
        let (mut layers, mut weights) = (Vec::new(), Vec::new());
        for (draft, tensor) in self.layers.into_iter().zip(1..).filter(|&(_, it)| readers[it] > 0) {
            let (weighted, Draft { mut kind, inputs, filters, .. }) = (draft.is_weighted(), draft);
            if let Kind::Add { with } = &mut kind {
                with.clone_from(&names[inputs[1]]);
            }
            names[tensor] = default_name(&layers, &kind);
            let from = (inputs[0] != previous).then(|| names[inputs[0]].clone());
            layers.push(Entry { name: None, from, kind });
            weights.extend(weighted.then_some(filters));
            previous = tensor;
        }
        let description = Description { initialization: Default::default(), layers };
        Ok(Model::from_filters(Architecture::new(&description, self.image, classes)?, weights)?)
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

    /// Folds each layer with the one before, where nothing else reads that and the result is exact.
    /// The layers that this leaves unread stay in the list. Gives the tensor that stands for `last`.
    fn fold(&mut self, last: usize, budget: &Budget) -> Parsed<usize> {
        let mut readers = self.readers(last);
        let mut stand_ins: Vec<_> = (0..readers.len()).collect();
        for index in 0..self.layers.len() {
            let (earlier, [draft, ..]) = self.layers.split_at_mut(index) else { continue };
            draft.inputs.iter_mut().for_each(|input| *input = stand_ins[*input]);
            while let (1.., &[source @ (1..)]) = (readers[index + 1], &draft.inputs[..]) {
                let before = &mut earlier[source - 1];
                if readers[source] > 1 {
                    break;
                } else if before.absorb_later(&draft.kind, budget)? {
                    (stand_ins[index + 1], readers[source]) = (source, readers[index + 1]);
                    break;
                } else if !draft.absorb_earlier(before, budget)? {
                    break;
                }
                draft.inputs[0] = before.inputs[0];
            }
        }
        Ok(stand_ins[last])
    }
}

impl Draft {
    fn is_weighted(&self) -> bool {
        matches!(self.kind, Kind::Conv { .. } | Kind::Dense { .. })
    }

    /// Takes in the layer after it, if that is a scale.
    fn absorb_later(&mut self, later: &Kind, budget: &Budget) -> Parsed<bool> {
        let Kind::Scale { scale, shift } = later else { return Ok(false) };
        let (longest, weighted) = (scale.len().max(shift.len()), self.is_weighted());
        let (factors, terms) = match &mut self.kind {
            Kind::Scale { scale: factors, shift: terms } => {
                let count = longest.max(factors.len()).max(terms.len());
                (*factors, *terms) = (stretched(factors, count), stretched(terms, count));
                (factors, terms)
            }
            _ if weighted && longest <= self.output.channels => {
                (&mut self.filters.weights, &mut self.filters.bias)
            }
            _ => return Ok(false),
        };
        budget.spend(factors.len())?;
        let (count, run) = (terms.len(), factors.len() / terms.len());
        let constants = stretched(scale, count).into_iter().zip(stretched(shift, count));
        for ((factors, term), (scale, shift)) in factors.chunks_mut(run).zip(terms).zip(constants) {
            factors.iter_mut().for_each(|factor| *factor *= scale);
            *term = term.mul_add(scale, shift);
        }
        Ok(true)
    }

    /// Takes in the scale or the zero padding before it.
    fn absorb_earlier(&mut self, earlier: &Self, budget: &Budget) -> Parsed<bool> {
        let input = earlier.output;
        let (scale, shift, count, groups) = match (&earlier.kind, &mut self.kind) {
            (
                &Kind::Pad { padding: more, channels: [0, 0], mode: Border::Constant, value: 0.0 },
                Kind::Conv { padding, .. },
            ) => {
                let (own, more) = (padding.sides(input), more.sides(input));
                *padding = Padding::Sides(std::array::from_fn(|side| own[side] + more[side]));
                return Ok(true);
            }
            (Kind::Scale { scale, shift }, Kind::Dense { .. }) => (scale, shift, input.size(), 1),
            // A shift doesn't reach the zeros of a convolution's padding.
            (Kind::Scale { scale, shift }, Kind::Conv { padding, groups, .. })
                if scale.len().max(shift.len()) <= input.channels
                    && (padding.sides(input) == [0; 4] || shift.iter().all(|&it| it == 0.0)) =>
            {
                (scale, shift, input.channels, *groups)
            }
            _ => return Ok(false),
        };
        let Filters { weights, bias } = &mut self.filters;
        budget.spend(weights.len())?;
        let (scale, shift, outputs) =
            (stretched(scale, count), stretched(shift, count), bias.len());
        let (size, seen) = (weights.len() / outputs, count / groups);
        for (output, (filter, bias)) in weights.chunks_mut(size).zip(bias).enumerate() {
            let mut total = f64::from(*bias);
            for (taps, input) in
                filter.chunks_mut(size / seen).zip(output / (outputs / groups) * seen..)
            {
                for weight in taps {
                    total += f64::from(*weight) * f64::from(shift[input]);
                    *weight *= scale[input];
                }
            }
            *bias = total as f32;
        }
        Ok(true)
    }
}
