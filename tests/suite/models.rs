//! Descriptions and model files.

use gibbon::Shape;
use gibbon::graph::{Expr, Function, Op};
use gibbon::model::{Architecture, Description, Model, Training};

use crate::support::{EVERY_LAYER, Outcome, assert_refused, tiny_problem};

const DIGIT: Shape = Shape::new(1, 28, 28);

fn build(layers: &str) -> gibbon::Result<Architecture> {
    Architecture::new(&Description::parse(&format!("layers = [\n{layers}]"))?, DIGIT, 10)
}

#[test]
fn the_built_in_networks_have_the_documented_sizes() -> Outcome {
    for (name, count) in [("paper", 3_274_634), ("small", 215_370), ("mlp", 39_760)] {
        let model = Model::initial(&Architecture::new(&Description::open(name)?, DIGIT, 10)?, 0);
        let values = model.parameters().concat();
        assert_eq!(values.len(), count);
        // A normal distribution cut at two deviations keeps 88% of its deviation.
        let deviation = (values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
            / count as f64)
            .sqrt();
        assert!((deviation - 0.088).abs() < 0.001 && values.iter().all(|value| value.abs() <= 0.2));
        assert_eq!(values[count - 10..], [0.1; 10]);
    }
    Ok(())
}

#[test]
fn dropout_is_set_or_added() -> Outcome {
    for name in ["paper", "small"] {
        let architecture =
            Architecture::new(&Description::open(name)?.with_dropout(0.2)?, DIGIT, 10)?;
        let dropout = Op::Map(Function::Dropout { rate: 0.2, layer: 8 }.of([Expr::X]));
        assert_eq!(architecture.layers().len(), 10);
        assert!(architecture.graph().nodes().any(|(_, node)| node.op == dropout));
    }
    Ok(())
}

#[test]
fn a_description_saved_on_windows_reads_the_same() -> Outcome {
    let windows = format!("\u{feff}{}", EVERY_LAYER.replace('\n', "\r\n"));
    assert_eq!(Description::parse(&windows)?, Description::parse(EVERY_LAYER)?);
    Ok(())
}

#[test]
fn a_wrong_description_names_its_fault() {
    for (layers, cause) in [
        ("{ type = 'convolution' }", "line 2: unknown variant `convolution`"),
        ("{ type = 'dense', unit = 10 }", "unknown field `unit`"),
        ("{ type = 'conv', channels = 4 }", "missing field `kernel`"),
        ("{ type = 'conv', channels = 4, kernel = 3, padding = 'full' }", "expected a padding"),
        (
            "{ type = 'conv', channels = 4, kernel = 29 }",
            "layer 1 (conv1): a 29×29 window doesn't fit",
        ),
        (
            "{ type = 'conv', channels = 4, kernel = 3, stride = 0, padding = 'same' }",
            "must lie between 1 and",
        ),
        ("{ type = 'conv', channels = 0, kernel = 3 }", "must hold between 1 and"),
        ("{ type = 'dense', units = 9000000000000000000 }", "must hold between 1 and"),
        ("{ type = 'dense', units = 7 }", "there are 10 classes"),
        ("{ type = 'dropout', rate = 1.0 }, { type = 'dense' }", "outside [0, 1)"),
        ("{ type = 'dense' }, { type = 'add', with = 'image' }", "cannot add image"),
        ("{ type = 'dense', from = 'fc9' }", "no earlier layer is named 'fc9'"),
        ("{ type = 'dense' }, { type = 'dense', name = 'fc1' }", "this name is taken"),
        ("{ type = 'dense' }, { type = 'dense', from = 'image' }", "nothing reads layer 1"),
        ("{ type = 'max-pool', kernel = 2, padding = 2 }", "with nothing of the image"),
        ("{ type = 'max-pool', kernel = 2, count_padding = true }", "only an average"),
        ("{ type = 'average-pool', size = 2 }", "unknown field `size`"),
        ("{ type = 'scale', scale = [1, 2], shift = [0] }", "2 constants don't suit"),
        ("{ type = 'pad', padding = 100000 }", "values can be padded or moved"),
        ("{ type = 'gather', shape = [1, 1, 1], sources = [784] }", "each below 784"),
        ("", "no conv or dense layer"),
    ] {
        assert_refused(build(layers), cause);
    }
}

#[test]
fn a_saved_model_comes_back_whole() -> Outcome {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut model = Model::initial(&tiny_problem(1)?.0, 9);
    model.training =
        Some(Training { epsilon: 8.0 / 255.0, seed: u64::MAX, ..Training::default() }.resolved());
    model.save(&path)?;
    assert!(Model::load(&path)? == model);
    Ok(())
}

#[test]
fn a_damaged_model_file_names_its_fault() -> Outcome {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    Model::initial(&tiny_problem(1)?.0, 9).save(&path)?;
    let good = std::fs::read(&path)?;
    let replaced = |old: &str, new: &str| {
        let start = good.windows(old.len()).position(|window| window == old.as_bytes()).expect(old);
        [&good[..start], new.as_bytes(), &good[start + old.len()..]].concat()
    };
    for (bytes, cause) in [
        (Vec::new(), "not a safetensors model"),
        (good[..good.len() - 1].to_vec(), "truncated"),
        (replaced("gibbon", "gibson"), "no gibbon metadata"),
        (replaced(r#"version\":1"#, r#"version\":7"#), "model format 7 is newer"),
        (replaced(r#"units\":9"#, r#"units\":8"#), "but the architecture needs F32 [8, 36]"),
        (replaced("fc2.bias", "fc3.bias"), "fc2.bias is missing"),
        ([&good[..good.len() - 4], &f32::NAN.to_le_bytes()].concat(), "hold NaN"),
    ] {
        std::fs::write(&path, bytes)?;
        assert_refused(Model::load(&path), cause);
    }
    Ok(())
}

#[test]
fn what_passes_the_limits_is_refused_before_memory_is_taken() -> Outcome {
    let fitted = |layer: &str, count| {
        let text = format!("layers = [{} {{ type = 'dense' }}]", layer.repeat(count));
        Architecture::new(&Description::parse(&text)?, Shape::flat(16_000), 2)
    };
    assert_refused(fitted("{ type = 'relu' },", 9000), "9001 layers exceed 8192");
    assert_refused(fitted("{ type = 'dense', units = 16000 },", 5), "parameters in all exceed");

    let sparse = tempfile::NamedTempFile::new()?;
    sparse.as_file().set_len(1 << 30)?;
    assert_refused(Model::load(sparse.path()), "not a safetensors model");
    assert_refused(Description::open(&sparse.path().to_string_lossy()), "at most 4 MiB");
    Ok(())
}
