//! What a model is made of and what it costs, found with no device.

use serde::Serialize;

use super::Network;
use crate::Result;
use crate::gpu::{Gpu, StandIn};
use crate::graph::{Graph, Op, Port, Value, Wanted};
use crate::kernel::Kernels;
use crate::model::Model;

/// Memory is planned for this many images and for one. The difference leaves out the weights.
const PLANNED_IMAGES: usize = 9;

/// A model's layers and totals. All figures but the parameters are for one image.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// In the order that they run. Those of a file that only reshape, or work on constants, are left out.
    pub layers: Vec<LayerSummary>,
    /// The values that have a gradient: weights, biases, norms and embeddings.
    pub parameters: usize,
    /// Floating-point operations in the products of a forward pass.
    pub flops: u64,
    /// What an image adds to the peak memory of a forward pass on a typical GPU.
    pub inference_bytes: usize,
    /// What it adds to that of a forward and a backward pass, as an attack takes them.
    pub attack_bytes: usize,
}

/// One layer of a description, or one node of an ONNX file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LayerSummary {
    /// Its name there.
    pub name: String,
    /// The graph's operations that it became.
    pub operations: Vec<&'static str>,
    /// The axes of its result as that lies in memory, where an image has its channels last.
    pub output: Vec<usize>,
    /// As in [`Summary::parameters`].
    pub parameters: usize,
    /// As in [`Summary::flops`].
    pub flops: u64,
}

impl Summary {
    /// Plans the model for a stand-in device, so it needs no GPU.
    pub fn of(model: &Model) -> Result<Self> {
        let architecture = model.architecture();
        let network = Network::new(&Kernels::new(&Gpu::stand_in(StandIn::Gpu)), model)?;
        let images = PLANNED_IMAGES.min(network.most_images());
        let for_each_image = |wanted| -> Result<usize> {
            let fewest = if images > 1 { network.peak_bytes(1, wanted)? } else { 0 };
            Ok(network.peak_bytes(images, wanted)?.saturating_sub(fewest) / (images - 1).max(1))
        };
        Ok(Self {
            layers: layers(architecture.graph()),
            parameters: architecture.parameter_count(),
            flops: architecture.graph().flops(),
            inference_bytes: for_each_image(Wanted::NONE)?,
            attack_bytes: for_each_image(Wanted::IMAGES)?,
        })
    }
}

fn layers(graph: &Graph) -> Vec<LayerSummary> {
    let nodes: Vec<_> = graph.nodes().map(|(_, node)| node).filter(|it| it.is_computed()).collect();
    let layers = nodes.chunk_by(|a, b| a.layer == b.layer).map(|nodes| {
        let block = |&input: &Value| match graph[input].op {
            Op::Input(Port::Block(index), _) => Some(&graph.blocks()[index]),
            _ => None,
        };
        let blocks = nodes.iter().flat_map(|node| &node.inputs).filter_map(block);
        let mut operations: Vec<_> = nodes.iter().map(|node| node.op.name()).collect();
        operations.retain(|&name| name != "broadcast");
        operations.dedup();
        LayerSummary {
            name: nodes[0].layer.clone(),
            operations,
            output: nodes[nodes.len() - 1].result.dims.clone(),
            parameters: blocks.filter(|it| !it.is_statistics()).map(|it| it.size()).sum(),
            flops: nodes.iter().map(|node| node.op.flops()).sum(),
        }
    });
    layers.collect()
}
