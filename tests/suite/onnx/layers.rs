//! The layers that imports need, as descriptions name them.

use gibbon::Shape;
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::Network;
use gibbon::reference::{Net, widen};
use gibbon::train::train;

use super::cases::{reference, run};
use crate::support::{
    IMPORTED_LAYERS, Outcome, assert_close, assert_refused, digits, kernels, random_data,
};

#[test]
fn they_match_the_reference_and_survive_both_kinds_of_file() -> Outcome {
    let data = random_data(Shape::new(3, 8, 6), 3, 4)?;
    let folder = tempfile::tempdir()?;
    let architecture = Architecture::new(&Description::parse(IMPORTED_LAYERS)?, data.shape(), 4)?;
    let model = Model::initial(&architecture, 3);
    let images = data.images(0..3);
    let expected = reference(&model, &images);
    let [own, exported] = ["model.safetensors", "model.onnx"].map(|name| folder.path().join(name));
    model.save(&own)?;
    model.export(&exported)?;
    assert!(Model::load(&own)? == model);
    for found in [
        run(&Network::new(&kernels(), &model)?, &images)?,
        reference(&Model::load(&exported)?, &images),
    ] {
        assert_close(&found[0], &expected[0], 1e-5);
        assert_close(&found[1], &expected[1], 1e-5);
    }
    Ok(())
}

#[test]
fn a_network_learns_through_them() -> Outcome {
    let layers = r#"layers = [
        { type = "normalize", mean = [0.13], std = [0.31] },
        { type = "conv", channels = 4, kernel = 5, stride = 2 },
        { type = "tanh" },
        { type = "pad", padding = 1, mode = "reflect" },
        { type = "average-pool", kernel = 2 },
        { type = "leaky-relu" },
        { type = "dense" },
    ]"#;
    let data = digits(1000)?;
    let architecture = Architecture::new(&Description::parse(layers)?, data.shape(), 10)?;
    let training = Training {
        method: Method::Standard,
        epochs: 4,
        learning_rate: 1e-2,
        ..Training::default()
    };
    let model = train(&kernels(), &architecture, &data, &training, &mut |_| {})?.model;
    let loss = |model: &Model| -> Outcome<f64> {
        let row = |(image, &label): (usize, &u32)| {
            (0.01, widen(&data.images(image..image + 1)), label as usize)
        };
        let rows: Vec<_> = data.labels()?[..100].iter().enumerate().map(row).collect();
        Ok(Net::new(model).cross_entropy(&rows, None).loss)
    };
    assert!(loss(&model)? < 0.5, "the loss is {}", loss(&model)?);
    let first = |model: &Model| model.parameters()[0].clone();
    assert_ne!(first(&model), first(&Model::initial(&architecture, training.seed)));
    Ok(())
}

#[test]
fn normalising_reaches_every_reader_of_the_image() -> Outcome {
    let layers =
        "layers = [{ type = 'tanh' }, { type = 'add', with = 'image' }, { type = 'dense' }]";
    let mean = [0.1, 0.5, -0.2];
    let std = [0.5, 2.0, 0.25];
    let data = random_data(Shape::new(3, 2, 2), 2, 2)?;
    let model =
        Model::initial(&Architecture::new(&Description::parse(layers)?, data.shape(), 2)?, 0);
    let images = data.images(0..2);
    let normalized = model.clone().normalized(&mean, &std)?;
    let by_hand: Vec<_> =
        images.iter().zip((0..3).cycle()).map(|(x, c)| (x - mean[c]) / std[c]).collect();
    assert_close(&reference(&normalized, &images)[0], &reference(&model, &by_hand)[0], 1e-6);
    assert_ne!(normalized.fingerprint(), model.fingerprint());
    assert_refused(normalized.normalized(&[0.0], &[1.0]), "already normalises");
    assert_refused(model.clone().normalized(&[0.0; 2], &[1.0]), "mean has 2 values");
    assert_refused(model.normalized(&[0.0], &[0.0]), "std above 0");
    Ok(())
}
