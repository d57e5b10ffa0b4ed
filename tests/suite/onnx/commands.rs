//! The commands, on ONNX files.

use gibbon::Shape;
use gibbon::data::Split;
use gibbon::model::{Architecture, Description, Method, Training};
use gibbon::train::train;
use serde_json::{Value, json};

use crate::cli::Shell;
use crate::support::{Outcome, assert_close, fixture, kernels};

const IMAGES: &str = "--data sample --limit 50";

fn logits(report: &Value) -> Vec<f64> {
    let rows = report["predictions"].as_array().into_iter().flatten();
    rows.flat_map(|row| row["logits"].as_array()).flatten().flat_map(Value::as_f64).collect()
}

#[test]
fn an_export_predicts_as_its_model_does_with_the_normalisation_inside_or_outside() -> Outcome {
    let shell = Shell::with_model()?;
    let flags = "--mean -0.1 --std 1/2";
    assert_eq!(shell.json("export model --out plain.onnx")?["classes"], 10);
    shell.text(&format!("export model --out inside.onnx {flags}"))?;
    let predict = |model: &str| shell.json(&format!("predict {model} {IMAGES}"));
    let own = predict("model")?;
    let outside = predict(&format!("plain.onnx {flags}"))?;
    assert_eq!(logits(&own).len(), 500);
    assert_eq!(logits(&predict("plain.onnx")?), logits(&own));
    assert_ne!(logits(&outside), logits(&own));
    assert_close(&logits(&predict("inside.onnx")?), &logits(&outside), 1e-5);
    assert_eq!(outside["preprocessing"], "pixels in [0, 1], normalised by mean -0.1 and std 0.5");
    Ok(())
}

#[test]
fn a_detector_holds_its_imported_model_and_its_epsilon() -> Outcome {
    let shell = Shell::with_model()?;
    let data = gibbon::data::Dataset::sample(Split::Train)?;
    let architecture = Architecture::new(&Description::open("mlp")?, Shape::new(1, 28, 28), 10)?;
    let training = Training { method: Method::Noise, epochs: 1, ..Training::default() };
    train(&kernels(), &architecture, &data, &training, &mut |_| {})?
        .model
        .save(shell.path("partner.onnx"))?;
    std::fs::copy(fixture("cases/digits.onnx"), shell.path("model.onnx"))?;
    let fit = "detect fit model.onnx --std 0.9 --partner partner.onnx --data sample --limit 200 --out guard";
    shell.assert_fails(fit, 2, "give --epsilon");
    assert_eq!(
        shell.json(&format!("{fit} --epsilon 0.25 --squeeze off --false-alarms 0.05"))?["epsilon"],
        0.25
    );
    std::fs::remove_file(shell.path("model.onnx"))?;
    let judged = shell.json(&format!("detect run guard {IMAGES}"))?;
    assert_eq!(judged["preprocessing"], "pixels in [0, 1], normalised by mean 0 and std 0.9");
    assert_eq!(judged["verdicts"].as_array().map(Vec::len), Some(50));
    Ok(())
}

#[test]
fn inspect_describes_a_model_with_no_adapter_or_lists_every_obstacle() -> Outcome {
    let shell = Shell::with_fixtures("onnx")?;
    let report = shell.json("inspect cntk.onnx --adapter none-of-this-name")?;
    let layers = report["layers"].as_array().ok_or("no layers")?;
    let pool = layers.iter().find(|it| it["operations"] == json!(["max-pool"])).ok_or("no pool")?;
    assert_eq!(pool["output"], json!([2, 2, 2]));
    // A 4×4 convolution to two channels of 7×7, and a dense layer from 8 to 3.
    assert_eq!(report["parameters"], 2 * 17 + 3 * 9);
    assert_eq!(report["flops"], 2 * (98 * 16 + 24));
    assert!(report["attack_bytes"].as_u64() > report["inference_bytes"].as_u64());
    assert!(shell.text("inspect any-size.onnx --shape 3x9x9")?.contains("then LogSoftmax"));
    shell.assert_fails("inspect refuse-several.onnx", 1, "not supported; Det node 'n2'");
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Outcome {
    let shell = Shell::with_model()?;
    for name in ["refuse-operator.onnx", "flat-colour.onnx", "cntk.onnx"] {
        std::fs::copy(fixture("onnx").join(name), shell.path(name))?;
    }
    for (words, status, cause) in [
        ("predict refuse-operator.onnx --data sample", 1, "Hardmax node 'n0'"),
        ("predict flat-colour.onnx --data sample", 1, "[n, 12] cannot take 1×28×28 images"),
        ("predict cntk.onnx --data sample", 1, "1×7×7"),
        ("predict model --data sample --std 0", 2, "std above 0"),
        ("predict model --data sample --mean nan", 2, "mean must be finite"),
        ("predict model --data sample --mean 0.1,0.2,0.3", 2, "mean has 3 values"),
        ("export model --out model", 1, "this is an input"),
        ("export model --out missing/model.onnx", 1, "there is no folder"),
    ] {
        shell.assert_fails(words, status, cause);
    }
    Ok(())
}
