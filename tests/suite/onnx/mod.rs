//! ONNX import and export. `tests/pytorch/make_onnx_fixtures.py` writes the fixtures.

mod cases;
#[cfg(feature = "cli")]
mod commands;
mod files;
mod fuzz;
mod gradients;
mod layers;
