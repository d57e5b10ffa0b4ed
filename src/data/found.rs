//! What every reader returns, and the one way from there to a data set.

use super::convert::{self, Conversion};
use super::labels::Labels;
use super::{Dataset, Layout, Options, Pixels, Transform, limits, resample};
use crate::Shape;
use crate::container::{Parsed, refuse};

/// A source's images, before they are fitted to a model and their classes are numbered.
pub(super) struct Found {
    pub shape: Shape,
    pub pixels: Pixels,
    pub labels: Option<Labels>,
    /// Class names that came with the data.
    pub class_list: Option<Vec<String>>,
    pub files: Vec<String>,
    pub notes: Vec<String>,
    /// Whether `gibbon attack` saved them.
    pub attacked: bool,
    /// Whether each has had its [`Conversion`] as it was read.
    pub is_converted: bool,
    pub transform: Option<Transform>,
}

impl Found {
    /// Images whose shape and scale are settled.
    pub fn exact(shape: Shape, pixels: Pixels) -> Self {
        let (labels, class_list, files, notes) = Default::default();
        Self {
            shape,
            pixels,
            labels,
            class_list,
            files,
            notes,
            attacked: false,
            is_converted: false,
            transform: None,
        }
    }

    /// Keeps what a result should say of a conversion.
    pub fn record(&mut self, conversion: &Conversion) {
        self.transform = self.transform.or(conversion.transform);
        self.note(conversion.notes());
    }

    /// Adds the notes that aren't there yet.
    pub fn note(&mut self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    pub fn into_dataset(mut self, options: &Options) -> Parsed<Dataset> {
        if self.pixels.len() == 0 {
            refuse!("there are no images");
        }
        limits::check_sides(self.shape)?;
        limits::check_image_count(self.pixels.len() / self.shape.size())?;
        if !self.is_converted {
            self.convert(options)?;
        }
        self.flatten(options)?;
        let labels = self.labels.unwrap_or_default();
        // An attack saves its labels as the model numbers them.
        let own_numbers =
            Options { model_classes: options.model_classes.clone(), ..Options::default() };
        let numbering = if self.attacked { &own_numbers } else { options };
        let (labels, classes) = labels.number(self.class_list, numbering)?;
        let labels = Some(labels).filter(|labels| !labels.is_empty());
        let mut data = Dataset::new(self.shape, self.pixels, labels)?;
        data.files = self.files;
        data.known_classes = classes;
        data.notes = self.notes;
        data.transform = self.transform;
        data.attacked = self.attacked;
        Ok(data.limited(options.limit.unwrap_or(usize::MAX))?)
    }

    fn convert(&mut self, options: &Options) -> Parsed<()> {
        let conversion = Conversion::new(self.shape, options, || self.attacked)?;
        let Conversion { from, to, .. } = conversion;
        self.record(&conversion);
        if from == to && conversion.resampling().is_none() {
            return Ok(());
        }
        let count = self.pixels.len() / from.size();
        limits::value_count(&[count, to.size()])?;
        let mut converted = self.pixels.emptied();
        for image in 0..count {
            let mut values = self.pixels.fractions(image * from.size()..(image + 1) * from.size());
            if let Some(transform) = conversion.resampling() {
                let are_bytes = matches!(self.pixels, Pixels::Bytes(_));
                values = resample::image(&values, from, are_bytes, transform)?;
            }
            converted.extend(convert::recolour(values, from.channels, to.channels));
        }
        self.pixels = converted;
        self.shape = to;
        Ok(())
    }

    /// Puts the images in the order in which a model with a flat input takes them.
    fn flatten(&mut self, options: &Options) -> Parsed<()> {
        let to = self.shape;
        let is_flat = options.model_input.is_some() && options.model_image().is_none();
        if is_flat && to.channels > 1 && to.pixels() > 1 {
            match options.flatten {
                Some(Layout::ChannelsLast) => self.notes.push("flattened channels last".into()),
                Some(Layout::ChannelsFirst) => {
                    self.pixels = self.pixels.map_images(to.size(), |it| to.to_channels_first(&it));
                    self.shape = Shape::flat(to.size());
                    self.notes.push("flattened channels first".into());
                }
                None => refuse!(
                    "the model's input is flat, and doesn't tell in which order it takes colours: give \
                 `Options::flatten` = channels-first (as PyTorch does) or \
                 `Options::flatten` = channels-last (as Keras does)"
                ),
            }
        }
        Ok(())
    }
}
