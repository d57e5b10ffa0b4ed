//! Finding the table in a text file: its separator, its header and its rows.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Take};
use std::path::Path;

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use crate::container::{Parsed, refuse};
use crate::data::limits::Unpacked;

/// A 512×512 colour image at NumPy's 25 letters a value is 20 MB.
const LONGEST_ROW: u64 = 24 << 20;
/// The separator is judged on this much of the file.
const OPENING: u64 = 1 << 18;
/// In the order of preference, since commas may be decimal and spaces may be padding.
const SEPARATORS: [u8; 5] = *b"\t;|, ";
/// The table must start within this many lines that aren't empty.
const MOST_TITLES: usize = 30;

/// The cells of one line.
#[derive(Clone, Default)]
pub(super) struct Row {
    record: ByteRecord,
    pub line: u64,
}

impl Row {
    /// A missing cell is empty.
    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        self.record.get(column).unwrap_or_default().trim_ascii()
    }

    pub fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.cell(column)).trim().to_owned()
    }

    /// The number of cells, without empty ones at the end.
    pub fn width(&self) -> usize {
        (0..self.record.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |it| it + 1)
    }

    #[inline]
    pub fn number(&self, column: usize) -> Option<f32> {
        let digit = |digit: u8| f32::from(digit - b'0');
        // Nearly every cell of most files is a byte.
        match *self.cell(column) {
            [a @ b'0'..=b'9'] => Some(digit(a)),
            [a @ b'0'..=b'9', b @ b'0'..=b'9'] => Some(10.0 * digit(a) + digit(b)),
            [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9'] => {
                Some(100.0 * digit(a) + 10.0 * digit(b) + digit(c))
            }
            ref cell => number(std::str::from_utf8(cell).ok()?),
        }
    }

    fn filled(&self) -> usize {
        (0..self.record.len()).filter(|&column| !self.cell(column).is_empty()).count()
    }

    /// Mostly names, or the numbers 0, 1, 2 and so on that pandas names columns with.
    fn is_header(&self) -> bool {
        let numbers: Vec<_> = (0..self.width()).filter_map(|column| self.number(column)).collect();
        let counts_up = numbers.len() >= 4
            && numbers[0] <= 1.0
            && numbers.array_windows().all(|&[number, next]| next == number + 1.0);
        let gaps = (0..self.width()).filter(|&it| self.cell(it).eq_ignore_ascii_case(b"nan"));
        2 * (numbers.len() + gaps.count()) < self.filled() || counts_up
    }
}

/// Takes a decimal comma too: no pixel is large enough for one between thousands.
fn number(text: &str) -> Option<f32> {
    let parsed = text.parse().or_else(|_| text.trim().replace(',', ".").parse());
    parsed.ok().filter(|number: &f32| number.is_finite())
}

/// The rows of a table that hold anything.
pub(super) struct Rows {
    reader: Reader<Take<Box<dyn Read>>>,
    separator: u8,
    records: u64,
    /// Rows that were read while looking for the table's start, last first.
    waiting: Vec<Row>,
    pub header: Option<Row>,
    pub width: usize,
}

impl Rows {
    pub fn open(path: &Path) -> Parsed<Self> {
        let mut file = Unpacked::new(BufReader::new(File::open(path)?))?;
        let mut opening = Vec::new();
        file.by_ref().take(OPENING).read_to_end(&mut opening)?;
        if opening.contains(&0) {
            refuse!(
                "this is not UTF-8 text (it may be UTF-16 or a workbook): save it as CSV in UTF-8"
            );
        }
        let separator = separator(&opening);
        // One byte for the end of a line keeps the reader's count of lines exact.
        let end = if opening.contains(&b'\r') && !opening.contains(&b'\n') { b'\r' } else { b'\n' };
        let text: Box<dyn Read> = Box::new(Cursor::new(opening).chain(file).chain(&b"\n"[..]));
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .terminator(Terminator::Any(end))
            .buffer_capacity(1 << 16)
            .from_reader(text.take(LONGEST_ROW));
        let mut rows =
            Self { reader, separator, records: 0, waiting: Vec::new(), header: None, width: 0 };
        rows.find_start()?;
        Ok(rows)
    }

    /// Puts the next row in `row`, unless the file has ended.
    pub fn next(&mut self, row: &mut Row) -> Parsed<bool> {
        while self.next_line(row)? {
            // Files that were joined end to end repeat their header.
            let repeats = |header: &Row| (0..self.width).all(|it| row.cell(it) == header.cell(it));
            let is_comment = row.cell(0).starts_with(b"#") && 2 * row.filled() <= self.width;
            if !is_comment && !self.header.as_ref().is_some_and(repeats) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Passes over titles: the lines before the table, which have few cells and start with words.
    fn find_start(&mut self) -> Parsed<()> {
        let mut opening = Vec::new();
        let mut row = Row::default();
        let mut bytes = 0;
        while opening.len() <= MOST_TITLES && bytes < OPENING && self.next_line(&mut row)? {
            // A wide header alone must not end the search.
            bytes += if opening.is_empty() { 0 } else { row.record.len() as u64 };
            opening.push(std::mem::take(&mut row));
        }
        let fullest = opening.iter().filter(|row| !row.is_header()).map(Row::filled).max();
        let Some(fullest) = fullest else {
            refuse!("no rows of numbers at the start of this file")
        };
        let is_data = |row: &Row| {
            let is_title =
                2 * row.filled() <= fullest && (row.number(0).is_none() || row.filled() == 1);
            !is_title && !row.is_header()
        };
        let start = opening.iter().position(is_data).unwrap_or(0);
        self.waiting = opening.drain(start..).rev().collect();
        // Any further wide row of words holds units or types.
        self.header = opening.into_iter().find(|row| 2 * row.filled() > fullest);
        self.width =
            self.header.iter().chain(self.waiting.last()).map(Row::width).max().unwrap_or(0);
        Ok(())
    }

    fn next_line(&mut self, row: &mut Row) -> Parsed<bool> {
        if let Some(waiting) = self.waiting.pop() {
            *row = waiting;
            return Ok(true);
        }
        loop {
            self.reader.get_mut().set_limit(LONGEST_ROW);
            let more = self.reader.read_byte_record(&mut row.record)?;
            self.records += 1;
            row.line = self.records.max(self.reader.position().line() - 1);
            if self.reader.get_ref().limit() == 0 {
                refuse!(
                    "line {} is longer than the limit of {LONGEST_ROW} bytes: save images this large as NPZ",
                    row.line
                );
            }
            if self.separator == b' ' {
                row.record =
                    row.record.iter().filter(|&cell| !matches!(cell, b"" | b"#")).collect();
            }
            if !more || row.width() > 0 {
                return Ok(more);
            }
        }
    }
}

/// The most preferred separator that is about as frequent as any.
fn separator(opening: &[u8]) -> u8 {
    let count = |separator: u8| {
        let ends_cell =
            |pair: &&[u8]| pair[1] == separator && (separator != b' ' || pair[0] != b' ');
        opening.windows(2).filter(ends_cell).count()
    };
    let counts = SEPARATORS.map(count);
    let most = counts.into_iter().max().unwrap_or(0);
    SEPARATORS.into_iter().zip(counts).find(|(_, count)| 3 * count >= most).map_or(b',', |it| it.0)
}
