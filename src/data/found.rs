//! What every reader returns, and the one way from there to a data set.

use super::labels::Labels;
use super::{Dataset, Layout, Options, Pixels, convert, limits};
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
}

impl Found {
    /// Images whose shape and scale are settled.
    pub fn exact(shape: Shape, pixels: Pixels) -> Self {
        let (labels, class_list, files, notes) = Default::default();
        Self { shape, pixels, labels, class_list, files, notes, attacked: false }
    }

    pub fn into_dataset(mut self, options: &Options) -> Parsed<Dataset> {
        if self.pixels.len() == 0 {
            refuse!("there are no images");
        }
        limits::check_sides(self.shape)?;
        limits::check_image_count(self.pixels.len() / self.shape.size())?;
        self.fit(options)?;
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
        data.attacked = self.attacked;
        Ok(data.limited(options.limit.unwrap_or(usize::MAX))?)
    }

    /// Gives the images their [`convert::target`] shape, and the order in which a flat model takes them.
    fn fit(&mut self, options: &Options) -> Parsed<()> {
        let from = self.shape;
        let to = convert::target(self.shape, options)?;
        if from != to {
            limits::value_count(&[self.pixels.len() / from.size(), to.size()])?;
            let change = |image| {
                convert::recolour(convert::resize(image, from, to), from.channels, to.channels)
            };
            self.pixels = self.pixels.map_images(from.size(), change);
            self.shape = to;
            convert::describe(from, to, &mut self.notes);
        }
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
