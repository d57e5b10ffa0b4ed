//! Turning labels as they are written into class numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::found::refuse;
use super::{limits, npy};
use crate::container::Parsed;
use crate::{Error, Result};

/// Above this, a number is an identifier of something else, and no table is sized by it.
const LARGEST_CLASS: f64 = 1e6;

/// What a source tells of its classes, beyond its labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Classes {
    pub count: usize,
    pub names: Option<Vec<String>>,
    /// The numbers came from sorting the names, so an absent name would have shifted them.
    pub sorted: bool,
    /// A label that the model doesn't know. That matters only where labels are needed.
    pub foreign: Option<String>,
}

/// Labels as they are written, whether numbers or names.
#[derive(Default)]
pub(super) struct Labels {
    /// Each spelling, with the order of its first appearance.
    spellings: BTreeMap<String, u32>,
    of_images: Vec<u32>,
    /// Folders may have any names. In a column, a name among numbers is a gap or a mistake.
    are_folders: bool,
}

impl Labels {
    /// No labels yet, for classes that count even if no image has them.
    pub fn of_folders(names: impl IntoIterator<Item = String>) -> Self {
        let names = BTreeSet::from_iter(names);
        Self {
            spellings: names.into_iter().zip(0..).collect(),
            are_folders: true,
            ..Self::default()
        }
    }

    pub fn from_values<T: ToString>(values: impl IntoIterator<Item = T>) -> Parsed<Self> {
        let mut labels = Self::default();
        values.into_iter().try_for_each(|value| labels.push(value.to_string().trim()))?;
        Ok(labels)
    }

    /// An NPY file, or text with one label a line.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
                return npy::Array::open(path)?.into_labels();
            }
            let lines = lines(path)?;
            if let Some(line) = lines.iter().find(|line| line.contains([',', ';', '\t'])) {
                refuse!("expected one label a line, but found `{line:.60}`");
            }
            Self::from_values(lines)
        };
        read().map_err(|cause| Error::file(path, cause))
    }

    pub fn push(&mut self, label: &str) -> Parsed<()> {
        if label.is_empty() {
            refuse!("image {} has an empty label", self.count());
        }
        let next = self.spellings.len() as u32;
        let known = self.spellings.get(label).copied();
        self.of_images.push(known.unwrap_or_else(|| {
            self.spellings.insert(label.to_owned(), next);
            next
        }));
        limits::check_image_count(self.count())
    }

    pub fn count(&self) -> usize {
        self.of_images.len()
    }

    /// Whether there are many, and no two alike, as with row numbers.
    pub fn look_like_identifiers(&self) -> bool {
        self.count() > 20 && self.spellings.len() == self.count()
    }

    /// Each image's class. Names follow the list, or else the model's, and otherwise sort.
    pub fn number(
        self,
        list: Option<Vec<String>>,
        models: Option<&Vec<String>>,
    ) -> Parsed<(Vec<u32>, Classes)> {
        let (numbers, classes) = match (list, models.map(|list| self.follow(list.clone()))) {
            (Some(list), _) => self.follow(list)?,
            (None, Some(Ok(numbered))) => numbered,
            (None, foreign) => {
                let (numbers, classes) = self.sort()?;
                (
                    numbers,
                    Classes {
                        foreign: foreign.and_then(Result::err).map(|it| it.to_string()),
                        ..classes
                    },
                )
            }
        };
        let by_appearance: BTreeMap<_, _> = self.spellings.values().zip(numbers).collect();
        Ok((self.of_images.iter().map(|spelling| by_appearance[spelling]).collect(), classes))
    }

    fn follow(&self, list: Vec<String>) -> Parsed<(Vec<u32>, Classes)> {
        let places: BTreeMap<_, u32> = list.iter().map(String::as_str).zip(0..).collect();
        let listed = |label: &str| {
            let plain = || places.get(&*class_number(label)?.to_string());
            places.get(label).or_else(plain).copied()
        };
        // A list of numbers renumbers, as for labels that start at 1. A list of names doesn't.
        let renumbers = list.iter().all(|name| name.parse::<f64>().is_ok());
        let number = |label: &String| {
            let own = class_number(label).filter(|&own| !renumbers && (own as usize) < list.len());
            listed(label).or(own).ok_or_else(|| {
                format!(
                    "{}, which is not among the {} classes listed",
                    self.find(label),
                    list.len()
                )
            })
        };
        let numbers = self.spellings.keys().map(number).collect::<Result<_, _>>()?;
        Ok((numbers, Classes { count: list.len(), names: Some(list), ..Classes::default() }))
    }

    /// A number is that class. Names come after the largest number.
    fn sort(&self) -> Parsed<(Vec<u32>, Classes)> {
        let labels = || self.spellings.keys();
        let named: Vec<_> = labels().filter(|label| class_number(label).is_none()).collect();
        let numbered =
            labels().filter_map(|label| class_number(label)).max().map_or(0, |it| it + 1);
        if !self.are_folders {
            self.check_names(&named, numbered > 0)?;
        }
        let mut unused = numbered..;
        let numbers = labels().filter_map(|label| class_number(label).or_else(|| unused.next()));
        let names = (0..numbered).map(|class| class.to_string());
        let names = (!named.is_empty())
            .then(|| names.chain(named.iter().map(|&name| name.clone())).collect());
        let count = numbered as usize + named.len();
        Ok((numbers.collect(), Classes { count, sorted: names.is_some(), names, foreign: None }))
    }

    /// Refuses what would quietly become a class of its own.
    fn check_names(&self, names: &[&String], among_numbers: bool) -> Parsed<()> {
        let (mut seen, fix) =
            (BTreeSet::new(), "if it is meant, list all classes in --classes FILE");
        for name in names {
            if among_numbers || name.parse::<f64>().is_ok() {
                refuse!("{}, which is not a class number: {fix}", self.find(name));
            }
            // Single letters are classes in both cases in alphabets.
            if name.chars().count() > 1 && !seen.insert(name.to_lowercase()) {
                refuse!("{}, which differs from another only in case: {fix}", self.find(name));
            }
        }
        Ok(())
    }

    /// Where a spelling occurs, as the start of a message.
    fn find(&self, label: &str) -> String {
        match self.of_images.iter().position(|&it| it == self.spellings[label]) {
            Some(image) if !self.are_folders => format!("image {image} has the label {label:.60}"),
            _ => format!("there is a class folder `{label}`"),
        }
    }
}

/// The class that `3`, `03` or `3.0` stands for.
pub(super) fn class_number(label: &str) -> Option<u32> {
    let number: f64 = label.parse().ok()?;
    ((0.0..=LARGEST_CLASS).contains(&number) && number.fract() == 0.0).then_some(number as u32)
}

/// Class names, one a line.
pub(super) fn read_class_list(path: &Path) -> Result<Vec<String>> {
    let names = lines(path).map_err(|cause| Error::file(path, cause))?;
    let mut seen = BTreeSet::new();
    match names.iter().find(|&name| !seen.insert(name)) {
        Some(name) => Err(Error::file(path, format!("the class `{name:.60}` is listed twice"))),
        None if names.len() < 2 => {
            Err(Error::file(path, "expected two or more classes, one a line"))
        }
        None => Ok(names),
    }
}

fn lines(path: &Path) -> Parsed<Vec<String>> {
    let text = String::from_utf8(limits::read_small(path)?)?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    let lines = lines.filter(|line| !line.is_empty());
    limits::check_image_count(lines.clone().count())?;
    Ok(lines.map(str::to_owned).collect())
}
