//! Training a model that exists, and watching a run.

use gibbon::data::{Dataset, Pixels};
use gibbon::model::{Method, Model, Optimizer, Training};
use gibbon::reference::{Net, widen};
use gibbon::train::train;
use serde_json::Value;

use crate::cli::Shell;
use crate::support::{Outcome, assert_close, digit_model, digits, fixture, kernels, random_data};

/// One step of plain gradient descent.
fn descent(images: usize) -> Training {
    Training {
        method: Method::Standard,
        epochs: 1,
        batch_size: images,
        optimizer: Optimizer::Sgd,
        learning_rate: 1.0,
        ..Training::default()
    }
}

#[test]
fn every_parameter_of_an_imported_graph_gets_its_gradient_and_goes_back_into_the_file() -> Outcome {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("tuned.onnx");
    for name in ["attention", "norms", "branches", "tf2onnx", "side-file"] {
        let model = Model::load(fixture(&format!("onnx/{name}.onnx")))?;
        let architecture = model.architecture();
        let data = random_data(architecture.input(), 4, architecture.classes() as u32)?;
        let tuned = train(&kernels(), &model, &data, &descent(4), &mut |_| {})?.model;

        let labels = data.labels()?;
        let row = |it: usize| (0.25, widen(&data.images(it..it + 1)), labels[it] as usize);
        let rows: Vec<_> = (0..4).map(row).collect();
        let gradients = Net::new(&model).cross_entropy(&rows, Some(Default::default())).parameters;
        let blocks = architecture.graph().blocks().iter().enumerate();
        let trained: Vec<_> = blocks.filter(|(_, it)| !it.is_statistics()).map(|it| it.0).collect();
        let step = |&block: &usize| {
            let pairs = model.parameters()[block].iter().zip(&tuned.parameters()[block]);
            pairs.map(|(old, new)| f64::from(old - new))
        };
        let expected: Vec<_> = trained.iter().flat_map(|&it| gradients[it].clone()).collect();
        assert_close(&Vec::from_iter(trained.iter().flat_map(step)), &expected, 1e-4);

        assert!(tuned.fits_its_onnx_file(), "{name}");
        tuned.save(&out)?;
        let again = Model::load(&out)?;
        assert!(again.architecture() == architecture && again.parameters() == tuned.parameters());
        assert_eq!((again.tail(), again.budget()), (model.tail(), tuned.budget()));
    }
    Ok(())
}

#[test]
fn a_quantised_model_and_an_ensemble_train_too() -> Outcome {
    let data = digits(8)?;
    for name in ["quantised", "ensemble"] {
        let model = Model::load(fixture(&format!("cases/{name}.onnx")))?;
        let training = Training { learning_rate: 0.01, ..descent(8) };
        let tuned = train(&kernels(), &model, &data, &training, &mut |_| {})?.model;
        assert!(tuned.parameters() != model.parameters() && tuned.fits_its_onnx_file(), "{name}");
    }
    Ok(())
}

#[test]
fn a_new_last_layer_keeps_all_the_others() -> Outcome {
    let imported = Model::load(fixture("cases/digits.onnx"))?.normalized(&[0.5], &[0.25])?;
    for model in [digit_model(), &imported] {
        let other = model.with_new_last_layer(3, 0)?;
        let [old, new] = [model, &other].map(|it| Vec::from_iter(it.named_parameters()));
        let kept = old.len() - 2;
        assert!(other.architecture().classes() == 3 && old[..kept] == new[..kept]);
        assert_eq!(
            (&new[kept + 1].1, other.normalization()),
            (&vec![0.0; 3], model.normalization())
        );
    }
    let has_other_classes = |labels: Vec<u32>| {
        let pixels = Pixels::Bytes(vec![0; labels.len()]);
        Dataset::new(gibbon::Shape::flat(1), pixels, Some(labels))?.has_other_classes(5)
    };
    assert!(has_other_classes(vec![0, 1, 2])? && has_other_classes(vec![0, 5])?);
    assert!(!has_other_classes(vec![0, 3])? && !has_other_classes(vec![0, 1, 2, 3, 4])?);
    Ok(())
}

