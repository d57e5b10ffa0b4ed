//! Networks of random shapes against the reference, and damaged files of gibbon's own formats.

use gibbon::Shape;
use gibbon::detect::Detector;
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::Network;
use gibbon::reference::{Net, widen};
use gibbon::sweep::{Folder, Values};
use gibbon::train::Trainer;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, contextualize_config};

use crate::support::{Outcome, assert_close, fixture, kernels, random_data};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(8);
    contextualize_config(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

fn layer() -> impl Strategy<Value = String> {
    let convolution = (1..7, [1..4, 1..4], 1..3, 1..3, [0..3, 0..3, 0..3, 0..3]).prop_map(|(channels, kernel, stride, dilation, padding)| {
        format!("type = 'conv', channels = {channels}, kernel = {kernel:?}, stride = {stride}, dilation = {dilation}, padding = {padding:?}")
    });
    let pool = (2..4, 1..3).prop_map(|(kernel, stride)| {
        format!("type = 'max-pool', kernel = {kernel}, stride = {stride}")
    });
    let dense = (1..12).prop_map(|units| format!("type = 'dense', units = {units}"));
    prop_oneof![4 => convolution, 2 => pool, 1 => dense, 2 => Just("type = 'relu'".to_owned())]
}

fn step_matches_the_reference(architecture: &Architecture, images: usize) -> Outcome {
    let model = Model::initial(architecture, 1);
    let data = random_data(architecture.input(), images, 3)?;
    let training = Training { method: Method::Standard, ..Training::default() };
    let network = Network::trainable(&kernels(), &model)?;
    let trainer = Trainer::new(&network, &data, &[training])?;
    trainer.step(images)?.run()?;
    let row = |(image, &label): (usize, &u32)| {
        (1.0 / images as f64, widen(&data.images(image..image + 1)), label as usize)
    };
    let expected = Net::new(&model)
        .cross_entropy(&data.labels()?.iter().enumerate().map(row).collect::<Vec<_>>(), None);
    assert_close(&trainer.take_losses()?, &[expected.loss], 1e-5);
    assert_close(
        &widen(&network.read_parameters(trainer.gradients())?[0].concat()),
        &expected.parameters.concat(),
        1e-4,
    );
    Ok(())
}

proptest! {
    #![proptest_config(seeded(6))]
    #[test]
    fn a_training_step_matches_the_reference(sides in [1..5usize, 1..12, 1..12], layers in prop::collection::vec(layer(), 1..4), images in 1..40usize) {
        let text = format!("layers = [{{ {} }}, {{ type = 'dense' }}]", layers.join(" }, { "));
        let fitted = Architecture::new(&Description::parse(&text)?, Shape::new(sides[0], sides[1], sides[2]), 3);
        prop_assume!(fitted.is_ok());
        step_matches_the_reference(&fitted?, images).map_err(|cause| TestCaseError::fail(cause.to_string()))?;
    }
}

/// Bytes to put in, and where in the first part of a file, which holds its structure.
fn damage() -> impl Strategy<Value = Vec<(usize, u8)>> {
    prop::collection::vec((0..2500usize, prop_oneof![any::<u8>(), b'0'..=b'9']), 1..4)
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn damaged_files_open_or_are_refused_in_one_line(changes in damage()) {
        let folder = tempfile::tempdir()?;
        let damaged = |name: &str| -> std::io::Result<_> {
let mut bytes = std::fs::read(fixture("v1").join(name))?;
let path = folder.path().join(name.trim_start_matches("sweep/"));
            let length = bytes.len();
            changes.iter().for_each(|&(place, byte)| bytes[place % length] = byte);
            std::fs::write(&path, bytes).map(|()| path)
        };
        let fitted = |description| Architecture::new(&description, Shape::new(1, 4, 4), 2);
        let refusals = [
            Model::load(damaged("model.safetensors")?).err(),
            Detector::load(damaged("detector.safetensors")?).err(),
            Description::open(&damaged("layers.toml")?.to_string_lossy()).and_then(fitted).err(),
            damaged("sweep/sweep.json").map(|_| Folder::open(folder.path()).and_then(|it| it.results()).err())?,
        ];
        prop_assert!(refusals.iter().flatten().all(|error| !error.to_string().contains('\n')));
    }

    #[test]
    fn lists_of_values_parse_or_are_refused(text in prop::collection::vec(prop::sample::select(&["0", "1", "9", "18446744073709551615", ".", ":", ":", ",", "-", "e", "/", "inf", "nan"][..]), 0..9)) {
        let text = text.concat();
        prop_assert!(text.parse::<Values<f32>>().map_or(true, |it| !it.0.is_empty()));
        prop_assert!(text.parse::<Values<u64>>().map_or(true, |it| !it.0.is_empty()));
    }
}
