//! MNIST's file format, gzipped or not.

use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::{Dataset, Pixels, Split};
use crate::error::ensure;
use crate::{Error, Result, Shape};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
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

pub(super) fn read_folder(root: &Path, split: Split) -> Result<Dataset> {
    let [images, labels] = file_names(split);
    let found = SUBFOLDERS
        .iter()
        .map(|subfolder| root.join(subfolder))
        .find_map(|folder| Some((find(&folder, &images)?, find(&folder, &labels))));
    let missing = || Error::file(root, format!("no {images} or {images}.gz in this folder"));
    let (images, labels) = found.ok_or_else(missing)?;
    let labels = labels.map(|path| Array::read(&path)).transpose()?;
    dataset(Array::read(&images)?, labels).map_err(|cause| Error::file(&images, cause))
}

pub(super) fn dataset(images: Array, labels: Option<Array>) -> Result<Dataset> {
    let shape = match images.sides[..] {
        [_, height, width] => Shape::new(1, height, width),
        ref sides => {
            return Err(Error::Mismatch(format!(
                "expected [images, height, width], but found {sides:?}"
            )));
        }
    };
    if let Some(Array { sides, .. }) = &labels {
        ensure!(sides.len() == 1, Mismatch, "its labels file holds {sides:?} values, not a list");
    }
    let labels = labels.map(|labels| labels.values.into_iter().map(u32::from).collect());
    Dataset::new(shape, Pixels::Bytes(images.values), labels)
}

/// The content of one IDX file.
pub(super) struct Array {
    sides: Vec<usize>,
    values: Vec<u8>,
}

impl Array {
    fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
        Self::parse(&bytes).map_err(|cause| Error::file(path, cause))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut reader = decompressed(bytes);
        let mut word = || {
            let mut word = [0; 4];
            let read = reader.read_exact(&mut word).map(|()| word);
            read.map_err(|cause| format!("the IDX header is truncated or damaged ({cause})"))
        };
        let [0, 0, kind, rank] = word()? else { return Err("not an IDX file".into()) };
        if kind != UNSIGNED_BYTES {
            return Err(format!("IDX values of type {kind:#04x} aren't supported, only bytes"));
        }
        let sides = (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize));
        let sides = sides.collect::<Result<Vec<_>, String>>()?;
        let promised = sides.iter().fold(1, |size: usize, &side| size.saturating_mul(side));

        // One byte more shows a file that is too long, and makes gzip check its sum.
        let mut values = Vec::new();
        let read = reader.take((promised as u64).saturating_add(1)).read_to_end(&mut values);
        match read.map_err(|cause| format!("the gzip stream is truncated or damaged ({cause})"))? {
            held if held < promised => {
                Err(format!("truncated: {held} of the {promised} values are there"))
            }
            held if held > promised => {
                Err(format!("longer than the {promised} values in its header"))
            }
            _ => Ok(Self { sides, values }),
        }
    }
}

/// Goes by the content, because browsers unpack these files and keep the `.gz`.
pub(super) fn decompressed(bytes: &[u8]) -> Box<dyn Read + '_> {
    if bytes.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(bytes))
    } else {
        Box::new(bytes)
    }
}
