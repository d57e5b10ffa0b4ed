//! Changed images as an 8-bit file holds them.

use super::{Crafted, Norm, Recipe, Search};
use crate::data::{Dataset, Pixels};

/// Lets a value that lies on a byte, such as the edge of a budget of 8/255, stay there.
const SLACK: f32 = 1e-3;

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
