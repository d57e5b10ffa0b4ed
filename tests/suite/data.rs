//! Reading data sets, as people really keep them.

use std::io::{ErrorKind, Read};
use std::path::Path;

use gibbon::data::{Dataset, Options, Split};
use gibbon::detect::Detector;
use gibbon::model::{Description, Model};
use gibbon::{Error, Shape};

use crate::support::{Outcome, assert_refused, fixture, in_repository};

const IMAGES: &str = "t10k-images-idx3-ubyte";
const LABELS: &str = "t10k-labels-idx1-ubyte";

fn open(path: impl AsRef<Path>) -> gibbon::Result<Dataset> {
    Dataset::open(path, Split::Test, &mut |_| {})
}

fn packed(name: &str) -> Outcome<Vec<u8>> {
    Ok(std::fs::read(in_repository(&format!("data/sample/{name}.gz")))?)
}

fn unpacked(name: &str) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed(name)?[..]).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[test]
fn the_sample_is_the_start_of_mnist() -> Outcome {
    let train = Dataset::sample(Split::Train)?;
    let test = open("sample")?;
    assert_eq!((train.count(), test.count(), test.shape()), (5000, 1000, Shape::new(1, 28, 28)));
    assert_eq!(
        (&train.labels()?[..5], &test.labels()?[..5]),
        (&[5, 0, 4, 1, 9][..], &[7, 2, 1, 0, 4][..])
    );
    Ok(())
}

