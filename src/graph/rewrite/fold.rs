//! Folding padding and constant scales into the products beside them.

use std::borrow::Cow;
use std::sync::Arc;

use super::fix::{fix_batch_norms, fix_parameters, with_biases};
use crate::Shape;
use crate::graph::{Convolution, Expr, Graph, Op, Value};

/// See [`Rewrite::FoldPadding`](super::Rewrite::FoldPadding).
pub fn fold_padding(graph: Graph) -> Graph {
    graph.rewrite_links(|graph, padded, reader| {
        let Some(geometry) = with_padding(graph, padded, reader) else { return false };
        graph[reader].op = Op::Convolve(geometry);
        graph[reader].inputs[0] = graph[padded].inputs[0];
        true
    })
}

/// The convolution that does the work of both nodes.
fn with_padding(graph: &Graph, padded: Value, reader: Value) -> Option<Convolution> {
    let (Op::Gather(gather), Op::Convolve(own)) = (&graph[padded].op, &graph[reader].op) else {
        return None;
    };
    let amounts: Option<Vec<_>> = gather.axes.iter().map(|axis| axis.padding()).collect();
    let [[top, bottom], [left, right], [0, 0]] = amounts?[..] else { return None };
    let input = Shape::new(gather.axes[2].inputs, gather.axes[0].inputs, gather.axes[1].inputs);
    let mut geometry = Convolution { input, ..*own };
    geometry
        .window
        .padding
        .iter_mut()
        .zip([top, left, bottom, right])
        .for_each(|(side, more)| *side += more);
    // A dense layer sees the padded image as one pixel.
    let sees_pixels = own.input == graph[padded].result.shape();
    (gather.fill == 0.0 && sees_pixels && geometry.check().is_ok()).then_some(geometry)
}

/// See [`Rewrite::FoldScales`](super::Rewrite::FoldScales). `models` holds each one's blocks.
pub fn fold_scales(mut graph: Graph, models: &mut [Vec<Cow<[f32]>>]) -> Graph {
    // Several models share their constants.
    if let [blocks] = models {
        graph = with_biases(fix_batch_norms(fix_parameters(graph, blocks), blocks), blocks);
    }
    merge_scales(graph).rewrite_links(|graph, first, second| {
        let (fold, scale, affine, (geometry, block)): (Fold, _, _, _) =
            match [first, second].map(|it| (product(graph, it), Affine::of(graph, it))) {
                [(Some(product), _), (_, Some(affine))] if affine.suits_outputs(&product.0) => {
                    (Affine::scale_outputs, second, affine, product)
                }
                [(_, Some(affine)), (Some(product), _)] if affine.suits_inputs(&product.0) => {
                    (Affine::scale_inputs, first, affine, product)
                }
                _ => return false,
            };
        models.iter_mut().for_each(|blocks| fold(&affine, &geometry, blocks[block].to_mut()));
        graph.replace(scale, graph[scale].inputs[0]);
        true
    })
}

/// Makes one scale of two in a row.
fn merge_scales(graph: Graph) -> Graph {
    graph.rewrite_links(|graph, first, second| {
        let [Some(inner), Some(outer)] = [first, second].map(|it| Affine::of(graph, it)) else {
            return false;
        };
        let period = inner.scale.len().max(outer.scale.len());
        if ![&inner, &outer].iter().all(|it| period.is_multiple_of(it.scale.len())) {
            return false;
        }
        let at = |list: &[f32], place: usize| list[place % list.len()];
        let scale = (0..period).map(|i| at(&inner.scale, i) * at(&outer.scale, i)).collect();
        let shift = (0..period)
            .map(|i| at(&inner.shift, i).mul_add(at(&outer.scale, i), at(&outer.shift, i)))
            .collect();
        let [scale, shift] = [scale, shift].map(|it| graph.push("", Op::Constant(it), &[]));
        graph[second].inputs = vec![graph[first].inputs[0], scale, shift];
        true
    })
}

type Fold = fn(&Affine, &Convolution, &mut [f32]);

/// A product's geometry and block, if it has a bias to take a shift.
fn product(graph: &Graph, value: Value) -> Option<(Convolution, usize)> {
    graph.product_with_own_block(value).filter(|(geometry, _)| geometry.bias)
}

/// x · scale + shift, with constants of one length that repeat along x.
struct Affine {
    scale: Arc<[f32]>,
    shift: Arc<[f32]>,
}

impl Affine {
    fn of(graph: &Graph, value: Value) -> Option<Self> {
        let inputs: Vec<_> = graph[value].inputs.iter().map(|&input| &graph[input].op).collect();
        let [_, Op::Constant(scale), Op::Constant(shift)] = inputs[..] else { return None };
        let suits = graph[value].op.is_map(&Expr::affine()) && scale.len() == shift.len();
        suits.then(|| Self { scale: scale.clone(), shift: shift.clone() })
    }

    fn suits_outputs(&self, geometry: &Convolution) -> bool {
        self.scale.len() == geometry.out_channels
    }

    fn suits_inputs(&self, geometry: &Convolution) -> bool {
        // A shift doesn't reach the zeros of a convolution's padding.
        let reaches_all =
            geometry.window.padding == [0; 4] || self.shift.iter().all(|&it| it == 0.0);
        geometry.input.channels.is_multiple_of(self.scale.len()) && reaches_all
    }

    fn scale_outputs(&self, geometry: &Convolution, block: &mut [f32]) {
        let (weights, biases) = block.split_at_mut(geometry.weight_rows() * geometry.out_channels);
        for row in weights.chunks_mut(geometry.out_channels) {
            row.iter_mut().zip(&*self.scale).for_each(|(weight, scale)| *weight *= scale);
        }
        for (output, bias) in biases.iter_mut().enumerate() {
            *bias = bias.mul_add(self.scale[output], self.shift[output]);
        }
    }

    fn scale_inputs(&self, geometry: &Convolution, block: &mut [f32]) {
        let (weights, biases) = block.split_at_mut(geometry.weight_rows() * geometry.out_channels);
        let mut totals: Vec<_> = biases.iter().copied().map(f64::from).collect();
        for (row, weights) in weights.chunks_mut(geometry.out_channels).enumerate() {
            for (output, (weight, total)) in weights.iter_mut().zip(&mut totals).enumerate() {
                let group = output / geometry.group_outputs();
                let input = (group * geometry.group_inputs() + row % geometry.group_inputs())
                    % self.scale.len();
                *total += f64::from(*weight) * f64::from(self.shift[input]);
                *weight *= self.scale[input];
            }
        }
        biases.iter_mut().zip(totals).for_each(|(bias, total)| *bias = total as f32);
    }
}
