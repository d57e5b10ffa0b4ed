//! What every reader returns, and the one way from there to a data set.

use super::convert::{self, Conversion};
use super::labels::Labels;
use super::store::Store;
use super::{Dataset, Layout, Options, Pixels, Transform, limits, resample};
use crate::Shape;
use crate::container::{Parsed, refuse};

/// A source's images, before they are fitted to a model and their classes are numbered.
pub(super) struct Found {
    pub shape: Shape,
    pub pixels: Store,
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
            pixels: Store::Memory(pixels),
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
        let mut data = Dataset::of(self.shape, self.pixels, labels)?;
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
        let are_bytes = self.pixels.are_bytes();
        let mut converted = Pixels::zeros(are_bytes, 0);
        for image in self.pixels.pieces(from.size()) {
            let mut values = image?.into_fractions();
            if let Some(transform) = conversion.resampling() {
                values = resample::image(&values, from, are_bytes, transform)?;
            }
            let values = convert::recolour(values, from.channels, to.channels);
            converted.append(Pixels::from_fractions(are_bytes, values));
        }
        self.pixels = Store::Memory(converted);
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
                    self.pixels =
                        self.pixels.map_images(to.size(), |it| to.to_channels_first(&it))?;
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
