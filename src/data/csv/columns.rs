//! Telling a table's pixels from its labels and its other columns.

use std::collections::HashMap;
use std::path::Path;

use super::rows::{Row, Rows};
use crate::Shape;
use crate::container::{Parsed, refuse};
use crate::data::Options;
use crate::data::layout::row_shape;

/// Names are compared in lower case, without punctuation. These are in the order of preference.
const LABEL_NAMES: [&str; 9] =
    ["label", "labels", "class", "target", "y", "digit", "category", "classid", "classlabel"];
/// The empty name is that of pandas's index, and `unnamed0` what it becomes when read back.
const IDENTIFIER_NAMES: [&str; 9] =
    ["", "unnamed0", "id", "index", "imageid", "row", "file", "filename", "path"];
/// How much more one end of the rows must stand out than the other, on a scale to 1.
const CLEAR_MARGIN: f64 = 0.4;
/// Two equal classes beside black pixels give 0.71, and ten give 0.84.
const LIKE_A_LABEL: f64 = 0.65;
const ROWS_BETWEEN_VERDICTS: usize = 1000;

pub(super) struct Columns {
    /// In the order of an image's values.
    pub pixels: Vec<usize>,
    pub label: Option<usize>,
    /// Neither the user nor a usual name chose the label's column.
    pub label_is_inferred: bool,
    pub notes: Vec<String>,
}

impl Columns {
    pub fn find(path: &Path, rows: &Rows, options: &Options) -> Parsed<Self> {
        let names =
            rows.header.as_ref().map(|header| names(header, rows.width)).unwrap_or_default();
        let given = match options.label_column.as_deref() {
            Some(column) => Some(given_column(column, &names, rows.width)?),
            None => options.labels.as_ref().map(|_| None),
        };
        let named = named_label_column(&names);
        let mut label = given.unwrap_or(named);
        let (mut pixels, mut others) = sort_out(&names, rows.width, label);

        let label_is_inferred = given.is_none() && named.is_none();
        if label_is_inferred {
            let is_candidate =
                |column: &usize| !IDENTIFIER_NAMES.contains(&&*plain(&names[*column]));
            label = match others.iter().copied().filter(is_candidate).collect::<Vec<_>>()[..] {
                [] => unnamed_label(path, &pixels, options)?,
                [only] => Some(only),
                ref several => refuse!(
                    "any of {:?} may hold the labels: give `Options::label_column` = NAME, or none",
                    several.iter().map(|&column| &names[column]).take(10).collect::<Vec<_>>()
                ),
            };
            [&mut pixels, &mut others]
                .into_iter()
                .for_each(|it| it.retain(|&it| Some(it) != label));
        }
        let called = |column: usize| match names.get(column).filter(|name| !name.is_empty()) {
            Some(name) => format!("column '{name:.40}'"),
            None => format!("column {}", column + 1),
        };
        let mut notes: Vec<_> =
            label.iter().map(|&it| format!("labels from {}", called(it))).collect();
        notes.extend(others.iter().take(10).map(|&column| format!("{} left out", called(column))));
        order_by_number(&mut pixels, &names);
        Ok(Self { pixels, label, label_is_inferred, notes })
    }
}

fn names(header: &Row, width: usize) -> Vec<String> {
    // NumPy writes a header as a comment.
    (0..width).map(|column| header.text(column).trim_start_matches(['#', ' ']).to_owned()).collect()
}

fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// What `pixel1` and `Pixel 20` share.
fn stem(name: &str) -> String {
    plain(name).replace(|letter: char| letter.is_ascii_digit(), "")
}

/// The column that has one of the usual names for labels.
pub fn named_label_column(names: &[String]) -> Option<usize> {
    LABEL_NAMES.iter().find_map(|wanted| names.iter().position(|it| plain(it) == *wanted))
}

/// The column that the user named, which may be none.
pub fn given_column(column: &str, names: &[String], width: usize) -> Parsed<Option<usize>> {
    let named = names.iter().position(|name| name.eq_ignore_ascii_case(column));
    Ok(match (column, column.parse::<usize>()) {
        ("none", _) => None,
        ("first", _) => Some(0),
        ("last", _) => width.checked_sub(1),
        (_, Ok(number)) if (1..=width).contains(&number) => Some(number - 1),
        (_, Err(_)) if named.is_some() => named,
        _ => refuse!(
            "there is no column '{column}': `Options::label_column` takes a name from the header, \
             1 to {width}, first, last or none"
        ),
    })
}

/// The pixels' columns, whose names come in numbered families, and those that are neither pixels
/// nor the label. Without such families, only the usual names set a column apart.
fn sort_out(names: &[String], width: usize, label: Option<usize>) -> (Vec<usize>, Vec<usize>) {
    let mut families = HashMap::<_, usize>::new();
    names.iter().for_each(|name| *families.entry(stem(name)).or_default() += 1);
    let has_families = 2 * families.len() <= names.len();
    let is_pixel = |column: &usize| {
        names.get(*column).is_none_or(|name| {
            let is_alone = has_families && families[&stem(name)] == 1;
            !is_alone && !IDENTIFIER_NAMES.contains(&&*plain(name))
        })
    };
    (0..width).filter(|&column| Some(column) != label).partition(is_pixel)
}

