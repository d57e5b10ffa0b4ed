//! Turning results into pictures.

use std::io::Cursor;
use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};

use crate::{Error, Result, Shape, file};

/// Each image is enlarged to about this many pixels a side.
const CELL: usize = 112;
const GAP: usize = 6;

/// Saves a PNG with a row of cells for each entry of `rows`, which holds images channels last.
/// Three channels are colour; any other number shows the first as grey.
pub fn save_grid(path: &Path, shape: Shape, rows: &[Vec<f32>]) -> Result<()> {
    let zoom = (CELL / shape.height.max(shape.width)).max(1);
    let (across, down) = (shape.width * zoom + GAP, shape.height * zoom + GAP);
    let columns = rows.iter().map(|row| row.len() / shape.size()).max().unwrap_or(0);
    let colour = |x: usize, y: usize| {
        let (x, y) = (x.checked_sub(GAP)?, y.checked_sub(GAP)?);
        let (row, column) = (y % down / zoom, x % across / zoom);
        let image = rows.get(y / down)?.chunks(shape.size()).nth(x / across)?;
        let pixel = (row < shape.height && column < shape.width)
            .then(|| (row * shape.width + column) * shape.channels)?;
        let channels = if shape.channels == 3 { [0, 1, 2] } else { [0; 3] };
        Some(channels.map(|channel| (image[pixel + channel] * 255.0).round() as u8))
    };
    let (width, height) = ((columns * across + GAP) as u32, (rows.len() * down + GAP) as u32);
    let picture = RgbImage::from_fn(width, height, |x, y| {
        Rgb(colour(x as usize, y as usize).unwrap_or([255; 3]))
    });
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, ImageFormat::Png).map_err(|cause| Error::file(path, cause))?;
    file::write(path, png.get_ref())
}
