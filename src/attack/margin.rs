//! When an image counts as fooled.

use crate::kernel::Precision;

/// A search counts an image as fooled above this margin, so that the verdict, which rounds
/// differently, agrees.
pub(super) fn sure_margin(precision: Precision) -> f32 {
    match precision {
        Precision::F32 => 1e-3,
        Precision::F16 => 0.1,
    }
}
