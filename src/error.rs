//! The library's one error type.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Every message is one line that names the cause.
///
/// A setting that would help is named in backticks, as in "give `Options::layout` = channels-first".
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
    /// A file or folder is missing, or can't be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// Why, such as [`ErrorKind::NotFound`].
        kind: ErrorKind,
        /// The cause in words.
        cause: String,
    },
    /// What a file or folder holds is damaged, ambiguous or not what is needed.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// One of gibbon's own files was written by a later release.
    #[error(
        "{}{format} format {version} is newer than {supported}: upgrade gibbon",
        path.as_ref().map_or(String::new(), |path| format!("{}: ", path.display()))
    )]
    NewerFormat {
        /// The file, unless bytes were given in its place.
        path: Option<PathBuf>,
        /// What it holds, such as `model`.
        format: &'static str,
        /// Its version of that format.
        version: u32,
        /// The latest version that this release reads.
        supported: u32,
    },
    /// Bytes or text that were given in place of a file can't be understood.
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

/// A message or any error. Its type can tell which kind of [`Error`] it becomes.
type Cause = Box<dyn std::error::Error>;

impl Error {
    /// Why bytes that were given in place of a file are refused.
    pub(crate) fn invalid(cause: impl Into<Cause>) -> Self {
        match cause.into().downcast().map(|own| *own) {
            Ok(newer @ Self::NewerFormat { .. }) => newer,
            Ok(other) => Self::Invalid(one_line(other)),
            Err(cause) => Self::Invalid(one_line(cause)),
        }
    }

    /// Why a file is refused. That is its content, unless `cause` is an error of the system or a
    /// newer format.
    pub(crate) fn file(path: &Path, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        // Decoders report damaged content as an `io::Error` too, but with no code from the system.
        let of_system = |error: &&std::io::Error| error.raw_os_error().is_some();
        if let Some(error) = cause.downcast_ref().filter(of_system) {
            return Self::io(path, error.kind(), error);
        }
        match cause.downcast_ref() {
            Some(&Self::Io { kind, .. }) => Self::io(path, kind, cause),
            Some(&Self::NewerFormat { format, version, supported, .. }) => {
                Self::NewerFormat { path: Some(path.to_owned()), format, version, supported }
            }
            _ => Self::File { path: path.to_owned(), cause: one_line(cause) },
        }
    }

    /// A file that is missing or out of reach, in other words than the system's.
    pub(crate) fn io(path: &Path, kind: ErrorKind, cause: impl Display) -> Self {
        Self::Io { path: path.to_owned(), kind, cause: one_line(cause) }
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
