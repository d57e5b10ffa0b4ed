use super::*;
use crate::cli::Shell;
use crate::support::{Outcome, digits};

#[test]
fn training_takes_any_size_channel_count_and_number_of_classes() -> Outcome {
    let shell = Shell::with_model()?;
    for (shape, classes) in [(Shape::new(5, 9, 13), 7), (Shape::new(2, 6, 4), 2)] {
        let labels: Vec<_> = (0..4 * classes).map(|image| image % classes).collect();
        let image = |&label: &u32| {
            (0..shape.size() as u32).map(move |it| u8::from(it % classes == label) * 255)
        };
        let data = Dataset::new(
            shape,
            Pixels::Bytes(labels.iter().flat_map(image).collect()),
            Some(labels),
        )?;
        std::fs::write(shell.path("own.csv"), table(&cells(&data, bytes(&data)), ";"))?;
        let flags = "--data own.csv --label-column first --layout channels-last";
        shell.text(&format!(
            "train {flags} --shape {shape} --arch small --method standard --learning-rate 0.01 --epochs 60 --out own"
        ))?;
        let report = shell.json(&format!("predict own {flags} --limit {classes}"))?;
        let rows = report["predictions"].as_array().ok_or("no predictions")?;
        assert!(rows.iter().map(|row| row["class"].as_u64()).eq((0..classes.into()).map(Some)));
    }
    Ok(())
}

#[test]
fn a_result_names_the_conversions_and_the_classes_are_printed() -> Outcome {
    let shell = Shell::with_model()?;
    let data = digits(2)?;
    for (image, class) in ["seven", "two"].into_iter().enumerate() {
        let large =
            picture(&data, image).resize_exact(56, 84, image::imageops::FilterType::Nearest);
        std::fs::create_dir_all(shell.path("own").join(class))?;
        std::fs::write(shell.path("own").join(class).join("a.png"), png(large.to_rgb8()))?;
    }
    shell.assert_fails("predict model --data own", 1, "--resize");
    let finished = shell.command("predict model --data own --resize --json").assert().success();
    let output = finished.get_output();
    assert!(String::from_utf8_lossy(&output.stderr).contains("0 = seven, 1 = two"));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!(report["data"], "own (resized to 28×28, colour converted to grey)");
    assert_eq!([&report["predictions"][0]["class"], &report["predictions"][1]["class"]], [7, 2]);
    Ok(())
}

#[test]
fn errors_name_flags_and_leave_the_users_own_names_alone() -> Outcome {
    let shell = Shell::with_model()?;
    std::fs::write(shell.path("own.csv"), "0,0,0,0,0\n")?;
    shell.assert_fails(
        "predict model --data own.csv --label-column Options::layout",
        1,
        "own.csv: there is no column 'Options::layout': --label-column takes a name",
    );
    shell.assert_fails(
        "predict model --data own.csv --shape 1x3x3",
        1,
        "but --shape 1×3×3 needs 9",
    );
    shell.assert_fails("predict model --data sample --channels 2", 2, "--channels must be 1, 3");
    Ok(())
}

/// Writes `count` digits into class folders under `own`, enlarged so that a crop of 0.875 shows them
/// as they were, and a `config.json` that asks for that crop.
fn save_photos(shell: &Shell, count: usize) -> Outcome {
    let data = digits(count)?;
    for (image, label) in data.labels()?.iter().enumerate() {
        let mut canvas = GrayImage::new(40, 32);
        image::imageops::replace(&mut canvas, &picture(&data, image).into_luma8(), 6, 2);
        let large = image::imageops::resize(&canvas, 80, 64, image::imageops::FilterType::Nearest);
        std::fs::create_dir_all(shell.path(&format!("own/{label}")))?;
        large.save(shell.path(&format!("own/{label}/{image}.bmp")))?;
    }
    let config = r#"{"pretrained_cfg": {"input_size": [1, 28, 28], "mean": [0.01], "std": [0.9]}}"#;
    Ok(std::fs::write(shell.path("config.json"), config)?)
}

const CROPPED: &str = "short side resized to 32 (bicubic), centre 28×28; pixels in [0, 1]";

#[test]
fn a_result_names_the_crop_and_a_files_normalisation() -> Outcome {
    let shell = Shell::with_model()?;
    save_photos(&shell, 4)?;
    shell.assert_fails("predict model --data own", 1, "--crop resizes and crops them");
    let cropped = shell.json("predict model --data own --crop")?;
    assert_eq!(cropped["preprocessing"], format!("{CROPPED}, not normalised"));
    assert!(
        [0, 1, 2, 7]
            .iter()
            .enumerate()
            .all(|(row, class)| cropped["predictions"][row]["class"] == *class)
    );

    let by_file = shell.json("predict model --data own --preprocessing config.json --std 0.8")?;
    assert_eq!(by_file["preprocessing"], format!("{CROPPED}, normalised by mean 0.01 and std 0.8"));
    assert_eq!(by_file, shell.json("predict model --data own --crop --mean 0.01 --std 0.8")?);
    shell.assert_fails(
        "train --data own --preprocessing config.json --out new",
        2,
        "a trained model",
    );
    Ok(())
}

#[test]
fn a_files_size_serves_a_model_of_any_size() -> Outcome {
    let shell = Shell::with_fixtures("photos")?;
    std::fs::copy(crate::support::fixture("onnx/any-size.onnx"), shell.path("any.onnx"))?;
    let report = shell.json("predict any.onnx --data pictures --preprocessing timm.json")?;
    assert!(report["preprocessing"].as_str().is_some_and(|it| it.contains("centre 16×16")));
    Ok(())
}

#[test]
fn attacked_images_are_not_cropped_again() -> Outcome {
    let shell = Shell::with_model()?;
    save_photos(&shell, 4)?;
    for out in ["changed.npz", "changed"] {
        shell.text(&format!("attack model --data own --crop --attack fgsm --out {out}"))?;
        let again = shell.json(&format!("predict model --data {out} --crop"))?;
        assert_eq!(again["data"], format!("{out} (attacked images not cropped again)"));
        let plain = shell.json(&format!("predict model --data {out}"))?;
        assert_eq!(again["predictions"], plain["predictions"]);
    }
    Ok(())
}

#[test]
fn a_detector_keeps_its_crop() -> Outcome {
    let shell = Shell::with_model()?;
    save_photos(&shell, 100)?;
    let flags = "--partner model --false-alarms 0.1 --squeeze off --epochs 1";
    shell.text(&format!(
        "detect fit model --data own --preprocessing config.json {flags} --out guard"
    ))?;
    let report = shell.json("detect run guard --data own --limit 2")?;
    assert_eq!(report["preprocessing"], format!("{CROPPED}, normalised by mean 0.01 and std 0.9"));
    Ok(())
}
