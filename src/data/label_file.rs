//! Files of labels: one for each image in order, or a list that names each picture's file.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::labels::Labels;
use super::{csv, limits, npy, picture};
use crate::container::{Parsed, refuse};
use crate::file::has_extension;
use crate::{Error, Result};

/// The ways in which a list's line may divide into cells, in the order of preference. The last two
/// allow spaces in a label, and in a file's name.
const SPLITTERS: [fn(&str) -> Vec<String>; 7] = [
    |line| delimited(line, b'\t'),
    |line| delimited(line, b';'),
    |line| delimited(line, b','),
    |line| delimited(line, b'|'),
    |line| delimited(line, b' ').into_iter().filter(|cell| !cell.is_empty()).collect(),
    |line| pair(line.trim().split_once(' ')),
    |line| pair(line.trim().rsplit_once(' ')),
];
/// A list's form is judged on this many of its lines.
const JUDGED_LINES: usize = 200;

/// An NPY file, or text with one label a line.
pub(super) fn in_order(path: &Path) -> Result<Labels> {
    let read = || {
        if has_extension(path, &["npy"]) {
            return npy::Array::open(path)?.into_labels();
        }
        let mut lines = lines(path)?;
        if let Some(line) = lines.iter().find(|line| has_several_cells(line)) {
            refuse!(
                "expected one label a line, or a label beside the name of each picture in the \
                 data's folder, but found '{line:.60}'"
            );
        }
        if lines.first().is_some_and(|first| first.eq_ignore_ascii_case("label")) {
            lines.remove(0);
        }
        Labels::from_values(lines)
    };
    read().map_err(|cause| Error::file(path, cause))
}

/// Class names, one a line. A name may stand twice, as two of ImageNet's do.
pub(super) fn class_list(path: &Path) -> Result<Vec<String>> {
    let names = lines(path).map_err(|cause| Error::file(path, cause))?;
    if names.len() < 2 {
        return Err(Error::file(path, "expected two or more classes, one a line"));
    }
    Ok(names)
}

/// The pictures that the file names, in its order, with their labels. There are none if it isn't
/// such a list. `label_column` settles a choice among several columns.
pub(super) fn by_name(
    path: &Path,
    pictures: &Pictures,
    label_column: Option<&str>,
) -> Result<Option<(Vec<PathBuf>, Labels)>> {
    if has_extension(path, &["npy"]) {
        return Ok(None);
    }
    let read = || {
        let text = limits::read_text(path)?;
        let numbered = text.replace("\r\n", "\n");
        let lines = (1..).zip(numbered.split(['\n', '\r']));
        let lines: Vec<_> = lines.filter(|(_, line)| !is_blank(line)).collect();
        let form = Form::of(&lines[..lines.len().min(JUDGED_LINES)], pictures);
        form.map(|form| form.read(&lines, pictures, label_column)).transpose()
    };
    read().map_err(|cause| Error::file(path, cause))
}

/// The pictures under a folder, by their names with and without the extension.
pub(super) struct Pictures<'a> {
    folder: &'a Path,
    by_name: HashMap<&'a OsStr, Vec<&'a Path>>,
}

impl<'a> Pictures<'a> {
    pub fn new(folder: &'a Path, paths: &'a [PathBuf]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for path in paths {
            for name in path.file_name().into_iter().chain(path.file_stem()) {
                by_name.entry(name).or_default().push(path.as_path());
            }
        }
        Self { folder, by_name }
    }

    /// Those that a cell may mean. Its path may start above the folder, or below it.
    fn named(&self, cell: &str) -> Vec<&'a Path> {
        let cell = cell.replace('\\', "/");
        let listed = Path::new(cell.trim_start_matches("./"));
        let (Some(name), Some(above)) = (listed.file_name(), listed.parent()) else {
            return Vec::new();
        };
        let agrees = |path: &&Path| {
            let own = path.strip_prefix(self.folder).ok().and_then(Path::parent);
            own.is_some_and(|own| own.ends_with(above) || above.ends_with(own))
        };
        self.by_name.get(name).into_iter().flatten().copied().filter(agrees).collect()
    }
}

/// How a list is laid out.
struct Form {
    split: fn(&str) -> Vec<String>,
    width: usize,
    file_column: usize,
}

