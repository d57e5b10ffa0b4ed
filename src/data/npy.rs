//! NumPy's file of one array.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use half::f16;
use npyz::{DType, Endianness, NpyFile, Order, TypeChar};

use super::labels::Labels;
use super::layout::Stored;
use super::limits;
use super::pixels::{Declared, Numbers};
use crate::container::{Parsed, refuse};

/// NumPy's own reader stops here too.
const LONGEST_HEADER: usize = 10_000;

enum Values {
    Numbers(Numbers, Declared),
    Text(Vec<String>),
}

/// An array in row-major order.
pub(super) struct Array {
    sides: Vec<usize>,
    values: Values,
}

impl Array {
    pub fn open(path: &Path) -> Parsed<Self> {
        let file = File::open(path)?;
        Self::parse(file.metadata()?.len(), BufReader::new(file))
    }

    /// Reads an array from a file of `length` bytes.
    pub fn parse(length: u64, mut reader: impl Read) -> Parsed<Self> {
        let header = checked_header(&mut reader)?;
        let file = NpyFile::with_header(npyz::NpyHeader::from_reader(&header[..])?, reader);
        let sides: Vec<_> = file.shape().iter().map(|&side| side as usize).collect();
        let count = limits::value_count(&sides)?;
        let unsupported = format!("its type is {}, not numbers or text", file.dtype().descr());
        let DType::Plain(kind) = file.dtype() else { refuse!("{unsupported}") };
        let Some(item) = kind.num_bytes().filter(|&item| item > 0 && !file.uses_pickled_array())
        else {
            refuse!("{unsupported}: convert Python objects with .astype(float) or .astype(str)")
        };
        let promised = (count as u64).saturating_mul(item as u64);
        let held = length.saturating_sub(header.len() as u64);
        if promised != held {
            refuse!(
                "truncated or damaged: its header promises {promised} bytes, and {held} follow"
            );
        }
        let fortran = (file.order() == Order::Fortran).then_some(&sides[..]);
        let values = match (kind.type_char(), item) {
            (TypeChar::Uint, 1) => {
                let mut bytes = Vec::new();
                if file.into_inner().take(promised).read_to_end(&mut bytes)? != count {
                    refuse!("truncated");
                }
                Values::Numbers(Numbers::Bytes(bytes), Declared::Bytes)
            }
            (TypeChar::Bool, _) => numbers(file, |value: bool| f32::from(value))?,
            (TypeChar::Uint, 2) => numbers(file, |value: u16| f32::from(value))?,
            (TypeChar::Uint, 4) => numbers(file, |value: u32| value as f32)?,
            (TypeChar::Uint, 8) => numbers(file, |value: u64| value as f32)?,
            (TypeChar::Int, 1) => numbers(file, |value: i8| f32::from(value))?,
            (TypeChar::Int, 2) => numbers(file, |value: i16| f32::from(value))?,
            (TypeChar::Int, 4) => numbers(file, |value: i32| value as f32)?,
            (TypeChar::Int, 8) => numbers(file, |value: i64| value as f32)?,
            (TypeChar::Float, 2) => halves(file.into_inner(), count, kind.endianness())?,
            (TypeChar::Float, 4) => numbers(file, |value: f32| value)?,
            (TypeChar::Float, 8) => numbers(file, |value: f64| value as f32)?,
            (TypeChar::UnicodeStr | TypeChar::ByteStr, _) => {
                limits::check_image_count(count)?;
                Values::Text(file.data()?.collect::<Result<_, _>>()?)
            }
            _ => refuse!("{unsupported}"),
        };
        let values = match (values, fortran) {
            (Values::Numbers(Numbers::Bytes(bytes), scale), Some(sides)) => {
                Values::Numbers(Numbers::Bytes(row_major(&bytes, sides)), scale)
            }
            (Values::Numbers(Numbers::Floats(floats), scale), Some(sides)) => {
                Values::Numbers(Numbers::Floats(row_major(&floats, sides)), scale)
            }
            (values, _) => values,
        };
        Ok(Self { sides, values })
    }

