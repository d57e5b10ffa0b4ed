//! Cheaper ways to the same pools.

use crate::graph::{Expr, Graph, Op};

/// One invocation loops over a window's taps, which for more than this many takes too long.
const MOST_TAPS: usize = 1 << 15;

/// See [`Rewrite::PoolBeforeRelu`](super::Rewrite::PoolBeforeRelu). The gradient stays the same too:
/// a window's argmax can change only where its maximum isn't positive, and so gets no gradient.
pub fn pool_before_relu(graph: Graph) -> Graph {
    graph.rewrite_links(|graph, first, second| {
        let swaps =
            graph[first].op.is_map(&Expr::relu()) && matches!(graph[second].op, Op::MaxPool(_));
        if swaps {
            graph.nodes.swap(first.0, second.0);
            graph[first].inputs = std::mem::replace(&mut graph[second].inputs, vec![first]);
            graph[second].result = graph[first].result.clone();
        }
        swaps
    })
}

/// See [`Rewrite::SplitLargePools`](super::Rewrite::SplitLargePools).
pub fn split_large_pools(mut graph: Graph) -> Graph {
    let large = graph.nodes().filter_map(|(value, node)| match node.op {
        Op::MaxPool(it) if it.window.taps() > MOST_TAPS => {
            Some((value, it.by_axis().map(Op::MaxPool)))
        }
        Op::AveragePool(it) if it.pooling.window.taps() > MOST_TAPS => {
            Some((value, it.by_axis().map(Op::AveragePool)))
        }
        _ => None,
    });
    for (value, [along_rows, down_columns]) in large.collect::<Vec<_>>() {
        let whole = graph[value].clone();
        graph[value].inputs = vec![graph.push(&whole.layer, along_rows, &whole.inputs)];
        graph[value].op = down_columns;
    }
    graph.pruned()
}
