//! The library's one error type.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Every message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No driver offers an adapter.
    #[error(
        "no GPU adapter found: install your GPU's Vulkan driver, or the software one \
         (Debian and Ubuntu: apt install mesa-vulkan-drivers libvulkan1; \
         Fedora: dnf install mesa-vulkan-drivers vulkan-loader; Arch: pacman -S vulkan-swrast)"
    )]
    NoAdapter,
    /// The device or its driver failed.
    #[error("the GPU failed: {0}")]
    Device(String),
    /// A setting is out of range, or contradicts another.
    #[error("{0}")]
    Setting(String),
    /// Things that are each valid don't fit together, such as a model and its data.
    #[error("{0}")]
    Mismatch(String),
    /// The work needs more than the adapter allows.
    #[error("{0}")]
    Limit(String),
    /// The device has no room for a buffer. It stays usable, so a smaller batch may fit.
    #[error("{0}")]
    OutOfMemory(String),
    /// A file or folder can't be read, understood or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Bytes that were given in place of a file can't be understood.
    #[error("{0}")]
    Invalid(String),
    /// No mirror delivered a data set.
    #[error("{0}")]
    Download(String),
    /// The arithmetic left the finite numbers.
    #[error("{0}")]
    NotFinite(String),
    /// Training was asked to stop, and saved its state first.
    #[error("interrupted at step {step} of {steps}, and saved in {}", checkpoint.display())]
    Interrupted {
        /// The steps taken.
        step: usize,
        /// The steps of the whole run.
        steps: usize,
        /// The file to carry on from.
        checkpoint: PathBuf,
    },
}

impl Error {
    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::Invalid(one_line(cause))
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: one_line(cause) }
    }
}

/// Joins a dependency's message into one line.
pub(crate) fn one_line(message: impl Display) -> String {
    message.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the given variant of [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$variant(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// Refuses a setting outside [0, 1], NaN included.
pub(crate) fn ensure_fraction(name: &str, value: f32) -> Result<()> {
    ensure!((0.0..=1.0).contains(&value), Setting, "{name} must lie in [0, 1], but is {value}");
    Ok(())
}