    pub fn into_stored(self, is_batch: bool) -> Parsed<Stored> {
        let Values::Numbers(numbers, scale) = self.values else {
            refuse!("the images' array holds text, not numbers")
        };
        Ok(Stored { sides: self.sides, numbers, scale, is_batch, usual_layout: None })
    }

    /// Numbers, names or one-hot rows.
    pub fn into_labels(self) -> Parsed<Labels> {
        match (&self.sides[..], self.values) {
            ([] | [_] | [_, 1], Values::Text(names)) => Labels::from_values(names),
            ([0, ..], _) => refuse!("the array of labels is empty"),
            ([] | [_] | [_, 1], Values::Numbers(numbers, _)) => {
                Labels::from_values(numbers.into_floats())
            }
            (&[_, classes @ (2..)], Values::Numbers(numbers, _)) => {
                let values = numbers.into_floats();
                let rows = values.chunks(classes).enumerate().map(|(image, row)| {
                    let mut set = row.iter().enumerate().filter(|(_, value)| **value != 0.0);
                    match (set.next(), set.next()) {
                        (Some((class, 1.0)), None) => Ok(class),
                        _ => Err(format!("the label of image {image} is a row, but not one-hot")),
                    }
                });
                Labels::from_values(rows.collect::<Result<Vec<_>, _>>()?)
            }
            (sides, _) => refuse!("labels must be [n], or one-hot [n, classes], but are {sides:?}"),
        }
    }
}

/// The bytes before the values. `npyz` allocates whatever length they claim, recurses on their
/// brackets and multiplies their sides unchecked, so only a plain header is passed on.
fn checked_header(reader: &mut impl Read) -> Parsed<Vec<u8>> {
    let mut header = Vec::new();
    reader.take(12).read_to_end(&mut header)?;
    let (start, length) = match header.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, _, _]) => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
        Some(&[_, _, a, b, c, d]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => refuse!("not an NPY array"),
    };
    if !(2..=LONGEST_HEADER).contains(&length) {
        refuse!("its header claims {length} bytes, and the limit is {LONGEST_HEADER}");
    }
    header.resize(start + length, 0);
    reader.read_exact(&mut header[12..]).map_err(|cause| format!("truncated ({cause})"))?;
    let text = String::from_utf8_lossy(&header[start..]);
    let plain =
        |letter: char| letter.is_ascii_alphanumeric() || " \n{}(),:'\"<>|=_".contains(letter);
    if !text.chars().all(plain) || text.matches(['(', '{']).count() > 2 {
        refuse!("its header is damaged, or describes records and not a plain array");
    }
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let mut sides = words.filter(|word| word.starts_with(|letter: char| letter.is_ascii_digit()));
    if sides
        .try_fold(1usize, |size, side| size.checked_mul(side.parse::<usize>().ok()?.max(1)))
        .is_none()
    {
        refuse!("its header describes an impossible size");
    }
    Ok(header)
}

fn numbers<T: npyz::Deserialize>(
    file: NpyFile<impl Read>,
    convert: impl Fn(T) -> f32,
) -> Parsed<Values> {
    let mut numbers = Numbers::default();
    for value in file.data::<T>()? {
        numbers.push(convert(value?));
    }
    Ok(Values::Numbers(numbers, Declared::Nothing))
}

fn halves(mut reader: impl Read, count: usize, endianness: Endianness) -> Parsed<Values> {
    let decode =
        if endianness == Endianness::Big { f16::from_be_bytes } else { f16::from_le_bytes };
    let mut numbers = Numbers::default();
    let mut bytes = [0; 2];
    for _ in 0..count {
        reader.read_exact(&mut bytes)?;
        numbers.push(decode(bytes).to_f32());
    }
    Ok(Values::Numbers(numbers, Declared::Nothing))
}

/// Reorders values whose first axis varies fastest.
fn row_major<T: Copy>(values: &[T], sides: &[usize]) -> Vec<T> {
    let stored_at = |index: usize| {
        let axes = sides.iter().rev();
        axes.fold((index, 0), |(rest, at), side| (rest / side, at * side + rest % side)).1
    };
    (0..values.len()).map(|index| values[stored_at(index)]).collect()
}
