//! Damaged files and random networks. Set `PROPTEST_CASES` and `PROPTEST_RNG_SEED` to fuzz for longer.

use std::fs;

use gibbon::Layout;
use gibbon::Shape;
use gibbon::model::{Architecture, Description, Model, OnnxOptions};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

use super::cases::{Case, models_in, reference};
use crate::support::{Outcome, assert_close, fixture, random_data};

fn runner(cases: u32) -> TestRunner {
    let seeded = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Default::default()
    };
    TestRunner::new(contextualize_config(seeded))
}

#[test]
fn a_damaged_file_loads_or_is_refused_in_one_line() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    fs::copy(fixture("onnx/side-file.weights"), folder.path().join("side-file.weights"))?;
    let read = |path: &std::path::PathBuf| Ok((fs::read(path)?, Case::beside(path)?));
    let seeds = models_in(&fixture("onnx"))?.iter().map(read).collect::<Outcome<Vec<_>>>()?;
    // Small numbers keep the file's framing more often, and so reach the importer.
    let byte = prop_oneof![0..8u8, any::<u8>(), Just(0x7f), Just(0xff)];
    runner(20_000).run(
        &(0..seeds.len(), vec((any::<Index>(), byte), 1..4)),
        |(seed, changes)| {
            let mut bytes = seeds[seed].0.clone();
            let case = &seeds[seed].1;
            changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            fs::write(&path, bytes)?;
            match case.load(&path) {
                Ok(model) => prop_assert!(model.is_imported()),
                Err(error) => prop_assert!(!error.to_string().contains('\n')),
            }
            Ok(())
        },
    )?;
    Ok(())
}

fn layer() -> impl Strategy<Value = String> {
    let window = (vec(1..4, 6), vec(0..3, 4)).prop_map(|(sizes, padding)| {
        let [kernel, stride, dilation] = [0, 2, 4].map(|at| &sizes[at..at + 2]);
        format!("kernel = {kernel:?}, stride = {stride:?}, dilation = {dilation:?}, padding = {padding:?}")
    });
    let modes = select(&["constant", "reflect", "edge", "wrap"][..]);
    prop_oneof![
        (window.clone(), 1..4, 1..3).prop_map(|(window, each, groups)| {
            format!("type = 'conv', {window}, channels = {}, groups = {groups}", each * groups)
        }),
        (window.clone(), any::<bool>())
            .prop_map(|(window, ceil)| format!("type = 'max-pool', {window}, ceil = {ceil}")),
        (window, any::<[bool; 2]>()).prop_map(|(window, [ceil, count])| {
            format!("type = 'average-pool', {window}, ceil = {ceil}, count_padding = {count}")
        }),
        (vec(0..3, 4), 0..2, modes).prop_map(|(padding, channels, mode)| {
            format!(
                "type = 'pad', padding = {padding:?}, channels = [{channels}, 0], mode = '{mode}'"
            )
        }),
        (0.5..2.0f32, -1..2).prop_map(|(scale, shift)| format!(
            "type = 'scale', scale = [{scale}], shift = [{shift}]"
        )),
        (1..6).prop_map(|units| format!("type = 'dense', units = {units}")),
        select(&["leaky-relu'", "sigmoid'", "tanh'", "add', with = 'image'"][..])
            .prop_map(|it| format!("type = '{it}")),
    ]
}

/// The import folds scales and pads that the description keeps apart, so this checks the folding.
#[test]
fn a_random_network_comes_back_from_onnx_with_the_same_logits() -> Outcome {
    let folder = tempfile::tempdir()?;
    let compared = std::cell::Cell::new(0);
    let path = folder.path().join("model.onnx");
    let mut runner = runner(500);
    runner.run(
        &(1..5usize, 1..10usize, 1..10usize, vec(layer(), 1..6)),
        |(channels, height, width, layers)| {
            let text = format!("layers = [{{ {} }}, {{ type = 'dense' }}]", layers.join(" }, { "));
            let shape = Shape::new(channels, height, width);
            // Many of the windows don't fit, which has only to be said without a panic.
            let Ok(architecture) = Architecture::new(&Description::parse(&text)?, shape, 3) else {
                return Ok(());
            };
            let model = Model::initial(&architecture, 1);
            let image = random_data(shape, 1, 1).unwrap().images(0..1);
            model.export(&path)?;
            let options = OnnxOptions { input_layout: Some(Layout::ChannelsFirst), output: None };
            let imported = Model::load_for(&path, &options, || Ok::<_, gibbon::Error>(None))?;
            // A logit of 1 keeps the error from being measured against a sum that cancelled.
            let [found, expected] =
                [&imported, &model].map(|it| [&reference(it, &image)[0][..], &[1.0]].concat());
            assert_close(&found, &expected, 1e-5);
            compared.set(compared.get() + 1);
            Ok(())
        },
    )?;
    assert!(compared.get() * 5 >= runner.config().cases, "only {} networks fitted", compared.get());
    Ok(())
}
