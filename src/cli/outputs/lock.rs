//! Keeping two runs from one output.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use same_file::Handle;

/// A hidden file that the operating system keeps locked while this process lives. One that a killed
/// run left behind is therefore free.
pub struct Lock {
    path: PathBuf,
    _held: Handle,
}

impl Lock {
    /// Locks the file at `path`, which stands for `output`.
    pub fn take(path: &Path, output: &Path) -> Result<Self> {
        let cannot_write = || format!("{}: cannot write", output.display());
        loop {
            let file = File::options()
                .create(true)
                .append(true)
                .read(true)
                .open(path)
                .with_context(cannot_write)?;
            // Some network file systems have no locks, and give another error.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                bail!(
                    "{}: another run is writing this: wait for it, or choose another output",
                    output.display()
                );
            }
            // The last holder may have deleted the file between our opening and our locking it.
            let held = Handle::from_file(file).with_context(cannot_write)?;
            if Handle::from_path(path).is_ok_and(|current| current == held) {
                return Ok(Self { path: path.to_owned(), _held: held });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}
