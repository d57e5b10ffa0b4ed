//! CIFAR-10's binary files: for each image, a label and then its red, green and blue planes.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::found::Found;
use super::labels::Labels;
use super::{Pixels, Split, label_file, limits};
use crate::container::{Parsed, refuse};
use crate::{Error, Result, Shape};

const SHAPE: Shape = Shape::new(3, 32, 32);
const RECORD: usize = 1 + SHAPE.size();
const CLASSES: u8 = 10;
const CLASS_LIST: &str = "batches.meta.txt";

fn batches(folder: &Path, split: Split) -> Vec<PathBuf> {
    match split {
        Split::Train => (1..=5).map(|it| folder.join(format!("data_batch_{it}.bin"))).collect(),
        Split::Test => vec![folder.join("test_batch.bin")],
    }
}

/// The files that a whole copy has.
#[cfg(feature = "download")]
pub(super) fn all_files(folder: &Path) -> Vec<PathBuf> {
    [batches(folder, Split::Train), batches(folder, Split::Test), vec![folder.join(CLASS_LIST)]]
        .concat()
}

/// The folder at or under `root` that holds any of the batches.
pub(super) fn locate(root: &Path) -> Option<PathBuf> {
    let holds = |folder: &Path, split| batches(folder, split).iter().any(|path| path.is_file());
    let folders = [root.to_owned(), root.join("cifar-10-batches-bin")];
    folders.into_iter().find(|folder| holds(folder, Split::Train) || holds(folder, Split::Test))
}

pub(super) fn read_folder(folder: &Path, split: Split) -> Result<Found> {
    let usual = batches(folder, split);
    let present: Vec<_> = usual.iter().filter(|path| path.is_file()).cloned().collect();
    if present.is_empty() {
        let cause = "this batch is missing: give the other `data::Split`";
        return Err(Error::io(&usual[0], ErrorKind::NotFound, cause));
    }
    let mut found = read_files(&present)?;
    if present.len() < usual.len() {
        found.notes.push(format!("only {} of the {} batches", present.len(), usual.len()));
    }
    let names = folder.join(CLASS_LIST);
    found.class_list = names.is_file().then(|| label_file::class_list(&names)).transpose()?;
    Ok(found)
}

pub(super) fn read_files(paths: &[PathBuf]) -> Result<Found> {
    let mut pixels = Vec::new();
    let mut labels = Labels::default();
    for path in paths {
        append(path, &mut pixels, &mut labels).map_err(|cause| Error::file(path, cause))?;
    }
    Ok(Found { labels: Some(labels), ..Found::exact(SHAPE, Pixels::Bytes(pixels)) })
}

fn append(path: &Path, pixels: &mut Vec<u8>, labels: &mut Labels) -> Parsed<()> {
    let file = File::open(path)?;
    let length = usize::try_from(file.metadata()?.len())?;
    if length == 0 || !length.is_multiple_of(RECORD) {
        refuse!("not a whole CIFAR-10 batch: its {length} bytes don't make records of {RECORD}");
    }
    limits::value_count(&[labels.count() + length / RECORD, SHAPE.size()])?;
    let mut file = BufReader::new(file);
    let mut record = [0; RECORD];
    for image in 0..length / RECORD {
        file.read_exact(&mut record)?;
        if record[0] >= CLASSES {
            refuse!("not a CIFAR-10 batch: image {image} has the label {}", record[0]);
        }
        labels.push(&record[0].to_string())?;
        pixels.extend(SHAPE.to_channels_last(&record[1..]));
    }
    Ok(())
}
