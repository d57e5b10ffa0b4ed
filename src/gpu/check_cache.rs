//! Remembering which shaders have given the right results, so that each is checked only once.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};

use super::{Gpu, Plan};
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
        self.added.lock().unwrap_or_else(PoisonError::into_inner)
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

impl Plan {
    /// Calls `check`, unless all of this plan's shaders have passed one: in this process, or for the
    /// same `subject` in the cache. `check` returns false if it could neither pass nor fail them.
    pub(crate) fn check_once(
        &self,
        subject: impl FnOnce() -> Result<String>,
        check: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let programs = || self.dispatches.iter().map(|dispatch| &dispatch.program);
        if programs().all(|program| program.is_checked.load(Ordering::Relaxed)) {
            return Ok(());
        }
        let passed = match self.gpu.check_cache.as_deref() {
            None => check()?,
            Some(cache) => {
                let shaders: BTreeSet<_> =
                    programs().map(|program| program.source.digest()).collect();
                let hash =
                    shaders.iter().fold(Sha256::new_with_prefix(subject()?), Digest::chain_update);
                let key = hex::encode(&hash.finalize()[..16]);
                cache.stored.contains(&key)
                    || check().inspect(|&passed| cache.added().extend(passed.then_some(key)))?
            }
        };
        programs()
            .filter(|_| passed)
            .for_each(|program| program.is_checked.store(true, Ordering::Relaxed));
        Ok(())
    }
}

fn read_lines(path: &Path) -> Vec<String> {
    std::fs::read_to_string(path).unwrap_or_default().lines().map(str::to_owned).collect()
}
