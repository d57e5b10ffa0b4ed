//! Folders of pictures: flat, with a subfolder for each class, or with those under `train` and `test`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::found::Found;
use super::labels::Labels;
use super::{Options, Split, limits, picture};
use crate::{Error, Observer, Result};

const TRAIN_NAMES: [&str; 2] = ["train", "training"];
/// In the order of preference.
const TEST_NAMES: [&str; 5] = ["test", "testing", "val", "valid", "validation"];
/// Pictures that can't be decoded here. Leaving them out is worth a note, unlike a README.
const OTHER_PICTURES: [&str; 10] =
    ["bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "heic", "avif", "jxl"];
pub(super) const EXTENSIONS: [&str; 4] = ["png", "jpg", "jpeg", "jfif"];

/// What lies directly in a folder, sorted by name, without hidden entries.
#[derive(Default)]
struct Listing {
    pictures: Vec<PathBuf>,
    other_pictures: usize,
    folders: BTreeMap<String, PathBuf>,
}

impl Listing {
    fn of(folder: &Path) -> Result<Self> {
        let (mut listing, failed) = (Self::default(), |cause| Error::file(folder, cause));
        for entry in folder.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if name.starts_with('.') || name == "__MACOSX" || name == "__pycache__" {
                continue;
            }
            if path.is_dir() {
                listing.folders.insert(name, path);
            } else if has_extension(&path, &EXTENSIONS) {
                listing.pictures.push(path);
            } else if has_extension(&path, &OTHER_PICTURES) {
                listing.other_pictures += 1;
            }
        }
        listing.pictures.sort();
        Ok(listing)
    }

    /// The same with the pictures of all folders below. Links may loop, so each is entered once.
    fn deep(folder: &Path) -> Result<Self> {
        let (mut all, mut entered) = (Self::default(), HashSet::new());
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

    /// One such name among others is a class, as `train` is among vehicles.
    fn has_splits(&self) -> bool {
        let splits =
            [Split::Train, Split::Test].into_iter().filter_map(|it| self.split(it)).count();
        splits == 2 || (splits == 1 && self.folders.len() == 1)
    }
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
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
    let (mut folder, mut listing) = (root.to_owned(), Listing::of(root)?);
    if listing.has_splits() {
        let missing =
            || Error::file(root, format!("no {split} folder here: give the other --split"));
        folder = listing.split(split).ok_or_else(missing)?.to_owned();
        listing = Listing::of(&folder)?;
    }
    let failed = |cause: &dyn std::fmt::Display| Error::file(&folder, cause);
    let mut classes = Vec::new();
    for (name, path) in &listing.folders {
        classes.push((name.as_str(), Listing::deep(path)?));
    }
    let in_classes: usize = classes.iter().map(|(_, class)| class.pictures.len()).sum();
    let others = classes.iter().map(|(_, class)| class.other_pictures).sum::<usize>();
    let (loose, others) = (listing.pictures.len(), others + listing.other_pictures);
    let most = options.most_pictures.unwrap_or(usize::MAX);

    let mut found = if in_classes > loose {
        let (names, paths) = in_turns(&classes, most);
        let mut labels = Labels::of_folders(class_names(&folder, &listing, options)?);
        names.iter().try_for_each(|name| labels.push(name)).map_err(|cause| failed(&cause))?;
        let mut found = picture::read_all(&paths, options, observer)?;
        found.labels = Some(labels);
        found
            .notes
            .extend((loose > 0).then(|| format!("{loose} outside the class folders left out")));
        found
    } else if in_classes > 0 {
        return Err(failed(&format!(
            "{loose} pictures lie here and {in_classes} in subfolders: keep all in class folders, or none"
        )));
    } else if loose > 0 {
        if options.labels.is_some() {
            check_order(&listing.pictures)?;
        }
        // A file of labels is matched with all of them.
        let count = if options.labels.is_some() { loose } else { loose.min(most) };
        picture::read_all(&listing.pictures[..count], options, observer)?
    } else {
        return Err(failed(&format!(
            "no PNG or JPEG pictures, no {} and no CIFAR-10 .bin batches in this folder; for an \
             NPZ, NPY or CSV file, give the file itself",
            super::idx::file_names(split)[0]
        )));
    };
    found.notes.extend((others > 0).then(|| format!("{others} not PNG or JPEG left out")));
    Ok(found)
}

/// Each class's first picture, then each one's second, and so on.
fn in_turns<'a>(classes: &[(&'a str, Listing)], most: usize) -> (Vec<&'a str>, Vec<PathBuf>) {
    let mut all: Vec<_> = classes
        .iter()
        .flat_map(|(name, class)| class.pictures.iter().enumerate().map(move |it| (it, *name)))
        .collect();
    all.sort_by_key(|((turn, _), _)| *turn);
    all.into_iter().take(most).map(|((_, path), name)| (name, path.clone())).unzip()
}

/// The folder's classes. A test folder also has those of the training folder beside it, so that
/// lacking one doesn't shift its numbers.
fn class_names(folder: &Path, listing: &Listing, options: &Options) -> Result<Vec<String>> {
    let own = listing.folders.keys().cloned();
    let Some(training) = training_beside(folder).filter(|_| options.classes.is_none()) else {
        return Ok(own.collect());
    };
    let is_new = |name: &String| {
        !training.folders.contains_key(name) && super::labels::class_number(name).is_none()
    };
    if let Some(name) = own.clone().find(is_new) {
        let cause = format!(
            "the training folder has no class `{name}`: list the model's classes in --classes FILE"
        );
        return Err(Error::file(folder, cause));
    }
    Ok(own.chain(training.folders.into_keys()).collect())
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
            "this sorts before {}, so the order of --labels is unclear: pad the numbers with zeros",
            pair[1].display()
        );
        Err(Error::file(&pair[0], cause))
    })
}
