//! Networks with batch norm, and the recipe that trains them.

use gibbon::Shape;
use gibbon::graph::Role;
use gibbon::kernel::Precision;
use gibbon::model::{Architecture, Augment, Description, Method, Model, Optimizer, Training};
use gibbon::network::Network;
use gibbon::reference::{Net, distance, widen};
use gibbon::train::{Run, Trainer, train};
use gibbon::wgpu;

use crate::support::{
    Outcome, assert_close, assert_refused, kernels, kernels_within, normed_problem, random_data,
};

fn everything() -> Training {
    Training {
        method: Method::Mixed,
        epsilon: 0.05,
        epochs: 2,
        batch_size: 4,
        optimizer: Optimizer::Sgd,
        learning_rate: 0.01,
        weight_decay: 0.05,
        augment: Augment { crop: true, flip: true, cutout: true },
        ema: 0.5,
        label_smoothing: 0.1,
        ..Training::default()
    }
}

#[test]
fn the_built_in_resnets_have_their_published_sizes() -> Outcome {
    let [cifar, imagenet] = [32, 224].map(|side| Shape::new(3, side, side));
    for (name, shape, classes, parameters) in [
        ("resnet20", cifar, 10, 272_474),
        ("resnet18", cifar, 10, 11_173_962),
        ("resnet18", imagenet, 1000, 11_689_512),
        ("preact-resnet18", cifar, 10, 11_172_170),
        ("wrn-28-10", cifar, 10, 36_479_194),
    ] {
        let architecture = Architecture::new(&Description::open_for(name, shape)?, shape, classes)?;
        assert_eq!(architecture.parameter_count(), parameters, "{name}");
    }
    assert_refused(Description::open("wrn-27-10"), "the depth must be 10, 16, 22, 28");
    Ok(())
}

#[test]
fn a_block_is_spelt_out_with_names_of_its_own() -> Outcome {
    let body = "[{ type = 'conv', channels = 2, kernel = 1 }, { type = 'add', with = 'input' }]";
    let block =
        |keys: &str| format!("{{ type = 'block', name = 'stage', {keys} layers = {body} }}");
    let parse = |layers: &str| Description::parse(&format!("layers = [{layers}]"));
    let layers = [block("repeat = 2,"), block(""), "{ type = 'dense', from = 'stage' }".into()];
    let architecture = Architecture::new(&parse(&layers.join(", "))?, Shape::new(2, 3, 3), 2)?;
    let found = architecture.layers().iter().map(|it| format!("{}{:?}", it.name, it.inputs));
    assert_eq!(
        found.collect::<Vec<_>>().join(" "),
        "stage.0.conv1[0] stage.0.add1[1, 0] stage.1.conv1[2] stage.1.add1[3, 2] \
         stage.2.conv1[4] stage.2.add1[5, 4] fc1[6]"
    );
    assert_refused(parse(&block("repeat = 0,")), "has no layer");
    assert_refused(parse(&block("repeat = 1000000000000,")), "layers exceed");
    assert_refused(parse(&block("times = 2,")), "unknown field `times`");
    Ok(())
}

#[test]
fn the_gradients_through_the_batchs_statistics_match_finite_differences() -> Outcome {
    const STEP: f64 = 1e-6;
    let (architecture, data) = normed_problem(3)?;
    let net = Net::new(&Model::initial(&architecture, 1));
    let rows: Vec<_> = (0..3).map(|it| (1.0, widen(&data.images(it..it + 1)), it)).collect();
    let clock = Some(Default::default());
    for (block, expected) in net.cross_entropy(&rows, clock).parameters.iter().enumerate() {
        let loss_with = |index: usize, change: f64| {
            let mut net = net.clone();
            net.parameters[block][index] += change;
            net.cross_entropy(&rows, clock).loss
        };
        let slope = |index| (loss_with(index, STEP) - loss_with(index, -STEP)) / (2.0 * STEP);
        assert_close(&Vec::from_iter((0..expected.len()).map(slope)), expected, 1e-6);
    }
    Ok(())
}

#[test]
fn a_resumed_run_and_a_model_among_others_have_the_same_bits() -> Outcome {
    let (architecture, data) = normed_problem(10)?;
    let training = everything();
    let whole = train(&kernels(), &architecture, &data, &training, &mut |_| {})?.model;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("checkpoint");
    let mut run = Run::new(&kernels(), &architecture, &data, &training)?;
    run.advance(4, &mut |_| {})?;
    run.save(&path)?;
    let mut run = Run::resume(&path, &kernels(), &architecture, &data, &training)?;
    run.advance(usize::MAX, &mut |_| {})?;
    assert!(run.finish(&mut |_| {})?.model == whole);
    assert!(Model::from_bytes(&whole.to_bytes()?)? == whole);

    let settings = [Training { seed: 1, ..everything() }, training];
    let models = settings.each_ref().map(|it| Model::initial(&architecture, it.seed));
    let trainer = Trainer::new(&Network::of_many(&kernels(), &models)?, &data, &settings)?;
    assert!(trainer.run(&mut |_| {})?[1].model == whole);
    Ok(())
}

