//! Changed images as an 8-bit file holds them.

use super::{Crafted, Norm, Recipe, Search};
use crate::data::{Dataset, Pixels};
use crate::error::ensure;
use crate::model::show_fraction;
use crate::{Result, Shape};

/// Lets a value that lies on a byte, such as the edge of a budget of 8/255, stay there.
const SLACK: f32 = 1e-3;

impl Recipe {
    /// Refuses a budget so small that rounding to bytes would undo the change to such images.
    pub fn check_fits_bytes(&self, shape: Shape) -> Result<()> {
        let Some(epsilon) = self.search.effort().epsilon.filter(|&it| it > 0.0) else {
            return Ok(());
        };
        let free = match &self.region {
            Some(region) => region.values(shape)?.into_iter().filter(|&free| free).count(),
            None => shape.size(),
        };
        // An L2 budget is spread over the values, and a change under half a level rounds away.
        let levels = match (self.norm, &self.search) {
            (Norm::Linf, _) | (_, Search::Jsma(_)) => 1.0,
            (Norm::L2, _) => (0.5 * (free as f32).sqrt()).ceil(),
        };
        ensure!(
            255.0 * epsilon + SLACK >= levels,
            Setting,
            "a picture's 8 bits can't hold a change of ε = {} in {}, and need at least {levels}/255: \
             use `data::NpzWriter`",
            show_fraction(epsilon),
            self.norm
        );
        Ok(())
    }
}

impl Crafted {
    /// Rounds the images to bytes: inwards where the nearest would leave the budget, and outwards
    /// after a search that stops just across a boundary.
    pub fn round_to_bytes(&mut self, originals: &Dataset, recipe: &Recipe) {
        let radius = recipe.search.effort().epsilon.map_or(f32::MAX, |epsilon| 255.0 * epsilon);
        let on_the_edge = matches!(recipe.search, Search::DeepFool(_) | Search::CarliniWagner(..));
        let mut bytes = Vec::new();
        for image in 0..originals.count() {
            let [before, after] =
                [originals, &self.images].map(|data| data.images(image..image + 1));
            let pairs =
                || before.iter().zip(&after).map(|(before, after)| (255.0 * before, 255.0 * after));
            let usual =
                |(before, after): (f32, f32)| match on_the_edge && (after - before).abs() > 0.1 {
                    true => towards(after, after - before),
                    false => after.round(),
                };
            let squared: f32 = pairs().map(|pair| (usual(pair) - pair.0).powi(2)).sum();
            bytes.extend(pairs().map(|pair @ (before, after)| {
                let leaves = match recipe.norm {
                    Norm::Linf => (usual(pair) - before).abs() > radius + SLACK,
                    Norm::L2 => squared.sqrt() > radius,
                };
                (if leaves { towards(after, before - after) } else { usual(pair) }) as u8
            }));
        }
        let labels = originals.labels().ok().map(Vec::from);
        self.images = Dataset::unchecked(originals.shape(), Pixels::Bytes(bytes), labels);
    }
}

/// The next whole number on the side that `direction` points to.
fn towards(value: f32, direction: f32) -> f32 {
    if direction > 0.0 { (value - SLACK).ceil() } else { (value + SLACK).floor() }
}
