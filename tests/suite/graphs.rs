//! Graphs with branches and joins against the reference, with each rewrite on and off.

use gibbon::Shape;
use gibbon::gpu::{Gpu, StandIn};
use gibbon::graph::{Number, Op, Phase, Port, Rewrite, Role, Wanted};
use gibbon::kernel::{Clock, Clocks, Kernels};
use gibbon::model::{Architecture, Description, Model};
use gibbon::network::{Gradients, Mode, Network, Pass};
use gibbon::reference::{Net, relative_error, widen};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Outcome, assert_refused, kernels};

const IMAGES: usize = 3;
const CLASSES: usize = 3;
const ACTIVATIONS: &[&str] =
    &["relu", "relu", "leaky-relu", "sigmoid", "tanh", "mish", "silu", "gelu"];

/// Writes a random description, a layer at a time.
struct Writer {
    random: ChaCha8Rng,
    layers: Vec<String>,
    /// The layer that the next one reads.
    last: String,
    channels: usize,
}

impl Writer {
    fn push(&mut self, keys: &str) {
        let name = format!("layer{}", self.layers.len());
        self.layers.push(format!("{{ name = '{name}', from = '{}', {keys} }}", self.last));
        self.last = name;
    }

    fn list(&mut self, low: f32) -> Vec<f32> {
        (0..self.channels).map(|_| self.random.random_range(low..1.5)).collect()
    }

    /// Layers that keep the shape, which may themselves branch and join.
    fn branch(&mut self, most: usize, depth: usize) {
        for _ in 0..self.random.random_range(0..=most) {
            let channels = self.channels;
            let keys = match self.random.random_range(0..12) {
                0 if depth > 0 => return self.join(depth - 1),
                0 | 1 => {
                    format!("type = 'conv', channels = {channels}, kernel = 3, padding = 'same'")
                }
                2 => {
                    self.push("type = 'pad', padding = [1, 0, 0, 1]");
                    format!("type = 'conv', channels = {channels}, kernel = 2, groups = {channels}")
                }
                3 => format!(
                    "type = 'scale', scale = {:?}, shift = {:?}",
                    self.list(0.5),
                    self.list(-1.5)
                ),
                4 => "type = 'dropout', rate = 0.25".into(),
                5 => {
                    let pool = ["max", "average"].choose(&mut self.random).unwrap();
                    format!("type = '{pool}-pool', kernel = 2, stride = 1, padding = 'same'")
                }
                6 => {
                    self.push(&format!(
                        "type = 'conv', channels = {channels}, kernel = 1, bias = false"
                    ));
                    "type = 'batch-norm'".into()
                }
                7 => "type = 'batch-norm', epsilon = 0.01".into(),
                8 => format!("type = 'group-norm', groups = {}", 2 - channels % 2),
                _ => format!("type = '{}'", ACTIVATIONS.choose(&mut self.random).unwrap()),
            };
            self.push(&keys);
        }
    }

    /// Two branches from the last layer, and their sum.
    fn join(&mut self, depth: usize) {
        let fork = self.last.clone();
        self.branch(3, depth);
        let first = std::mem::replace(&mut self.last, fork);
        self.branch(2, depth);
        self.push(&format!("type = 'add', with = '{first}'"));
    }

    fn stage(&mut self) {
        self.channels = self.random.random_range(2..=8);
        let [kernel, stride] = [4, 3].map(|bound| self.random.random_range(1..bound));
        let channels = self.channels;
        self.push(&format!("type = 'conv', channels = {channels}, kernel = {kernel}, stride = {stride}, padding = 'same'"));
        for keys in ["type = 'relu'", "type = 'max-pool', kernel = 2, padding = 'same'"] {
            if self.random.random_bool(0.6) {
                self.push(keys);
            }
        }
    }
}

fn random_model(seed: u64) -> Outcome<Model> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let shape = Shape::new(random.random_range(1..=4), 8, *[7, 8, 12].choose(&mut random).unwrap());
    let mut writer =
        Writer { random, layers: Vec::new(), last: "image".into(), channels: shape.channels };
    writer.branch(1, 1);
    writer.stage();
    writer.join(1);
    writer.stage();
    writer.branch(2, 1);
    writer.push("type = 'dense'");
    model_of(&writer.layers.join(", "), shape)
}

