//! Whole models, from their graphs as they are before any rewrite.

use super::{Dropping, Evaluation, add_to, cross_entropy, widen};
use crate::graph::{Graph, Port, Wanted};
use crate::kernel::Clock;
use crate::model::Model;

/// A model in `f64`.
#[derive(Clone, Debug)]
pub struct Net {
    graph: Graph,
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
    /// For the parameters.
    pub parameters: Vec<Vec<f64>>,
}

impl Net {
    /// A copy of `model`.
    pub fn new(model: &Model) -> Self {
        let graph = model.architecture().graph().clone().with_gradients(Wanted::ALL);
        Self::of_graph(graph, model.parameters().iter().map(|values| widen(values)).collect())
    }

    pub(crate) fn of_graph(graph: Graph, parameters: Vec<Vec<f64>>) -> Self {
        Self { graph, parameters }
    }

    /// The logits of one image, with dropout off.
    pub fn logits(&self, image: &[f64]) -> Vec<f64> {
        self.evaluate(image, None).output(Port::Logits).to_vec()
    }

    /// The cross-entropy of weighted, labelled images. With a clock, dropout is on.
    pub fn cross_entropy(&self, rows: &[(f64, Vec<f64>, usize)], clock: Option<Clock>) -> Backward {
        let mut total = self.zero();
        for (row, (weight, image, label)) in rows.iter().enumerate() {
            self.differentiate(image, clock.map(|clock| (clock, row)), &mut total, |logits| {
                let (loss, gradient) = cross_entropy(logits, *label);
                (weight * loss, gradient.iter().map(|slope| weight * slope).collect())
            });
        }
        total
    }

    /// Its graph, given its parameters and this image.
    pub fn evaluate<'a>(&'a self, image: &'a [f64], dropping: Dropping) -> Evaluation<'a> {
        let mut evaluation = Evaluation::new(&self.graph, dropping);
        evaluation.give(Port::Images, image);
        for (block, values) in self.parameters.iter().enumerate() {
            evaluation.give(Port::Block(block), values);
        }
        evaluation
    }

    pub(super) fn zero(&self) -> Backward {
        let parameters = self.parameters.iter().map(|values| vec![0.0; values.len()]).collect();
        Backward { loss: 0.0, image: Vec::new(), parameters }
    }

    /// Adds one image's loss and gradients to `total`.
    pub(super) fn differentiate(
        &self,
        image: &[f64],
        dropping: Dropping,
        total: &mut Backward,
        loss: impl FnOnce(&[f64]) -> (f64, Vec<f64>),
    ) {
        let mut evaluation = self.evaluate(image, dropping);
        let (value, gradient) = loss(evaluation.output(Port::Logits));
        evaluation.give(Port::LogitGradient, gradient);
        total.loss += value;
        total.image = evaluation.output(Port::ImageGradient).to_vec();
        for (block, sum) in total.parameters.iter_mut().enumerate() {
            add_to(sum, evaluation.output(Port::BlockGradient(block)));
        }
    }
}
