//! Grading images with a fresh forward pass.

mod audit;
mod grade;
mod grading;
mod masking;
mod outcome;
mod predict;

pub use audit::{Audit, ClassResult, Curve, audit};
pub use grade::{Example, Grade, Grades, evaluate, evaluate_transfer};
pub use grading::Grading;
pub use masking::Sign;
pub use outcome::{Norms, Outcome, outcomes, success_rate};
pub(crate) use predict::activity;
pub use predict::{Prediction, predict};

pub use crate::statistics::median;
