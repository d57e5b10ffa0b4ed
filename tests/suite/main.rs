//! Every test that goes through the public interface. They need an adapter, and fail without one.

mod attacks;
mod audit;
#[cfg(feature = "cli")]
mod cases;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod cli_attack;
#[cfg(feature = "cli")]
mod cli_audit;
mod data;
mod detector;
#[cfg(feature = "cli")]
mod download;
#[cfg(all(feature = "cli", unix))]
mod faults;
#[cfg(feature = "cli")]
mod fine_tuning;
#[cfg(feature = "cli")]
mod formats;
mod graphs;
mod kernels;
mod large;
mod layout;
mod lbfgs;
mod linear;
#[cfg(feature = "cli")]
mod manual;
mod models;
mod onnx;
mod pitfalls;
mod plans;
mod readers;
mod recipe;
mod reference;
mod robust_training;
mod shaders;
mod shapes;
mod stepping;
mod streaming;
mod support;
#[cfg(feature = "cli")]
mod sweep;
mod training;
