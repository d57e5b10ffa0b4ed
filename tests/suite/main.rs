//! Every test that goes through the public interface. They need an adapter, and fail without one.

mod attacks;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod cli_attack;
mod data;
mod detector;
#[cfg(feature = "cli")]
mod download;
mod kernels;
mod lbfgs;
mod models;
mod onnx;
mod plans;
mod readers;
mod reference;
mod support;
mod training;
