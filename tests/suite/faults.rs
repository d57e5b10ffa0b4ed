//! Signals, kills and a full disk lose nothing. `scripts/check-faults` does the same at length.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::cli::Shell;
use crate::support::Outcome;

const TRAIN: &str = "train --data sample --arch mlp --method fast --epochs 6";

/// The first start replaces the old model on purpose, and the later ones resume.
fn start_until_checkpoint(shell: &Shell) -> Outcome<Child> {
    let saved = || std::fs::read(shell.path("model.checkpoint")).ok();
    let before = saved();
    let start = Instant::now();
    let resume = if before.is_some() { " --resume" } else { "" };
    let mut command = shell.process(&format!("{TRAIN} --out model --checkpoint-seconds 0{resume}"));
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    while saved() == before && start.elapsed() < Duration::from_secs(300) {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(child)
}

#[test]
fn a_run_that_is_stopped_in_every_way_ends_with_the_same_file() -> Outcome {
    let shell = Shell::with_model()?;
    let old = std::fs::read(shell.path("model"))?;
    for signal in ["INT", "TERM", "KILL"] {
        let child = start_until_checkpoint(&shell)?;
        assert!(
            Command::new("kill").args(["-s", signal, &child.id().to_string()]).status()?.success()
        );
        let ended = child.wait_with_output()?;
        let told = String::from_utf8_lossy(&ended.stderr).contains("--resume to carry on");
        assert_eq!(
            (ended.status.code(), told),
            if signal == "KILL" { (None, false) } else { (Some(1), true) }
        );
        assert!(old == std::fs::read(shell.path("model"))?);
    }
    // Without --resume it starts afresh, and keeps the old checkpoint under another name.
    std::fs::copy(shell.path("model.checkpoint"), shell.path("unbroken.checkpoint"))?;
    assert_eq!(shell.json(&format!("{TRAIN} --out unbroken"))?["resumed_from_step"], 0);
    assert!(shell.path("unbroken.checkpoint.1").exists());

    assert!(
        shell.json(&format!("{TRAIN} --out model --resume"))?["resumed_from_step"].as_u64()
            >= Some(3)
    );
    assert!(std::fs::read(shell.path("model"))? == std::fs::read(shell.path("unbroken"))?);
    Ok(())
}

/// Mesa 26.2 reuses cached code that it compiled for another vector width. Such code may also crash
/// the driver, depending on the processor, so there are two pairs of widths.
#[test]
#[ignore = "needs a recent lavapipe: scripts/test-f16 runs it"]
fn a_lavapipe_that_miscomputes_is_named_and_not_believed() -> Outcome {
    for words in [
        "eval digits.onnx --epsilon 0.1",
        "predict digits.onnx",
        "train --arch small --epochs 1 --out new",
    ] {
        let mut survived = 0;
        for [narrow, wide] in [["128", "256"], ["256", "512"]] {
            let shell = Shell::with_fixtures("cases")?;
            let run = |width: &str| {
                let mut command = shell.command(&format!("{words} --data digits.npz --limit 20"));
                command
                    .env("MESA_SHADER_CACHE_DIR", shell.path("mesa"))
                    .env("LP_NATIVE_VECTOR_WIDTH", width)
                    .assert()
            };
            run(narrow).success();
            let failed = run(wide).failure().stdout("");
            if let Some(status) = failed.get_output().status.code() {
                let message = String::from_utf8_lossy(&failed.get_output().stderr);
                let is_named = message.contains(&format!("{wide} bits"));
                assert!(status == 1 && is_named && message.contains("wrong results"), "{message}");
                survived += 1;
            }
        }
        assert!(survived > 0, "the driver crashed both times in `{words}`");
    }
    Ok(())
}

#[test]
fn a_write_that_fails_midway_leaves_the_old_file_and_no_draft() -> Outcome {
    let shell = Shell::with_model()?;
    let old = std::fs::read(shell.path("model"))?;
    // The shell's limit on a file's size stands in for a full disk.
    let script =
        format!("trap '' XFSZ; ulimit -f 100; exec \"$0\" {TRAIN} --limit 100 --out model");
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_gibbon")]).current_dir(shell.path("."));
    let ended = command
        .env("GIBBON_CACHE", shell.path("cache"))
        .env("MESA_SHADER_CACHE_DISABLE", "true")
        .output()?;
    let message = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.code() == Some(1) && message.contains("model: cannot write"), "{message}");
    assert!(old == std::fs::read(shell.path("model"))? && shell.path(".").read_dir()?.count() == 1);
    Ok(())
}
