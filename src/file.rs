//! Writing files whole or not at all, and where the cached ones go.

use std::io::Write;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Replaces the file at `path` in one step, so that a failure leaves what was there.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = draft_beside(path)?;
    let failed = |cause| cannot_write(path, cause);
    draft.write_all(bytes).and_then(|()| draft.as_file().sync_all()).map_err(failed)?;
    draft.persist(path).map_err(|refused| failed(refused.error))?;
    Ok(())
}

/// Fails now if [`write()`] would fail later for want of a folder or a permission.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_beside(path).map(drop)
}

/// Refuses an output that would replace one of the files that the work reads.
pub fn check_not_among(output: &Path, inputs: &[&Path]) -> Result<()> {
    let Ok(place) = output.canonicalize() else { return Ok(()) };
    match inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == place)) {
        true => {
            Err(Error::file(output, "this is an input, and would be lost: name another output"))
        }
        false => Ok(()),
    }
}

/// Reads TOML. An error names its line.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        Error::Mismatch(format!("line {line}: {}", error.message()))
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

fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    if names_a_folder || (path.exists() && !path.is_file()) {
        return Err(Error::file(path, "cannot write: this is a folder or a device, not a file"));
    }
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    if !folder.is_dir() {
        let cause = format!("cannot write: there is no folder {}", folder.display());
        return Err(Error::file(path, cause));
    }
    // `File::create_new` honours the umask, where the default would be owner-only.
    let draft = tempfile::Builder::new().make_in(folder, |name| std::fs::File::create_new(name));
    draft.map_err(|cause| cannot_write(path, cause))
}

fn cannot_write(path: &Path, cause: std::io::Error) -> Error {
    Error::file(path, format!("cannot write: {cause}"))
}
