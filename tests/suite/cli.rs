//! The command line: the names that scripts rely on, and bad input.

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, digit_model, fixture};

/// An empty folder to run `gibbon` in.
pub struct Shell(TempDir);

impl Shell {
    /// With a trained `mlp` in the file `model`.
    pub fn with_model() -> Outcome<Self> {
        let shell = Self(tempfile::tempdir()?);
        digit_model().save(shell.path("model"))?;
        Ok(shell)
    }

    /// With the model, and a copy of this folder of fixtures.
    pub fn with_fixtures(folder: &str) -> Outcome<Self> {
        fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
            if from.is_file() {
                return std::fs::copy(from, to).map(drop);
            }
            std::fs::create_dir_all(to)?;
            from.read_dir()?.flatten().try_for_each(|it| copy(&it.path(), &to.join(it.file_name())))
        }
        let shell = Self::with_model()?;
        copy(&fixture(folder), shell.0.path())?;
        Ok(shell)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &str) -> Command {
        self.process(words).into()
    }

    pub fn process(&self, words: &str) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_gibbon"));
        command.args(words.split(' ')).current_dir(&self.0).env("GIBBON_CACHE", self.path("cache"));
        // No test may reach the real mirrors.
        command
            .env("GIBBON_MNIST_MIRRORS", "")
            .env("GIBBON_FASHION_MNIST_MIRRORS", "")
            .env("GIBBON_CIFAR_10_MIRRORS", "")
            .env_remove("GIBBON_ADAPTER");
        command
    }

    pub fn text(&self, words: &str) -> Outcome<String> {
        Ok(String::from_utf8(self.command(words).assert().success().get_output().stdout.clone())?)
    }

    pub fn json(&self, words: &str) -> Outcome<Value> {
        Ok(serde_json::from_str(&self.text(&format!("{words} --json"))?)?)
    }

    /// The command exits with `status` and one line that holds `cause`, and writes no file.
    #[track_caller]
    pub fn assert_fails(&self, words: &str, status: i32, cause: &str) {
        let is_output = |entry: &std::fs::DirEntry| entry.file_name() != "cache";
        let files =
            || self.0.path().read_dir().map(|all| all.flatten().filter(is_output).count()).ok();
        let before = files();
        let finished = self.command(words).assert().code(status).stdout("");
        let message = String::from_utf8_lossy(&finished.get_output().stderr);
        assert!(message.contains(cause) && message.lines().count() == 1, "{words}: {message}");
        assert_eq!(files(), before, "{words} left a file");
    }
}

const TRAIN: &str = "train --data sample --arch mlp --limit 120 --epochs 2";

#[test]
fn training_reports_its_keys_and_repeats_byte_for_byte() -> Outcome {
    let shell = Shell::with_model()?;
    let report =
        shell.json(&format!("{TRAIN} --method adversarial --epsilon 8/255 --seed 7 --out a"))?;
    assert!(report["images_per_second"].as_f64() > Some(0.0));
    assert!(report["epochs"][1]["loss"].as_f64() < report["epochs"][0]["loss"].as_f64());
    assert_eq!([&report["images"], &report["seed"], &report["resumed_from_step"]], [120, 7, 0]);
    assert_eq!([&report["training"]["alpha"], &report["training"]["beta"]], [0.5, 0.0]);

    shell.text(&format!("{TRAIN} --method adversarial --epsilon 8/255 --seed 7 --out b"))?;
    assert!(std::fs::read(shell.path("a"))? == std::fs::read(shell.path("b"))?);
    let graded = shell.json("eval a --data sample --limit 10")?;
    assert_eq!(
        [&graded["epsilon"], &graded["model_sha256"]],
        [&report["epsilon"], &report["model_sha256"]]
    );
    Ok(())
}

#[test]
fn eval_shows_pgd_beside_fgsm_and_says_how_many_images_it_took() -> Outcome {
    let shell = Shell::with_model()?;
    let eval = "eval model --data sample --split train --steps 3";
    let report = shell.json(eval)?;
    let accuracy = |name: &str| report["accuracy"][name].as_f64().unwrap_or(f64::NAN);
    assert!(
        accuracy("clean") > 0.9
            && accuracy("noise") > 0.5
            && accuracy("fgsm") < 0.1
            && accuracy("worst") <= accuracy("pgd")
    );
    let counts = &report["graded_images"];
    assert_eq!(
        [&report["images"], &counts["fgsm"], &counts["pgd"], &counts["worst"]],
        [5000, 5000, 1000, 1000]
    );
    for key in ["adapter", "epsilon", "zeta", "clip", "preprocessing", "seed", "version"] {
        assert!(!report[key].is_null(), "{key}");
    }
    assert!(shell.text(eval)?.contains("iterative attacks use 1000 images, drawn at random"));
    assert_eq!(shell.json(&format!("{eval} --limit 1200"))?["graded_images"]["worst"], 1200);
    assert!(shell.text("eval model --data sample --attack fgsm")?.contains("not robustness"));
    Ok(())
}

#[test]
fn predict_gives_a_row_for_each_image() -> Outcome {
    let report = Shell::with_model()?.json("predict model --data sample --limit 3")?;
    let rows = report["predictions"].as_array().ok_or("no predictions")?;
    assert_eq!(rows.iter().map(|row| &row["class"]).collect::<Vec<_>>(), [7, 2, 1]);
    assert!(rows[0]["confidence"].as_f64() > Some(0.9) && rows[0]["logits"][9].is_number());
    Ok(())
}

