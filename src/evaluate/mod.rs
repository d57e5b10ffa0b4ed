//! Grading images with a fresh forward pass.

mod audit;
mod grade;
mod grader;
mod grading;
mod masking;
mod outcome;
mod predict;
mod setup;

pub use audit::{Audit, ClassResult, Curve, audit};
pub use grade::{Example, Grade, Grades};
pub use grader::{evaluate, evaluate_transfer};
pub use grading::{Grading, Subset};
pub use masking::Sign;
pub use outcome::{Norms, Outcome, outcomes, success_rate};
pub(crate) use predict::activity;
pub use predict::{Prediction, predict};
pub use setup::{Conventions, Finding, check_setup};

pub use crate::statistics::median;
