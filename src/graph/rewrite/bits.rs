//! Keeping bits for the backward pass, where it doesn't need values.

use crate::graph::{Expr, Function, Graph, Node, Number, Op, Phase, Value};

/// See [`Rewrite::KeepBits`](super::Rewrite::KeepBits).
///
/// In training, the next layer's weight gradient keeps a ReLU's output anyway. The backward pass then
/// tests that, and needs no mask.
pub fn keep_bits(graph: Graph) -> Graph {
    let mut graph = test_after_dropout(graph);
    let readers = graph.readers();
    let is_backward = |reader: &&Value| graph[**reader].phase == Phase::Backward;
    let is_kept = |value: Value| {
        let mut backward = readers[value.0].iter().filter(is_backward);
        let is_outside = graph.port_of(value).is_some() || !graph[value].is_computed();
        is_outside || backward.any(|&reader| needs_value(&graph[reader], value))
    };

    let mut changes = Vec::new();
    for (value, _) in
        graph.nodes().filter(|&(value, node)| node.phase == Phase::Forward && !is_kept(value))
    {
        let testers: Vec<_> = readers[value.0].iter().filter(is_backward).copied().collect();
        let kept_relu =
            readers[value.0].iter().find(|&&it| graph[it].op.is_map(&Expr::relu()) && is_kept(it));
        changes.extend((!testers.is_empty()).then_some((value, testers, kept_relu)));
    }

    for (value, testers, kept_relu) in changes {
        let sign = kept_relu.copied().unwrap_or_else(|| {
            let mask =
                graph.push(&graph[testers[0]].layer.clone(), Op::Map(Expr::mask()), &[value]);
            graph[mask].result.number = Number::Bits(1);
            mask
        });
        for tester in testers {
            graph[tester]
                .inputs
                .iter_mut()
                .filter(|input| **input == value)
                .for_each(|input| *input = sign);
        }
    }
    graph.pruned()
}

/// Where dropout follows a ReLU, its output is above zero only where both let the gradient pass. The
/// backward pass can then test that, and needs no random numbers.
fn test_after_dropout(graph: Graph) -> Graph {
    graph.rewrite_links(|graph, dropped, masked| {
        let Op::Map(Expr::Apply(Function::Dropout { rate, .. }, _)) = graph[dropped].op else {
            return false;
        };
        let is_forward_twin = |node: &Node| {
            let relu = &graph[node.inputs[0]];
            node.phase == Phase::Forward
                && relu.op.is_map(&Expr::relu())
                && graph[masked].op.is_map(&Expr::relu_gradient())
                && graph[masked].inputs == [relu.inputs[0], dropped]
        };
        let twin = graph.nodes().find(|(_, it)| it.op == graph[dropped].op && is_forward_twin(it));
        let Some((output, _)) = twin else { return false };
        graph[masked].inputs[0] = output;
        graph[dropped].op = Op::Map(Function::Upscale { rate }.of([Expr::X]));
        true
    })
}

/// Gives each mask and argmax at least a byte. Four neighbours then fill a word, which a kernel can
/// store without atomics.
pub fn in_whole_bytes(mut graph: Graph) -> Graph {
    for node in &mut graph.nodes {
        if let Number::Bits(bits) = &mut node.result.number {
            *bits = 8.max(*bits);
        }
    }
    graph
}

fn needs_value(reader: &Node, value: Value) -> bool {
    let Op::Map(expr) = &reader.op else { return true };
    reader
        .inputs
        .iter()
        .enumerate()
        .any(|(place, &input)| input == value && expr.needs_value(place))
}
