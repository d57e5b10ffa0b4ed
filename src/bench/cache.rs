//! Tuning results in the user's cache, by adapter and driver.

use std::io::ErrorKind;
use std::path::PathBuf;

use crate::gpu::Adapter;
use crate::kernel::Tuning;
use crate::{Error, Result, file};

fn path(adapter: &Adapter) -> Result<PathBuf> {
    Ok(file::cache()?.join(format!("tuning-{}.json", adapter.cache_key())))
}

/// The adapter's saved tuning, which is empty if it was never tuned.
pub fn load(adapter: &Adapter) -> Result<Tuning> {
    // Without a home folder there is no cache, and so nothing was tuned.
    let Ok(path) = path(adapter) else { return Ok(Tuning::default()) };
    match std::fs::read(&path) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|cause| {
            Error::file(&path, format!("damaged ({cause}): delete it, or tune again"))
        }),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Tuning::default())
        }
        Err(cause) => Err(Error::file(&path, cause)),
    }
}

/// Makes sure that [`save`] can write, and returns where it will.
pub fn prepare(adapter: &Adapter) -> Result<PathBuf> {
    let path = path(adapter)?;
    file::create_folder(&file::cache()?)?;
    file::check_writable(&path).map(|()| path)
}

/// Replaces the adapter's saved tuning.
pub fn save(adapter: &Adapter, tuning: &Tuning) -> Result<()> {
    let path = prepare(adapter)?;
    file::write(
        &path,
        &serde_json::to_vec_pretty(tuning).map_err(|cause| Error::file(&path, cause))?,
    )
}
