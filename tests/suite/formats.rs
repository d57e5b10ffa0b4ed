//! A file of each released format, which every later version must open. Never regenerate these:
//! a new version of a format gets a new folder beside `v1`.

use gibbon::data::{Dataset, Split};
use gibbon::detect::Detector;
use gibbon::model::Model;
use gibbon::train::Run;
use safetensors::SafeTensors;
use serde_json::Value;

use crate::cli::Shell;
use crate::support::{Outcome, assert_refused, fixture, kernels};

/// What the model and the checkpoint were trained with.
const TRAIN: &str = "train --data images.csv --arch layers.toml --method pgd --steps 2 --epsilon 0.05 --epochs 8 --batch-size 16 --learning-rate 0.02";

/// The rows have the numbers and words that they had in `file`.
fn assert_as_recorded(shell: &Shell, file: &str, rows: &Value) -> Outcome {
    fn alike(then: &Value, now: &Value) -> bool {
        match (then, now) {
            (Value::Object(then), _) => then.iter().all(|(key, value)| alike(value, &now[key])),
            (Value::Array(then), _) => {
                then.iter().enumerate().all(|(index, value)| alike(value, &now[index]))
            }
            (Value::Number(then), Value::Number(now)) => {
                then.as_f64().zip(now.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-3)
            }
            _ => then == now,
        }
    }
    let recorded: Value = serde_json::from_slice(&std::fs::read(shell.path(file))?)?;
    assert!(recorded[0].is_object() && alike(&recorded, rows), "{file}: {rows}");
    Ok(())
}

#[test]
fn a_model_a_detector_and_a_sweep_give_what_they_gave() -> Outcome {
    let shell = Shell::with_fixtures("v1")?;
    let predicted = shell.json("predict model.safetensors --data images.csv --limit 4")?;
    assert_as_recorded(&shell, "predictions.json", &predicted["predictions"])?;
    let judged = shell.json("detect run detector.safetensors --data images.csv --limit 4")?;
    assert_as_recorded(&shell, "verdicts.json", &judged["verdicts"])?;
    assert_as_recorded(&shell, "cells.json", &shell.json("sweep --merge --out sweep")?["cells"])
}

#[test]
fn a_checkpoint_carries_on() -> Outcome {
    let shell = Shell::with_fixtures("v1")?;
    let report = shell.json(&format!("{TRAIN} --out resumed --resume"))?;
    assert!(
        report["resumed_from_step"].as_u64() > Some(0)
            && report["epochs"][7]["held_out"]["clean"].as_f64() > Some(0.8)
    );
    assert!(!shell.path("resumed.checkpoint").exists());
    Ok(())
}

#[test]
fn a_checkpoint_of_version_1_becomes_named_tensors_and_loses_nothing() -> Outcome {
    let shell = Shell::with_fixtures("v1")?;
    let kernels = kernels();
    let model = Model::load(shell.path("model.safetensors"))?;
    let data = Dataset::open(shell.path("images.csv"), Split::Train, &mut |_| {})?;
    let training = model.training.as_ref().ok_or("no settings")?;
    let resume =
        |name| Run::resume(shell.path(name), &kernels, model.architecture(), &data, training);
    resume("resumed.checkpoint")?.save(shell.path("migrated"))?;

    let [old, new] = ["resumed.checkpoint", "migrated"].map(|name| std::fs::read(shell.path(name)));
    let old = old?;
    let new = new?;
    let old = SafeTensors::deserialize(&old)?;
    let new = SafeTensors::deserialize(&new)?;
    let parts = [
        ("weights", ""),
        ("means", "optimizer.exp_avg."),
        ("variances", "optimizer.exp_avg_sq."),
        ("best", "best."),
    ];
    for (packed, prefix) in parts {
        for (name, tensor) in SafeTensors::deserialize(old.tensor(packed)?.data())?.iter() {
            assert_eq!(new.tensor(&format!("{prefix}{name}"))?, tensor, "{prefix}{name}");
        }
    }
    let [from_old, from_new] = ["resumed.checkpoint", "migrated"].map(|name| {
        let mut run = resume(name)?;
        run.advance(usize::MAX, &mut |_| {})?;
        run.finish(&mut |_| {})
    });
    assert!(from_old?.model == from_new?.model);
    Ok(())
}

#[test]
fn models_and_detectors_load_from_bytes() -> Outcome {
    let bytes = |name| std::fs::read(fixture(name));
    for name in ["v1/model.safetensors", "cases/digits.onnx"] {
        assert!(Model::from_bytes(&bytes(name)?)? == Model::load(fixture(name))?);
    }
    let detector = "v1/detector.safetensors";
    assert!(Detector::from_bytes(&bytes(detector)?)? == Detector::load(fixture(detector))?);
    assert_refused(Model::from_bytes(&bytes(detector)?), "this is a detector");
    assert_refused(Model::from_bytes(&bytes("v1/model.safetensors")?[..99]), "truncated");
    assert_refused(
        Model::from_bytes(&bytes("onnx/side-file.onnx")?),
        "load the model from its path",
    );
    assert!(matches!(Model::from_bytes(b"text"), Err(gibbon::Error::Invalid(_))));
    Ok(())
}

#[test]
fn a_newer_version_of_each_is_refused_by_name() -> Outcome {
    let cell = "sweep/cells/alpha0_beta0.1_epsilon0.25_zeta0.25_rate0.01_seed0.json";
    for (file, command, name) in [
        ("model.safetensors", "predict model.safetensors --data images.csv", "model"),
        ("detector.safetensors", "detect run detector.safetensors --data images.csv", "detector"),
        ("resumed.checkpoint", &format!("{TRAIN} --out resumed --resume"), "checkpoint"),
        ("sweep/sweep.json", "sweep --merge --out sweep", "sweep"),
        (cell, "sweep --merge --out sweep", "sweep cell"),
    ] {
        let shell = Shell::with_fixtures("v1")?;
        let mut bytes = std::fs::read(shell.path(file))?;
        let key = bytes.windows(14).position(|it| it == b"format_version").ok_or("no version")?;
        *bytes[key..].iter_mut().find(|it| it.is_ascii_digit()).ok_or("no digit")? = b'9';
        std::fs::write(shell.path(file), bytes)?;
        let latest = if name == "detector" { 1 } else { 2 };
        shell.assert_fails(
            command,
            1,
            &format!("{name} format 9 is newer than {latest}: upgrade gibbon"),
        );
    }
    Ok(())
}
