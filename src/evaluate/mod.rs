//! Grading images with a fresh forward pass.

mod audit;
mod checkpoint;
mod findings;
mod grade;
mod grader;
mod grading;
mod masking;
mod outcome;
mod predict;
mod run;
mod setup;

pub use audit::{Audit, ClassResult, Curve};
pub use grade::{Example, Grade, Grades};
pub use grading::{Grading, Subset};
pub use masking::Sign;
pub use outcome::{Norms, Outcome, outcomes, success_rate};
pub(crate) use predict::activity;
pub use predict::{Prediction, predict};
pub use run::{Run, Stage, audit, evaluate, evaluate_transfer};
pub use setup::{Conventions, Finding, check_setup};

pub use crate::statistics::median;
