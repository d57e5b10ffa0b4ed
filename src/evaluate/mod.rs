//! Grading images with a fresh forward pass.

mod grade;
mod outcome;
mod predict;

pub use grade::{Grade, Grades, Grading, evaluate};
pub use outcome::{Norms, Outcome, median, outcomes, success_rate};
pub use predict::{Prediction, activity, predict};
