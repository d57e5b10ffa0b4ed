//! `attack` and `detect` on the command line, and the page of `reproduce detector`.

use std::io::BufReader;
use std::path::Path;

use gibbon::data::{Dataset, Pixels, Split};
use gibbon::detect::{Fitting, Partner};
use gibbon::evaluate::predict;
use gibbon::model::{Method, Training};
use gibbon::network::Network;
use gibbon::report::detector_page;
use gibbon::reproduce::detector::Pair;
use serde_json::Value;

use crate::cli::Shell;
use crate::support::{Outcome, digit_model, digits, kernels};

const ATTACK: &str = "attack model --data sample --limit 30";

fn array<T: npyz::Deserialize>(path: &Path, name: &str) -> Outcome<(Vec<u64>, Vec<T>)> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(path)?)?;
    let file = npyz::NpyFile::new(BufReader::new(archive.by_name(&format!("{name}.npy"))?))?;
    Ok((file.shape().to_vec(), file.into_vec()?))
}

fn column<'a>(report: &'a Value, rows: &str, key: &str) -> Vec<&'a Value> {
    report[rows].as_array().into_iter().flatten().map(|row| &row[key]).collect()
}

#[test]
fn an_archive_holds_what_the_report_says_at_another_batch_size() -> Outcome {
    let shell = Shell::with_model()?;
    let report = shell.json(&format!(
        "{ATTACK} --attack lbfgs --target next --lambda 1.5 --out x.npz --picture x.png"
    ))?;
    let rate = report["success_rate"].as_f64().unwrap_or(0.0);
    assert!(
        rate > 0.0
            && rate < 1.0
            && report["images"] == 30
            && report["images_per_second"].as_f64() > Some(0.0),
        "{rate}"
    );

    let path = shell.path("x.npz");
    let data = digits(30)?;
    assert_eq!(array::<f32>(&path, "originals")?, (vec![30, 1, 28, 28], data.images(0..30)));
    let labels = array::<i64>(&path, "labels")?.1;
    let targets = array::<i64>(&path, "targets")?.1;
    assert!(labels.iter().zip(&targets).all(|(label, target)| (label + 1) % 10 == *target));
    let again = shell.json("predict model --data x.npz --batch-size 7")?;
    let reached: Vec<_> = column(&again, "predictions", "class")
        .into_iter()
        .zip(targets)
        .map(|(class, target)| class == target)
        .collect();
    assert_eq!(array::<bool>(&path, "success")?.1, reached);
    assert!(image::open(shell.path("x.png"))?.width() > 1000);
    Ok(())
}

#[test]
fn success_is_judged_on_the_saved_pictures_which_stay_in_the_ball() -> Outcome {
    let shell = Shell::with_model()?;
    // 0.03 lies nearer to 8/255 than to 7/255.
    let report = shell.json(&format!("{ATTACK} --attack pgd --epsilon 0.03 --out pictures"))?;
    let pictures = (0..30).map(|image| {
        Ok(image::open(shell.path(&format!("pictures/{image:05}.png")))?.into_bytes())
    });
    let bytes = pictures.collect::<Outcome<Vec<_>>>()?.concat();
    let originals = digits(30)?;
    let saved = Dataset::new(originals.shape(), Pixels::Bytes(bytes), None)?;
    assert!(
        saved.images(0..30).iter().zip(originals.images(0..30)).all(|(a, b)| (a - b).abs() <= 0.03)
    );
    let answers = predict(&Network::new(&kernels(), digit_model())?, &saved, Some(1), &mut |_| {})?;
    let fooled: Vec<_> = answers
        .iter()
        .zip(originals.labels()?)
        .map(|(answer, &label)| answer.class != label as usize)
        .collect();
    assert!(fooled.contains(&true) && fooled.contains(&false));
    assert_eq!(
        column(&report, "results", "success"),
        fooled.iter().map(|&it| Value::from(it)).collect::<Vec<_>>().iter().collect::<Vec<_>>()
    );
    Ok(())
}

#[test]
fn a_mask_of_zeros_and_ones_confines_the_attack() -> Outcome {
    let shell = Shell::with_model()?;
    image::GrayImage::from_fn(28, 28, |x, y| [u8::from(x < 10 && y == 14)].into())
        .save(shell.path("mask.png"))?;
    let report =
        shell.json(&format!("{ATTACK} --attack fgsm --no-clip --region mask.png --out x.npz"))?;
    assert!(column(&report, "results", "l0").iter().all(|&changed| changed == 10));
    Ok(())
}

