//! Folders of pictures: flat, with a subfolder for each class, or with those under `train` and `test`.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::found::Found;
use super::label_file::{self, Pictures};
use super::labels::Labels;
use super::picture::{self, FORMATS};
use super::{Options, Split, limits, pictures, subset};
use crate::file::has_extension;
use crate::{Error, Observer, Result};

const TRAIN_NAMES: [&str; 2] = ["train", "training"];
/// In the order of preference.
const TEST_NAMES: [&str; 5] = ["test", "testing", "val", "valid", "validation"];
/// Pictures that can't be decoded here. Leaving them out is worth a note, unlike a README.
const OTHER_PICTURES: [&str; 6] = ["gif", "ppm", "pgm", "heic", "avif", "jxl"];

/// What lies directly in a folder, sorted by name, without hidden entries.
#[derive(Default)]
struct Listing {
    pictures: Vec<PathBuf>,
    other_pictures: usize,
    folders: BTreeMap<OsString, PathBuf>,
}

impl Listing {
    fn of(folder: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let failed = |cause| Error::file(folder, cause);
        for entry in folder.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let path = entry.path();
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(b".")
                || name == "__MACOSX"
                || name == "__pycache__"
            {
                continue;
            }
            if path.is_dir() {
                listing.folders.insert(name, path);
            } else if has_extension(&path, &picture::EXTENSIONS) {
                listing.pictures.push(path);
            } else if has_extension(&path, &OTHER_PICTURES) {
                listing.other_pictures += 1;
            }
        }
        listing.pictures.sort();
        Ok(listing)
    }

    /// A listing with the pictures of all folders below too. Links may loop, so each is entered once.
    fn deep(folder: &Path) -> Result<Self> {
        let mut all = Self::default();
        let mut entered = HashSet::new();
        let mut waiting = vec![folder.to_owned()];
        while let Some(folder) = waiting.pop() {
            if entered.insert(folder.canonicalize().map_err(|cause| Error::file(&folder, cause))?) {
                let Self { pictures, other_pictures, folders } = Self::of(&folder)?;
                all.pictures.extend(pictures);
                all.other_pictures += other_pictures;
                waiting.extend(folders.into_values().rev());
                limits::check_image_count(all.pictures.len())
                    .map_err(|cause| Error::file(&folder, cause))?;
            }
        }
        Ok(all)
    }

    fn split(&self, split: Split) -> Option<&Path> {
        let names = if split == Split::Train { &TRAIN_NAMES[..] } else { &TEST_NAMES };
        let named =
            |wanted| self.folders.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        names.iter().copied().find_map(named).map(|(_, path)| path.as_path())
    }

    /// The subfolders' names, which as classes must be text.
    fn class_names(&self) -> Result<Vec<String>> {
        let text = |(name, path): (&OsString, &PathBuf)| {
            let cause = "this class folder's name is not UTF-8 text: rename it";
            name.to_str().map(str::to_owned).ok_or_else(|| Error::file(path, cause))
        };
        self.folders.iter().map(text).collect()
    }

    /// One such name among others is a class, as `train` is among vehicles.
    fn has_splits(&self) -> bool {
        let splits =
            [Split::Train, Split::Test].into_iter().filter_map(|it| self.split(it)).count();
        splits == 2 || (splits == 1 && self.folders.len() == 1)
    }
}

pub(super) fn has_splits(root: &Path) -> bool {
    Listing::of(root).is_ok_and(|listing| listing.has_splits())
}

pub(super) fn read(
    root: &Path,
    split: Split,
    options: &Options,
    observer: Observer,
) -> Result<Found> {
    let mut folder = root.to_owned();
    let mut listing = Listing::of(root)?;
    if listing.has_splits() {
        let missing = || {
            let cause = format!("no {split} folder here: give the other `data::Split`");
            Error::io(root, ErrorKind::NotFound, cause)
        };
        folder = listing.split(split).ok_or_else(missing)?.to_owned();
        listing = Listing::of(&folder)?;
    }
    let all = Listing::deep(&folder)?;
    if all.pictures.is_empty() {
        let cause = format!(
            "no {FORMATS} pictures, no {} and no CIFAR-10 .bin batches in this folder; for an \
             NPZ, NPY or CSV file, give the file itself",
            super::idx::file_names(split)[0]
        );
        return Err(Error::file(&folder, cause));
    }
    let mut chosen = Chosen::among(&folder, &listing, &all.pictures, options)?;
    chosen.limit(options.limit.unwrap_or(usize::MAX));
    let mut found = pictures::read_all(&chosen.paths, options, observer)?;
    let others = all.other_pictures;
    found.labels = chosen.labels;
    found.notes.extend(chosen.notes);
    found.notes.extend((others > 0).then(|| format!("{others} in other formats left out")));
    Ok(found)
}

/// The pictures to decode.
#[derive(Default)]
struct Chosen {
    paths: Vec<PathBuf>,
    labels: Option<Labels>,
    /// Whether the labels are those of class folders, which always take turns.
    by_folder: bool,
    notes: Vec<String>,
}

