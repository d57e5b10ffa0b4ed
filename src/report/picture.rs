//! Images as PNG files.

use image::{Rgb, RgbImage};
use png::{ColorType, Compression, EncodingError};

pub use crate::data::Role;
use crate::data::{Dataset, to_byte};
use crate::error::ensure;
use crate::{Error, Result, Shape};

/// In a grid, each image is enlarged to about this many pixels a side.
const CELL: usize = 84;
const GAP: usize = 4;

/// Refuses images that a PNG file can't hold.
pub fn check_shape(shape: Shape) -> Result<()> {
    ensure!(
        [1, 3].contains(&shape.channels),
        Mismatch,
        "a PNG file holds 1 or 3 channels, but the images are {shape}"
    );
    Ok(())
}

/// One image of `data`, at its own size.
pub fn single(data: &Dataset, image: usize) -> Result<Vec<u8>> {
    let shape = data.shape();
    check_shape(shape)?;
    let bytes: Vec<_> = data.images(image..image + 1).into_iter().map(to_byte).collect();
    encode(shape, &bytes, Role::Attacked)
}

/// A row of cells for each entry of `rows`, which holds images channels last. Three channels are
/// colour; any other number shows the first as grey.
pub fn grid(shape: Shape, rows: &[Vec<f32>]) -> Result<Vec<u8>> {
    let zoom = (CELL / shape.height.max(shape.width)).max(1);
    let across = shape.width * zoom + GAP;
    let down = shape.height * zoom + GAP;
    let columns = rows.iter().map(|row| row.len() / shape.size()).max().unwrap_or(0);
    let colour = |x: usize, y: usize| {
        let x = x.checked_sub(GAP)?;
        let y = y.checked_sub(GAP)?;
        let row = y % down / zoom;
        let column = x % across / zoom;
        let image = rows.get(y / down)?.chunks(shape.size()).nth(x / across)?;
        let pixel = (row < shape.height && column < shape.width)
            .then(|| (row * shape.width + column) * shape.channels)?;
        let channels = if shape.channels == 3 { [0, 1, 2] } else { [0; 3] };
        Some(channels.map(|channel| to_byte(image[pixel + channel])))
    };
    let whole = Shape::new(3, rows.len() * down + GAP, columns * across + GAP);
    let pixel = |x, y| Rgb(colour(x as usize, y as usize).unwrap_or([255; 3]));
    encode(
        whole,
        &RgbImage::from_fn(whole.width as u32, whole.height as u32, pixel),
        Role::Overview,
    )
}

/// The first `count` originals, their changes and the results, in three rows. A change is drawn
/// round mid-grey, stretched so that its largest value is black or white.
pub fn before_and_after(originals: &Dataset, changed: &Dataset, count: usize) -> Result<Vec<u8>> {
    let [before, after] = [originals, changed].map(|data| data.images(0..count.min(data.count())));
    let size = originals.shape().size();
    let pairs = before.chunks(size).zip(after.chunks(size));
    let changes = pairs.flat_map(|(before, after)| stretched_change(before, after)).collect();
    grid(originals.shape(), &[before, changes, after])
}

pub(super) fn stretched_change(before: &[f32], after: &[f32]) -> Vec<f32> {
    let changes = || before.iter().zip(after).map(|(before, after)| after - before);
    let largest = changes().map(f32::abs).fold(f32::MIN_POSITIVE, f32::max);
    changes().map(|change| 0.5 + 0.5 * change / largest).collect()
}

fn encode(shape: Shape, bytes: &[u8], role: Role) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, shape.width as u32, shape.height as u32);
    encoder.set_color(if shape.channels == 1 { ColorType::Grayscale } else { ColorType::Rgb });
    encoder.set_compression(Compression::Fast);
    let written = || -> Result<(), EncodingError> {
        encoder.add_text_chunk(Role::KEY.into(), role.maker().into())?;
        encoder.write_header()?.write_image_data(bytes)
    };
    written().map_err(|cause| Error::Limit(cause.to_string()))?;
    Ok(file)
}
