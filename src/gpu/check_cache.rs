//! Remembering which shaders have given the right results, so that each is checked only once.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};

use sha2::{Digest, Sha256};

use super::{Dispatch, Gpu, locked};
use crate::{Result, file};

/// The file keeps the latest checks, up to this many.
const MOST_CHECKS: usize = 4096;

/// The checks that passed on one adapter and driver, as a hash on each line of a file.
pub(super) struct CheckCache {
    path: PathBuf,
    stored: Vec<String>,
    added: Mutex<Vec<String>>,
}

impl CheckCache {
    fn added(&self) -> MutexGuard<'_, Vec<String>> {
        locked(&self.added)
    }
}

impl Gpu {
    /// Skips the self-checks that a file in `folder` records as passed. A missing or damaged file
    /// only costs time.
    pub fn with_check_cache(mut self, folder: &Path) -> Self {
        let path = folder.join(format!("checked-{}", self.adapter.cache_key()));
        let stored = read_lines(&path);
        self.check_cache = Some(CheckCache { path, stored, added: Mutex::default() }.into());
        self
    }

    /// Adds the self-checks that have passed since to that file.
    pub fn save_check_cache(&self) -> Result<()> {
        let Some(cache) = self.check_cache.as_deref().filter(|it| !it.added().is_empty()) else {
            return Ok(());
        };
        // Read again, since another run may have added its own.
        let lines = [read_lines(&cache.path), cache.added().clone()].concat();
        cache.path.parent().map_or(Ok(()), file::create_folder)?;
        file::write(
            &cache.path,
            lines[lines.len().saturating_sub(MOST_CHECKS)..].join("\n").as_bytes(),
        )
    }
}

/// A test that some shaders must pass before they first run.
pub(super) struct Check {
    pub dispatches: Vec<Arc<Dispatch>>,
    /// What else its result depends on.
    pub subject: String,
    /// It returns false if it can neither pass nor fail them.
    pub run: Box<dyn Fn() -> Result<bool> + Send + Sync>,
}

impl Check {
    /// Runs it, unless all of its shaders have passed a check: in this process, or for the same
    /// subject in the cache.
    pub fn run_once(&self, gpu: &Gpu) -> Result<()> {
        let programs =
            self.dispatches.iter().map(|it| gpu.program(&it.shader)).collect::<Result<Vec<_>>>()?;
        if programs.iter().all(|program| program.is_checked.load(Ordering::Relaxed)) {
            return Ok(());
        }
        let passed = match gpu.check_cache.as_deref() {
            None => (self.run)()?,
            Some(cache) => {
                let shaders: BTreeSet<_> =
                    programs.iter().map(|program| program.source.digest()).collect();
                let hash = shaders
                    .iter()
                    .fold(Sha256::new_with_prefix(&self.subject), Digest::chain_update);
                let key = hex::encode(&hash.finalize()[..16]);
                cache.stored.contains(&key)
                    || (self.run)()
                        .inspect(|&passed| cache.added().extend(passed.then_some(key)))?
            }
        };
        if passed {
            programs.iter().for_each(|program| program.is_checked.store(true, Ordering::Relaxed));
        }
        Ok(())
    }
}

fn read_lines(path: &Path) -> Vec<String> {
    std::fs::read_to_string(path).unwrap_or_default().lines().map(str::to_owned).collect()
}
