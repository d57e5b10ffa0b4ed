//! Making a model of a graph that has been run.

use std::collections::HashSet;

use super::builder::Builder;
use super::import::Importer;
use super::input::Reading;
use super::source::{Kept, Source};
use super::tensor::Tensor;
use super::{File, proto, quoted};
use crate::container::Parsed;
use crate::graph::{Expr, Graph, Op, Port, Strided};
use crate::model::import::{Buffer, Import};
use crate::model::tail::{SECOND_ONLY, Step};
use crate::model::{Architecture, Model, Normalization};

/// A model with more values than this in its buffers goes without them.
const MOST_BUFFER_VALUES: usize = 1 << 21;

/// The model whose scores are `output`.
pub fn read(file: &File, reading: &Reading, output: &str) -> Parsed<Model> {
    let mut importer = Importer::run(file, reading, output)?;
    let scores = importer.tensor(output)?;
    require!(!scores.is_constant(), "the output {} doesn't depend on the image", quoted(output));
    let batch = file.input.batch;
    let mut classes = scores.size() / batch;
    require!(
        classes == 1 || scores.dims[usize::from(batch > 1)..].contains(&classes),
        "the output {} is {:?}, but a classifier gives one row of scores for each image",
        quoted(output),
        scores.dims
    );
    // Before the search for the logits adds nodes of its own.
    let own = normalization(&importer.builder, reading.shape.channels);
    let normalization = own.or(file.input.bytes.then(|| Normalization::uniform(0.0, 1.0 / 255.0)));

    let (logits, mut tail) = importer.logits(output)?;
    let builder = &mut importer.builder;
    let mut logits = logits.reshaped(&[batch, classes])?;
    builder.layer = "logits".into();
    if classes == 1 {
        require!(!tail.has_softmax(), "a softmax over one score is always 1");
        // The softmax of (0, z) is (1 − sigmoid(z), sigmoid(z)), so one score makes two classes.
        let zeros = builder.expanded(&Tensor::scalar(0.0), &logits.dims)?;
        logits = builder.concatenate(&[&zeros, &logits], 1)?;
        classes = 2;
        tail.0.insert(0, Step::new(SECOND_ONLY, &[]));
    }
    let data = builder.arranged(&logits, &Strided::whole(logits.size()))?;
    let value = builder.value(&data)?;
    let stored: Vec<_> = importer.read_so_far().collect();
    let Builder { graph, mut parameters, .. } = importer.builder;
    let (fragment, kept) = graph.into_fragment(value);
    let architecture = Architecture::imported(fragment, reading.shape, classes)?;
    check_gradient(architecture.graph())?;
    let blocks =
        kept.into_iter().map(|block| std::mem::take(&mut parameters.values[block])).collect();

    let all = architecture.graph().blocks().iter().flat_map(|block| &block.parameters);
    let names: HashSet<_> = all.map(|parameter| &parameter.name).collect();
    let mut elements = parameters.elements;
    elements.retain(|name, _| names.contains(name));
    let are_in_file = elements.len() == names.len();
    // A made-up name shows that the exporter has optimised the graph, and so may have folded some.
    let are_original =
        stored.iter().map(|it| &it.name).chain(names.iter().copied()).all(|it| is_from_pytorch(it));
    let buffers = (are_in_file && are_original)
        .then(|| buffers(file, stored.into_iter().filter(|it| !names.contains(&it.name))));
    let source = are_in_file.then(|| Source::new(file, elements, reading, output).ok()).flatten();
    let source = Kept(source.map(Into::into));
    let import = Some(Import { tail, normalization, budget: None, buffers });
    Ok(Model { import, source, ..Model::new(architecture, blocks)? })
}

/// Whether a name could be a key of a `state_dict`, and is none that PyTorch's exporters make up.
fn is_from_pytorch(name: &str) -> bool {
    let is_path = name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
    is_path && !name.starts_with("val_") && !name.ends_with("weight_bias") && name != "__metadata__"
}

