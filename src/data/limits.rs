//! How much a reader takes in before it refuses.

use std::io::{self, BufRead, Read, Take};

use flate2::bufread::MultiGzDecoder;

use crate::Shape;
use crate::container::{Parsed, refuse};

/// In one split: 4 GiB as bytes, or 1.39 million images of CIFAR's size.
const MOST_VALUES: u64 = 1 << 32;
const MOST_IMAGES: usize = 1 << 24;
const LONGEST_SIDE: usize = 1 << 15;
/// In one image: a photograph of 67 megapixels.
const MOST_PIXELS: usize = 1 << 26;
/// Of a picture file, or a list of labels or classes.
const LARGEST_SMALL_FILE: u64 = 256 << 20;
/// Deflate reaches 1,032 on nothing but zeros; MNIST as float64 reaches about 20.
const LARGEST_RATIO: u64 = 300;
/// Up to this many bytes, any ratio is harmless.
const ALWAYS_UNPACKED: u64 = 64 << 20;

/// The number of values in an array with these sides.
pub(super) fn value_count(sides: &[usize]) -> Parsed<usize> {
    let count = sides.iter().fold(1, |count: usize, &side| count.saturating_mul(side));
    if count as u64 > MOST_VALUES {
        refuse!(
            "{sides:?} values are more than the limit of {MOST_VALUES}: split the data, or for \
     pictures give `Options::limit` or `Options::resize`"
        );
    }
    Ok(count)
}

pub(super) fn check_image_count(count: usize) -> Parsed<()> {
    if count > MOST_IMAGES {
        refuse!("there are more images than the limit of {MOST_IMAGES}: split the data");
    }
    Ok(())
}

pub(super) fn check_sides(shape: Shape) -> Parsed<()> {
    let Shape { height, width, .. } = shape;
    if height.max(width) > LONGEST_SIDE || !(1..=MOST_PIXELS).contains(&shape.pixels()) {
        refuse!(
            "{height}×{width} pixels are outside the limits of 1 to {LONGEST_SIDE} a side and \
             {MOST_PIXELS} in all: use a smaller size"
        );
    }
    Ok(())
}

pub(super) fn check_ratio(packed: u64, unpacked: u64) -> io::Result<()> {
    if unpacked > ALWAYS_UNPACKED.max(packed.saturating_mul(LARGEST_RATIO)) {
        return Err(io::Error::other(format!(
            "it unpacks to more than the limit of {LARGEST_RATIO} times its size: if it is \
             genuine, save it uncompressed"
        )));
    }
    Ok(())
}

/// A file's content, gzipped or not.
pub(super) enum Unpacked<R> {
    Plain(R),
    /// `Take` only counts the packed bytes.
    Gzip {
        decoder: Box<MultiGzDecoder<Take<R>>>,
        unpacked: u64,
    },
}

impl<R: BufRead> Unpacked<R> {
    /// Goes by the content, because browsers unpack these files and keep the `.gz`.
    pub fn new(mut file: R) -> io::Result<Self> {
        if !file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
            return Ok(Self::Plain(file));
        }
        Ok(Self::Gzip { decoder: Box::new(MultiGzDecoder::new(file.take(u64::MAX))), unpacked: 0 })
    }
}

impl<R: BufRead> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            Self::Gzip { decoder, unpacked } => {
                let piece = buffer.len().min(1 << 20);
                let read = decoder.read(&mut buffer[..piece])?;
                *unpacked += read as u64;
                check_ratio(u64::MAX - decoder.get_ref().limit(), *unpacked).map(|()| read)
            }
        }
    }
}

/// A whole file that has no reason to be large.
pub(super) fn read_small(path: &std::path::Path) -> Parsed<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let size = file.metadata()?.len();
    let mut bytes = Vec::new();
    if size > LARGEST_SMALL_FILE {
        refuse!(
            "its {size} bytes are more than the limit of {LARGEST_SMALL_FILE}: shrink or split it"
        );
    }
    file.take(LARGEST_SMALL_FILE).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A small file of text.
pub(super) fn read_text(path: &std::path::Path) -> Parsed<String> {
    let text = String::from_utf8(read_small(path)?)
        .map_err(|_| "this is not UTF-8 text: save it in UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
