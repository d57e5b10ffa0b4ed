//! Turning labels as they are written into class numbers.

use std::collections::{BTreeMap, BTreeSet};

use super::{ClassOrder, Options, limits};
use crate::container::{Parsed, refuse};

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
    /// The usual alternatives to the numbering in use.
    pub numberings: Vec<Numbering>,
}

/// Another way to number a source's classes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Numbering {
    pub class_order: ClassOrder,
    pub first_class: i16,
    /// What each class of the numbering in use becomes.
    pub classes: BTreeMap<u32, u32>,
}

/// The class of each spelling, in their sorted order, and what is known of the classes.
type Numbered = (Vec<u32>, Classes);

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

    /// A number for each image, which those with the same label share.
    pub fn groups(&self) -> &[u32] {
        &self.of_images
    }

    /// Keeps the labels of these images, and every class.
    pub fn select(&mut self, images: &[usize]) {
        self.of_images = images.iter().map(|&image| self.of_images[image]).collect();
    }

    /// Whether there are many, and no two alike, as with row numbers.
    pub fn look_like_identifiers(&self) -> bool {
        self.count() > 20 && self.spellings.len() == self.count()
    }

    /// Each image's class. Names follow the list, or else the model's, and otherwise sort.
    pub fn number(
        self,
        list: Option<Vec<String>>,
        options: &Options,
    ) -> Parsed<(Vec<u32>, Classes)> {
        let of_model = options.model_classes.as_ref().filter(|_| list.is_none());
        let (numbers, classes) = match of_model.map(|names| self.follow(names.clone())) {
            Some(Ok(numbered)) => numbered,
            unfit => {
                let foreign = unfit.and_then(Result::err).map(|cause| cause.to_string());
                let (numbers, classes) =
                    self.number_as(&list, options.class_order, options.first_class)?;
                let numberings = self.alternatives(&list, &numbers);
                (numbers, Classes { foreign, numberings, ..classes })
            }
        };
        let by_appearance: BTreeMap<_, _> = self.spellings.values().zip(numbers).collect();
        Ok((self.of_images.iter().map(|spelling| by_appearance[spelling]).collect(), classes))
    }

    fn number_as(
        &self,
        list: &Option<Vec<String>>,
        order: ClassOrder,
        first: i16,
    ) -> Parsed<Numbered> {
        let (numbers, classes) = match list {
            Some(list) => self.follow(list.clone())?,
            None if order == ClassOrder::Text && !self.spellings.is_empty() => self.sort_as_text(),
            None => self.sort()?,
        };
        if first == 0 || classes.count == 0 {
            return Ok((numbers, classes));
        }
        let shifted = |(label, class): (&String, u32)| {
            let below = || {
                format!(
                    "{}, which `Options::first_class` = {first} puts below class 0",
                    self.find(label)
                )
            };
            class.checked_add_signed(first.into()).ok_or_else(below)
        };
        let numbers = self.spellings.keys().zip(numbers).map(shifted).collect::<Result<_, _>>()?;
        // Results then show each class under the user's own label.
        let own =
            classes.names.unwrap_or_else(|| (0..classes.count).map(|it| it.to_string()).collect());
        let unused = (0..first).map(|output| format!("unused output {output}"));
        let names: Vec<_> =
            unused.chain(own.into_iter().skip(first.min(0).unsigned_abs().into())).collect();
        Ok((numbers, Classes { count: names.len(), names: Some(names), ..classes }))
    }

    /// The usual numberings that differ from `numbers` and from each other, the plainest first.
    fn alternatives(&self, list: &Option<Vec<String>>, numbers: &[u32]) -> Vec<Numbering> {
        let mut seen = vec![numbers.to_vec()];
        let mut numberings = Vec::new();
        for class_order in [ClassOrder::Number, ClassOrder::Text] {
            for first_class in [0, 1, -1] {
                let Ok((others, _)) = self.number_as(list, class_order, first_class) else {
                    continue;
                };
                if !seen.contains(&others) {
                    let classes = numbers.iter().copied().zip(others.iter().copied()).collect();
                    numberings.push(Numbering { class_order, first_class, classes });
                    seen.push(others);
                }
            }
        }
        numberings
    }

    fn follow(&self, list: Vec<String>) -> Parsed<Numbered> {
        let mut places = BTreeMap::<&str, Vec<u32>>::new();
        list.iter().zip(0..).for_each(|(name, place)| places.entry(name).or_default().push(place));
        let listed = |label: &str| {
            let plain = || places.get(&*class_number(label)?.to_string());
            places.get(label).or_else(plain).map_or(&[][..], Vec::as_slice)
        };
        // A list of numbers renumbers, as for labels that start at 1. A list of names doesn't.
        let renumbers = list.iter().all(|name| name.parse::<f64>().is_ok());
        let number = |label: &String| {
            let own = class_number(label).filter(|&own| !renumbers && (own as usize) < list.len());
            match (listed(label), own) {
                (&[class], _) | (&[], Some(class)) => Ok(class),
                (&[], None) => Err(format!(
                    "{}, which is not among the {} classes listed",
                    self.find(label),
                    list.len()
                )),
                (several, _) => Err(format!(
                    "{}, which is listed twice, as the classes {several:?}: use its number, or rename one",
                    self.find(label)
                )),
            }
        };
        let numbers = self.spellings.keys().map(number).collect::<Result<_, _>>()?;
        Ok((numbers, Classes { count: list.len(), names: Some(list), ..Classes::default() }))
    }

    fn sort_as_text(&self) -> Numbered {
        let count = self.spellings.len();
        let names = self.spellings.keys().cloned().collect();
        let classes = Classes { count, names: Some(names), sorted: true, ..Classes::default() };
        ((0..count as u32).collect(), classes)
    }

    /// A number is that class. Names come after the largest number.
    fn sort(&self) -> Parsed<Numbered> {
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
        Ok((
            numbers.collect(),
            Classes { count, sorted: names.is_some(), names, ..Classes::default() },
        ))
    }

    /// Refuses what would quietly become a class of its own.
    fn check_names(&self, names: &[&String], among_numbers: bool) -> Parsed<()> {
        let mut seen = BTreeSet::new();
        let fix = "if it is meant, list all classes in `Options::classes` = FILE";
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
            None if !self.are_folders => format!("an image has the label {label:.60}"),
            _ => format!("there is a class folder '{label}'"),
        }
    }
}

/// The class that `3`, `03` or `3.0` stands for.
pub(super) fn class_number(label: &str) -> Option<u32> {
    let number: f64 = label.parse().ok()?;
    ((0.0..=LARGEST_CLASS).contains(&number) && number.fract() == 0.0).then_some(number as u32)
}