#[test]
fn bad_attacks_and_detectors_get_one_line() -> Outcome {
    let shell = Shell::with_model()?;
    for (words, status, cause) in [
        ("--attack lbfgs --lambda -1 --out x.npz", 2, "lambda must lie"),
        ("--attack lbfgs --confidence 1 --out x.npz", 2, "confidence must lie"),
        ("--attack lbfgs --target cat --out x.npz", 2, "next, random, own or a class number"),
        ("--attack lbfgs --target 10 --out x.npz", 1, "classes are 0 to 9"),
        ("--attack lbfgs --region border --out x.npz", 1, "not frame, tape or a readable PNG mask"),
        ("--attack pgd --lambda 1 --out x.npz", 2, "are for --attack lbfgs"),
        ("--attack pgd --no-clip --out pictures", 2, "can't hold unclipped"),
        ("--attack pgd --out missing/x.npz", 1, "there is no folder"),
    ] {
        shell.assert_fails(&format!("{ATTACK} {words}"), status, cause);
    }
    shell.assert_fails(
        "detect fit model --data sample --gate 1 --out guard",
        2,
        "the gate must lie",
    );
    shell.assert_fails(
        "detect fit model --data sample --partner sibling --out guard",
        1,
        "sibling",
    );
    shell.assert_fails("detect fit model --data sample --out ./model", 1, "this is an input");
    shell.assert_fails(
        "detect run model --data sample",
        1,
        "this is a model, but a detector is needed",
    );
    Ok(())
}

#[test]
fn a_detector_file_works_without_the_model_beside_it() -> Outcome {
    let shell = Shell::with_model()?;
    shell.text("detect fit model --data sample --partner noise --calibration-images 30 --false-alarms 0.05 --out guard")?;
    shell.text(&format!("{ATTACK} --attack lbfgs --out x.npz"))?;
    std::fs::remove_file(shell.path("model"))?;

    let alarms = |data: &str| -> Outcome<usize> {
        let report = shell.json(&format!("detect run guard --limit 30 --data {data}"))?;
        assert!(
            ["class", "difference", "confidence"]
                .iter()
                .all(|key| report["verdicts"][29][key].is_number())
        );
        assert!(report["latency_seconds"].as_f64() > Some(0.0));
        Ok(column(&report, "verdicts", "verdict")
            .iter()
            .filter(|&&verdict| verdict == "adversarial")
            .count())
    };
    let caught = alarms("x.npz")?;
    let false_alarms = alarms("sample")?;
    assert!(caught >= 25 && false_alarms <= 3, "{caught} and {false_alarms} of 30");
    let graded = shell.text("detect eval guard --data sample --limit 10")?;
    assert!(
        graded.contains("does not stop an attacker who has both models")
            && graded.contains("L-BFGS on both models evaded it on")
    );
    shell.assert_fails(
        "detect eval guard --data sample --split train",
        1,
        "were used to fit the detector",
    );
    Ok(())
}

#[test]
fn the_page_has_every_figure_and_keeps_the_users_text_as_text() -> Outcome {
    let data = Dataset::sample(Split::Train)?.first(1000)?;
    let test = digits(12)?;
    let fitting = Fitting { calibration_images: 12, false_alarms: 0.05, ..Fitting::default() };
    let training = Training {
        method: Method::Standard,
        epochs: 5,
        learning_rate: 3e-3,
        ..Training::default()
    };
    let pair = Pair { network: "mlp", data: &data, training, partner: Partner::Twin, fitting };
    let study = pair.study(&kernels(), &test, &mut |_| {})?;
    assert!(
        study.attacks.len() >= 6
            && study.comparisons.iter().all(|it| it.ours.is_none_or(f64::is_finite))
    );

    let page = detector_page::render("<script>data</script>", &[study])?;
    assert!(
        [1, 3, 4, 5, 6, 7, 8, 9, 10]
            .iter()
            .all(|figure| page.contains(&format!("Figure {figure}.")))
    );
    assert!(
        page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("NaN\"")
    );
    assert_eq!(page.matches("src=").count(), page.matches("src=\"data:").count());
    Ok(())
}
