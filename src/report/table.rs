//! Tables, for a terminal or a page.

use std::fmt;

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

/// A table of text. It prints as Markdown.
#[derive(Clone, Debug, Serialize)]
pub struct Table {
    header: Vec<String>,
    /// The columns after these hold numbers.
    text_columns: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// The first `text_columns` are aligned left, and the others right.
    pub fn new(
        header: &[impl ToString],
        text_columns: usize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            header: header.iter().map(ToString::to_string).collect(),
            text_columns,
            rows: rows.into_iter().collect(),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(&self.header).add_rows(&self.rows);
        table
            .column_iter_mut()
            .skip(self.text_columns)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table.fmt(f)
    }
}

/// A share, such as `97.25%`.
pub fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}
