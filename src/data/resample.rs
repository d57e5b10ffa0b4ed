//! Computing the pixels of a [`Transform`].

use bytemuck::{cast_slice, cast_slice_mut};
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{F32, F32x4, U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};
use image::{DynamicImage, ImageBuffer, Luma, Pixel, Rgba, Rgba32FImage, imageops};

use super::limits;
use super::pixels::to_byte;
use super::transform::{Axis, Interpolation, Transform};
use crate::Shape;
use crate::container::Parsed;

/// For a transform that names none of Pillow's.
const PLAIN_FILTER: imageops::FilterType = imageops::FilterType::Triangle;

type Buffer<P> = ImageBuffer<P, Vec<<P as Pixel>::Subpixel>>;

/// Weights each colour by its alpha, so that those of invisible pixels don't bleed in.
pub(super) fn picture(picture: DynamicImage, transform: &Transform) -> Parsed<DynamicImage> {
    let with_alpha = picture.has_alpha().then(|| picture.to_rgba32f());
    let Some(transparent) = with_alpha.filter(|it| it.pixels().any(|pixel| pixel[3] < 1.0)) else {
        return unweighted(picture, transform);
    };
    let scaled = |mut picture: Rgba32FImage, factor: fn(f32) -> f32| {
        for Rgba([red, green, blue, alpha]) in picture.pixels_mut() {
            [red, green, blue].into_iter().for_each(|value| *value *= factor(*alpha));
        }
        DynamicImage::from(picture)
    };
    let weighted = unweighted(scaled(transparent, |alpha| alpha), transform)?;
    Ok(scaled(weighted.into_rgba32f(), |alpha| alpha.max(f32::MIN_POSITIVE).recip()))
}

fn unweighted(picture: DynamicImage, transform: &Transform) -> Parsed<DynamicImage> {
    use DynamicImage::{ImageLuma8, ImageLumaA8, ImageRgb8, ImageRgba8};
    let [height, width] = transform.size.map(|side| side as u32);
    Ok(match picture {
        _ if transform.interpolation.is_none() => picture.resize_exact(width, height, PLAIN_FILTER),
        ImageLuma8(_) | ImageLumaA8(_) => {
            like_pillow::<U8, _>(&picture.into_luma8(), transform)?.into()
        }
        ImageRgb8(_) | ImageRgba8(_) => {
            like_pillow::<U8x3, _>(&picture.into_rgb8(), transform)?.into()
        }
        _ => like_pillow::<F32x4, _>(&picture.into_rgba32f(), transform)?.into(),
    })
}

/// One image of an array or a table, whose `values` may stand for bytes. It goes one channel at a
/// time, so that any number of them works.
pub(super) fn image(
    values: &[f32],
    from: Shape,
    are_bytes: bool,
    transform: &Transform,
) -> Parsed<Vec<f32>> {
    let [height, width] = transform.size;
    let mut planes = Vec::new();
    for channel in 0..from.channels {
        let value = |x, y| values[(y as usize * from.width + x as usize) * from.channels + channel];
        let floats = || plane(from, |x, y| Luma([value(x, y)]));
        if transform.interpolation.is_none() {
            let resized = imageops::resize(&floats(), width as u32, height as u32, PLAIN_FILTER);
            planes.extend(resized.into_raw());
        } else if are_bytes {
            let bytes = plane(from, |x, y| Luma([to_byte(value(x, y))]));
            let resized = like_pillow::<U8, _>(&bytes, transform)?;
            planes.extend(resized.iter().map(|&byte| f32::from(byte) / 255.0));
        } else {
            // A bicubic filter overshoots at edges.
            let resized = like_pillow::<F32, _>(&floats(), transform)?;
            planes.extend(resized.iter().map(|value| value.clamp(0.0, 1.0)));
        }
    }
    Ok(Shape::new(from.channels, height, width).to_channels_last(&planes))
}

fn plane<P: Pixel>(shape: Shape, pixel: impl FnMut(u32, u32) -> P) -> Buffer<P> {
    ImageBuffer::from_fn(shape.width as u32, shape.height as u32, pixel)
}

/// Pillow resizes across and then down, and rounds bytes after each. Only the crop is computed.
/// `Q` is the resizer's name for the pixel type `P`.
fn like_pillow<Q: PixelTrait, P: Pixel<Subpixel: bytemuck::Pod>>(
    image: &Buffer<P>,
    transform: &Transform,
) -> Parsed<Buffer<P>> {
    let [rows, columns] = transform.axes([image.height() as usize, image.width() as usize]);
    let filter = match transform.interpolation {
        Some(Interpolation::Bicubic) => FilterType::CatmullRom,
        Some(Interpolation::Bilinear) | None => FilterType::Bilinear,
    };
    let across = pass::<Q, P>(image, [unchanged(rows.stored), columns], filter)?;
    pass::<Q, P>(&across, [rows, unchanged(columns.kept)], filter)
}

fn pass<Q: PixelTrait, P: Pixel<Subpixel: bytemuck::Pod>>(
    image: &Buffer<P>,
    [rows, columns]: [Axis; 2],
    filter: FilterType,
) -> Parsed<Buffer<P>> {
    limits::check_sides(Shape::new(1, rows.kept, columns.kept))?;
    let [top, height] = source_span(rows);
    let [left, width] = source_span(columns);
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(filter))
        .crop(left, top, width, height)
        .use_alpha(false);
    let mut result = Buffer::<P>::new(columns.kept as u32, rows.kept as u32);
    let source = TypedImageRef::<Q>::from_buffer(image.width(), image.height(), cast_slice(image))?;
    let mut target =
        TypedImage::from_buffer(result.width(), result.height(), cast_slice_mut(&mut result))?;
    Resizer::new().resize_typed(&source, &mut target, &options)?;
    Ok(result)
}

fn unchanged(side: usize) -> Axis {
    Axis { stored: side, resized: side, start: 0, kept: side }
}

/// The start and the length of what an axis keeps, in stored pixels.
fn source_span(Axis { stored, resized, start, kept }: Axis) -> [f64; 2] {
    let [start, length] = [start, kept].map(|it| it as f64 * stored as f64 / resized as f64);
    // Rounding must not carry the end past the edge.
    [start, length.min(stored as f64 - start)]
}
