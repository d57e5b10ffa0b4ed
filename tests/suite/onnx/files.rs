//! Side files, limits, and imported models in gibbon's own files.

use std::fs;
use std::path::Path;

use gibbon::model::Model;

use crate::support::{Outcome, assert_refused, fixture};

/// As long as `side-file.weights`, so that it can take that name's place in the model.
fn with_location(location: &str, folder: &Path) -> Outcome<gibbon::Result<Model>> {
    let mut bytes = fs::read(fixture("onnx/side-file.onnx"))?;
    let old = b"side-file.weights";
    while let Some(start) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[start..start + old.len()].copy_from_slice(location.as_bytes());
    }
    fs::write(folder.join("model.onnx"), bytes)?;
    Ok(Model::load(folder.join("model.onnx")))
}

#[test]
fn a_side_file_stays_inside_the_models_folder() -> Outcome {
    let root = tempfile::tempdir()?;
    let weights = fs::read(fixture("onnx/side-file.weights"))?;
    let folder = root.path().join("model");
    fs::create_dir_all(folder.join("sub"))?;
    fs::write(root.path().join("beside.weights"), &weights)?;
    fs::write(folder.join("sub/below.weights"), &weights)?;
    fs::write(folder.join("truncated.weights"), &weights[..weights.len() - 1])?;
    assert!(
        with_location("sub/below.weights", &folder)??
            == Model::load(fixture("onnx/side-file.onnx"))?
    );
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut refusals = vec![
        ("../beside.weights", "outside the model's folder"),
        ("/absolute.weights", "outside the model's folder"),
        ("truncated.weights", "it ends before byte"),
        ("not-there.weights", "the side file 'not-there.weights'"),
        ("./././././././sub", "it is not a file"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../beside.weights", folder.join("symlinked.weights"))?;
        refusals.push(("symlinked.weights", "outside the model's folder"));
    }
    for (location, cause) in refusals {
        assert_refused(with_location(location, &folder)?, cause);
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_model_loads_from_a_download_cache_made_of_links() -> Outcome {
    let root = tempfile::tempdir()?;
    let [blobs, snapshot] = ["blobs", "snapshots/main"].map(|name| root.path().join(name));
    [&blobs, &snapshot].into_iter().try_for_each(fs::create_dir_all)?;
    for (name, hash) in [("side-file.onnx", "0a1b"), ("side-file.weights", "2c3d")] {
        fs::copy(fixture("onnx").join(name), blobs.join(hash))?;
        std::os::unix::fs::symlink(format!("../../blobs/{hash}"), snapshot.join(name))?;
    }
    let expected = Model::load(fixture("onnx/side-file.onnx"))?;
    assert!(Model::load(snapshot.join("side-file.onnx"))? == expected);
    // A link to the model alone finds the side file beside its target.
    std::os::unix::fs::symlink(fixture("onnx/side-file.onnx"), root.path().join("model.onnx"))?;
    assert!(Model::load(root.path().join("model.onnx"))? == expected);

    fs::rename(blobs.join("2c3d"), root.path().join("elsewhere"))?;
    std::os::unix::fs::symlink("../elsewhere", blobs.join("2c3d"))?;
    assert_refused(Model::load(snapshot.join("side-file.onnx")), "outside the model's folder");
    Ok(())
}

#[test]
fn a_file_that_is_not_a_model_is_refused() -> Outcome {
    let folder = tempfile::tempdir()?;
    let good = fs::read(fixture("onnx/tf2onnx.onnx"))?;
    let path = folder.path().join("model.onnx");
    // A graph of three million empty nodes, at two bytes each.
    let crowded = [&[0x3a, 0x80, 0x9b, 0xee, 0x02][..], &[0x0a, 0x00].repeat(3_000_000)].concat();
    for (bytes, cause) in [
        (&[][..], "it has no graph"),
        (&good[..good.len() / 2], "truncated"),
        (b"version https://git-lfs", "not an ONNX model"),
        (&crowded, "fields"),
    ] {
        fs::write(&path, bytes)?;
        assert_refused(Model::load(&path), cause);
    }
    fs::File::create(&path)?.set_len(1 << 31)?;
    assert_refused(Model::load(&path), "cannot exceed 2 GiB");
    Ok(())
}

#[test]
fn an_imported_model_stays_imported_in_gibbons_own_file() -> Outcome {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let model = Model::load(fixture("onnx/moves.onnx"))?.normalized(&[0.3], &[0.7])?;
    model.save(&path)?;
    assert!(Model::load(&path)? == model && model.is_imported() && model.training.is_none());
    assert_refused(model.epsilon_or(gibbon::model::Norm::Linf, None), "give `Budget::epsilon`");
    assert_eq!(model.epsilon_or(gibbon::model::Norm::Linf, Some(0.1))?, 0.1);
    assert_refused(Model::load(fixture("onnx/any-size.onnx")), "takes images of any size");
    Ok(())
}
