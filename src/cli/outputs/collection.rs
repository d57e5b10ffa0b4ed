//! A folder of many like files, which holds those of one run only.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gibbon::data::is_picture;
use gibbon::file::has_extension;
use gibbon::gpu::ShaderSource;
use gibbon::report::picture::Role;

use super::kind::opening;
use super::{Kind, Lock, Outputs, is_same, refusal, resolve};

/// What a folder is filled with.
#[derive(Clone, Copy)]
pub enum Contents {
    /// An attack's numbered pictures.
    Pictures,
    /// Each shader as WGSL and as SPIR-V.
    Shaders,
}

impl Contents {
    /// Whether a reader of the folder would take this for part of the collection.
    fn would_include(self, path: &Path) -> bool {
        match self {
            Self::Pictures => path.is_dir() || is_picture(path),
            Self::Shaders => has_extension(path, &["wgsl", "spv"]),
        }
    }

    fn is_from_gibbon(self, path: &Path) -> bool {
        match self {
            Self::Pictures => is_numbered(path) && Role::of(path) == Some(Role::Attacked),
            Self::Shaders => {
                opening(&path.with_extension("wgsl")).starts_with(ShaderSource::OPENING)
            }
        }
    }
}

/// A claimed folder.
pub struct Collection {
    path: PathBuf,
    /// The files of an earlier run, which give way.
    earlier: Vec<PathBuf>,
}

impl Outputs {
    /// Claims a folder that [`Outputs::folder`] made. Any other output in it must be claimed first.
    pub fn collection(&mut self, folder: &Path, contents: Contents) -> Result<Collection> {
        Kind::Folder.check_name(folder)?;
        self.locks.push(Lock::take(&folder.join(".folder.lock"), folder)?);
        let resolved = resolve(folder);
        if let Some(taken) =
            self.files.iter().find(|it| it.parent() == Some(&resolved) && is_numbered(it))
        {
            return Err(refusal(taken, "this is already another output of the command"));
        }
        let mut earlier = Vec::new();
        for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
            let (path, name) = entry.map(|it| (it.path(), it.file_name()))?;
            let is_hidden = name.as_encoded_bytes().starts_with(b".");
            if is_hidden || !contents.would_include(&path) || self.files.contains(&resolve(&path)) {
                continue;
            }
            if self.inputs.iter().any(|input| is_same(input, &path)) {
                return Err(refusal(folder, format!("this holds the input {}", path.display())));
            }
            if !contents.is_from_gibbon(&path) {
                return Err(refusal(
                    folder,
                    format!(
                        "this holds {}, which the new files would be mixed with",
                        name.display()
                    ),
                ));
            }
            earlier.push(path);
        }
        Ok(Collection { path: folder.to_owned(), earlier })
    }
}

impl Collection {
    /// Saves each name's bytes, and returns their paths. The earlier run's files go only once all
    /// the new ones are written.
    pub fn fill(
        self,
        files: impl IntoIterator<Item = gibbon::Result<(String, Vec<u8>)>>,
    ) -> Result<Vec<PathBuf>> {
        let cannot_write = || format!("{}: cannot write", self.path.display());
        let drafts = tempfile::tempdir_in(&self.path).with_context(cannot_write)?;
        let mut names = Vec::new();
        for file in files {
            let (name, bytes) = file?;
            std::fs::write(drafts.path().join(&name), bytes).with_context(cannot_write)?;
            names.push(name);
        }
        self.earlier.iter().try_for_each(std::fs::remove_file).with_context(cannot_write)?;
        let place = |name: &String| {
            let path = self.path.join(name);
            std::fs::rename(drafts.path().join(name), &path)
                .with_context(cannot_write)
                .map(|()| path)
        };
        names.iter().map(place).collect()
    }
}

/// The name of one of `count` pictures, padded so that the names sort in the images' order.
pub fn picture_name(image: usize, count: usize) -> String {
    format!("{image:0width$}.png", width = count.to_string().len().max(5))
}

fn is_numbered(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".png"));
    name.is_some_and(|name| name.len() >= 5 && name.bytes().all(|it| it.is_ascii_digit()))
}
