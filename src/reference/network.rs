//! Whole models, from their graphs as they are before any rewrite.

use super::{Dropping, Evaluation, cross_entropy, widen};
use crate::graph::{Graph, Port, Wanted, rewrite};
use crate::kernel::Clock;
use crate::model::Model;

/// A model in `f64`.
#[derive(Clone, Debug)]
pub struct Net {
    graph: Graph,
    /// With the batch's statistics in its batch norms.
    in_training: Graph,
    /// As in [`Model::parameters`].
    pub parameters: Vec<Vec<f64>>,
}

/// A loss and its gradients.
#[derive(Clone, Debug)]
pub struct Backward {
    /// The weighted sum over the images.
    pub loss: f64,
    /// For the last image.
    pub image: Vec<f64>,
    /// For the parameters. Running statistics have zeros.
    pub parameters: Vec<Vec<f64>>,
    /// In training, the index of each block of running statistics, with the batch's own.
    pub statistics: Vec<(usize, Vec<f64>)>,
}

impl Net {
    /// A copy of `model`.
    pub fn new(model: &Model) -> Self {
        let graph = model.architecture().graph().clone();
        let in_training = rewrite::with_batch_statistics(graph.clone(), |_| false);
        let [graph, in_training] = [graph, in_training].map(|it| it.with_gradients(Wanted::ALL));
        let parameters = model.parameters().iter().map(|values| widen(values)).collect();
        Self { graph, in_training, parameters }
    }

    pub(crate) fn of_graph(graph: Graph, parameters: Vec<Vec<f64>>) -> Self {
        Self { in_training: graph.clone(), graph, parameters }
    }

    /// The logits of one image, outside training.
    pub fn logits(&self, image: &[f64]) -> Vec<f64> {
        self.evaluate(image, None).output(Port::Logits).to_vec()
    }

    /// The cross-entropy of weighted, labelled images. With a clock, they are a batch in training.
    pub fn cross_entropy(&self, rows: &[(f64, Vec<f64>, usize)], clock: Option<Clock>) -> Backward {
        let images: Vec<_> = rows.iter().map(|(_, image, _)| &image[..]).collect();
        self.differentiate(&images, clock, |row, logits| {
            vec![(rows[row].0, cross_entropy(logits[row], rows[row].2))]
        })
    }

    /// Its graph, given its parameters and these images.
    pub fn evaluate<'a>(&'a self, images: &'a [f64], dropping: Dropping) -> Evaluation<'a> {
        let mut evaluation = Evaluation::new(self.graph_for(dropping.is_some()), dropping);
        evaluation.give(Port::Images, images);
        for (block, values) in self.parameters.iter().enumerate() {
            evaluation.give(Port::Block(block), values);
        }
        evaluation
    }

    fn graph_for(&self, is_training: bool) -> &Graph {
        if is_training { &self.in_training } else { &self.graph }
    }

    /// From a row and the logits of all rows, `losses` gives that row's weighted losses, each with its
    /// gradient for the row's logits.
    pub(super) fn differentiate(
        &self,
        images: &[&[f64]],
        clock: Option<Clock>,
        losses: impl Fn(usize, &[&[f64]]) -> Vec<(f64, (f64, Vec<f64>))>,
    ) -> Backward {
        let batch = images.concat();
        let mut evaluation = self.evaluate(&batch, clock.map(|clock| (clock, 0)));
        let logits = evaluation.output(Port::Logits);
        let classes = logits.len() / images.len();
        let mut gradient = vec![0.0; logits.len()];
        let logits: Vec<_> = logits.chunks(classes).collect();
        let mut loss = 0.0;
        for (row, total) in gradient.chunks_mut(classes).enumerate() {
            for (weight, (value, slopes)) in losses(row, &logits) {
                loss += weight * value;
                total.iter_mut().zip(slopes).for_each(|(total, slope)| *total += weight * slope);
            }
        }
        evaluation.give(Port::LogitGradient, gradient);

        let graph = self.graph_for(clock.is_some());
        let mut output =
            |port| graph.outputs().contains_key(&port).then(|| evaluation.output(port).to_vec());
        let image = output(Port::ImageGradient)
            .unwrap_or_default()
            .split_off(batch.len() - images[0].len());
        let blocks = self.parameters.iter().enumerate();
        let parameters = blocks
            .map(|(block, own)| output(Port::BlockGradient(block)).unwrap_or(vec![0.0; own.len()]))
            .collect();
        let blocks = 0..self.parameters.len();
        let statistics =
            blocks.filter_map(|it| Some((it, output(Port::Statistics(it))?))).collect();
        Backward { loss, image, parameters, statistics }
    }
}