impl Chosen {
    /// `all` are the pictures at any depth of `folder`.
    fn among(folder: &Path, listing: &Listing, all: &[PathBuf], options: &Options) -> Result<Self> {
        if let Some(list) = &options.labels {
            let pictures = Pictures::new(folder, all);
            let column = options.label_column.as_deref();
            if let Some((paths, labels)) = label_file::by_name(list, &pictures, column)? {
                let rest = all.len() - paths.len();
                let notes =
                    Vec::from_iter((rest > 0).then(|| format!("{rest} not listed left out")));
                return Ok(Self { paths, labels: Some(labels), by_folder: false, notes });
            }
        }
        let labels = options.labels.as_deref().map(label_file::in_order).transpose()?;
        let loose = listing.pictures.len();
        let in_classes = all.len() - listing.pictures.len();
        let cause = match labels.as_ref().map(Labels::count) {
            None if in_classes > loose => return Self::in_class_folders(folder, listing, options),
            Some(_) if in_classes > loose => {
                "this has labels of its own, so `Options::labels` must name each picture's file"
                    .into()
            }
            _ if in_classes > 0 => format!(
                "{loose} pictures lie here and {in_classes} in subfolders: keep all in class folders, or none"
            ),
            Some(count) if count != loose => format!("there are {loose} images but {count} labels"),
            _ => {
                labels.iter().try_for_each(|_| check_order(&listing.pictures))?;
                return Ok(Self { paths: listing.pictures.clone(), labels, ..Self::default() });
            }
        };
        Err(Error::file(folder, cause))
    }

    fn in_class_folders(folder: &Path, listing: &Listing, options: &Options) -> Result<Self> {
        let mut labels = Labels::of_folders(class_names(folder, listing, options)?);
        let mut paths = Vec::new();
        for (name, path) in listing.class_names()?.iter().zip(listing.folders.values()) {
            for picture in Listing::deep(path)?.pictures {
                labels.push(name).map_err(|cause| Error::file(folder, cause))?;
                paths.push(picture);
            }
        }
        let loose = listing.pictures.len();
        let note = (loose > 0).then(|| format!("{loose} outside the class folders left out"));
        Ok(Self { paths, labels: Some(labels), by_folder: true, notes: Vec::from_iter(note) })
    }

    /// Applies the limit now, because decoding is slow.
    fn limit(&mut self, limit: usize) {
        let count = self.paths.len();
        let groups = self.labels.as_ref().map_or(&[][..], Labels::groups);
        let evenly = self.by_folder || (limit < count && subset::is_grouped(groups));
        let kept = match evenly {
            true => subset::in_turns(groups, limit),
            false => (0..count.min(limit)).collect(),
        };
        self.notes.extend((evenly && limit < count).then(|| subset::DRAWN_EVENLY.into()));
        self.paths = kept.iter().map(|&picture| self.paths[picture].clone()).collect();
        self.labels.iter_mut().for_each(|labels| labels.select(&kept));
    }
}

/// The folder's classes. A test folder also has those of the training folder beside it, so that
/// lacking one doesn't shift its numbers.
fn class_names(folder: &Path, listing: &Listing, options: &Options) -> Result<Vec<String>> {
    let own = listing.class_names()?;
    let Some(training) = training_beside(folder).filter(|_| options.classes.is_none()) else {
        return Ok(own);
    };
    let trained = training.class_names()?;
    let is_new =
        |name: &&String| !trained.contains(name) && super::labels::class_number(name).is_none();
    if let Some(name) = own.iter().find(is_new) {
        let cause = format!(
            "the training folder has no class '{name}': list the model's classes in \
             `Options::classes` = FILE"
        );
        return Err(Error::file(folder, cause));
    }
    Ok([own, trained].concat())
}

fn training_beside(folder: &Path) -> Option<Listing> {
    let folder = std::path::absolute(folder).ok()?;
    let name = folder.file_name()?;
    TEST_NAMES.iter().find(|it| name.eq_ignore_ascii_case(it))?;
    let training = Listing::of(Listing::of(folder.parent()?).ok()?.split(Split::Train)?).ok()?;
    (!training.folders.is_empty()).then_some(training)
}

/// Refuses names such as `9.png` and `10.png`, whose labels could be listed in either order.
fn check_order(pictures: &[PathBuf]) -> Result<()> {
    let without_digits =
        |path: &Path| path.to_string_lossy().replace(|it: char| it.is_ascii_digit(), "");
    let misplaced = pictures.windows(2).find(|pair| {
        pair[0].as_os_str().len() > pair[1].as_os_str().len()
            && without_digits(&pair[0]) == without_digits(&pair[1])
    });
    misplaced.map_or(Ok(()), |pair| {
        let cause = format!(
            "this sorts before {}, so the order of `Options::labels` is unclear: pad the numbers \
             with zeros",
            pair[1].display()
        );
        Err(Error::file(&pair[0], cause))
    })
}
