//! Widening odd channel counts to a multiple of four, so that kernels move 16 bytes at a time.
//!
//! The extra channels have weights of zero on both sides. Their values and gradients are then zero
//! too, so they change no result, and training leaves them as they are.

use crate::graph::{Expr, Graph, Op, Port, Type, Value};

/// A count in the model, and on the device.
#[derive(Clone, Copy)]
struct Count {
    narrow: usize,
    wide: usize,
}

impl Count {
    fn unchanged(count: usize) -> Self {
        Self { narrow: count, wide: count }
    }
}

/// Where a block's values lie among the wider ones on the device.
#[derive(Clone, Copy)]
pub struct Widening {
    /// The rows of the model's matrix, the bias's included.
    rows: usize,
    /// The rows for one tap or, in a dense layer, for one pixel.
    inputs: Count,
    /// The columns.
    outputs: Count,
}

impl Widening {
    /// For a block of this size that stays as it is.
    pub fn none(size: usize) -> Self {
        Self { rows: 1, inputs: Count::unchanged(1), outputs: Count::unchanged(size) }
    }

    /// Where a row of the model's matrix starts on the device.
    fn start(self, row: usize) -> usize {
        let Count { narrow, wide } = self.inputs;
        (row / narrow * wide + row % narrow) * self.outputs.wide
    }

    /// The values on the device. The bias is the last row there too.
    pub fn size(self) -> usize {
        self.start(self.rows - 1) + self.outputs.wide
    }

    /// The values that the block's first parameter has on the device, where the model has `narrow`.
    pub fn first_size(self, narrow: usize) -> usize {
        if self.rows > 1 { self.start(self.rows - 1) } else { narrow }
    }

    pub fn widen(self, block: &[f32]) -> Vec<f32> {
        let mut wide = vec![0.0; self.size()];
        for (row, values) in block.chunks(self.outputs.narrow).enumerate() {
            wide[self.start(row)..][..values.len()].copy_from_slice(values);
        }
        wide
    }

    pub fn narrow(self, wide: &[f32]) -> Vec<f32> {
        (0..self.rows)
            .flat_map(|row| &wide[self.start(row)..][..self.outputs.narrow])
            .copied()
            .collect()
    }
}

/// See [`Rewrite::Widen`](super::Rewrite::Widen). It also tells how each block changes.
pub fn widen(mut graph: Graph) -> (Graph, Vec<Widening>) {
    let readers = graph.readers();
    let narrow = graph.clone();
    let mut widenings: Vec<_> =
        graph.blocks.iter().map(|block| Widening::none(block.size())).collect();
    for (value, node) in narrow.nodes().filter(|(_, node)| node.is_computed()) {
        let source = node.inputs[0];
        let inputs = Count {
            narrow: narrow[source].result.shape().channels,
            wide: graph[source].result.shape().channels,
        };
        let block = *node.inputs.last().unwrap_or(&source);
        let mut op = node.op.clone();
        match (&mut op, &node.op, &narrow[block].op) {
            (
                Op::Convolve(geometry),
                Op::Convolve(own),
                &Op::Input(port @ Port::Block(index), _),
            ) if is_plain(&narrow, value) => {
                let multiple = if may_widen(&narrow, &readers, value) { 4 } else { 1 };
                let outputs = Count {
                    narrow: own.out_channels,
                    wide: own.out_channels.next_multiple_of(multiple),
                };
                if inputs.wide > inputs.narrow {
                    geometry.input.channels = own.input.channels / inputs.narrow * inputs.wide;
                }
                geometry.out_channels = outputs.wide;
                widenings[index] = Widening { rows: own.parameter_rows(), inputs, outputs };
                retype(
                    &mut graph,
                    block,
                    Op::Input(port, Type::of_model(geometry.parameter_count())),
                );
            }
            _ if inputs.narrow == inputs.wide => continue,
            (Op::MaxPool(pooling), ..) => pooling.input.channels = inputs.wide,
            _ => {}
        }
        retype(&mut graph, value, op);
    }
    (graph, widenings)
}

fn is_plain(graph: &Graph, value: Value) -> bool {
    graph.product_with_own_block(value).is_some_and(|(it, _)| it.groups == 1 && it.bias)
}

/// Whether only plain products read a value, directly or through operations that keep zeros zero.
/// Dropout isn't among those, since its random numbers go by an element's place.
fn may_widen(graph: &Graph, readers: &[Vec<Value>], value: Value) -> bool {
    let channels = graph[value].result.shape().channels;
    let takes_it = |&reader: &Value| match &graph[reader].op {
        Op::Convolve(it) => is_plain(graph, reader) && it.input.channels.is_multiple_of(channels),
        Op::MaxPool(it) => it.input.channels == channels && may_widen(graph, readers, reader),
        op => op.is_map(&Expr::relu()) && may_widen(graph, readers, reader),
    };
    graph.port_of(value).is_none() && readers[value.0].iter().all(takes_it)
}

fn retype(graph: &mut Graph, value: Value, op: Op) {
    let inputs: Vec<_> = graph[value].inputs.iter().map(|&input| &graph[input].result).collect();
    graph[value].result = op.result(&inputs);
    graph[value].op = op;
}
