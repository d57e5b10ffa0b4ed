//! Decoding PNG and JPEG files into images of one shape.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageReader, Rgba, Rgba32FImage};

use super::found::Found;
use super::{Background, Options, Pixels, convert, limits};
use crate::container::{Parsed, refuse};
use crate::error::ensure;
use crate::{Error, Observer, Progress, Result, Shape};

pub(super) const EXTENSIONS: [&str; 4] = ["png", "jpg", "jpeg", "jfif"];

/// Reads the files, of which there is at least one, in their order.
pub(super) fn read_all(paths: &[PathBuf], options: &Options, observer: Observer) -> Result<Found> {
    ensure!(
        options.pixel_range.is_none(),
        Setting,
        "`Options::pixel_range` is for CSV files and arrays: a picture has a range of its own"
    );
    let mut found = Found::exact(Shape::flat(0), Pixels::Bytes(Vec::new()));
    for (done, path) in paths.iter().enumerate() {
        observer(Progress::Working { task: "reading pictures", done, total: paths.len() });
        append(&mut found, path, paths.len(), options).map_err(|cause| Error::file(path, cause))?;
    }
    Ok(found)
}

/// Everything that the header can rule out is ruled out before any pixel is decoded.
fn append(found: &mut Found, path: &Path, total: usize, options: &Options) -> Parsed<()> {
    let unreadable = |cause| format!("not a readable PNG or JPEG picture ({cause})");
    let file = limits::read_small(path)?;
    if is_cut_jpeg(&file) {
        refuse!("this JPEG picture is truncated");
    }
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    let mut decoder = reader.into_decoder().map_err(unreadable)?;
    let orientation = decoder.orientation().map_err(unreadable)?;
    let stored = upright_shape(&decoder, orientation, options);
    limits::check_sides(stored)?;
    let shape = shared_shape(found, convert::target(stored, options)?)?;
    limits::value_count(&[total, shape.size()])?;
    convert::describe(stored, shape, &mut found.notes);

    let colour = decoder.color_type();
    if let (Pixels::Bytes(bytes), true) =
        (&found.pixels, colour.bytes_per_pixel() > colour.channel_count())
    {
        found.pixels = Pixels::Floats(found.pixels.fractions(0..bytes.len()));
    }
    let mut picture = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    picture.apply_orientation(orientation);
    if (stored.height, stored.width) != (shape.height, shape.width) {
        picture = resized(picture, shape);
    }
    let values = channels(&picture, stored.channels, options.background)?;
    found.pixels.extend(convert::recolour(values, stored.channels, shape.channels));
    found.files.push(path.display().to_string());
    Ok(())
}

/// Weights each colour by its alpha, so that those of invisible pixels don't bleed in.
fn resized(picture: DynamicImage, shape: Shape) -> DynamicImage {
    let resize = |it: DynamicImage| {
        it.resize_exact(shape.width as u32, shape.height as u32, convert::FILTER)
    };
    let with_alpha = picture.has_alpha().then(|| picture.to_rgba32f());
    let Some(transparent) = with_alpha.filter(|it| it.pixels().any(|pixel| pixel[3] < 1.0)) else {
        return resize(picture);
    };
    let scaled = |mut picture: Rgba32FImage, factor: fn(f32) -> f32| {
        for Rgba([red, green, blue, alpha]) in picture.pixels_mut() {
            [red, green, blue].into_iter().for_each(|value| *value *= factor(*alpha));
        }
        DynamicImage::from(picture)
    };
    let weighted = resize(scaled(transparent, |alpha| alpha));
    scaled(weighted.into_rgba32f(), |alpha| alpha.max(f32::MIN_POSITIVE).recip())
}

/// The decoder fills in what is missing without a word, and has no strict setting.
fn is_cut_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(b"\xff\xd8") else { return false };
    // The opening segments may hold a thumbnail, which has an end marker of its own.
    while let [0xff, 0xe0..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).rev().any(|marker| marker == b"\xff\xd9")
}

fn upright_shape(
    decoder: &impl ImageDecoder,
    orientation: Orientation,
    options: &Options,
) -> Shape {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let channels = match options.channels.or(options.model_image().map(|it| it.channels)) {
        Some(4) => 4,
        _ if decoder.color_type().has_color() => 3,
        _ => 1,
    };
    let (width, height) = decoder.dimensions();
    match orientation {
        Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH => {
            Shape::new(channels, width as usize, height as usize)
        }
        _ => Shape::new(channels, height as usize, width as usize),
    }
}

/// The shape of the images so far and one more. One colour picture makes them all colour.
fn shared_shape(found: &mut Found, next: Shape) -> Parsed<Shape> {
    let so_far = found.shape;
    match found.files.first() {
        None => found.shape = next,
        Some(first) if (so_far.height, so_far.width) != (next.height, next.width) => {
            refuse!(
                "it is {next}, but {first} is {so_far}: give all one size with \
                 `Options::resize` = HxW"
            )
        }
        Some(_) if next.channels > so_far.channels => {
            let colour = |image| convert::recolour(image, so_far.channels, next.channels);
            found.pixels = found.pixels.map_images(so_far.size(), colour);
            found.shape = next;
            convert::describe(so_far, next, &mut found.notes);
        }
        Some(_) => {}
    }
    Ok(found.shape)
}

/// The first 1, 3 or 4 of red, green, blue and alpha. Without alpha, they lie on the background.
fn channels(
    picture: &DynamicImage,
    count: usize,
    background: Option<Background>,
) -> Parsed<Vec<f32>> {
    let picture = picture.to_rgba16();
    let mut values = Vec::new();
    for pixel in picture.pixels() {
        let pixel = pixel.0.map(|value| f32::from(value) / f32::from(u16::MAX));
        let alpha = pixel[3];
        let pixel = &pixel[..count];
        let behind = match background {
            _ if alpha == 1.0 || count == 4 => {
                values.extend(pixel);
                continue;
            }
            Some(Background::Black) => 0.0,
            Some(Background::White) => 1.0 - alpha,
            None => {
                refuse!(
                    "it has transparent pixels: give `Options::background` = black or \
                     `Options::background` = white"
                )
            }
        };
        values.extend(pixel.iter().map(|value| value * alpha + behind));
    }
    Ok(values)
}