#[test]
fn frozen_parameters_and_their_statistics_stay_and_all_others_move() -> Outcome {
    let (architecture, data) = normed_problem(10)?;
    let start = Model::initial(&architecture, 3);
    let tune = |prefixes: &[&str]| {
        let freeze = prefixes.iter().map(|&it| it.into()).collect();
        train(&kernels(), &start, &data, &Training { freeze, ..everything() }, &mut |_| {})
    };
    let prefixes = ["conv1", "block1.0", "fc1.bias", "block1.1.bn1.weight"];
    let tuned = tune(&prefixes)?.model;
    for ((parameter, old), (_, new)) in start.named_parameters().zip(tuned.named_parameters()) {
        let is_frozen = prefixes.iter().any(|it| parameter.name.starts_with(it));
        assert_eq!(old == new, is_frozen, "{}", parameter.name);
    }
    assert_refused(tune(&["conv10"]), "no parameter's name starts so");
    assert_refused(tune(&[""]), "no parameter to train");
    Ok(())
}

#[test]
fn each_part_of_a_split_batch_is_a_batch_to_the_norms() -> Outcome {
    let data = random_data(Shape::new(3, 32, 32), 16, 2)?;
    let layers = "layers = [{ type = 'conv', channels = 16, kernel = 1 }, { type = 'batch-norm' }, \
                  { type = 'average-pool' }, { type = 'dense' }]";
    let architecture = Architecture::new(&Description::parse(layers)?, data.shape(), 2)?;
    // Room for the largest activation of eight images.
    let largest = 8 * 16 * 32 * 32 * 4;
    let limits =
        wgpu::Limits { max_storage_buffer_binding_size: largest, ..wgpu::Limits::defaults() };
    let statistics = |kernels, batch_size| -> Outcome<Vec<f64>> {
        // So slow that the weights stay as they are.
        let learning_rate = 1e-20;
        let training = Training {
            method: Method::Standard,
            epochs: 1,
            batch_size,
            learning_rate,
            ..Training::default()
        };
        let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;
        let all = model
            .named_parameters()
            .filter(|(it, _)| matches!(it.role, Role::Mean | Role::Variance));
        Ok(all.flat_map(|(_, values)| widen(&values)).collect())
    };
    assert_close(&statistics(kernels_within(limits)?, 16)?, &statistics(kernels(), 8)?, 1e-6);
    Ok(())
}

#[test]
fn a_network_with_norms_survives_onnx_with_its_names() -> Outcome {
    let (architecture, data) = normed_problem(10)?;
    let model = train(&kernels(), &architecture, &data, &everything(), &mut |_| {})?.model;
    let folder = tempfile::tempdir()?;
    model.export(folder.path().join("model.onnx"))?;
    let imported = Model::load(folder.path().join("model.onnx"))?;
    let [own, found] =
        [&model, &imported].map(|it| Net::new(it).logits(&widen(&data.images(0..1))));
    assert_close(&found, &own, 1e-6);
    let variances = |model: &Model| {
        model
            .named_parameters()
            .find(|(it, _)| it.name == "block1.1.bn1.running_var")
            .map(|it| it.1)
    };
    assert!(variances(&model).is_some() && variances(&model) == variances(&imported));
    Ok(())
}

#[test]
#[ignore = "needs f16 matrix units: scripts/test-f16 runs it"]
fn f16_takes_about_the_same_steps_through_batch_norm() -> Outcome {
    let (architecture, data) = normed_problem(10)?;
    let training = Training { method: Method::Noise, ..everything() };
    let first = widen(&Model::initial(&architecture, 0).parameters().concat());
    let [single, half] = [Precision::F32, Precision::F16].map(|precision| -> Outcome<Vec<f64>> {
        let kernels = kernels().with_precision(precision)?;
        let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;
        Ok(widen(&model.parameters().concat())
            .iter()
            .zip(&first)
            .map(|(new, old)| new - old)
            .collect())
    });
    let error = distance(&half?, &single?);
    assert!(error > 0.0 && error < 0.02, "{error}");
    Ok(())
}
