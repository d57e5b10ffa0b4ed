//! Telling what kind of source a path is, and opening it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::found::Found;
use super::{
    Dataset, Options, Split, cifar, convert, csv, folder, idx, label_file, npy, npz, picture,
    pictures,
};
use crate::container::Parsed;
use crate::file::has_extension;
use crate::{Error, Observer, Result};

enum Kind {
    Sample,
    Download,
    Idx(PathBuf),
    CifarFolder(PathBuf),
    Pictures,
    Picture,
    CifarBatch,
    Csv,
    Npy,
    Npz,
}

impl Kind {
    fn of(path: &Path) -> Self {
        let unzipped =
            if has_extension(path, &["gz"]) { path.with_extension("") } else { path.into() };
        match path.to_str() {
            Some("sample") => Self::Sample,
            Some("mnist" | "fashion-mnist") => Self::Download,
            // Users already have folders of this name.
            Some("cifar-10") if !path.exists() => Self::Download,
            _ if path.is_dir() => (idx::locate(path).map(Self::Idx))
                .or_else(|| cifar::locate(path).map(Self::CifarFolder))
                .unwrap_or(Self::Pictures),
            _ if is_picture(path) => Self::Picture,
            _ if has_extension(path, &["bin"]) => Self::CifarBatch,
            _ if has_extension(&unzipped, &["csv", "tsv", "tab", "txt"]) => Self::Csv,
            _ if has_extension(path, &["npy"]) => Self::Npy,
            _ => Self::Npz,
        }
    }
}

/// Whether a source keeps training and test images apart. Any other is read whole for either split.
pub fn has_splits(source: impl AsRef<Path>) -> bool {
    let path = source.as_ref();
    match Kind::of(path) {
        Kind::Sample | Kind::Download | Kind::Idx(_) | Kind::CifarFolder(_) => true,
        Kind::Pictures => folder::has_splits(path),
        Kind::Npz => npz::Archive::open(path).is_ok_and(|archive| archive.has_splits()),
        Kind::Picture | Kind::CifarBatch | Kind::Csv | Kind::Npy => false,
    }
}

/// Whether a source is a file or a folder, and not a name such as `mnist`.
pub fn is_path(source: &Path) -> bool {
    !matches!(Kind::of(source), Kind::Sample | Kind::Download)
}

/// Whether a file with this name would be read as a picture.
pub fn is_picture(path: &Path) -> bool {
    has_extension(path, &picture::EXTENSIONS)
}

/// Whether a source is a folder in which every picture counts as an image.
pub fn is_picture_folder(source: &Path) -> bool {
    matches!(Kind::of(source), Kind::Pictures)
}

impl Dataset {
    /// Opens `mnist`, `fashion-mnist` or `cifar-10` (downloaded once), `sample`, an NPZ, NPY, CSV or picture
    /// file, or a folder of pictures, IDX files or CIFAR-10 batches.
    pub fn open(source: impl AsRef<Path>, split: Split, observer: Observer) -> Result<Self> {
        Self::open_with(source, split, &Options::default(), observer)
    }

    /// Like [`Dataset::open`], with what the files can't say. An ambiguous file is refused with a
    /// message that names the field of [`Options`] that would settle it.
    pub fn open_with(
        source: impl AsRef<Path>,
        split: Split,
        options: &Options,
        observer: Observer,
    ) -> Result<Self> {
        let path = source.as_ref();
        convert::check_options(options)?;
        let class_list = options.classes.as_deref().map(label_file::class_list).transpose()?;
        // A folder reads its own labels, which tell it the pictures to decode.
        let labels = options.labels.as_deref().filter(|_| !is_picture_folder(path));
        let labels = labels.map(label_file::in_order).transpose()?;
        let is_batch = labels.as_ref().is_some_and(|labels| labels.count() > 1);
        let mut found = read(path, split, is_batch, options, observer)?;
        if labels.is_some() && found.labels.is_some() {
            return Err(Error::file(
                path,
                "this has labels of its own, so `Options::labels` can't be used",
            ));
        }
        (found.labels, found.class_list) =
            (labels.or(found.labels), class_list.or(found.class_list));
        // The library's own errors keep their kind, such as a mismatch with the model.
        found.into_dataset(options).map_err(|cause| match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => Error::file(path, cause),
        })
    }

    /// MNIST's first 5,000 training images or first 1,000 test images, which are built in.
    pub fn sample(split: Split) -> Result<Self> {
        Self::open("sample", split, &mut |_| {})
    }
}

fn read(
    path: &Path,
    split: Split,
    is_batch: bool,
    options: &Options,
    observer: Observer,
) -> Result<Found> {
    let named = |found: Parsed<Found>| found.map_err(|cause| Error::file(path, cause));
    match Kind::of(path) {
        Kind::Sample => named(idx::sample(split)),
        Kind::Download => download(path, split, observer),
        Kind::Idx(folder) => idx::read(&folder, split),
        Kind::CifarFolder(folder) => cifar::read_folder(&folder, split),
        Kind::Pictures => folder::read(path, split, options, observer),
        // A pipe would block, or be empty the second time that it is opened.
        _ if !path.is_file() => {
            let kind =
                path.metadata().map_or_else(|cause| cause.kind(), |_| ErrorKind::InvalidInput);
            let cause =
                "not mnist, fashion-mnist, cifar-10, sample or a readable path to a file or folder";
            Err(Error::io(path, kind, cause))
        }
        Kind::Picture => pictures::read_all(&[path.to_owned()], options, observer),
        Kind::CifarBatch => cifar::read_files(&[path.to_owned()]),
        Kind::Csv => named(csv::read(path, options)),
        Kind::Npy => named(
            npy::Array::open(path).and_then(|it| it.into_stored(is_batch)?.into_images(options)),
        ),
        Kind::Npz => named(npz::Archive::open(path).and_then(|it| it.read(split, options))),
    }
}

#[cfg(feature = "download")]
fn download(name: &Path, split: Split, observer: Observer) -> Result<Found> {
    use super::download::{Cifar, Remote};
    let folder = crate::file::cache()?.join(name);
    let remote = match name.to_str() {
        Some("cifar-10") => {
            return cifar::read_folder(&Cifar::public().fetch(&folder, observer)?, split);
        }
        Some("mnist") => Remote::mnist(),
        _ => Remote::fashion_mnist(),
    };
    remote.fetch(split, &folder, observer).and_then(|()| idx::read(&folder, split))
}

#[cfg(not(feature = "download"))]
fn download(name: &Path, _: Split, _: Observer) -> Result<Found> {
    let name = name.display();
    Err(Error::Download(format!("`{name}` needs the `download` feature; give a folder instead")))
}
