//! Grids of training runs, many side by side, with their results in a shared folder.

mod folder;
mod grid;
mod run;
mod shard;

use std::collections::BTreeMap;

pub use folder::{Folder, Origin, Results};
pub(crate) use grid::distinct;
pub use grid::{Cell, Grid, Values};
pub use run::Sweep;
use serde::{Deserialize, Serialize};
pub use shard::Shard;

use crate::evaluate::Grading;
use crate::kernel::Precision;
use crate::model::{Architecture, Training};

/// What all the cells in a folder share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The training settings, but for those that a [`Cell`] gives.
    pub training: Training,
    /// The network.
    pub architecture: Architecture,
    /// The arithmetic of training and of the attacks.
    pub precision: Precision,
    /// How each cell is graded, whatever it trained with.
    pub grading: Grading,
    /// Further budgets that each is graded at.
    pub further_epsilons: Vec<f32>,
    /// The number of images to train on.
    pub training_images: usize,
    /// The number of images to grade on.
    pub test_images: usize,
    /// The SHA-256 of the images to train on, with their labels.
    pub training_sha256: String,
    /// The SHA-256 of the images to grade on, with their labels.
    pub test_sha256: String,
}

/// Accuracy by condition, as [`Grades`](crate::evaluate::Grades) names them.
pub type Accuracy = BTreeMap<String, f64>;

/// What became of one cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Its place in the grid.
    #[serde(flatten)]
    pub cell: Cell,
    /// Its grades. There are none if it failed.
    pub accuracy: Accuracy,
    /// Its grades at each of [`Settings::further_epsilons`].
    pub further_accuracy: Vec<Accuracy>,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// The hash of its weights.
    pub model_sha256: String,
    /// What it was trained on.
    pub adapter: String,
    /// Its share of the time that training took.
    pub training_seconds: f64,
}
