//! The reference is pinned to PyTorch, and its gradients to finite differences.

use std::collections::HashMap;

use gibbon::kernel::{Clock, Purpose, Update};
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::reference::{Ball, Net, Optimizing, random, widen};

use crate::support::{IMPORTED_LAYERS, Outcome, assert_close, fixture, tiny_problem};

/// What `tests/pytorch/make_fixtures.py` wrote, with images turned channels last.
struct Fixture {
    net: Net,
    batch: Vec<(Vec<f64>, usize)>,
    results: HashMap<String, Vec<f64>>,
}

impl Fixture {
    fn load() -> Outcome<Self> {
        let model = Model::load(fixture("pytorch-start.safetensors"))?;
        let shape = model.architecture().input();
        let mut results: HashMap<String, Vec<f64>> =
            serde_json::from_slice(&std::fs::read(fixture("pytorch.json"))?)?;
        for name in ["images", "image_gradient", "fgsm"] {
            results.insert(name.into(), shape.to_channels_last(&results[name]));
        }
        let images = results["images"].chunks(shape.size()).map(<[f64]>::to_vec);
        let batch = images.zip(results["labels"].iter().map(|&label| label as usize)).collect();
        Ok(Self { net: Net::new(&model), batch, results })
    }
}

fn parameters(name: &str) -> Outcome<Vec<f64>> {
    Ok(widen(&Model::load(fixture(name))?.parameters().concat()))
}

#[test]
fn logits_gradients_and_fgsm_are_pytorchs() -> Outcome {
    let Fixture { net, batch, results } = Fixture::load()?;
    let rows: Vec<_> =
        batch.iter().map(|(image, label)| (1.0 / 3.0, image.clone(), *label)).collect();
    let logits: Vec<_> = batch.iter().flat_map(|(image, _)| net.logits(image)).collect();
    assert_close(&logits, &results["logits"], 1e-12);

    let backward = net.cross_entropy(&rows, None);
    assert_close(&[backward.loss], &results["loss"], 1e-12);
    assert_close(
        &backward.parameters.concat(),
        &parameters("pytorch-gradients.safetensors")?,
        1e-7,
    );
    let gradients: Vec<_> =
        rows.chunks(1).flat_map(|row| net.cross_entropy(row, None).image).collect();
    assert_close(&gradients, &results["image_gradient"], 1e-12);
    assert!(gradients.contains(&0.0), "the fixture should cover sign(0)");

    let attack = |(original, label): &(Vec<f64>, usize)| {
        net.fgsm(Ball { original, radius: 0.125, norm: Default::default(), clip: true }, *label)
    };
    assert_eq!(batch.iter().flat_map(attack).collect::<Vec<_>>(), results["fgsm"]);
    Ok(())
}

#[test]
fn adversarial_training_with_adam_is_pytorchs() -> Outcome {
    let Fixture { mut net, batch, .. } = Fixture::load()?;
    let training = Training {
        method: Method::Adversarial,
        alpha: Some(0.25),
        epsilon: 0.125,
        ..Training::default()
    };
    let mut states: Vec<_> =
        net.parameters.iter().map(|values| Optimizing::new(Update::adam(values.len()))).collect();
    for _ in 0..3 {
        let gradients = net
            .cross_entropy(
                &net.training_rows(&batch, &training, training.at(0, 1), Clock::default()),
                None,
            )
            .parameters;
        for ((state, values), gradient) in states.iter_mut().zip(&mut net.parameters).zip(gradients)
        {
            state.step(values, &gradient, 0.01);
        }
    }
    assert_close(&net.parameters.concat(), &parameters("pytorch-trained.safetensors")?, 1e-7);
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Outcome {
    let (usual, data) = tiny_problem(1)?;
    let imported = Architecture::new(&Description::parse(IMPORTED_LAYERS)?, data.shape(), 4)?;
    for architecture in [usual, imported] {
        check_slopes(Net::new(&Model::initial(&architecture, 1)), widen(&data.images(0..1)));
    }
    Ok(())
}

fn check_slopes(net: Net, image: Vec<f64>) {
    const STEP: f64 = 1e-6;
    let backward = |net: &Net, image: &[f64]| {
        net.cross_entropy(&[(0.7, image.to_vec(), 2)], Some(Clock::default()))
    };
    let slope = |nudge: &dyn Fn(&mut Net, &mut [f64], f64)| {
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut net = net.clone();
            let mut image = image.clone();
            nudge(&mut net, &mut image, step);
            backward(&net, &image).loss
        });
        (above - below) / (2.0 * STEP)
    };
    let exact = backward(&net, &image);
    let slopes: Vec<_> =
        (0..image.len()).map(|i| slope(&|_, image, step| image[i] += step)).collect();
    assert_close(&exact.image, &slopes, 1e-6);
    for (layer, gradient) in exact.parameters.iter().enumerate() {
        let slopes: Vec<_> = (0..gradient.len())
            .map(|i| slope(&|net, _, step| net.parameters[layer][i] += step))
            .collect();
        assert!(slopes.iter().any(|slope| slope.abs() > 1e-3));
        assert_close(gradient, &slopes, 1e-6);
    }
}

#[test]
fn random_streams_are_uniform_and_unrelated() {
    const COUNT: usize = 100_000;
    let clock = Clock::default();
    let streams = [
        random(clock, Purpose::Noise, 0),
        random(clock, Purpose::Noise, 1),
        random(clock, Purpose::Start, 0),
        random(Clock { step: 1, ..clock }, Purpose::Noise, 0),
        random(Clock { seed: 1, ..clock }, Purpose::Noise, 0),
        random(Clock { seed: 1 << 32, ..clock }, Purpose::Noise, 0),
    ];
    let streams =
        streams.map(|stream| stream.take(COUNT + 1).map(|draw| draw - 0.5).collect::<Vec<_>>());
    let correlation = |a: &[f64], b: &[f64]| {
        12.0 * a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / COUNT as f64
    };
    // Five standard deviations.
    let bound = 5.0 / (COUNT as f64).sqrt();
    for (index, stream) in streams.iter().enumerate() {
        assert!((correlation(stream, stream) - 1.0).abs() < bound);
        assert!(correlation(stream, &stream[1..]).abs() < bound);
        assert!(streams[..index].iter().all(|other| correlation(stream, other).abs() < bound));
    }
}
