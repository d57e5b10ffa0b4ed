//! Making one activation of the several maps that exporters write for it.

use crate::graph::{Expr, Graph, Op};

/// A merged expression has a copy of the first for each time that the second reads it.
const LARGEST_EXPRESSION: usize = 48;

/// See [`Rewrite::MergeMaps`](super::Rewrite::MergeMaps).
pub fn merge_maps(graph: Graph) -> Graph {
    graph.rewrite_links(|graph, first, second| {
        let (Op::Map(inner), Op::Map(outer)) = (&graph[first].op, &graph[second].op) else {
            return false;
        };
        let [source] = graph[first].inputs[..] else { return false };
        let inputs = &graph[second].inputs;
        let merged =
            outer.with_inputs(&|at| if inputs[at] == first { inner.clone() } else { Expr::X });
        // A ReLU by itself needs only a bit for its backward pass.
        let merges = inputs.iter().all(|input| [first, source].contains(input))
            && ![inner, outer].into_iter().any(|it| it.is_dropout() || *it == Expr::relu())
            && merged.size() <= LARGEST_EXPRESSION;
        if merges {
            graph[second].op = Op::Map(merged);
            graph[second].inputs = vec![source];
        }
        merges
    })
}
