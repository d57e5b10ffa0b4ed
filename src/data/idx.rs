//! MNIST's file format, gzipped or not.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::found::Found;
use super::labels::Labels;
use super::limits::{self, Unpacked};
use super::{Pixels, Split};
use crate::container::{Parsed, refuse};
use crate::{Error, Result, Shape};

const UNSIGNED_BYTES: u8 = 0x08;
/// Where the files may lie under the given folder. All but the first are torchvision's.
const SUBFOLDERS: [&str; 4] = ["", "raw", "MNIST/raw", "FashionMNIST/raw"];

/// The usual names of a split's images and labels.
pub(super) fn file_names(split: Split) -> [String; 2] {
    let prefix = if split == Split::Train { "train" } else { "t10k" };
    [format!("{prefix}-images-idx3-ubyte"), format!("{prefix}-labels-idx1-ubyte")]
}

/// The file in `folder` with one of the spellings that copies of `name` have.
pub(super) fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let spellings = [name.to_owned(), name.replace("-idx", ".idx")];
    let names = spellings.iter().flat_map(|name| [name.clone(), format!("{name}.gz")]);
    names.map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The folder at or under `root` that holds either split's images.
pub(super) fn locate(root: &Path) -> Option<PathBuf> {
    let holds = |folder: &Path, split| find(folder, &file_names(split)[0]).is_some();
    let mut folders = SUBFOLDERS.iter().map(|subfolder| root.join(subfolder));
    folders.find(|folder| holds(folder, Split::Train) || holds(folder, Split::Test))
}

pub(super) fn read(folder: &Path, split: Split) -> Result<Found> {
    let [images, labels] = file_names(split);
    let missing = || {
        let cause = format!("no {images} or {images}.gz in this folder");
        Error::io(folder, ErrorKind::NotFound, cause)
    };
    let images = find(folder, &images).ok_or_else(missing)?;
    let labels = find(folder, &labels).map(|path| Array::read(&path)).transpose()?;
    found(Array::read(&images)?, labels).map_err(|cause| Error::file(&images, cause))
}

/// MNIST's first images, which are built in.
pub(super) fn sample(split: Split) -> Parsed<Found> {
    macro_rules! embedded {
        ($name:literal) => {
            &include_bytes!(concat!("../../data/sample/", $name, "-ubyte.gz"))[..]
        };
    }
    let (images, labels) = match split {
        Split::Train => (embedded!("train-images-idx3"), embedded!("train-labels-idx1")),
        Split::Test => (embedded!("t10k-images-idx3"), embedded!("t10k-labels-idx1")),
    };
    found(Array::parse(images)?, Some(Array::parse(labels)?))
}

fn found(Array { sides, values }: Array, labels: Option<Array>) -> Parsed<Found> {
    let [_, height, width] = sides[..] else {
        refuse!("expected [images, height, width], but found {sides:?}");
    };
    let mut found = Found::exact(Shape::new(1, height, width), Pixels::Bytes(values));
    if let Some(Array { sides, values }) = labels {
        if sides.len() != 1 {
            refuse!("its labels file holds {sides:?} values, not a list");
        }
        found.labels = Some(Labels::from_values(values)?);
    }
    Ok(found)
}

/// The content of one IDX file.
struct Array {
    sides: Vec<usize>,
    values: Vec<u8>,
}

impl Array {
    fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| Error::file(path, cause))?;
        Self::parse(BufReader::new(file)).map_err(|cause| Error::file(path, cause))
    }

    fn parse(file: impl BufRead) -> Parsed<Self> {
        let mut reader = Unpacked::new(file)?;
        let mut word = || {
            let mut word = [0; 4];
            let read = reader.read_exact(&mut word).map(|()| word);
            read.map_err(|cause| format!("the IDX header is truncated or damaged ({cause})"))
        };
        let [0, 0, kind, rank] = word()? else { return Err("not an IDX file".into()) };
        if kind != UNSIGNED_BYTES {
            refuse!("IDX values of type {kind:#04x} aren't supported, only bytes");
        }
        let sides = (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize));
        let sides = sides.collect::<Result<Vec<_>, String>>()?;
        let promised = limits::value_count(&sides)?;

        // One byte more shows a file that is too long, and makes gzip check its sum.
        let mut values = Vec::new();
        let read = reader.take(promised as u64 + 1).read_to_end(&mut values);
        match read.map_err(|cause| format!("the gzip stream is truncated or damaged ({cause})"))? {
            held if held < promised => {
                refuse!("truncated: {held} of the {promised} values are there")
            }
            held if held > promised => {
                refuse!("longer than the {promised} values in its header")
            }
            _ => Ok(Self { sides, values }),
        }
    }
}
