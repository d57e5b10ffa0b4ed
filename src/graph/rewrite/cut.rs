//! Leaving parts of a network out.

use crate::graph::{Expr, Graph, Op, Port, Value};

/// The network outside training.
pub fn without_dropout(mut graph: Graph) -> Graph {
    let dropouts: Vec<_> =
        graph.nodes().filter(|(_, node)| node.op.is_dropout()).map(|it| it.0).collect();
    dropouts.into_iter().for_each(|value| graph.replace(value, graph[value].inputs[0]));
    graph.pruned()
}

/// Ends before the last layers that put every logit through one rising function, such as a sigmoid.
/// The answers stay the same, but the gradients don't vanish where the network is sure.
pub fn without_tail(mut graph: Graph) -> Graph {
    let mut logits = graph.outputs[&Port::Logits];
    while keeps_order(&graph, logits) {
        logits = graph[logits].inputs[0];
    }
    graph.set_output(Port::Logits, logits);
    graph.pruned()
}

fn keeps_order(graph: &Graph, value: Value) -> bool {
    let node = &graph[value];
    let uniform = |place: usize| match &graph[node.inputs[place]].op {
        Op::Constant(values) => Some(values[0]).filter(|first| values.iter().all(|it| it == first)),
        _ => None,
    };
    match &node.op {
        op if op.is_map(&Expr::affine()) => uniform(1) > Some(0.0) && uniform(2).is_some(),
        Op::Map(expr) => expr.rises(),
        _ => false,
    }
}

/// Gives what the last product reads, in place of the logits.
pub fn up_to_features(mut graph: Graph) -> Graph {
    let last = graph.nodes().rfind(|(_, node)| matches!(node.op, Op::Convolve(_)));
    let read = last.map_or(graph.outputs[&Port::Logits], |(_, node)| node.inputs[0]);
    // A copy, since that may be the image itself.
    let features = graph.push("features", Op::Map(Expr::X), &[read]);
    graph.set_output(Port::Logits, features);
    graph.pruned()
}
