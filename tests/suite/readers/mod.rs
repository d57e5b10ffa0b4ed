//! Users' own data files: every form reads like the clean one, or is refused with its cause.

mod arrays;
#[cfg(feature = "cli")]
mod commands;
mod photos;
mod pictures;
mod properties;
mod tables;

use std::borrow::Cow;
use std::io::{Cursor, Write};
use std::path::PathBuf;

use gibbon::Shape;
use gibbon::data::{Dataset, Options, Pixels, Split};
use image::{DynamicImage, GrayImage, ImageFormat, RgbImage};
use tempfile::TempDir;

/// A folder to put files in and read them from.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    fn open(&self, name: &str, options: &Options) -> gibbon::Result<Dataset> {
        self.open_split(name, Split::Test, options)
    }

    fn open_split(&self, name: &str, split: Split, options: &Options) -> gibbon::Result<Dataset> {
        Dataset::open_with(self.0.path().join(name), split, options, &mut |_| {})
    }
}

/// Reads one file.
fn read(name: &str, content: impl AsRef<[u8]>, options: &Options) -> gibbon::Result<Dataset> {
    let scratch = Scratch::new();
    scratch.put(name, content);
    scratch.open(name, options)
}

fn plain() -> Options {
    Options::default()
}

fn for_model(input: Shape) -> Options {
    Options { model_input: Some(input), ..plain() }
}

fn bytes(data: &Dataset) -> &[u8] {
    let Ok(Cow::Borrowed(Pixels::Bytes(bytes))) = data.pixels() else {
        panic!("the pixels are not bytes in memory")
    };
    bytes
}

/// Colour images with three digits as their channels, whose neighbouring pixels are alike.
fn colour_digits(count: usize) -> Dataset {
    let digits = crate::support::digits(3 * count).unwrap();
    let shape = Shape::new(3, 28, 28);
    let labels = digits.labels().unwrap()[..count].to_vec();
    Dataset::new(shape, Pixels::Bytes(shape.to_channels_last(bytes(&digits))), Some(labels))
        .unwrap()
}

#[track_caller]
fn assert_same(found: gibbon::Result<Dataset>, expected: &Dataset, case: &str) {
    let found = found.unwrap_or_else(|error| panic!("{case}: {error}"));
    let summary = |data: &Dataset| (data.shape(), data.count(), data.labels().ok().map(Vec::from));
    assert_eq!(summary(&found), summary(expected), "{case}");
    let all = 0..found.count();
    let mut pairs = found.images(all.clone()).into_iter().zip(expected.images(all));
    assert!(pairs.all(|(found, expected)| (found - expected).abs() < 1e-3), "{case}: other pixels");
}

/// The cells of a table with the label first.
fn cells(data: &Dataset, pixels: &[u8]) -> Vec<Vec<String>> {
    let rows = pixels.chunks(data.shape().size()).zip(data.labels().unwrap());
    rows.map(|(row, label)| {
        [label.to_string()].into_iter().chain(row.iter().map(u8::to_string)).collect()
    })
    .collect()
}

fn table(rows: &[Vec<String>], separator: &str) -> String {
    rows.iter().map(|row| row.join(separator) + "\n").collect()
}

fn npy_with_header(header: &str, values: &[u8]) -> Vec<u8> {
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), values].concat()
}

fn npy(kind: &str, sides: &[usize], values: &[u8]) -> Vec<u8> {
    let sides: String = sides.iter().map(|side| format!("{side}, ")).collect();
    let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({sides}), }}\n");
    npy_with_header(&header, values)
}

fn npy_labels(data: &Dataset) -> Vec<u8> {
    npy("<u4", &[data.count()], bytemuck::cast_slice(data.labels().unwrap()))
}

fn npz(arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive
            .start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn picture(data: &Dataset, image: usize) -> DynamicImage {
    let Shape { channels, height, width } = data.shape();
    let values = bytes(data).chunks(data.shape().size()).nth(image).unwrap().to_vec();
    match channels {
        1 => GrayImage::from_raw(width as u32, height as u32, values).unwrap().into(),
        _ => RgbImage::from_raw(width as u32, height as u32, values).unwrap().into(),
    }
}

fn encode(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn png(picture: impl Into<DynamicImage>) -> Vec<u8> {
    encode(picture, ImageFormat::Png)
}