/// With biases that aren't zero, so that a misplaced one shows.
fn model_of(layers: &str, shape: Shape) -> Outcome<Model> {
    let architecture =
        Architecture::new(&Description::parse(&format!("layers = [{layers}]"))?, shape, CLASSES)?;
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let mut blocks = Model::initial(&architecture, 1).parameters().to_vec();
    blocks
        .iter_mut()
        .flatten()
        .filter(|it| **it == 0.0)
        .for_each(|bias| *bias = random.random_range(-0.5..0.5));
    Ok(Model::new(architecture, blocks)?)
}

/// Compares the logits and every gradient. Folding changes what the parameters are, so a network with
/// folded scales is checked as an attack runs it, and any other as training does too.
fn assert_matches_the_reference(kernels: &Kernels, model: &Model, rewrites: &[Rewrite]) -> Outcome {
    let gpu = kernels.gpu();
    let network = Network::with_rewrites(
        &kernels.without_self_check(),
        std::slice::from_ref(model),
        rewrites,
    )?;
    let size = model.architecture().input().size();
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let [images, slopes] = [size, CLASSES]
        .map(|each| Vec::from_iter((0..IMAGES * each).map(|_| random.random::<f32>())));
    let clocks = Clocks::new(gpu, &[Clock::default()])?;
    let net = Net::new(model);

    let may_train = !rewrites.contains(&Rewrite::FoldScales);
    for trains in [false, true].into_iter().filter(|&trains| may_train || !trains) {
        let pass = Pass::new(&network, IMAGES, Wanted { images: true, parameters: trains })?;
        let mode = if trains { Mode::Training(&clocks) } else { Mode::Search };
        let buffers = if trains { network.zeros_like_parameters()? } else { Vec::new() };
        pass.load(&images, &[])?;
        gpu.write(&pass.logit_gradient, 0, &slopes)?;
        let backward = pass.backward(
            pass.batch(),
            mode,
            Gradients { images: true, parameters: trains.then_some(&buffers) },
        )?;
        pass.forward(pass.batch(), mode)?.then(backward).run()?;

        let mut found = vec![
            (Port::Logits, gpu.read(pass.scores().logits)?),
            (Port::ImageGradient, gpu.read(&pass.image_gradient)?),
        ];
        found.extend(
            (0..).map(Port::BlockGradient).zip(network.read_parameters(&buffers)?.swap_remove(0)),
        );
        let images = widen(&images);
        let mut evaluation = net.evaluate(&images, trains.then_some((Clock::default(), 0)));
        evaluation.give(Port::LogitGradient, widen(&slopes));
        let blocks = model.architecture().graph().blocks();
        found.retain(
            |(port, _)| !matches!(*port, Port::BlockGradient(it) if blocks[it].is_statistics()),
        );
        let mut pairs: Vec<_> = found
            .iter()
            .map(|(port, it)| (*port, widen(it), evaluation.output(*port).to_vec()))
            .collect();
        // A norm makes the gradient of a scale or shift before it all but zero, so there the
        // parameters' gradients count as one.
        if blocks.iter().any(|block| block.parameters[0].role == Role::Scale) && trains {
            for (_, values, expected) in pairs.split_off(3) {
                pairs[2].1.extend(values);
                pairs[2].2.extend(expected);
            }
        }
        for (port, values, expected) in pairs {
            let error = relative_error(&values, &expected);
            assert!(
                error <= 2e-5,
                "{port:?} is off by {error:e} with {rewrites:?} on {:?}",
                model.architecture().description()
            );
        }
    }
    Ok(())
}

/// All of the rewrites but these.
fn without(left_out: &[Rewrite]) -> Vec<Rewrite> {
    Rewrite::ALL.into_iter().filter(|it| !left_out.contains(it)).collect()
}

/// `GIBBON_GRAPHS` makes a longer run.
#[test]
fn random_graphs_match_the_reference_with_each_rewrite_on_and_off() -> Outcome {
    for seed in 0..std::env::var("GIBBON_GRAPHS").map_or(Ok(4), |count| count.parse())? {
        let model = random_model(seed)?;
        let one_off = Rewrite::ALL.map(|rewrite| without(&[Rewrite::FoldScales, rewrite]));
        for rewrites in [Vec::new(), without(&[])].iter().chain(&one_off) {
            assert_matches_the_reference(&kernels(), &model, rewrites)?;
        }
    }
    Ok(())
}

#[test]
fn a_random_graph_matches_the_reference_under_every_schedule() -> Outcome {
    for kernels in Kernels::every_schedule(kernels().gpu())
        .iter()
        .filter(|it| it.precision() == Default::default())
    {
        assert_matches_the_reference(
            kernels,
            &random_model(100)?,
            &without(&[Rewrite::FoldScales]),
        )?;
    }
    Ok(())
}

