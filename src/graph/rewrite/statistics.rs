//! Batch norm in training.

use crate::graph::{BatchNorm, Block, Channelwise, Graph, Op, Port};

/// Each batch norm whose running statistics aren't `frozen` takes the batch's instead, and gives them
/// at [`Port::Statistics`].
pub fn with_batch_statistics(mut graph: Graph, frozen: impl Fn(&Block) -> bool) -> Graph {
    for (value, node) in Vec::from_iter(graph.nodes().map(|(value, it)| (value, it.clone()))) {
        if let Op::Channelwise(Channelwise::BatchNorm(norm), channels) = node.op
            && let Op::Input(Port::Block(block), _) = graph[node.inputs[2]].op
            && !frozen(&graph.blocks[block])
        {
            let norm = BatchNorm { in_training: true, ..norm };
            let moments = Op::Channelwise(Channelwise::Moments(norm), channels);
            let statistics = graph.push(&node.layer, moments, &node.inputs[..1]);
            graph.set_output(Port::Statistics(block), statistics);
            graph[value].op = Op::Channelwise(Channelwise::BatchNorm(norm), channels);
            graph[value].inputs[2] = statistics;
        }
    }
    graph.pruned()
}
