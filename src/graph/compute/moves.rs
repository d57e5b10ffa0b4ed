//! Moves, and their gradients.

use crate::graph::{Gather, Strided};

/// The elements that the strides reach.
pub fn pick<T: Copy>(strided: &Strided, source: &[T]) -> Vec<T> {
    let mut picked = Vec::with_capacity(strided.size());
    strided.for_each(|place| picked.push(source[place]));
    picked
}

/// Zeros, with `values` at the places that the strides reach.
pub fn place<T: Copy + Default>(strided: &Strided, values: &[T]) -> Vec<T> {
    let mut result = vec![T::default(); strided.source];
    let mut values = values.iter().copied();
    strided.for_each(|place| result[place] = values.next().unwrap_or_default());
    result
}

/// For each output element, the input element that it copies.
fn sources(gather: &Gather) -> Vec<Option<usize>> {
    gather.axes.iter().fold(vec![Some(0)], |outer, axis| {
        let within = |outer: Option<usize>| {
            axis.sources.iter().map(move |&own| Some(outer? * axis.inputs + own? as usize))
        };
        outer.into_iter().flat_map(within).collect()
    })
}

/// The moved elements.
pub fn gather(gather: &Gather, input: &[f64]) -> Vec<f64> {
    sources(gather)
        .into_iter()
        .map(|source| source.map_or(gather.fill.into(), |it| input[it]))
        .collect()
}

/// The gradient of a gather's input.
pub fn scatter_add(gather: &Gather, output_gradient: &[f64]) -> Vec<f64> {
    let mut gradient = vec![0.0; gather.inputs()];
    for (source, after) in sources(gather).into_iter().zip(output_gradient) {
        source.into_iter().for_each(|source| gradient[source] += after);
    }
    gradient
}