#[test]
fn one_command_hardens_an_onnx_file_and_keeps_its_preprocessing() -> Outcome {
    let shell = Shell::with_fixtures("cases")?;
    let harden =
        "train --from digits.onnx --data sample --limit 1500 --method pgd --steps 3 --epochs 3";
    shell.assert_fails(&format!("{harden} --out hard.onnx"), 2, "give --epsilon");
    let harden =
        format!("{harden} --epsilon 0.1 --learning-rate 0.005 --std 0.9 --out hard.onnx --resume");
    let result = shell.json(&format!("{harden} --log log.jsonl --report page.html"))?;
    let robust = |when: &str| result[when]["pgd"].as_f64().unwrap_or(f64::NAN);
    assert!(robust("after") > robust("before") + 0.1, "{result}");
    assert_eq!(shell.json(&harden)?["before"], result["before"]);

    let log = std::fs::read_to_string(shell.path("log.jsonl"))?;
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert_eq!(lines.len(), 3);
    assert_eq!(lines[2]["held_out"]["pgd"], result["epochs"][2]["held_out"]["pgd"]);
    assert_eq!(std::fs::read_to_string(shell.path("page.html"))?.matches("<svg").count(), 2);

    // The file knows its ε and its preprocessing, and saying that again changes nothing.
    let audit = "eval hard.onnx --data sample --limit 50 --attack fgsm";
    let [plain, told] = ["", " --std 0.9"].map(|more| shell.json(&format!("{audit}{more}")));
    assert_eq!(plain?["accuracy"], told?["accuracy"]);
    let own = Model::load(shell.path("hard.onnx"))?;
    assert_eq!(
        (own.normalization().map(|it| it.std), own.epsilon_or(Default::default(), None)?),
        (Some(vec![0.9]), 0.1)
    );
    Ok(())
}

#[test]
fn other_classes_get_a_new_last_layer_and_the_output_says_so() -> Outcome {
    let shell = Shell::with_model()?;
    let data = digits(60)?;
    let row = |(image, label): (usize, &u32)| {
        let pixels = data
            .images(image..image + 1)
            .into_iter()
            .map(|it| format!(",{}", (255.0 * it).round()));
        format!("{}{}\n", ["even", "odd"][*label as usize % 2], pixels.collect::<String>())
    };
    std::fs::write(
        shell.path("parity.csv"),
        data.labels()?.iter().enumerate().map(row).collect::<String>(),
    )?;
    let text = shell
        .text("train --from model --data parity.csv --method standard --epochs 1 --out new")?;
    assert!(text.contains("with a new last layer") && text.contains("| Before"), "{text}");
    assert_eq!(
        Model::load(shell.path("new"))?.class_names,
        Some(vec!["even".into(), "odd".into()])
    );
    Ok(())
}

#[test]
fn a_log_replaces_only_a_log_and_flags_for_a_model_need_one() -> Outcome {
    let shell = Shell::with_model()?;
    let train = "train --data sample --limit 50 --arch mlp --out new";
    for epochs in [3, 2] {
        let run =
            shell.command(&format!("{train} --epochs {epochs} --log log.jsonl")).assert().success();
        assert!(String::from_utf8_lossy(&run.get_output().stderr).contains("Epoch 2: loss"));
        assert_eq!(std::fs::read_to_string(shell.path("log.jsonl"))?.lines().count(), epochs);
    }
    std::fs::write(shell.path("mine.jsonl"), "{\"epoch\":1}\n")?;
    shell.assert_fails(&format!("{train} --log mine.jsonl"), 1, "is not a training's log");
    shell.assert_fails(&format!("{train} --bgr"), 2, "need --from");
    shell.assert_fails(
        "train --data sample --from model --out model",
        1,
        "an input of the command",
    );
    Ok(())
}

#[test]
fn each_kind_of_start_has_its_own_defaults_and_flags_beat_them() -> Outcome {
    let shell = Shell::with_model()?;
    std::fs::write(
        shell.path("normed.toml"),
        "layers = [{ type = 'batch-norm' }, { type = 'dense' }]",
    )?;
    let recipe = |words: &str| -> Outcome<String> {
        let all =
            shell.json(&format!("train --data sample --limit 50 --epochs 1 --out new {words}"))?;
        Ok(["optimizer", "learning_rate", "holdout"]
            .map(|key| all["training"][key].to_string())
            .join(" "))
    };
    assert_eq!(recipe("--arch mlp")?, r#""adam" 0.0001 null"#);
    assert_eq!(recipe("--arch normed.toml")?, r#""sgd" 0.2 5"#);
    assert_eq!(recipe("--arch normed.toml --optimizer adam --holdout 0")?, r#""adam" 0.004 0"#);
    assert_eq!(recipe("--arch normed.toml --learning-rate 1e-4")?, r#""sgd" 0.0001 5"#);
    assert_eq!(recipe("--from model")?, r#""adamw" 0.0003 5"#);
    Ok(())
}
