//! What the options make of an image: its size, and whether it is grey or colour.

use super::{Interpolation, Options, Resize, Transform, limits};
use crate::container::{Parsed, refuse};
use crate::error::ensure;
use crate::{Error, Result, Shape};

/// Those of ITU-R 601, which Pillow, OpenCV and TensorFlow use.
const GREY_WEIGHTS: [f32; 3] = [0.299, 0.587, 0.114];

/// Refuses settings that no image could meet.
pub(super) fn check_options(options: &Options) -> Result<()> {
    ensure!(
        matches!(options.channels, None | Some(1 | 3 | 4)),
        Setting,
        "`Options::channels` must be 1, 3 or 4"
    );
    ensure!(
        options.resize != Some(Resize::ToModel) || options.model_image().is_some(),
        Setting,
        "no model gives a height and a width here, so `Options::resize` needs them, as in \
         `Options::resize` = 32x32"
    );
    ensure!(options.limit != Some(0), Setting, "the limit must be at least 1 image");
    if let Some(share) = options.crop {
        let is_share = share > 0.0 && share <= 1.0;
        ensure!(is_share, Setting, "`Options::crop` must be above 0 and at most 1, but is {share}");
    }
    ensure!(
        given_transform(options)?.or(options.model_transform).is_some()
            || options.interpolation.is_none(),
        Setting,
        "`Options::interpolation` needs `Options::crop` or `Options::resize`"
    );
    Ok(())
}

/// The transform that the options ask for. Single settings beat the preprocessing file.
fn given_transform(options: &Options) -> Result<Option<Transform>> {
    let of_model = options.model_image().map(Shape::sides);
    let in_file = options.preprocessing.as_ref().map_or(&[][..], |it| &it.transforms);
    let published = in_file.iter().find(|it| Some(it.size) == of_model).or(in_file.first());
    let interpolation = options.interpolation.or(published.and_then(|it| it.interpolation));
    let size = match (options.resize, published, of_model) {
        (Some(Resize::To { height, width }), ..) => Some([height, width]),
        (None, Some(Transform { size, .. }), Some([height, width])) if *size != [height, width] => {
            return Err(Error::Mismatch(format!(
                "`Options::preprocessing` is for images of {}×{}, but the model takes \
                 {height}×{width}: give the model's own file, or add `Options::resize` and \
                 `Options::crop` to use its size",
                size[0], size[1]
            )));
        }
        _ => of_model.or(published.map(Transform::size)),
    };
    Ok(match (options.crop, size) {
        (Some(share), Some(size)) => {
            Some(Transform::crop(size, share, interpolation.unwrap_or(Interpolation::Bicubic)))
        }
        (Some(_), None) => {
            let cause = "no model gives a height and a width here, so `Options::crop` needs them \
                         from `Options::resize`, as in `Options::resize` = 224x224";
            return Err(Error::Setting(cause.into()));
        }
        (None, Some(size)) if options.resize.is_some() => {
            Some(Transform::stretch(size, interpolation))
        }
        (None, _) => published.map(|it| Transform { interpolation, ..*it }),
    })
}

pub(super) fn check_fit(shape: Shape, input: Shape) -> Result<()> {
    if input.pixels() == 1 {
        ensure!(
            shape.size() == input.size(),
            Mismatch,
            "the model takes {} values, but the data's images are {shape}: see `Options::resize` \
             and `Options::channels`",
            input.size()
        );
        return Ok(());
    }
    let fix = match shape.sides() == input.sides() {
        true => "",
        false => {
            ": `Options::crop` resizes and crops them as timm and torchvision do, and \
             `Options::resize` stretches them"
        }
    };
    ensure!(
        shape == input,
        Mismatch,
        "the model takes {input} images, but the data's are {shape}{fix}"
    );
    Ok(())
}

/// What becomes of one image.
pub(super) struct Conversion {
    pub from: Shape,
    pub to: Shape,
    pub transform: Option<Transform>,
    /// Whether a transform was left out because the image is an attack's.
    spares_attack: bool,
}

impl Conversion {
    /// Refuses an image that wouldn't suit the model. `is_attacked` tells whether `gibbon attack`
    /// saved it. Such an image has had its crop, and a second would undo the attack.
    pub fn new(from: Shape, options: &Options, is_attacked: impl Fn() -> bool) -> Parsed<Self> {
        let kept = options.model_transform.filter(|it| it.size != from.sides());
        let kept = kept.map(|it| Transform {
            interpolation: options.interpolation.or(it.interpolation),
            ..it
        });
        let wanted = given_transform(options)?.or(kept);
        let spares_attack = wanted
            .is_some_and(|it| it.size == from.sides() && it.changes(from.sides()) && is_attacked());
        let [height, width] = wanted.map_or(from.sides(), |it| it.size);
        limits::check_sides(Shape::new(1, height, width))?;
        let to = Shape::new(channels(from.channels, height * width, options)?, height, width);
        options.model_input.map_or(Ok(()), |input| check_fit(to, input))?;
        Ok(Self { from, to, transform: wanted.filter(|_| !spares_attack), spares_attack })
    }

    /// The transform, unless it leaves this image as it is.
    pub fn resampling(&self) -> Option<&Transform> {
        self.transform.as_ref().filter(|it| it.changes(self.from.sides()))
    }

    /// What a result should say of it. A transform with one of Pillow's filters describes itself.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let Self { from, to, .. } = *self;
        let plain_stretch = self.resampling().filter(|it| it.interpolation.is_none());
        let resized = plain_stretch.map(|_| format!("resized to {}×{}", to.height, to.width));
        let spared = self.spares_attack.then(|| "attacked images not cropped again".to_owned());
        [resized, spared, describe_colours(from, to)].into_iter().flatten()
    }
}

/// The channels that an image with `own` channels gets, when it has been brought to `pixels` pixels.
fn channels(own: usize, pixels: usize, options: &Options) -> Parsed<usize> {
    let of_model = options.model_input.map(|input| match input.pixels() {
        1 => input.size() / pixels,
        _ => input.channels,
    });
    let published = options.preprocessing.as_ref().and_then(|it| it.channels);
    match (own, options.channels.or(of_model).or(published)) {
        (1 | 3, Some(wanted @ (1 | 3))) => Ok(wanted),
        (_, Some(wanted)) if own != wanted && options.channels.is_some() => {
            refuse!("images with {own} channels can't be converted to {wanted}")
        }
        _ => Ok(own),
    }
}

pub(super) fn describe_colours(from: Shape, to: Shape) -> Option<String> {
    match (from.channels, to.channels) {
        (3, 1) => Some("colour converted to grey".into()),
        (1, 3) => Some("grey converted to colour".into()),
        _ => None,
    }
}

/// Grey to colour or back. Other pairs are left as they are.
pub(super) fn recolour(values: Vec<f32>, from: usize, to: usize) -> Vec<f32> {
    let grey =
        |pixel: &[f32; 3]| pixel.iter().zip(GREY_WEIGHTS).map(|(it, weight)| it * weight).sum();
    match (from, to) {
        (1, 3) => values.into_iter().flat_map(|value| [value; 3]).collect(),
        (3, 1) => values.as_chunks().0.iter().map(grey).collect(),
        _ => values,
    }
}