impl Form {
    /// The form in which the lines name the most pictures. Whole names count before bare numbers,
    /// which may be labels or row numbers.
    fn of(lines: &[(usize, &str)], pictures: &Pictures) -> Option<Self> {
        let mut best = ((0, lines.len() / 2), None);
        for split in SPLITTERS {
            let rows: Vec<_> = lines.iter().map(|(_, line)| split(line)).collect();
            let width = rows.get(rows.len() / 2).map_or(0, Vec::len);
            for file_column in (0..width).filter(|_| width > 1) {
                let cells =
                    rows.iter().filter(|row| row.len() == width).map(|row| &row[file_column]);
                let found: HashSet<_> = cells.filter(|it| !pictures.named(it).is_empty()).collect();
                let whole = found.iter().filter(|cell| is_picture_name(cell)).count();
                if (whole, found.len()) > best.0 {
                    best = ((whole, found.len()), Some(Self { split, width, file_column }));
                }
            }
        }
        best.1
    }

    fn read(
        &self,
        lines: &[(usize, &str)],
        pictures: &Pictures,
        label_column: Option<&str>,
    ) -> Parsed<(Vec<PathBuf>, Labels)> {
        let names_a_file = |row: &[String]| {
            let file = row.get(self.file_column);
            file.is_some_and(|file| is_picture_name(file) || !pictures.named(file).is_empty())
        };
        let mut rows = lines.iter().map(|&(line, text)| (line, (self.split)(text))).peekable();
        let titles = std::iter::from_fn(|| rows.next_if(|(_, row)| !names_a_file(row)));
        let headers: Vec<_> =
            titles.map(|(_, row)| row).filter(|it| it.len() == self.width).collect();
        let label_column = self.label_column(&headers, label_column)?;

        let mut paths = Vec::new();
        let mut labels = Labels::default();
        let mut seen = HashMap::new();
        for (line, row) in rows.filter(|(_, row)| !headers.contains(row)) {
            if row.len() != self.width {
                refuse!("line {line} has {} cells, but the list has {}", row.len(), self.width);
            }
            let file = &row[self.file_column];
            let label = &row[label_column];
            let path = match pictures.named(file)[..] {
                [path] => path,
                [] => refuse!(
                    "line {line}: {} has no picture '{file:.60}'",
                    pictures.folder.display()
                ),
                _ => refuse!("line {line}: several pictures are named '{file:.60}': give its path"),
            };
            match seen.insert(path, label.clone()) {
                None => {
                    labels.push(label).map_err(|cause| format!("line {line}: {cause}"))?;
                    paths.push(path.to_owned());
                }
                Some(earlier) if earlier == *label => {}
                Some(_) => refuse!("line {line}: '{file:.60}' was listed with another label"),
            }
        }
        Ok((paths, labels))
    }

    fn label_column(&self, headers: &[Vec<String>], given: Option<&str>) -> Parsed<usize> {
        let names = headers.last().map_or(&[][..], Vec::as_slice);
        let column = match given {
            Some(given) => csv::given_column(given, names, self.width)?,
            None if self.width == 2 => Some(1 - self.file_column),
            None => headers.iter().find_map(|names| csv::named_label_column(names)),
        };
        match column {
            Some(column) if column != self.file_column => Ok(column),
            _ => refuse!(
                "it has {} columns: name the labels' with `Options::label_column`",
                self.width
            ),
        }
    }
}

/// The cells between separators, without quotes, padding or empty ones at the end.
fn delimited(line: &str, separator: u8) -> Vec<String> {
    let mut builder = ::csv::ReaderBuilder::new();
    builder.has_headers(false).delimiter(separator).buffer_capacity(line.len() + 1);
    let record = builder.from_reader(line.as_bytes()).into_records().flatten().next();
    let mut cells: Vec<_> = record.iter().flatten().map(|cell| cell.trim().to_owned()).collect();
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

fn pair(cells: Option<(&str, &str)>) -> Vec<String> {
    cells.into_iter().flat_map(<[&str; 2]>::from).map(|cell| cell.trim().to_owned()).collect()
}

fn is_picture_name(cell: &str) -> bool {
    has_extension(Path::new(cell), &picture::EXTENSIONS)
}

/// An empty row, or a comment.
fn is_blank(line: &str) -> bool {
    line.starts_with("# ") || line.chars().all(|it| it.is_whitespace() || ",;|\"".contains(it))
}

/// A label may hold spaces, but not a file's name or a second number.
fn has_several_cells(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    line.contains([',', ';', '\t'])
        || words.iter().any(|word| is_picture_name(word))
        || (words.len() > 1 && words.iter().all(|word| word.parse::<f64>().is_ok()))
}

fn lines(path: &Path) -> Parsed<Vec<String>> {
    let text = limits::read_text(path)?;
    let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    limits::check_image_count(lines.clone().count())?;
    Ok(lines.map(str::to_owned).collect())
}