/// Those of these constants that a `state_dict` would hold beside the parameters.
fn buffers<'a>(file: &File, constants: impl Iterator<Item = &'a proto::Tensor>) -> Vec<Buffer> {
    let mut room = MOST_BUFFER_VALUES;
    let buffer = |stored: &proto::Tensor| {
        let tensor = file.read(stored).ok()?;
        room = room.checked_sub(tensor.size())?;
        let values = Some(tensor.values().ok()?.to_vec())
            .filter(|all| all.iter().all(|it| it.is_finite()))?;
        Some(Buffer {
            name: stored.name.clone(),
            is_whole: tensor.is_whole(),
            dims: tensor.dims,
            values,
        })
    };
    constants.filter(|it| !it.name.starts_with("lifted_tensor_")).filter_map(buffer).collect()
}

/// Refuses a graph that no attack could follow back to the image.
fn check_gradient(graph: &Graph) -> Parsed<()> {
    let mut reaches_image = vec![false; graph.nodes().len()];
    let mut blocker = "";
    for (value, node) in graph.nodes() {
        let passes = |place| match &node.op {
            Op::Map(expr) => expr.gradient(place, Expr::X).is_some(),
            _ => true,
        };
        let mut varying =
            (0..node.inputs.len()).filter(|&it| reaches_image[node.inputs[it].index()]);
        if varying.clone().next().is_some() && !varying.clone().any(passes) {
            blocker = &node.layer;
        }
        reaches_image[value.index()] =
            varying.any(passes) || matches!(node.op, Op::Input(Port::Images, _));
    }
    let has_gradient = reaches_image[graph.outputs()[&Port::Logits].index()];
    require!(has_gradient, "the scores have no gradient, since the node '{blocker}' only compares");
    Ok(())
}

/// What the graph does to pixels, if it opens by normalising values in [0, 1]. A graph that opens by
/// dividing by 255 expects other values, and so doesn't count.
fn normalization(builder: &Builder, channels: usize) -> Option<Normalization> {
    let [zeros, ones] = opening_line(&builder.graph, channels)?;
    let deviations: Vec<_> =
        ones.iter().zip(&zeros).map(|(one, zero)| (one - zero).recip()).collect();
    let means =
        zeros.iter().zip(&deviations).map(|(zero, deviation)| 0.0 - zero * deviation).collect();
    // The graph's constants were rounded on the way, so this gives them back as they were typed.
    let [mean, std] = [means, deviations].map(|list: Vec<f64>| {
        let mut list: Vec<_> = list.iter().map(|it| ((it * 1e6).round() / 1e6) as f32).collect();
        list.truncate(if list.iter().all(|&it| it == list[0]) { 1 } else { channels });
        list
    });
    let for_unit_range =
        mean.iter().all(|it| it.abs() <= 1.0) && std.iter().all(|&it| it > 0.0 && it <= 1.0);
    Some(Normalization { mean, std })
        .filter(|it| for_unit_range && !it.is_like(&Normalization::uniform(0.0, 1.0)))
}

/// What the linear maps that open a graph make of a black pixel and a white one.
fn opening_line(graph: &Graph, channels: usize) -> Option<[Vec<f64>; 2]> {
    let mut pixels = [0.0, 1.0].map(|value| vec![value; channels]);
    let mut last = graph.nodes().next()?.0;
    for (value, node) in graph.nodes().filter(|(_, node)| node.is_computed()) {
        let constant = |&input| match &graph[input].op {
            op @ Op::Constant(values) if channels.is_multiple_of(values.len()) => {
                Some(op.compute(&[], 0, None))
            }
            _ => None,
        };
        let is_linear =
            matches!(&node.op, Op::Map(expr) if expr.is_linear()) && node.inputs[0] == last;
        let constants: Option<Vec<_>> = node.inputs[1..].iter().map(constant).collect();
        let Some(constants) = constants.filter(|_| is_linear) else { break };
        pixels = pixels.map(|pixel| {
            let inputs: Vec<_> =
                std::iter::once(&pixel).chain(&constants).map(Vec::as_slice).collect();
            node.op.compute(&inputs, channels, None)
        });
        last = value;
    }
    Some(pixels)
}
