//! Grading images with a fresh forward pass.

mod grade;
mod predict;

pub use grade::{Condition, Grade, Grades, Grading, changed_images, evaluate};
pub use predict::{Prediction, predict};

use std::ops::Range;

use crate::Result;
use crate::data::Dataset;
use crate::gpu::Plan;
use crate::kernel::Batch;
use crate::network::Pass;

/// Loads the first `count` images into `pass`, batch by batch, and hands `visit` each batch's range
/// and the plan that `plan` made for its size.
fn for_each_batch(
    pass: &Pass,
    data: &Dataset,
    count: usize,
    plan: impl Fn(Batch) -> Result<Plan>,
    mut visit: impl FnMut(Range<usize>, &Plan) -> Result<()>,
) -> Result<()> {
    let size = pass.batch().capacity();
    let mut current = plan(pass.batch().shortened(size.min(count)))?;
    for start in (0..count).step_by(size) {
        let range = start..count.min(start + size);
        if range.len() < size.min(count) {
            current = plan(pass.batch().shortened(range.len()))?;
        }
        let labels = data.labels().map_or(&[][..], |labels| &labels[range.clone()]);
        pass.load(&data.images(range.clone()), labels)?;
        visit(range, &current)?;
    }
    Ok(())
}
