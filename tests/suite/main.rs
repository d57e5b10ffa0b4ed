//! Every test that goes through the public interface. They need an adapter, and fail without one.

mod attacks;
#[cfg(feature = "cli")]
mod cli;
mod data;
#[cfg(feature = "cli")]
mod download;
mod kernels;
mod models;
mod plans;
mod reference;
mod support;
mod training;
