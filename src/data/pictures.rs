//! Reading picture files on all cores, into images of one shape.

use std::path::PathBuf;

use rayon::prelude::*;

use super::convert;
use super::found::Found;
use super::picture::{self, Picture};
use super::{Options, Pixels, limits};
use crate::container::refuse;
use crate::error::ensure;
use crate::{Error, Observer, Progress, Result, Shape};

/// Files are read in rounds, whose results wait to be joined in order. A round has about this many
/// values, within these bounds on the files for each thread.
const ROUND_VALUES: usize = 1 << 24;
const FILES_FOR_A_THREAD: (usize, usize) = (1, 64);

/// Reads the files, of which there is at least one, in their order. An error is the first file's
/// that has one.
pub(super) fn read_all(paths: &[PathBuf], options: &Options, observer: Observer) -> Result<Found> {
    ensure!(
        options.pixel_range.is_none(),
        Setting,
        "`Options::pixel_range` is for CSV files and arrays: a picture has a range of its own"
    );
    let total = paths.len();
    let read = |path: &PathBuf, so_far: Option<Shape>| {
        let check = |shape: Shape| match so_far {
            Some(so_far) if so_far.sides() != shape.sides() => refuse!(
                "it is {shape}, but {} is {so_far}: give all one size with \
                 `Options::resize` = HxW, and add `Options::crop` to keep their aspect ratios",
                paths[0].display()
            ),
            _ if options.most_in_memory.is_some() => Ok(()),
            _ => limits::value_count(&[total, shape.size()]).map(drop),
        };
        picture::read(path, options, check).map_err(|cause| Error::file(path, cause))
    };

    // The first picture comes alone, since it settles the size of the others.
    let first = read(&paths[0], None)?;
    let mut found = Found::exact(first.conversion.to, Pixels::Bytes(Vec::new()));
    append(&mut found, first)?;
    let threads = rayon::current_num_threads();
    let (fewest, most) = FILES_FOR_A_THREAD;
    let round = (ROUND_VALUES / found.shape.size()).clamp(fewest * threads, most * threads);
    for (done, paths) in (1..).step_by(round).zip(paths[1..].chunks(round)) {
        observer(Progress::Working { task: "reading pictures", done, total });
        let expected = total as u64 * (found.shape.size() * found.pixels.value_bytes()) as u64;
        if options.most_in_memory.is_some_and(|most| expected > most) {
            found.pixels.move_to_disk()?;
        }
        let shape = Some(found.shape);
        let pictures: Vec<_> = paths.par_iter().map(|path| read(path, shape)).collect();
        for picture in pictures {
            append(&mut found, picture?)?;
        }
    }
    found.files = paths.iter().map(|path| path.display().to_string()).collect();
    found.is_converted = true;
    Ok(found)
}

/// One colour picture makes all the images colour.
fn append(found: &mut Found, Picture { conversion, mut pixels }: Picture) -> Result<()> {
    let so_far = found.shape;
    let own = conversion.to;
    let recolour =
        |from: Shape, to: Shape| move |image| convert::recolour(image, from.channels, to.channels);
    found.record(&conversion);
    if own.channels > so_far.channels {
        found.pixels = found.pixels.map_images(so_far.size(), recolour(so_far, own))?;
        found.shape = own;
        found.note(convert::describe_colours(so_far, own));
    } else if own.channels < so_far.channels {
        pixels = pixels.map(recolour(own, so_far));
        found.note(convert::describe_colours(own, so_far));
    }
    found.pixels.append(pixels)
}
