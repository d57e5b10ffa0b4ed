//! What every reader returns, and the one way from there to a data set.

use super::labels::Labels;
use super::{Dataset, Options, Pixels, convert, limits};
use crate::Shape;
use crate::container::Parsed;

/// Returns a message as the error of a function whose result is [`Parsed`].
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err(format!($($message)+).into())
    };
}
pub(super) use refuse;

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
        convert::fit(&mut self, options)?;
        let labels = self.labels.unwrap_or_default();
        // An attack saves its labels as the model numbers them.
        let own_numbers =
            Options { model_classes: options.model_classes.clone(), ..Options::default() };
        let numbering = if self.attacked { &own_numbers } else { options };
        let (labels, classes) = labels.number(self.class_list, numbering)?;
        let labels = Some(labels).filter(|labels| !labels.is_empty());
        let mut data = Dataset::new(self.shape, self.pixels, labels)?;
        (data.files, data.known_classes, data.notes) = (self.files, classes, self.notes);
        data.attacked = self.attacked;
        Ok(data.limited(options.limit.unwrap_or(usize::MAX))?)
    }
}