/// Puts `pixel2` before `pixel10`, where a tool has sorted the columns as text.
fn order_by_number(pixels: &mut [usize], names: &[String]) {
    let parts = |&column: &usize| {
        let name = names.get(column)?;
        let start = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        Some((start, name[start.len()..].parse::<usize>().ok()?))
    };
    let family = pixels.first().and_then(parts).map(|(start, _)| start);
    if pixels.iter().all(|column| parts(column).is_some_and(|(start, _)| Some(start) == family)) {
        pixels.sort_by_key(parts);
    }
}

/// The end of the rows that holds labels, if there is one value more than an image has.
fn unnamed_label(path: &Path, columns: &[usize], options: &Options) -> Parsed<Option<usize>> {
    let count = columns.len();
    let expected = options.shape.or(options.model_input).map(Shape::size);
    let expected = expected.filter(|&size| count == size || count.checked_sub(1) == Some(size));
    let fits = |size| expected.map_or_else(|| row_shape(size, options).is_ok(), |it| it == size);
    match (fits(count), count > 1 && fits(count - 1)) {
        (true, false) => check_unlabelled(path, columns, row_shape(count, options)?).map(|()| None),
        (false, true) => labelled_end(path, columns, row_shape(count - 1, options)?).map(Some),
        (true, true) => refuse!(
            "{count} values make an image with or without a label: give \
             `Options::label_column` = first, last or none"
        ),
        (false, false) => match options.shape {
            Some(shape) => {
                refuse!(
                    "a row has {count} values, but `Options::shape` = {shape} needs {}",
                    shape.size()
                )
            }
            None => refuse!(
                "a row has {count} values, which make no square image with or without a label: give \
                 `Options::shape` = CxHxW"
            ),
        },
    }
}

/// Refuses labelled rows that have lost a pixel, and so are as long as unlabelled ones.
fn check_unlabelled(path: &Path, columns: &[usize], shape: Shape) -> Parsed<()> {
    let [mut first, _] = End::both(columns, shape);
    let mut rows = Rows::open(path)?;
    let mut row = Row::default();
    while first.rows < ROWS_BETWEEN_VERDICTS as f64 && rows.next(&mut row)? {
        first.add(&row);
    }
    // In a few rows, a pixel stands out by chance.
    if first.rows >= 20.0 && !first.has_fractions && first.is_like_a_label() {
        refuse!(
            "column {} looks like labels, but then a {shape} image lacks a value: if it is a pixel, \
             give `Options::label_column` = none",
            first.column + 1
        );
    }
    Ok(())
}

/// Reads until one end clearly isn't a pixel. Rows that are sorted by class can take a while.
fn labelled_end(path: &Path, columns: &[usize], shape: Shape) -> Parsed<usize> {
    let mut ends = End::both(columns, shape);
    let mut rows = Rows::open(path)?;
    let mut row = Row::default();
    let mut count = 0;
    loop {
        let more = rows.next(&mut row)?;
        if more {
            ends.iter_mut().for_each(|end| end.add(&row));
            count += 1;
        }
        if more && count % ROWS_BETWEEN_VERDICTS != 0 {
            continue;
        }
        let [first, last] = &ends;
        // The first is usual, and a run of class 0 hides in a black corner: the last must show more.
        let last_is_label = !more && last.is_like_a_label();
        match first.strangeness() - last.strangeness() {
            CLEAR_MARGIN.. => return Ok(first.column),
            lead if lead <= -CLEAR_MARGIN && last_is_label => return Ok(last.column),
            _ if last.words == last.rows => return Ok(last.column),
            _ if first.has_fractions && !last.has_fractions => return Ok(last.column),
            _ if last.has_fractions && !first.has_fractions => return Ok(first.column),
            _ if more => {}
            _ => refuse!(
                "either end of a row may be its label: give `Options::label_column` = first or last"
            ),
        }
    }
}

/// How a column at one end differs from a pixel near it.
#[derive(Default)]
struct End {
    column: usize,
    near: usize,
    rows: f64,
    words: f64,
    sum: f64,
    squares: f64,
    has_fractions: bool,
    opening: Option<f32>,
    varies: bool,
}

impl End {
    fn both(columns: &[usize], shape: Shape) -> [Self; 2] {
        // This far on is the same colour of the next pixel, or a near one in a plane.
        let last = columns.len() - 1;
        let step = shape.channels.min(4).min(columns.len() / 2);
        let end = |(end, near): (usize, usize)| Self {
            column: columns[end],
            near: columns[near],
            ..Self::default()
        };
        [(0, step), (last, last - step)].map(end)
    }

    fn is_like_a_label(&self) -> bool {
        self.varies && self.strangeness() >= LIKE_A_LABEL
    }

    fn add(&mut self, row: &Row) {
        self.rows += 1.0;
        let Some(value) = row.number(self.column) else { return self.words += 1.0 };
        let difference = f64::from(value) - f64::from(row.number(self.near).unwrap_or(value));
        self.varies |= *self.opening.get_or_insert(value) != value;
        self.sum += difference;
        self.squares += difference * difference;
        self.has_fractions |= value.fract() != 0.0;
    }

    /// Near 0 for a pixel, which is as often above its neighbour as below, and near 1 for a label.
    fn strangeness(&self) -> f64 {
        match 2.0 * self.words > self.rows {
            true => 2.0,
            false => self.sum.abs() / (self.squares * self.rows).sqrt().max(f64::MIN_POSITIVE),
        }
    }
}