/// Each kernel of an attack's forward pass, as the layers that it computes and the shape that it gives.
fn outline(model: &Model, rewrites: &[Rewrite]) -> Outcome<String> {
    let kernels = Kernels::new(&Gpu::stand_in(StandIn::Gpu));
    let graph = Network::with_rewrites(&kernels, std::slice::from_ref(model), rewrites)?
        .graph(Wanted::IMAGES);
    let mut words = Vec::new();
    for (_, node) in graph.nodes().filter(|(_, node)| node.phase == Phase::Forward) {
        let joint = if node.fused_into.is_some() { "+" } else { "" };
        match (&node.op, node.result.number) {
            (Op::Input(..) | Op::Constant(_) | Op::Argmax(_), _) => {}
            (_, Number::Bits(_)) => words.push(format!("{joint}mask")),
            (_, Number::F32) => {
                words.push(format!("{joint}{}({})", node.layer, node.result.shape()))
            }
        }
    }
    Ok(words.join(" "))
}

#[test]
fn each_rewrite_does_its_work_and_changes_no_result() -> Outcome {
    let conv = "{ type = 'conv', channels = 3, kernel = 3 }";
    let padded = "{ type = 'conv', channels = 2, kernel = 3, padding = 1 }";
    let scale = "{ type = 'scale', scale = [2, -1], shift = [0.5, 1] }";
    let [relu, pool] = ["{ type = 'relu' }", "{ type = 'max-pool', kernel = 2 }"];
    let small = Shape::new(2, 6, 6);
    let table: [(_, _, &[&str], _); 10] = [
        (
            Rewrite::FoldPadding,
            small,
            &["{ type = 'pad', padding = [1, 0, 2, 0] }", conv],
            "conv1(3×7×4)",
        ),
        // Only zeros are a convolution's own padding.
        (
            Rewrite::FoldPadding,
            small,
            &["{ type = 'pad', padding = 1, value = 1 }", conv],
            "pad1(2×8×8) conv1(3×6×6)",
        ),
        (
            Rewrite::FoldScales,
            small,
            &[
                scale,
                scale,
                "{ type = 'conv', channels = 2, kernel = 2, groups = 2 }",
                scale,
                relu,
                scale,
            ],
            "conv1(2×5×5) relu1(2×5×5)",
        ),
        // A shift must not reach the padding, and a sum needs the value before its scale.
        (
            Rewrite::FoldScales,
            small,
            &[scale, padded, scale, "{ type = 'add', with = 'conv1' }"],
            "scale1(2×6×6) conv1(2×6×6) scale2(2×6×6) add1(2×6×6)",
        ),
        (
            Rewrite::PoolBeforeRelu,
            small,
            &[conv, relu, pool],
            "conv1(3×4×4) pool1(3×2×2) relu1(3×2×2)",
        ),
        (
            Rewrite::SplitLargePools,
            Shape::new(1, 200, 170),
            &["{ type = 'max-pool' }"],
            "pool1(1×200×1) pool1(1×1×1)",
        ),
        (
            Rewrite::SplitLargePools,
            Shape::new(1, 200, 170),
            &["{ type = 'average-pool' }"],
            "pool1(1×200×1) pool1(1×1×1)",
        ),
        (Rewrite::Widen, small, &[conv, relu, pool], "conv1(4×4×4) relu1(4×4×4) pool1(4×2×2)"),
        (
            Rewrite::KeepBits,
            small,
            &[conv, "{ type = 'leaky-relu' }", "{ type = 'tanh' }"],
            "conv1(3×4×4) relu1(3×4×4) tanh1(3×4×4) mask",
        ),
        (
            Rewrite::Fuse,
            small,
            &[padded, "{ type = 'add', with = 'image' }", relu, conv, pool, "{ type = 'sigmoid' }"],
            "conv1(2×6×6) +add1(2×6×6) +relu1(2×6×6) conv2(3×4×4) +pool1(3×2×2) +sigmoid1(3×2×2)",
        ),
    ];
    for (rewrite, shape, layers, expected) in table {
        let model = model_of(&format!("{}, {{ type = 'dense' }}", layers.join(", ")), shape)?;
        assert_eq!(outline(&model, &[rewrite])?.replace(" fc1(3×1×1)", ""), expected);
        assert_matches_the_reference(&kernels(), &model, &[rewrite])?;
    }
    Ok(())
}

