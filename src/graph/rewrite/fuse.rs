//! Fusing maps and 2×2 pools into the kernel that makes their input, and moves into the kernels that
//! read them. That saves a dispatch and a trip through memory for each.

use std::collections::{BTreeMap, BTreeSet};

use crate::graph::{Graph, Op, Scope, Value};

/// WebGPU is sure to allow a shader this many buffers.
const MOST_BUFFERS: usize = 8;

/// A kernel so far.
struct Kernel {
    /// The first is the node that the others are fused into.
    nodes: Vec<Value>,
    /// The elements of an image that its epilogue works on.
    size: usize,
}

/// See [`Rewrite::Fuse`](super::Rewrite::Fuse). It must be the last rewrite.
pub fn fuse(mut graph: Graph) -> Graph {
    let readers = graph.readers();
    for value in Vec::from_iter(graph.nodes().map(|it| it.0)) {
        graph[value].is_inlined = can_inline(&graph, &readers[value.0], value);
    }
    let mut kernels = BTreeMap::<Value, Kernel>::new();
    for value in Vec::from_iter(graph.nodes().filter(|(_, it)| it.is_computed()).map(|it| it.0)) {
        let host = host(&graph, &readers, value)
            .filter(|host| takes(&graph, &readers, &kernels[host], value));
        let size = graph[value].result.size();
        let kernel =
            kernels.entry(host.unwrap_or(value)).or_insert(Kernel { nodes: Vec::new(), size });
        kernel.nodes.push(value);
        if let Op::MaxPool(_) = graph[value].op {
            kernel.size = size;
        }
        graph[value].fused_into = host;
    }
    graph
}

/// Whether a node is a move that all of its readers can follow as they load.
fn can_inline(graph: &Graph, readers: &[Value], value: Value) -> bool {
    let follows = |&reader: &Value| {
        matches!(
            (&graph[value].op, &graph[reader].op),
            (Op::Broadcast(_) | Op::Pick(_) | Op::Place(_), Op::Map(_))
                | (Op::Pick(_), Op::MatMul(_))
        )
    };
    !readers.is_empty() && readers.iter().all(follows) && graph.port_of(value).is_none()
}

/// The one kernel that could compute a node: the last to run of those that make its inputs.
fn host(graph: &Graph, readers: &[Vec<Value>], value: Value) -> Option<Value> {
    let node = &graph[value];
    let host = match node.op {
        // A pool finds its argmax on the way.
        Op::Argmax(pooling) => {
            let mut siblings = readers[node.inputs[0].0].iter();
            siblings
                .find(|&&it| graph[it].op == Op::MaxPool(pooling))
                .map(|&it| graph.kernel_of(it))
        }
        _ => node
            .inputs
            .iter()
            .filter(|&&it| graph[it].is_computed())
            .map(|&it| graph.kernel_of(it))
            .max(),
    };
    // A move reads elements at other places, so their kernel must have finished.
    let moved = node.inputs.iter().filter(|&&it| graph[it].is_inlined);
    let sources = moved.map(|&it| graph.stored_as(it)).filter(|&it| graph[it].is_computed());
    let last_moved = sources.map(|it| graph.kernel_of(it)).max();
    host.filter(|&host| graph[host].phase == node.phase && Some(host) > last_moved)
}

fn takes(graph: &Graph, readers: &[Vec<Value>], kernel: &Kernel, value: Value) -> bool {
    let node = &graph[value];
    let source = node.inputs[0];
    let suits = match node.op {
        Op::Map(_) => node.result.size() == kernel.size,
        // A product can put a window's four pixels in one block, and then never stores them.
        Op::MaxPool(pooling) => {
            let is_this_pool = |&it: &Value| it == value || graph[it].op == Op::Argmax(pooling);
            let is_alone =
                readers[source.0].iter().all(is_this_pool) && graph.port_of(source).is_none();
            let follows_product =
                matches!(graph[source].op, Op::Convolve(it) if it.output() == pooling.input);
            pooling.halves_exactly() && follows_product && is_alone
        }
        Op::Argmax(_) => return true,
        // These windows don't overlap, so each gradient can be stored straight to its place.
        Op::Unpool(pooling) => {
            pooling.halves_exactly() && graph[source].result.size() == kernel.size
        }
        _ => false,
    };
    let first = &graph[kernel.nodes[0]];
    let own_buffers = if let Op::Channelwise(..) = first.op { first.inputs.len() } else { 2 };
    let nodes = [&kernel.nodes[..], &[value]].concat();
    // A kernel that sums over the images has no epilogue.
    suits
        && first.result.scope == Scope::Image
        && own_buffers + epilogue_buffers(graph, readers, &nodes) <= MOST_BUFFERS
}

/// What the epilogue of a kernel with these nodes loads and stores, and the clocks if it has dropout.
fn epilogue_buffers(graph: &Graph, readers: &[Vec<Value>], nodes: &[Value]) -> usize {
    let is_outside = |value: &&Value| !nodes.contains(value);
    let in_epilogue = if graph[nodes[0]].op.is_elementwise() { nodes } else { &nodes[1..] };
    let loaded: BTreeSet<_> =
        in_epilogue.iter().flat_map(|&it| &graph[it].inputs).filter(is_outside).collect();
    let is_stored = |&&value: &&Value| {
        graph.port_of(value).is_some() || readers[value.0].iter().any(|it| is_outside(&it))
    };
    let has_dropout = nodes.iter().any(|&it| graph[it].op.is_dropout());
    loaded.len() + nodes.iter().filter(is_stored).count() + usize::from(has_dropout)
}
