//! Operations on each channel of a batch.

use super::{add_to, map};
use crate::graph::{Channelwise, Expr};

/// `inputs` that have a value for each image hold the whole batch.
pub fn channelwise(operation: Channelwise, channels: usize, inputs: &[&[f64]]) -> Vec<f64> {
    let formula = operation.formula();
    let size = inputs[0].len();
    let (images, pairs) = inputs.split_at(formula.images);
    // The count, the first elements, the factors and the totals.
    let mut lists = vec![vec![(size / channels) as f64], inputs[0][..channels].to_vec()];
    let evaluate = |expr: &Expr, lists: &[Vec<f64>], size| {
        let given = images.iter().copied().chain(pairs.iter().flat_map(|it| it.chunks(channels)));
        map(expr, &Vec::from_iter(given.chain(lists.iter().map(Vec::as_slice))), size, None)
    };
    for factor in &formula.factors {
        lists.push(evaluate(factor, &lists, channels));
    }
    for term in &formula.terms {
        let mut total = vec![0.0; channels];
        evaluate(term, &lists, size).chunks(channels).for_each(|row| add_to(&mut total, row));
        lists.push(total);
    }
    let size = if formula.terms.is_empty() { size } else { channels };
    formula.results.iter().flat_map(|result| evaluate(result, &lists, size)).collect()
}