#[test]
fn a_description_file_trains_on_an_npz_file() -> Outcome {
    let shell = Shell::with_model()?;
    std::fs::copy(fixture("npz/good-plain.npz"), shell.path("own.npz"))?;
    std::fs::write(shell.path("own.toml"), "[[layers]]\ntype = 'dense'\n")?;
    shell.text("train --data own.npz --arch own.toml --method standard --learning-rate 0.1 --epochs 200 --out own")?;
    assert_eq!(shell.json("eval own --data own.npz")?["accuracy"]["clean"], 1.0);
    shell.assert_fails(
        "eval own --data sample",
        1,
        "the model takes 3×5×2 images, but the data's are",
    );
    Ok(())
}

#[test]
fn bad_input_gets_one_line_and_the_right_status() -> Outcome {
    let shell = Shell::with_model()?;
    std::fs::write(shell.path("cut"), &std::fs::read(shell.path("model"))?[..999])?;
    for (words, status, cause) in [
        ("train --data sample --alpha 0.7 --beta 0.4", 2, "alpha + beta must be at most 1"),
        ("train --data sample --epsilon 8", 2, "epsilon must lie in [0, 1], but is 8"),
        ("train --data sample --zeta -0.1", 2, "zeta must lie in [0, 1]"),
        ("train --data sample --epsilon much", 2, "such as 0.25 or 8/255"),
        ("train --data sample --learning-rate 0", 2, "learning rate"),
        ("train --data sample --dropout 1", 2, "dropout must lie in [0, 1)"),
        ("train --data sample --batch-size 0", 2, "batch size"),
        ("train --data sample --limit 0", 2, "at least 1 image"),
        ("train --data sample --out missing/model", 1, "there is no folder missing"),
        ("train --data sample --out .", 1, "not a file"),
        ("train --data sample --arch huge", 1, "not paper, small, mlp"),
        ("train --data model", 1, "not an NPZ file"),
        ("eval model --data sample --epsilon 0/0", 2, "but is NaN"),
        ("eval model --data sample --steps 0", 2, "steps must"),
        ("eval model --data sample --adapter abacus", 1, "no adapter matches 'abacus'"),
        ("eval cut --data sample", 1, "truncated"),
        ("predict absent --data sample", 1, "absent"),
        ("demo --out model", 1, "cannot write"),
        ("bench --only everything", 2, "--only takes"),
    ] {
        shell.assert_fails(words, status, cause);
    }
    Ok(())
}

#[test]
fn a_failed_run_keeps_the_model_that_was_there() -> Outcome {
    let shell = Shell::with_model()?;
    let before = std::fs::read(shell.path("model"))?;
    shell.assert_fails(
        &format!("{TRAIN} --learning-rate 1e30 --out model"),
        1,
        "lower the learning rate",
    );
    assert!(std::fs::read(shell.path("model"))? == before);
    shell.text(TRAIN)?;
    shell.assert_fails(TRAIN, 1, "model.safetensors exists");
    Ok(())
}

#[test]
fn with_no_adapter_it_says_what_to_install() -> Outcome {
    let shell = Shell::with_model()?;
    assert!(shell.json("adapters")?["adapters"][0]["name"].is_string());
    let finished = shell.command("demo").env("WGPU_BACKEND", "none").assert().code(1);
    assert!(String::from_utf8_lossy(&finished.get_output().stderr).contains("mesa-vulkan-drivers"));
    Ok(())
}

#[test]
fn only_tune_writes_a_tuning_and_later_commands_read_it() -> Outcome {
    let shell = Shell::with_model()?;
    let work = "--arch mlp --only inference-1";
    let report = shell.json(&format!("bench {work} --seconds 0.01 --profile"))?;
    assert_eq!(report["steps"][0]["profile"][0]["label"], "fc1: forward + relu1");
    assert!(report["ceiling"]["gflops"].as_f64() > Some(0.0));
    for cached in shell.path("cache").read_dir().into_iter().flatten() {
        // Only compiled pipelines are there, and damage to them does no harm.
        let path = cached?.path();
        assert!(path.to_string_lossy().contains("pipeline"));
        std::fs::write(path, [7; 100])?;
    }

    let report = shell.json(&format!("tune {work}"))?;
    assert_eq!(report["products"].as_array().map(Vec::len), Some(2));
    shell.text(&format!("bench {work} --seconds 0.01"))?;
    std::fs::write(report["file"].as_str().ok_or("no file")?, "{")?;
    shell.assert_fails("predict model --data sample", 1, "delete it, or tune again");
    Ok(())
}

#[test]
fn a_model_remembers_the_names_of_its_classes() -> Outcome {
    let shell = Shell::with_model()?;
    let table = |names: &[(&str, u8)]| {
        let rows = names
            .iter()
            .cycle()
            .take(12)
            .map(|(name, shade)| format!("{name},{shade},9,200,{shade}\n"));
        format!("label,p0,p1,p2,p3\n{}", rows.collect::<String>())
    };
    std::fs::write(shell.path("all.csv"), table(&[("cat", 0), ("dog", 255)]))?;
    std::fs::write(shell.path("dogs.csv"), table(&[("dog", 255)]))?;
    std::fs::write(shell.path("other.csv"), table(&[("dog", 255), ("emu", 0)]))?;
    shell.text(
        "train --data all.csv --arch mlp --method standard --learning-rate 0.05 --out pets",
    )?;
    assert_eq!(shell.json("eval pets --data dogs.csv --attack fgsm")?["accuracy"]["clean"], 1.0);
    assert!(shell.text("predict pets --data other.csv")?.contains("1 (dog)"));
    let refused = shell.command("eval pets --data other.csv").assert().code(1);
    assert!(
        String::from_utf8_lossy(&refused.get_output().stderr)
            .contains("label emu, which is not among the 2 classes")
    );
    Ok(())
}
