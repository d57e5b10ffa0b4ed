//! `gibbon eval` as a gate, and its page. `tests/browser/check_pages.py` opens the page in a browser.

use crate::cli::Shell;
use crate::support::{Outcome, fixture};

const EVAL: &str = "eval model --data sample --limit 20";

#[test]
fn the_default_attacks_are_a_fixed_list_and_give_an_upper_bound() -> Outcome {
    let report = Shell::with_model()?.json(&format!("{EVAL} --epsilon 0.03"))?;
    let names: Vec<_> = report["accuracy"].as_object().ok_or("no accuracy")?.keys().collect();
    assert_eq!(names, ["apgd", "clean", "fgsm", "noise", "pgd", "square-probe", "worst"]);
    assert!(report["verdict"].to_string().contains("upper bound"));
    let worst = report["accuracy"]["worst"].as_f64();
    let interval = &report["intervals"]["worst"];
    assert!(interval[0].as_f64() < worst && worst < interval[1].as_f64());
    assert!(
        report["curve"]["accuracy"][6].is_number() && report["classes"][0]["worst"].is_number()
    );
    Ok(())
}

#[test]
fn the_gate_runs_auto_and_has_its_own_status() -> Outcome {
    let shell = Shell::with_model()?;
    let report = shell.json(&format!("{EVAL} --epsilon 0.01 --zeta 0 --fail-under 0.5"))?;
    assert_eq!((&report["attacks"][0]["attack"], report["attacks"].get(1)), (&"auto".into(), None));
    let missed = shell
        .command(&format!("{EVAL} --attack pgd --fail-under 0.5 --report page.html --json"))
        .assert()
        .code(3);
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&missed.get_output().stdout)?["accuracy"]["worst"],
        0.0
    );
    assert!(shell.path("page.html").exists());

    shell.assert_fails(&format!("{EVAL} --fail-under 80"), 2, "a fraction");
    shell.assert_fails(&format!("{EVAL} --norm l2"), 2, "L2 needs --epsilon");
    shell.assert_fails(&format!("{EVAL} --report model"), 1, "this is an input");
    shell.assert_fails(
        "attack model --data sample --attack deepfool --target 3 --out a.npz",
        2,
        "takes no target",
    );
    Ok(())
}

#[test]
fn a_transfer_is_named_in_the_result() -> Outcome {
    let shell = Shell::with_model()?;
    let other =
        shell.json("train --data sample --arch mlp --limit 50 --epochs 1 --seed 4 --out other")?;
    let graded = shell.json(&format!("{EVAL} --attack pgd --epsilon 0.1 --source other"))?;
    assert_eq!(graded["source"]["model_sha256"], other["model_sha256"]);
    assert!(
        graded["accuracy"]["pgd"].as_f64() > Some(0.5)
            && graded["verdict"].to_string().contains("only the source")
    );
    let attacked = shell.json("attack model --data sample --limit 20 --attack pgd --epsilon 0.1 --source other --out a.npz")?;
    assert!(attacked["success_rate"].as_f64() < Some(0.5));
    Ok(())
}

#[test]
fn normalising_inside_the_model_or_by_flags_gives_the_same_grades() -> Outcome {
    let shell = Shell::with_model()?;
    let flags = "--mean -0.02 --std 0.25";
    shell.text("export model --out plain.onnx")?;
    shell.text(&format!("export model --out inside.onnx {flags}"))?;
    let attacks = gibbon::attack::Attack::ALL.map(|attack| attack.name()).join(",");
    let grade = |model: &str| {
        shell.json(&format!(
            "eval {model} --data sample --limit 12 --epsilon 0.07 --steps 20 --attack {attacks}"
        ))
    };
    let inside = grade("inside.onnx")?;
    let outside = grade(&format!("plain.onnx {flags}"))?;
    assert_eq!([&inside["accuracy"], &inside["zeta"]], [&outside["accuracy"], &outside["epsilon"]]);
    assert!((0.05..0.7).contains(&inside["accuracy"]["worst"].as_f64().ok_or("no worst case")?));
    std::fs::copy(fixture("cases/digits.onnx"), shell.path("foreign.onnx"))?;
    shell.assert_fails("eval foreign.onnx --data sample", 2, "give --epsilon");
    Ok(())
}

#[test]
fn help_has_examples_and_each_shell_has_completions() -> Outcome {
    let shell = Shell::with_model()?;
    for command in [
        "",
        "train ",
        "eval ",
        "attack ",
        "predict ",
        "detect ",
        "sweep ",
        "export ",
        "reproduce ",
        "completions ",
    ] {
        assert!(
            shell.text(&format!("{command}--help"))?.contains("Examples:\n  gibbon "),
            "{command}"
        );
    }
    for name in ["bash", "zsh", "fish", "powershell"] {
        assert!(shell.text(&format!("completions {name}"))?.contains("fail-under"), "{name}");
    }
    Ok(())
}

#[test]
fn piped_output_has_no_bars_or_colours() -> Outcome {
    let shell = Shell::with_model()?;
    let finished = shell.command(&format!("{EVAL} --attack fgsm")).assert().success();
    assert!(!finished.get_output().stdout.contains(&0x1b));
    assert!(!finished.get_output().stderr.iter().any(|byte| [0x1b, b'\r'].contains(byte)));
    Ok(())
}
