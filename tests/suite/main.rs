//! Every test that goes through the public interface. They need an adapter, and fail without one.

mod attacks;
mod audit;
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
mod linear;
mod models;
mod onnx;
mod pitfalls;
mod plans;
mod readers;
mod reference;
mod robust_training;
mod support;
#[cfg(feature = "cli")]
mod sweep;
mod training;
