//! Data sets and their files.
//!
//! A reader for each format finds values and labels, and says what its file leaves open. One path
//! then settles the shape, the pixel range and the class numbers, or names the option that would.

mod cifar;
mod convert;
mod csv;
mod dataset;
#[cfg(feature = "download")]
pub mod download;
mod folder;
mod found;
mod idx;
mod label_file;
mod labels;
mod layout;
mod limits;
mod npy;
mod npz;
mod npz_writer;
mod options;
mod picture;
mod pictures;
mod pixels;
mod preprocessing;
mod resample;
mod role;
mod source;
mod split;
mod store;
mod subset;
mod transform;

pub use dataset::Dataset;
pub use npz::is_attack_output;
pub use npz_writer::NpzWriter;
pub use options::{Background, ClassOrder, Options, PixelRange, Resize};
pub use pixels::Pixels;
pub(crate) use pixels::to_byte;
pub use preprocessing::Preprocessing;
pub use role::Role;
pub use source::{has_splits, is_path, is_picture, is_picture_folder};
pub use split::Split;
pub(crate) use subset::{draw, shuffled};
pub use transform::{Interpolation, Transform};

pub use crate::Layout;

/// Who made the images of [`Dataset::sample`].
pub const SAMPLE_CREDIT: &str =
    "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges (CC BY-SA 3.0)";
