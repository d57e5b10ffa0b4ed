//! NumPy archives with `images` and, where they are needed, `labels`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use npyz::{DType, NpyFile, Order, TypeChar};
use zip::ZipArchive;

use super::{Dataset, Pixels};
use crate::container::Parsed;
use crate::{Error, Result, Shape};

type Archive = ZipArchive<BufReader<File>>;

pub(super) fn read(path: &Path) -> Result<Dataset> {
    let file = File::open(path).map_err(|cause| {
        Error::file(path, format!("not mnist, sample or a readable path: {cause}"))
    })?;
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|cause| {
        let hint = "for IDX files, give their folder";
        Error::file(path, format!("not an NPZ file, or a truncated one ({cause}); {hint}"))
    })?;
    dataset(&mut archive).map_err(|cause| Error::file(path, cause))
}

fn dataset(archive: &mut Archive) -> Parsed<Dataset> {
    let Some(images) = Array::read(archive, "images")? else {
        let names: Vec<_> =
            archive.file_names().flatten().map(|name| name.replace(".npy", "")).collect();
        return Err(format!("no array is named `images`; it has {names:?}").into());
    };
    let (shape, channels_first) = match images.sides[..] {
        [_, height, width] => (Shape::new(1, height, width), false),
        // Nothing else explains a "width" of 1 or 3 beside so many channels.
        [_, height, width, channels @ (1 | 3)] if height > 4 => {
            (Shape::new(channels, height, width), false)
        }
        [_, channels, height, width] => (Shape::new(channels, height, width), true),
        ref sides => {
            return Err(
                format!("`images` must be [n, c, h, w] or [n, h, w], but is {sides:?}").into()
            );
        }
    };
    if images.sides.contains(&0) {
        return Err("there are no images".into());
    }
    let stored = if channels_first { shape } else { Shape::flat(shape.size()) };
    let pixels = match images.values {
        Values::Bytes(bytes) => Pixels::Bytes(stored.to_channels_last(&bytes)),
        Values::Floats(floats) => Pixels::Floats(stored.to_channels_last(&floats)),
        Values::Integers(integers) => {
            let byte = |value| {
                u8::try_from(value).map_err(|_| format!("the pixel {value} is outside 0 to 255"))
            };
            let bytes = integers.into_iter().map(byte).collect::<Result<Vec<_>, _>>()?;
            Pixels::Bytes(stored.to_channels_last(&bytes))
        }
    };
    let labels = Array::read(archive, "labels")?.map(labels).transpose()?;
    Ok(Dataset::new(shape, pixels, labels)?)
}

fn labels(Array { sides, values }: Array) -> Parsed<Vec<u32>> {
    if !matches!(sides[..], [_] | [_, 1]) {
        return Err(format!(
            "`labels` must hold one class number for each image, but is {sides:?}"
        )
        .into());
    }
    let numbers: Vec<f64> = match values {
        Values::Bytes(bytes) => bytes.into_iter().map(f64::from).collect(),
        Values::Floats(floats) => floats.into_iter().map(f64::from).collect(),
        Values::Integers(integers) => integers.into_iter().map(|label| label as f64).collect(),
    };
    let class = |(image, label): (usize, f64)| match label as u32 {
        class if f64::from(class) == label => Ok(class),
        _ => {
            Err(format!("image {image} has the label {label}, which is not a class number").into())
        }
    };
    numbers.into_iter().enumerate().map(class).collect()
}

enum Values {
    Bytes(Vec<u8>),
    Integers(Vec<i64>),
    Floats(Vec<f32>),
}

/// An array in row-major order.
struct Array {
    sides: Vec<usize>,
    values: Values,
}

impl Array {
    fn read(archive: &mut Archive, name: &str) -> Parsed<Option<Self>> {
        let Some(index) = archive.index_for_name(&format!("{name}.npy")) else { return Ok(None) };
        let mut entry = BufReader::new(archive.by_index(index)?);
        let array =
            Self::parse(&mut entry).map_err(|cause| format!("`{name}` can't be read: {cause}"))?;
        // The archive checks its sum only at the end of an entry.
        std::io::copy(&mut entry, &mut std::io::sink())
            .map_err(|cause| format!("`{name}` is damaged: {cause}"))?;
        Ok(Some(array))
    }

    fn parse(reader: impl Read) -> Parsed<Self> {
        let file = NpyFile::new(reader)?;
        let sides = file.shape().iter().map(|&side| side as usize).collect();
        let kind = match file.dtype() {
            DType::Plain(kind) => Some((kind.type_char(), kind.size_field())),
            _ => None,
        };
        let values = match kind {
            Some((TypeChar::Uint, 1)) => Values::Bytes(row_major(file, |value: u8| value)?),
            Some((TypeChar::Uint, 2)) => Values::Integers(row_major::<u16, _>(file, i64::from)?),
            Some((TypeChar::Uint, 4)) => Values::Integers(row_major::<u32, _>(file, i64::from)?),
            Some((TypeChar::Uint, 8)) => {
                Values::Integers(row_major(file, |value: u64| value as i64)?)
            }
            Some((TypeChar::Int, 1)) => Values::Integers(row_major::<i8, _>(file, i64::from)?),
            Some((TypeChar::Int, 2)) => Values::Integers(row_major::<i16, _>(file, i64::from)?),
            Some((TypeChar::Int, 4)) => Values::Integers(row_major::<i32, _>(file, i64::from)?),
            Some((TypeChar::Int, 8)) => Values::Integers(row_major(file, |value: i64| value)?),
            Some((TypeChar::Float, 4)) => Values::Floats(row_major(file, |value: f32| value)?),
            Some((TypeChar::Float, 8)) => {
                Values::Floats(row_major(file, |value: f64| value as f32)?)
            }
            _ => {
                return Err(format!(
                    "its type is {}, not an integer, float32 or float64",
                    file.dtype().descr()
                )
                .into());
            }
        };
        Ok(Self { sides, values })
    }
}

fn row_major<T: npyz::Deserialize, U: Copy>(
    file: NpyFile<impl Read>,
    convert: fn(T) -> U,
) -> Parsed<Vec<U>> {
    let (order, sides, strides) = (file.order(), file.shape().to_vec(), file.strides().to_vec());
    let mut values = Vec::new();
    // Not `collect`, which would reserve whatever a damaged header claims.
    for value in file.data::<T>()? {
        values.push(convert(value?));
    }
    if order == Order::C {
        return Ok(values);
    }
    let stored_at = |index: u64| {
        let axes = sides.iter().zip(&strides).rev();
        axes.fold((index, 0), |(rest, at), (side, stride)| (rest / side, at + rest % side * stride))
            .1
    };
    Ok((0..values.len() as u64).map(|index| values[stored_at(index) as usize]).collect())
}
