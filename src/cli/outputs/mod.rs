//! The guard that every output of every command passes before any long work starts.
//!
//! An output may replace only what an earlier run of the same kind wrote, and never what this run
//! reads. It is locked until the command ends, so that two runs can't share it.

mod collection;
mod kind;
mod lock;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use gibbon::data::{is_picture, is_picture_folder};
use gibbon::file;
use gibbon::sweep::Folder;
use same_file::is_same_file;

pub use collection::{Collection, Contents, picture_name};
pub use kind::Kind;
use lock::Lock;

/// What one run reads, and what it has claimed to write.
pub struct Outputs {
    inputs: Vec<PathBuf>,
    /// With links resolved.
    files: Vec<PathBuf>,
    locks: Vec<Lock>,
    /// The folders that this run made, innermost first.
    new_folders: Vec<PathBuf>,
}

impl Outputs {
    /// For a run that reads these files and folders.
    pub fn apart_from<'a>(inputs: impl IntoIterator<Item = &'a Path>) -> Self {
        let inputs = inputs.into_iter().map(Path::to_owned).collect();
        Self { inputs, files: Vec::new(), locks: Vec::new(), new_folders: Vec::new() }
    }

    /// Claims a file for this run alone.
    pub fn file(&mut self, path: &Path, kind: Kind) -> Result<()> {
        self.check(path, kind)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.locks.push(Lock::take(&path.with_file_name(format!(".{name}.lock")), path)?);
        Ok(())
    }

    /// Makes a folder for outputs. If the run then fails, an empty one is removed again.
    pub fn folder(&mut self, path: &Path) -> Result<()> {
        if path.is_file() {
            return Err(refusal(path, "cannot write into this, as it is a file and not a folder"));
        }
        if let Some(input) = self.input_around(path).filter(|input| is_picture_folder(input)) {
            let cause = format!("this would add to the images of the input {}", input.display());
            return Err(refusal(path, cause));
        }
        let missing = path.ancestors().take_while(|it| !it.exists() && *it != Path::new(""));
        self.new_folders.splice(0..0, missing.map(Path::to_owned));
        Ok(file::create_folder(path)?)
    }

    /// Claims a sweep's folder and the results in it. All shards write those, so there is no lock:
    /// the folder's plan turns away any other sweep.
    pub fn sweep(&mut self, folder: &Path, results: &[(&str, Kind)]) -> Result<()> {
        self.folder(folder)?;
        for &(name, kind) in results {
            let path = folder.join(name);
            self.check(&path, kind)?;
            if has_content(&path) && !Folder::is_started(folder) {
                return Err(refusal(&path, "this is left from another sweep"));
            }
        }
        Ok(())
    }

    fn check(&mut self, path: &Path, kind: Kind) -> Result<()> {
        if self.inputs.iter().any(|input| is_same(input, path)) {
            return Err(refusal(path, "this is an input of the command"));
        }
        if let Some(input) = self.input_around(path) {
            let is_replaced = has_content(path) && !kind.outlives_a_command();
            if is_replaced || (is_picture(path) && is_picture_folder(input)) {
                return Err(refusal(path, format!("this lies in the input {}", input.display())));
            }
        }
        file::check_writable(path)?;
        let resolved = resolve(path);
        if self.files.contains(&resolved) {
            return Err(refusal(path, "this is already another output of the command"));
        }
        if has_content(path) && !kind.is_in(path) {
            return Err(refusal(path, format!("this exists, and is not {kind} from gibbon")));
        }
        kind.check_name(path)?;
        self.files.push(resolved);
        Ok(())
    }

    /// The input that is `path` or holds it, whether or not a link leads there.
    fn input_around(&self, path: &Path) -> Option<&Path> {
        let resolved = resolve(path);
        // What stands before a `..` doesn't hold the rest.
        let as_typed = path.ancestors().take_while(|it| !it.ends_with(".."));
        let around: Vec<_> = as_typed.chain(resolved.ancestors()).collect();
        let holds = |input: &&PathBuf| around.iter().any(|it| is_same(it, input));
        self.inputs.iter().find(holds).map(PathBuf::as_path)
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        self.locks.clear();
        // This removes only folders that stayed empty.
        self.new_folders.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
}

/// An empty file, such as `mktemp` leaves, holds nothing to lose.
pub fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|facts| facts.len() > 0)
}

fn is_same(a: &Path, b: &Path) -> bool {
    // Comparing opens both, which would block on a pipe.
    [a, b].iter().all(|it| it.is_file() || it.is_dir()) && is_same_file(a, b).unwrap_or(false)
}

/// The absolute path with no links in it, although its end may not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.to_owned());
    let through =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(through).unwrap_or(path.clone())
}

fn refusal(path: &Path, cause: impl Display) -> Error {
    anyhow!("{}: {cause}: choose another place for the output", path.display())
}