#[test]
fn mish_fuses_into_a_convolution_both_ways_and_survives_onnx() -> Outcome {
    let conv = "{ type = 'conv', channels = 4, kernel = 3 }";
    let model = model_of(
        &format!("{conv}, {{ type = 'mish' }}, {conv}, {{ type = 'dense' }}"),
        Shape::new(2, 6, 6),
    )?;
    assert_matches_the_reference(&kernels(), &model, &Rewrite::ALL)?;

    let pass = Pass::new(&Network::new(&kernels(), &model)?, 1, Wanted::IMAGES)?;
    let backward =
        pass.backward(pass.batch(), Mode::Search, Gradients { images: true, parameters: None })?;
    let plan = pass.forward(pass.batch(), Mode::Search)?.then(backward);
    let with_mish: Vec<_> = plan.labels().filter(|label| label.contains("mish")).collect();
    assert!(
        matches!(with_mish[..], [there, back] if there.starts_with("conv1: ") && back.starts_with("conv2: ")),
        "{plan}"
    );

    let folder = tempfile::tempdir()?;
    model.export(folder.path().join("mish.onnx"))?;
    let [own, imported] = [&model, &Model::load(folder.path().join("mish.onnx"))?]
        .map(|it| Net::new(it).logits(&[0.5; 72]));
    assert_eq!(own, imported);
    Ok(())
}

#[test]
fn a_long_chain_of_maps_is_cut_where_a_kernel_has_no_more_buffers() -> Outcome {
    let scales = "{ type = 'scale', scale = [1.5], shift = [-0.5] }, { type = 'tanh' }, ".repeat(6);
    let layers =
        format!("{{ type = 'conv', channels = 4, kernel = 1 }}, {scales} {{ type = 'dense' }}");
    let least = crate::support::kernels_within(gibbon::wgpu::Limits::defaults())?;
    assert_matches_the_reference(
        &least,
        &model_of(&layers, Shape::new(2, 4, 4))?,
        &without(&[Rewrite::FoldScales]),
    )
}

#[test]
fn wide_layers_take_winograd_on_a_software_adapter_but_not_before_a_max_pool() -> Outcome {
    let conv = "{ type = 'conv', channels = 48, kernel = 3, padding = 1 }, { type = 'relu' }";
    let pool = "{ type = 'max-pool', kernel = 3, stride = 1 }";
    let layers = format!("{conv}, {pool}, {conv}, {{ type = 'dense' }}");
    let model = model_of(&layers, Shape::new(48, 11, 12))?;
    assert_matches_the_reference(&kernels(), &model, &Rewrite::ALL)?;
    assert_matches_the_reference(&kernels(), &model, &without(&[Rewrite::FoldScales]))?;

    let products = |kind| -> Outcome<Vec<String>> {
        let network = Network::new(&Kernels::new(&Gpu::stand_in(kind)), &model)?;
        let pass = Pass::new(&network, IMAGES, Wanted::IMAGES)?;
        let gradients = Gradients { images: true, parameters: None };
        let backward = pass.backward(pass.batch(), Mode::Search, gradients)?;
        let plan = pass.forward(pass.batch(), Mode::Search)?.then(backward);
        // An attack's filters never change, so no run transforms them.
        assert!(!plan.labels().any(|label| label.contains("filter")), "{plan}");
        let is_product = |label: &&str| label.contains("Winograd") && !label.contains("planes");
        Ok(plan.labels().filter(is_product).map(String::from).collect())
    };
    let expected = [
        "conv2: Winograd forward",
        "conv2: Winograd input gradient",
        "conv1: Winograd input gradient",
    ];
    assert_eq!(products(StandIn::Software)?, expected);
    assert!(products(StandIn::Gpu)?.is_empty());
    Ok(())
}

#[test]
fn a_pass_refuses_what_it_was_not_made_for() -> Outcome {
    let model = model_of(
        "{ type = 'dense', units = 4 }, { type = 'relu' }, { type = 'dense' }",
        Shape::flat(2),
    )?;
    let network = Network::new(&kernels(), &model)?;
    let backward = |wanted| {
        let pass = Pass::new(&network, 1, wanted)?;
        pass.backward(pass.batch(), Mode::Search, Gradients { images: true, parameters: None })?
            .run()
    };
    assert_refused(backward(Wanted::NONE), "made without those gradients");
    assert_refused(backward(Wanted::IMAGES), "nothing before it in the plan computes");
    assert_refused(network.download(), "Network::trainable");
    Ok(())
}
