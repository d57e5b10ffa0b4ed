//! Tables with one image in each row, as people and spreadsheets save them.

mod columns;
mod rows;

use std::path::Path;

use columns::Columns;
pub(super) use columns::{given_column, named_label_column};
use rows::{Row, Rows};

use super::found::Found;
use super::labels::Labels;
use super::layout::Stored;
use super::pixels::{Declared, Numbers};
use super::{Options, limits};
use crate::container::{Parsed, refuse};

const SUMMARIES: [&str; 4] = ["total", "totals", "grand total", "average"];

pub(super) fn read(path: &Path, options: &Options) -> Parsed<Found> {
    let mut rows = Rows::open(path)?;
    let columns = Columns::find(path, &rows, options)?;
    let mut numbers = Numbers::default();
    let mut labels = Labels::default();
    let mut row = Row::default();
    let mut count = 0;
    let size = columns.pixels.len();
    while rows.next(&mut row)? {
        count += 1;
        limits::value_count(&[count, size]).and(limits::check_image_count(count))?;
        append(&row, rows.width, &columns, &mut numbers, &mut labels)
            .map_err(|cause| format!("line {}: {cause}", row.line))?;
    }
    if columns.label_is_inferred && labels.look_like_identifiers() {
        refuse!(
            "no two rows have the same label, so that column may only number them: give \
             `Options::label_column`, with the column if it does hold labels"
        );
    }
    let sides = vec![count, size];
    let scale = Declared::Nothing;
    let stored = Stored { sides, numbers, scale, is_batch: true, usual_layout: None };
    let mut found = stored.into_images(options)?;
    found.labels = columns.label.map(|_| labels);
    found.notes.extend(columns.notes);
    Ok(found)
}

fn append(
    row: &Row,
    width: usize,
    columns: &Columns,
    numbers: &mut Numbers,
    labels: &mut Labels,
) -> Parsed<()> {
    let ragged = || format!("it has {} cells, but the table has {width} columns", row.width());
    if row.width() > width {
        return Err(ragged().into());
    }
    if SUMMARIES.iter().any(|word| row.cell(0).eq_ignore_ascii_case(word.as_bytes())) {
        refuse!("'{}' starts a summary of the rows, not an image: delete this line", row.text(0));
    }
    for &column in &columns.pixels {
        match row.number(column) {
            Some(number) => numbers.push(number),
            None if column >= row.width() => return Err(ragged().into()),
            None if row.cell(column).is_empty() => refuse!("column {} is empty", column + 1),
            None => refuse!("column {} holds '{:.40}', not a number", column + 1, row.text(column)),
        }
    }
    let Some(column) = columns.label else { return Ok(()) };
    match (row.number(column), std::str::from_utf8(row.cell(column))) {
        (Some(number), _) => labels.push(&number.to_string()),
        (None, Ok(name)) => labels.push(name.trim()),
        (None, Err(_)) => refuse!("its label is not UTF-8 text: save the file as CSV in UTF-8"),
    }
}
