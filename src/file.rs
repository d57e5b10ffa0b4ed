//! Writing files whole or not at all, and where the cached ones go.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Replaces the file at `path` in one step, so that a failure leaves what was there.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let placed = filled_draft(path, bytes)?.persist(path);
    placed.map(drop).map_err(|refused| cannot_write(path, refused.error))
}

/// Fails now if [`write()`] would fail later for want of a folder or a permission.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_beside(path).map(drop)
}

/// Like [`write()`], but a file that is there stays, even if another process has only just made it.
pub fn write_if_absent(path: &Path, bytes: &[u8]) -> Result<()> {
    match filled_draft(path, bytes)?.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => {
            Err(cannot_write(path, refused.error))
        }
        _ => Ok(()),
    }
}

/// Whether the name ends in one of these, in any case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// Reads TOML. An error names its line.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        Error::Invalid(format!("line {line}: {}", error.message()))
    })
}

/// Makes a folder and its parents.
pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|cause| cannot_write(path, cause))
}

/// The folder for downloads and tuning: `GIBBON_CACHE`, or else `gibbon` in the user's cache.
pub fn cache() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("GIBBON_CACHE") {
        return Ok(folder.into());
    }
    let folders = etcetera::choose_base_strategy()
        .map_err(|cause| Error::Mismatch(format!("{cause}: set GIBBON_CACHE to a folder")))?;
    Ok(folders.cache_dir().join("gibbon"))
}

fn filled_draft(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let mut draft = draft_beside(path)?;
    let filled = draft.write_all(bytes).and_then(|()| draft.as_file().sync_all());
    filled.map(|()| draft).map_err(|cause| cannot_write(path, cause))
}

fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    if names_a_folder || (path.exists() && !path.is_file()) {
        let is_folder = names_a_folder || path.is_dir();
        let kind = if is_folder { ErrorKind::IsADirectory } else { ErrorKind::InvalidInput };
        return Err(Error::io(
            path,
            kind,
            "cannot write: this is a folder or a device, not a file",
        ));
    }
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    if !folder.is_dir() {
        let cause = format!("cannot write: there is no folder {}", folder.display());
        return Err(Error::io(path, ErrorKind::NotFound, cause));
    }
    // `File::create_new` honours the umask, where the default would be owner-only.
    let draft = tempfile::Builder::new().make_in(folder, |name| std::fs::File::create_new(name));
    draft.map_err(|cause| cannot_write(path, cause))
}

fn cannot_write(path: &Path, cause: std::io::Error) -> Error {
    Error::io(path, cause.kind(), format!("cannot write: {cause}"))
}
