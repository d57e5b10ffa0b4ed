//! Telling a run that gave a useless model from one that worked.

use super::{HeldOut, Trained};
use crate::Result;
use crate::data::Dataset;
use crate::evaluate::predict;
use crate::kernel::Kernels;
use crate::model::{Training, show_fraction};
use crate::network::Network;
use crate::statistics::is_near_chance;

/// Without held-out images, a model is tried on this many that it trained on.
const TRIED_IMAGES: usize = 200;

impl Trained {
    /// Why the model is of no use, if it is, and what to try. `data` is what it trained on.
    pub fn failure(
        &self,
        kernels: &Kernels,
        data: &Dataset,
        training: &Training,
    ) -> Result<Option<String>> {
        let classes = self.model.architecture().classes();
        let held_out = self.after();
        let clean = held_out.map_or_else(|| self.accuracy_on(kernels, data), |it| Ok(it.clean))?;
        let remedy = match training.method.is_robust() {
            true => {
                "a smaller `Training::epsilon`, a longer `Training::ramp`, more `Training::epochs` \
                 or another `Training::learning_rate`"
            }
            false => "more `Training::epochs` or another `Training::learning_rate`",
        };
        let cause = match held_out {
            Some(HeldOut { one_class: true, .. }) => {
                "it gives nearly every image one class".to_owned()
            }
            _ if is_near_chance(clean, classes) => {
                format!(
                    "it gets {:.1}% of the clean images right, which is about chance",
                    100.0 * clean
                )
            }
            // Even a constant answer survives every attack on one image in `classes`.
            Some(HeldOut { pgd, .. })
                if training.method.is_robust() && pgd * (classes as f64) < 0.5 =>
            {
                format!(
                    "in its best epoch, {:.1}% of the held-out images survive PGD at ε = {}",
                    100.0 * pgd,
                    show_fraction(training.epsilon)
                )
            }
            _ => return Ok(None),
        };
        Ok(Some(format!("{cause}. Try {remedy}")))
    }

    fn accuracy_on(&self, kernels: &Kernels, data: &Dataset) -> Result<f64> {
        let sample = data.drawn(TRIED_IMAGES, 0)?;
        let answers = predict(&Network::new(kernels, &self.model)?, &sample, None, &mut |_| {})?;
        let right =
            answers.iter().zip(sample.labels()?).filter(|(it, label)| it.class == **label as usize);
        Ok(right.count() as f64 / sample.count() as f64)
    }
}
