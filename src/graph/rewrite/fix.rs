//! Making constants of parameters, for a network that won't be trained.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::graph::{Channelwise, Expr, Graph, Op, Parameter, Port, Role, Type, Value, finite};

/// Where a map or a product reads something that is made of parameters alone, such as a norm's scale
/// or a table of position biases, it reads a constant instead. `blocks` holds the model's values.
pub fn fix_parameters(mut graph: Graph, blocks: &[Cow<[f32]>]) -> Graph {
    let mut varies = Vec::new();
    let mut known = BTreeMap::new();
    for (value, node) in Vec::from_iter(graph.nodes().map(|(value, it)| (value, it.clone()))) {
        let reads_image = node.inputs.iter().any(|input| varies[input.0]);
        varies.push(reads_image || matches!(node.op, Op::Input(Port::Images, _)));
        if !reads_image || !matches!(node.op, Op::Map(_) | Op::MatMul(_)) {
            continue;
        }
        for (place, &input) in node.inputs.iter().enumerate() {
            if !varies[input.0] && graph[input].is_computed() {
                let values = compute(&graph, input, blocks, &mut known);
                let kept =
                    if let Op::Map(_) = node.op { period(&graph, input) } else { values.len() };
                graph[value].inputs[place] = constant(&mut graph, &values[..kept]);
            }
        }
    }
    graph.pruned()
}

/// The elements of a value that doesn't depend on the image. `known` keeps those found so far.
fn compute(
    graph: &Graph,
    wanted: Value,
    blocks: &[Cow<[f32]>],
    known: &mut BTreeMap<Value, Vec<f64>>,
) -> Vec<f64> {
    for value in graph.needed_for(wanted, |it| known.contains_key(&it)) {
        let node = &graph[value];
        let inputs: Vec<_> = node.inputs.iter().map(|input| &known[input][..]).collect();
        let values = match node.op {
            Op::Input(Port::Block(block), _) => blocks[block].iter().map(|&it| it.into()).collect(),
            ref op => op.compute(&inputs, node.result.size(), None),
        };
        known.insert(value, values);
    }
    known.remove(&wanted).unwrap_or_default()
}

/// After how many elements a value is sure to repeat.
fn period(graph: &Graph, value: Value) -> usize {
    let node = &graph[value];
    match &node.op {
        Op::Broadcast(_) => graph[node.inputs[0]].result.size(),
        Op::Pick(it) if it.runs.first().is_some_and(|run| run.stride == 0) => {
            it.size() / it.runs[0].length
        }
        _ => node.result.size(),
    }
}

fn constant(graph: &mut Graph, values: &[f64]) -> Value {
    graph.push("", Op::Constant(values.iter().copied().map(finite).collect()), &[])
}

/// Each batch norm becomes a constant scale.
pub fn fix_batch_norms(mut graph: Graph, blocks: &[Cow<[f32]>]) -> Graph {
    for (value, node) in Vec::from_iter(graph.nodes().map(|(value, it)| (value, it.clone()))) {
        let Op::Channelwise(Channelwise::BatchNorm(norm), channels) = node.op else { continue };
        let [affine, statistics] =
            [1, 2].map(|place| compute(&graph, node.inputs[place], blocks, &mut BTreeMap::new()));
        let line = |channel: usize| {
            let deviation = (statistics[channels + channel] + f64::from(norm.epsilon)).sqrt();
            let scale = affine[channel] / deviation;
            (scale, affine[channels + channel] - statistics[channel] * scale)
        };
        let (scale, shift): (Vec<_>, Vec<_>) = (0..channels).map(line).unzip();
        let [scale, shift] = [scale, shift].map(|list| constant(&mut graph, &list));
        graph[value].inputs = vec![node.inputs[0], scale, shift];
        graph[value].op = Op::Map(Expr::affine());
    }
    graph.pruned()
}

/// Each product with no bias gets one of zeros, so that it can take a scale's shift.
pub fn with_biases(mut graph: Graph, blocks: &mut [Cow<[f32]>]) -> Graph {
    for value in Vec::from_iter(graph.nodes().map(|it| it.0)) {
        let Some((mut geometry, block)) = graph.product_with_own_block(value) else { continue };
        if !std::mem::replace(&mut geometry.bias, true) {
            blocks[block].to_mut().resize(geometry.parameter_count(), 0.0);
            let bias = Parameter::new(String::new(), Role::Bias, vec![geometry.out_channels]);
            graph.blocks[block].parameters.push(bias);
            let input = graph[value].inputs[1];
            let result = Type::of_model(geometry.parameter_count());
            graph[input].op = Op::Input(Port::Block(block), result.clone());
            graph[input].result = result;
            graph[value].op = Op::Convolve(geometry);
        }
    }
    graph
}
