//! The `pretrained_cfg` in timm's `config.json`.

use super::{Config, Preprocessing};
use crate::container::Parsed;
use crate::data::transform::{Interpolation, Transform, USUAL_CROP};

pub(super) fn read(config: Config) -> Parsed<Preprocessing> {
    let interpolation = match config.optional::<String>("interpolation")?.as_deref() {
        Some("bicubic") | None => Interpolation::Bicubic,
        Some("bilinear") => Interpolation::Bilinear,
        Some(_) => return config.unsupported("interpolation"),
    };
    let keeps_ratio = match config.optional::<String>("crop_mode")?.as_deref() {
        Some("center") | None => true,
        Some("squash") => false,
        Some(_) => return config.unsupported("crop_mode"),
    };
    let transform = |[_, height, width]: [usize; 3], share| Transform {
        keeps_ratio,
        ..Transform::crop([height, width], share, interpolation)
    };
    let input = config.required("input_size")?;
    let share = config.share("crop_pct")?.unwrap_or(USUAL_CROP);
    let mut transforms = vec![transform(input, share)];
    if let Some(test_input) = config.optional("test_input_size")? {
        transforms.push(transform(test_input, config.share("test_crop_pct")?.unwrap_or(share)));
    }
    let numbers = |key| -> Parsed<_> {
        Ok(config.per_channel(key)?.into_iter().map(|value| value as f32).collect())
    };
    let channels = Some(input[0]);
    Ok(Preprocessing { mean: numbers("mean")?, std: numbers("std")?, channels, transforms })
}
