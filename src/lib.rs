//! Trains and attacks image classifiers on any GPU. WGSL shaders on wgpu do all the arithmetic.
//!
//! ```
//! use gibbon::data::{Dataset, Split};
//! use gibbon::evaluate::{Grading, evaluate};
//! use gibbon::model::{Architecture, Description, Training};
//! use gibbon::{gpu::Gpu, kernel::Kernels, network::Network, train::train};
//!
//! let kernels = Kernels::new(&Gpu::new()?);
//! let (data, test) = (Dataset::sample(Split::Train)?, Dataset::sample(Split::Test)?);
//! let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), data.classes()?)?;
//! let training = Training { epochs: 2, learning_rate: 3e-3, ..Training::default() };
//! let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;
//!
//! let network = Network::new(&kernels, &model)?;
//! let grades = evaluate(&network, &test, &Grading::default(), &mut |_| {})?;
//! assert!(grades.accuracy("clean") > Some(0.7));
//! # Ok::<(), gibbon::Error>(())
//! ```
//!
//! [`kernel`] has the operations themselves, on slices or on your own wgpu device and buffers.

#![warn(missing_docs)]

pub mod attack;
pub mod bench;
mod check;
mod container;
pub mod data;
pub mod detect;
mod difference;
mod error;
pub mod evaluate;
// This and `reproduce` are public only because the command line is a crate of its own.
#[doc(hidden)]
pub mod file;
pub mod gpu;
pub mod graph;
pub mod kernel;
mod lower;
pub mod model;
pub mod network;
mod progress;
pub mod reference;
#[cfg(feature = "report")]
pub mod report;
#[doc(hidden)]
pub mod reproduce;
mod shape;
mod statistics;
pub mod sweep;
pub mod train;

#[doc(hidden)]
pub use container::format_of;
pub use error::{Error, Result};
pub use progress::{Observer, Progress};
pub use shape::{Layout, Shape};
pub use wgpu;