#[test]
fn idx_files_read_alike_however_they_are_named_and_packed() -> Outcome {
    type Copy = (&'static str, fn(&str) -> String, fn(&str) -> Outcome<Vec<u8>>);
    let copies: [Copy; 5] = [
        ("", |name| format!("{name}.gz"), packed),
        ("", |name| format!("{name}.gz"), unpacked),
        ("", |name| name.replace("-idx", ".idx"), unpacked),
        ("raw", str::to_owned, packed),
        ("MNIST/raw", str::to_owned, unpacked),
    ];
    for (subfolder, rename, content) in copies {
        let root = tempfile::tempdir()?;
        std::fs::create_dir_all(root.path().join(subfolder))?;
        for name in [IMAGES, LABELS] {
            std::fs::write(root.path().join(subfolder).join(rename(name)), content(name)?)?;
        }
        assert!(open(root.path())? == open("sample")?);
    }
    Ok(())
}

#[test]
fn a_damaged_idx_file_names_its_fault() -> Outcome {
    let folder = tempfile::tempdir()?;
    let plain = unpacked(IMAGES)?;
    let gzipped = packed(IMAGES)?;
    assert_refused(open(folder.path()), "no t10k-images-idx3-ubyte");
    std::fs::write(folder.path().join(LABELS), packed(LABELS)?)?;
    let mut wrong_sum = gzipped.clone();
    wrong_sum[gzipped.len() - 6] ^= 1;
    for (bytes, cause) in [
        (Vec::new(), "header is truncated"),
        (plain[..5016].to_vec(), "truncated: 5000 of the 784000 values"),
        (gzipped[..5000].to_vec(), "gzip stream is truncated or damaged"),
        (wrong_sum, "gzip stream is truncated or damaged"),
        ([&plain[..], &[0]].concat(), "longer than"),
        ([&plain[..4], &[0xff; 12]].concat(), "more than the limit"),
        ([&plain[..4], &[0; 12]].concat(), "no images"),
        (b"<html>Not Found</html>".to_vec(), "not an IDX file"),
        (unpacked(LABELS)?, "expected [images, height, width]"),
        (packed("train-images-idx3-ubyte")?, "5000 images but 1000 labels"),
    ] {
        std::fs::write(folder.path().join(IMAGES), bytes)?;
        assert_refused(open(folder.path()), cause);
    }
    Ok(())
}

#[test]
fn npz_files_read_alike_however_numpy_saved_them() -> Outcome {
    let shape = Shape::new(3, 5, 2);
    let expected: Vec<_> = (0..90u8).map(|byte| f32::from(byte) / 255.0).collect();
    for name in ["plain", "bytes", "fortran", "big-endian", "channels-last"] {
        let data = open(fixture(&format!("npz/good-{name}.npz")))?;
        assert_eq!((data.shape(), data.labels()?), (shape, &[2, 0, 1][..]), "{name}");
        assert_eq!(shape.to_channels_first(&data.images(0..3)), expected, "{name}");
    }
    for name in ["unnamed", "unscaled", "one-hot", "text-labels"] {
        let data = open(fixture(&format!("npz/{name}.npz")))?;
        assert_eq!(shape.to_channels_first(&data.images(0..3)), expected, "{name}");
    }
    assert_eq!(open(fixture("npz/one-hot.npz"))?.labels()?, [2, 0, 1]);
    assert_eq!(open(fixture("npz/text-labels.npz"))?.class_names().unwrap(), ["a", "b", "c"]);
    assert_eq!(open(fixture("npz/unlabelled.npz"))?.shape(), Shape::new(1, 5, 2));
    Ok(())
}

#[test]
fn a_wrong_npz_file_names_its_fault() -> Outcome {
    for (name, cause) in [
        ("nan", "image 1 holds NaN"),
        ("empty", "no images"),
        ("negative-label", "image 1 has the label -1"),
        ("few-labels", "3 images but 2 labels"),
        ("absent", "a readable path"),
    ] {
        assert_refused(open(fixture(&format!("npz/{name}.npz"))), cause);
    }
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut bytes = std::fs::read(fixture("npz/good-plain.npz"))?;
    std::fs::write(&path, &bytes[..400])?;
    assert_refused(open(&path), "truncated");
    bytes[400] ^= 1;
    std::fs::write(&path, bytes)?;
    assert_refused(open(&path), "checksum");
    Ok(())
}

#[test]
fn a_file_that_is_out_of_reach_has_the_systems_kind_of_error() -> Outcome {
    let folder = tempfile::tempdir()?;
    let absent = |name| folder.path().join(name);
    let model = Model::load(fixture("v1/model.safetensors"))?;
    let listed = Options { classes: Some(absent("names.txt")), ..Options::default() };
    std::fs::write(folder.path().join(IMAGES), packed(IMAGES)?)?;
    let errors = [
        open(absent("images.npz")).err(),
        Dataset::open(folder.path(), Split::Train, &mut |_| {}).err(),
        Dataset::open_with("sample", Split::Test, &listed, &mut |_| {}).err(),
        Model::load(absent("model")).err(),
        Model::load(absent("model.onnx")).err(),
        Detector::load(absent("detector")).err(),
        model.save(absent("folder/model")).err(),
    ];
    for error in errors {
        let Some(Error::Io { path, kind: ErrorKind::NotFound, .. }) = &error else {
            panic!("{error:?}");
        };
        assert!(path.starts_with(&folder));
    }
    assert!(matches!(model.save(&folder), Err(Error::Io { kind: ErrorKind::IsADirectory, .. })));
    Ok(())
}

#[test]
fn wrong_content_a_newer_format_and_a_bad_setting_each_have_their_kind() -> Outcome {
    let folder = tempfile::tempdir()?;
    for name in ["x.npz", "x.npy", "x.png", "x.bin", "x.csv.gz"] {
        let path = folder.path().join(name);
        std::fs::write(&path, &packed(IMAGES)?[..40])?;
        assert!(matches!(open(&path), Err(Error::File { .. })), "{name}");
        assert!(matches!(Model::load(&path), Err(Error::File { .. })), "{name}");
    }
    assert!(matches!(Description::parse("layers = 3"), Err(Error::Invalid(_))));

    let mut bytes = std::fs::read(fixture("v1/model.safetensors"))?;
    let key = bytes.windows(14).position(|it| it == b"format_version").ok_or("no version")?;
    *bytes[key..].iter_mut().find(|it| it.is_ascii_digit()).ok_or("no digit")? = b'9';
    let newer = folder.path().join("newer");
    std::fs::write(&newer, &bytes)?;
    for (loaded, file) in [(Model::load(&newer), Some(newer)), (Model::from_bytes(&bytes), None)] {
        let Err(Error::NewerFormat { path, format: "model", version: 9, .. }) = loaded else {
            panic!("{:?}", loaded.err());
        };
        assert_eq!(path, file);
    }

    let options = Options { channels: Some(2), ..Options::default() };
    let opened = Dataset::open_with("sample", Split::Test, &options, &mut |_| {});
    assert!(matches!(opened, Err(Error::Setting(_))));
    Ok(())
}
