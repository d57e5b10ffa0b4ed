//! Sweeps through the command line: grids, shards and the shared folder.

use gibbon::model::Training;
use gibbon::reproduce::Scale;
use gibbon::reproduce::noise::Protocol;
use gibbon::sweep::{Grid, Values};
use serde_json::{Value, json};

use crate::cli::Shell;
use crate::support::Outcome;

const SHARED: &str = "--data sample --arch mlp --limit 120 --epochs 2";
const GRADING: &str = "--eval-limit 50";

fn cells(report: &Value) -> Vec<Value> {
    let timeless = |cell: &Value| {
        json!([cell["alpha"], cell["beta"], cell["seed"], cell["accuracy"], cell["model_sha256"]])
    };
    report["cells"].as_array().into_iter().flatten().map(timeless).collect()
}

#[test]
fn ranges_hit_the_decimals_and_impossible_cells_are_left_out() -> Outcome {
    let tenths: Values<f32> = "0:1:0.1".parse()?;
    assert_eq!(tenths.0, [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]);
    assert_eq!("8/255,0:0.25:0.1".parse::<Values<f32>>()?.0, [8.0 / 255.0, 0.0, 0.1, 0.2]);
    assert_eq!("7,0:2,7".parse::<Values<u64>>()?.0, [7, 0, 1, 2, 7]);
    for wrong in ["", "1:0", "0:1:0", "0:1:1e-9", "0:1:2:3", "nan:1"] {
        assert!(wrong.parse::<Values<f32>>().is_err(), "{wrong}");
    }
    let grid = Grid {
        alphas: Some(tenths.clone()),
        betas: Some(tenths),
        seeds: Some("3,3".parse()?),
        ..Grid::default()
    };
    assert_eq!(grid.cells(&Training::default())?.len(), 66);
    Ok(())
}

#[test]
fn a_cell_equals_that_model_trained_and_graded_alone() -> Outcome {
    let shell = Shell::with_model()?;
    let grid = "--alpha 0,0.4 --epsilon 0.1,0.3 --learning-rate 1e-3,3e-3 --seed 5 --eval-epsilon 0.05,0.02";
    let report =
        shell.json(&format!("sweep {SHARED} {GRADING} {grid} --keep-models --out grid"))?;
    assert_eq!(cells(&report).len(), 8);
    let alone = shell.json(&format!(
        "train {SHARED} --alpha 0.4 --epsilon 0.3 --learning-rate 1e-3 --seed 5 --out alone"
    ))?;
    let graded = |epsilon| {
        shell.json(&format!(
            "eval alone --data sample --limit 50 --attack fgsm,pgd --epsilon {epsilon}"
        ))
    };
    let cell = &report["cells"][6];
    assert_eq!(
        [&cell["model_sha256"], &cell["accuracy"], &cell["further_accuracy"][0]],
        [&alone["model_sha256"], &graded(0.05)?["accuracy"], &graded(0.02)?["accuracy"]]
    );
    let kept =
        shell.path("grid/cells/alpha0.4_beta0.1_epsilon0.3_zeta0.25_rate0.001_seed5.safetensors");
    assert!(std::fs::read(kept)? == std::fs::read(shell.path("alone"))?);
    let csv = std::fs::read_to_string(shell.path("grid/results.csv"))?;
    assert!(
        csv.starts_with(
            "alpha,beta,epsilon,zeta,learning_rate,seed,clean,noise,fgsm,pgd,worst,fgsm_at_0.02,"
        ) && csv.lines().count() == 9
    );
    Ok(())
}

