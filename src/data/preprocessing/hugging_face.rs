//! The `preprocessor_config.json` of an image processor in Hugging Face's Transformers.

use serde::Deserialize;

use super::{Config, Preprocessing};
use crate::container::Parsed;
use crate::data::transform::{Interpolation, Rounding, Transform, USUAL_CROP};

/// From this size on, ConvNeXt's processor stretches pictures and doesn't crop.
const CONVNEXT_STRETCHES: usize = 384;

/// Processors differ in what they make of the same keys, so only these are read.
#[derive(Clone, Copy, PartialEq)]
enum Processor {
    /// A plain number is a square, and nothing is cropped.
    Stretching(Interpolation),
    /// A plain number is a square, whose centre is cropped.
    Squashing(Interpolation),
    /// A plain number is the short side, and the centre is cropped.
    Cropping(Interpolation),
    /// The size is that of the crop, as in timm.
    ConvNext,
}

impl Processor {
    fn of(config: Config) -> Parsed<Self> {
        use Interpolation::{Bicubic, Bilinear};
        let mut keys = ["image_processor_type", "feature_extractor_type"].into_iter();
        let Some(key) = keys.find(|key| config.has(key)) else {
            // The first ViT files name no processor. Any other that names none is ambiguous.
            let crops = config.has("crop_size") || config.has("crop_pct");
            return if crops {
                Err("'image_processor_type' is missing, so the crop is unclear".into())
            } else {
                Ok(Self::Stretching(Bilinear))
            };
        };
        let name: String = config.required(key)?;
        let family =
            name.split("ImageProcessor").flat_map(|it| it.split("FeatureExtractor")).next();
        match family.unwrap_or_default() {
            "ViT" => Ok(Self::Stretching(Bilinear)),
            "Beit" | "Siglip" => Ok(Self::Stretching(Bicubic)),
            "DeiT" => Ok(Self::Squashing(Bicubic)),
            "Bit" | "CLIP" => Ok(Self::Cropping(Bicubic)),
            "MobileNetV1" | "MobileNetV2" => Ok(Self::Cropping(Bilinear)),
            "ConvNext" => Ok(Self::ConvNext),
            _ => config.unsupported(key),
        }
    }

    fn usual_interpolation(self) -> Interpolation {
        match self {
            Self::Stretching(it) | Self::Squashing(it) | Self::Cropping(it) => it,
            Self::ConvNext => Interpolation::Bilinear,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a number, height and width, or shortest_edge"
)]
enum Size {
    Number(usize),
    List([usize; 2]),
    Sides { height: usize, width: usize },
    Short { shortest_edge: usize },
}

impl Size {
    fn sides(self) -> [usize; 2] {
        match self {
            Self::Number(side) | Self::Short { shortest_edge: side } => [side; 2],
            Self::List([height, width]) | Self::Sides { height, width } => [height, width],
        }
    }
}

pub(super) fn read(config: Config) -> Parsed<Preprocessing> {
    let is_on = |key| config.optional(key).map(|on| on.unwrap_or(true));
    let processor = Processor::of(config)?;
    let transforms = match is_on("do_resize")? {
        true => vec![transform(config, processor)?],
        false if config.optional("do_center_crop")? == Some(true) => {
            return config.unsupported("do_resize");
        }
        false => Vec::new(),
    };
    // The file's mean and deviation are for pixels from 0 to this.
    let white = match is_on("do_rescale")? {
        true => config.optional("rescale_factor")?.map_or(1.0, |factor: f64| 255.0 * factor),
        false => 255.0,
    };
    let numbers = |key, neutral| -> Parsed<Vec<_>> {
        let values = if is_on("do_normalize")? { config.per_channel(key)? } else { vec![neutral] };
        Ok(values.into_iter().map(|value| (value / white) as f32).collect())
    };
    let mean = numbers("image_mean", 0.0)?;
    let std = numbers("image_std", 1.0)?;
    let is_colour = mean.len() == 3 || config.optional("do_convert_rgb")? == Some(true);
    Ok(Preprocessing { mean, std, channels: is_colour.then_some(3), transforms })
}

fn transform(config: Config, processor: Processor) -> Parsed<Transform> {
    // These are Pillow's numbers.
    let interpolation = match config.optional("resample")? {
        None => processor.usual_interpolation(),
        Some(2) => Interpolation::Bilinear,
        Some(3) => Interpolation::Bicubic,
        Some(_) => return config.unsupported("resample"),
    };
    let size: Size = config.required("size")?;
    let stretch = Transform::stretch(size.sides(), Some(interpolation));
    let keeps_ratio = matches!(
        (size, processor),
        (Size::Short { .. }, _) | (Size::Number(_), Processor::Cropping(_))
    );
    let crops = config.optional("do_center_crop")?;
    let transform = match processor {
        Processor::ConvNext if size.sides()[0] >= CONVNEXT_STRETCHES => stretch,
        Processor::ConvNext => {
            let share = config.share("crop_pct")?.unwrap_or(USUAL_CROP);
            Transform::crop(size.sides(), share, interpolation)
        }
        _ if crops.unwrap_or(!matches!(processor, Processor::Stretching(_))) => Transform {
            keeps_ratio,
            size: config.required::<Size>("crop_size")?.sides(),
            ..stretch
        },
        // With no crop, the images would differ in size.
        _ if keeps_ratio => return config.unsupported("size"),
        _ => stretch,
    };
    Ok(Transform { rounding: Rounding::Down, ..transform })
}
