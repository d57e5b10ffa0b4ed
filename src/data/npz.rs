//! NumPy's archives of named arrays.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use zip::ZipArchive;

use super::found::Found;
use super::npy::Array;
use super::pixels::Declared;
use super::{Layout, Options, Split, limits};
use crate::container::{Parsed, refuse};

/// In the order of preference. With a split, they are `x_train`, `train_images` and so on.
const IMAGE_NAMES: [&str; 6] = ["images", "x", "image", "imgs", "data", "arr_0"];
const LABEL_NAMES: [&str; 6] = ["labels", "y", "label", "target", "targets", "arr_1"];

/// Whether `gibbon attack` saved this file.
pub fn is_attack_output(path: &Path) -> bool {
    Archive::open(path).is_ok_and(|archive| archive.is_attack_output())
}

pub(super) struct Archive {
    zip: ZipArchive<BufReader<File>>,
    length: u64,
    names: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Parsed<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let zip = ZipArchive::new(BufReader::new(file)).map_err(|cause| {
            format!(
                "not an NPZ file, or a truncated one ({cause}); other data must end in .npy, .csv, \
                 .png, .jpg or .bin, and for IDX files, give their folder"
            )
        })?;
        let names = zip.file_names().flatten();
        let names = names.filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned())).collect();
        Ok(Self { zip, length, names })
    }

    pub fn has_splits(&self) -> bool {
        [Split::Train, Split::Test]
            .into_iter()
            .any(|it| self.find(&IMAGE_NAMES, Some(it)).is_some())
    }

    fn is_attack_output(&self) -> bool {
        ["originals", "success"].iter().all(|name| self.find(&[name], None).is_some())
    }

    pub fn read(mut self, split: Split, options: &Options) -> Parsed<Found> {
        let (images, labels) = self.choose(split, options)?;
        let mut stored = self.array(&images)?.into_stored(true)?;
        if images == "images" || images == "originals" {
            stored.usual_layout = Some(Layout::ChannelsFirst);
            if self.is_attack_output() {
                stored.scale = Declared::Fractions;
            }
        }
        let mut found = stored.into_images(options)?;
        found.attacked = self.is_attack_output();
        if let Some(name) = labels {
            let labels = self.array(&name)?.into_labels();
            found.labels = Some(labels.map_err(|cause| format!("'{name}': {cause}"))?);
        }
        if options.arrays.is_some() {
            found.notes.insert(0, format!("array {images}"));
        }
        Ok(found)
    }

    /// The names of the images and of their labels.
    fn choose(&self, split: Split, options: &Options) -> Parsed<(String, Option<String>)> {
        if let Some(given) = &options.arrays {
            return Ok(match given.split_once(',') {
                Some((images, labels)) => (images.to_owned(), Some(labels.to_owned())),
                None => (given.to_owned(), None),
            });
        }
        let names = &self.names;
        let split = self.has_splits().then_some(split);
        let fix = "name the arrays with `Options::arrays` = IMAGES,LABELS";
        match (self.find(&IMAGE_NAMES, split), split, &names[..]) {
            // Unnamed arrays beyond two may be splits, in either of the usual orders.
            (Some(images), ..) if images != "arr_0" || names.len() <= 2 => {
                Ok((images, self.find(&LABEL_NAMES, split)))
            }
            (_, Some(split), _) => {
                refuse!(
                    "it has {names:?}, but no {split} images: give the other `data::Split`, or \
                     {fix}"
                )
            }
            (.., [only]) => Ok((only.clone(), None)),
            _ => refuse!("no array is named `images` or `x_test`; it has {names:?}: {fix}"),
        }
    }

    fn find(&self, stems: &[&str], split: Option<Split>) -> Option<String> {
        let spellings = stems.iter().flat_map(|stem| match split {
            Some(split) => vec![format!("{stem}_{split}"), format!("{split}_{stem}")],
            None => vec![stem.to_string()],
        });
        let mut found = spellings
            .filter_map(|wanted| self.names.iter().find(|name| name.eq_ignore_ascii_case(&wanted)));
        found.next().cloned()
    }

    fn array(&mut self, name: &str) -> Parsed<Array> {
        let Some(index) = self.zip.index_for_name(&format!("{name}.npy")) else {
            refuse!("no array is named '{name}'; it has {:?}", self.names)
        };
        let mut read = || -> Parsed<Array> {
            let entry = self.zip.by_index(index)?;
            let length = entry.size();
            limits::check_ratio(entry.compressed_size().min(self.length), length)?;
            let mut entry = BufReader::new(entry);
            let array = Array::parse(length, &mut entry)?;
            // The archive checks its sum only at the end of an entry.
            if entry.read(&mut [0])? > 0 {
                refuse!("it is longer than the archive says");
            }
            Ok(array)
        };
        read().map_err(|cause| format!("'{name}' can't be read: {cause}").into())
    }
}