#[test]
fn shards_merge_to_the_whole_and_other_settings_are_refused() -> Outcome {
    let shell = Shell::with_model()?;
    let sweep = format!("sweep {SHARED} {GRADING} --beta 0,0.2 --seed 0:2");
    let whole = shell.json(&format!("{sweep} --out whole"))?;
    let first = shell.json(&format!("{sweep} --shard 3/3 --out shared"))?;
    assert_eq!((cells(&first).len(), &first["missing"][0]["seed"]), (2, &json!(1)));
    let merged = shell.command("sweep --merge --out shared").assert().code(1);
    assert_eq!(
        String::from_utf8_lossy(&merged.get_output().stdout).matches("Missing: alpha0.4").count(),
        4
    );

    for task in ["12", "14"] {
        let array = [("ID", task), ("MIN", "10"), ("MAX", "14"), ("STEP", "2"), ("COUNT", "3")];
        let mut command = shell.command(&format!("{sweep} --out shared"));
        let finished = command
            .envs(array.map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value)))
            .assert()
            .success();
        assert!(
            String::from_utf8_lossy(&finished.get_output().stderr).contains("6 cells, 2 to run")
        );
    }
    assert_eq!(cells(&shell.json("sweep --merge --out shared")?), cells(&whole));
    assert!(std::fs::read_to_string(shell.path("shared/results.html"))?.contains(" ± "));

    shell.assert_fails(
        &format!("{sweep} --epochs 3 --out shared"),
        1,
        "epochs was 2, and is now 3",
    );
    shell.text(&format!("{sweep} --batch-size 60 --shard 0/6 --out other"))?;
    let stray = "cells/alpha0.4_beta0_epsilon0.25_zeta0.25_rate0.0001_seed0.json";
    std::fs::copy(shell.path(&format!("other/{stray}")), shell.path(&format!("shared/{stray}")))?;
    shell.assert_fails("sweep --merge --out shared", 1, "batch_size was 60, and is now 50");
    Ok(())
}

#[test]
fn a_file_gives_the_flags_and_a_cell_that_diverges_spares_the_others() -> Outcome {
    let shell = Shell::with_model()?;
    let text = "\u{feff}data = 'sample'\r\narch = 'mlp'\nlimit = 120\nepochs = 9\neval-limit = 20\nattack = ['fgsm']\nlearning_rate = [1e-3, 1e30]\nno-clip = true\n";
    std::fs::write(shell.path("grid.toml"), text)?;
    let report = shell.json("sweep --config grid.toml --epochs 2 --out grid")?;
    assert_eq!(
        [&report["settings"]["training"]["epochs"], &report["clip"]],
        [&json!(2), &json!(false)]
    );
    assert!(
        report["cells"][0]["accuracy"]["fgsm"].is_number()
            && report["cells"][1]["failure"].is_string()
    );

    std::fs::write(shell.path("grid.toml"), "alhpa = 0.1")?;
    shell.assert_fails(
        "sweep --config grid.toml --out new",
        2,
        "grid.toml: unexpected argument '--alhpa'",
    );
    shell.assert_fails(
        "sweep --data sample --alpha 0.8 --beta 0.5 --out new",
        2,
        "above 1 in every cell",
    );
    shell.assert_fails("sweep --data sample --alpha 0,40 --out new", 2, "alpha must lie in [0, 1]");
    shell.assert_fails("sweep --data sample --shard 4/3 --out new", 2, "expected I/N");
    Ok(())
}

#[test]
fn the_reproduction_sets_each_model_beside_the_published_one() -> Outcome {
    let full = Protocol::new(Scale::Full, true, 0);
    let sizes: Vec<_> = full.compare(&[]).iter().map(|it| it.rows.len()).collect();
    assert_eq!((sizes, full.cells().len()), (vec![3, 66, 100], 165));

    let shell = Shell::with_model()?;
    let report = shell.json("reproduce noise --data sample --limit 20 --out paper")?;
    let methods = &report["experiments"][0];
    let row = &report["experiments"][0]["rows"][1];
    assert_eq!([&row["cell"]["alpha"], &row["published"][1]], [0.5, 0.5299]);
    assert!(
        row["measured"]["accuracy"]["pgd"].is_number()
            && methods["mean_difference"][0].as_f64() < Some(0.0)
    );
    assert!(std::fs::read_to_string(shell.path("paper/noise.html"))?.contains("52.99%"));
    Ok(())
}

#[test]
fn a_sweep_takes_batch_norm_and_the_whole_recipe() -> Outcome {
    let shell = Shell::with_model()?;
    std::fs::write(
        shell.path("normed.toml"),
        "layers = [{ type = 'batch-norm' }, { type = 'dense' }]",
    )?;
    let recipe = "--data sample --limit 300 --arch normed.toml --epochs 2 --learning-rate 0.01 \
                  --ema 0.9 --augment crop,cutout --label-smoothing 0.1";
    let swept = shell
        .json(&format!("sweep {recipe} --seed 0,1 --eval-limit 20 --attack fgsm --out grid"))?;
    let alone = shell.json(&format!("train {recipe} --seed 1 --out alone"))?;
    assert!(
        alone["model_sha256"].is_string()
            && swept["cells"][1]["model_sha256"] == alone["model_sha256"]
    );
    Ok(())
}
