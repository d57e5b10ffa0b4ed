//! Turning results into tables, charts, pictures and pages.

pub mod audit;
pub mod audit_page;
mod chart;
pub mod detection;
pub mod detector_page;
mod heat;
pub mod noise;
mod page;
pub mod picture;
pub mod sweep;
mod table;
pub mod training;

pub use page::is_page;
pub use table::{Table, percent};
