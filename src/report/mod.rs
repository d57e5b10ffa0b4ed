//! Turning results into tables, charts, pictures and pages.

mod chart;
pub mod detection;
pub mod detector_page;
pub mod picture;
mod table;

pub use table::{Table, percent};
