//! Decoding one picture file into an image.

use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageReader};

use super::convert::{self, Conversion};
use super::{Background, Options, Pixels, Role, limits, resample};
use crate::Shape;
use crate::container::{Parsed, refuse};

pub(super) const EXTENSIONS: [&str; 8] =
    ["png", "jpg", "jpeg", "jfif", "webp", "bmp", "tif", "tiff"];
pub(super) const FORMATS: &str = "PNG, JPEG, WebP, BMP or TIFF";

/// A picture as the options want it.
pub(super) struct Picture {
    pub conversion: Conversion,
    pub pixels: Pixels,
}

/// Everything that the header can rule out is ruled out before any pixel is decoded. That includes
/// a shape that `check` refuses.
pub(super) fn read(
    path: &Path,
    options: &Options,
    check: impl Fn(Shape) -> Parsed<()>,
) -> Parsed<Picture> {
    let unreadable = |cause| format!("not a readable {FORMATS} picture ({cause})");
    let file = limits::read_small(path)?;
    if is_cut_jpeg(&file) {
        refuse!("this JPEG picture is truncated");
    }
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    let mut decoder = reader.into_decoder().map_err(unreadable)?;
    let orientation = decoder.orientation().map_err(unreadable)?;
    let stored = upright_shape(&decoder, orientation, options);
    limits::check_sides(stored)?;
    let conversion = Conversion::new(stored, options, || Role::of(path) == Some(Role::Attacked))?;
    check(conversion.to)?;

    let colour = decoder.color_type();
    let mut picture = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    check_floats(&picture)?;
    picture.apply_orientation(orientation);
    if let Some(transform) = conversion.resampling() {
        picture = resample::picture(picture, transform)?;
    }
    let pixels = match (picture, conversion.to.channels) {
        (DynamicImage::ImageLuma8(grey), 1) => Pixels::Bytes(grey.into_raw()),
        (DynamicImage::ImageRgb8(colour), 3) => Pixels::Bytes(colour.into_raw()),
        (picture, wanted) => {
            let is_deep = colour.bytes_per_pixel() > colour.channel_count();
            let values = channels(&picture, stored.channels, options.background)?;
            Pixels::from_fractions(!is_deep, convert::recolour(values, stored.channels, wanted))
        }
    };
    Ok(Picture { conversion, pixels })
}

/// A TIFF file may hold floats on any scale.
fn check_floats(picture: &DynamicImage) -> Parsed<()> {
    let floats = picture.as_flat_samples_f32().map_or(&[][..], |it| it.samples);
    if let Some(value) = floats.iter().find(|value| !(0.0..=1.0).contains(*value)) {
        refuse!("it holds {value}, but a picture's floats must lie in [0, 1]: save it as integers");
    }
    Ok(())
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
