//! A folder of numbered pictures, which holds those of one run only.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gibbon::data::{Dataset, is_picture};
use gibbon::report::picture::{self, Role};

use super::{Kind, Lock, Outputs, refusal, resolve};

/// A claimed folder.
pub struct PictureFolder {
    path: PathBuf,
    /// The pictures of an earlier run, which give way.
    earlier: Vec<PathBuf>,
}

impl Outputs {
    /// Claims a folder that [`Outputs::folder`] made. Any other output in it must be claimed first.
    pub fn pictures(&mut self, folder: &Path) -> Result<PictureFolder> {
        Kind::Folder.check_name(folder)?;
        self.locks.push(Lock::take(&folder.join(".pictures.lock"), folder)?);
        let resolved = resolve(folder);
        if let Some(taken) =
            self.files.iter().find(|it| it.parent() == Some(&resolved) && is_numbered(it))
        {
            return Err(refusal(taken, "this is already another output of the command"));
        }
        let mut earlier = Vec::new();
        for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
            let entry = entry?;
            let path = entry.path();
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if is_hidden
                || !(path.is_dir() || is_picture(&path))
                || self.files.contains(&resolve(&path))
            {
                continue;
            }
            if self.inputs.iter().any(|input| super::is_same(input, &path)) {
                return Err(refusal(folder, format!("this holds the input {}", path.display())));
            }
            if !is_numbered(&path) || Role::of(&path) != Some(Role::Attacked) {
                let cause = format!(
                    "this holds {}, which the new pictures would be mixed with",
                    entry.file_name().display()
                );
                return Err(refusal(folder, cause));
            }
            earlier.push(path);
        }
        Ok(PictureFolder { path: folder.to_owned(), earlier })
    }
}

impl PictureFolder {
    /// Saves a picture of each image, and returns their paths. The earlier run's pictures go only
    /// once all the new ones are written.
    pub fn fill(self, images: &Dataset) -> Result<Vec<PathBuf>> {
        let cannot_write = || format!("{}: cannot write", self.path.display());
        // Padded, so that the names sort in the images' order.
        let width = images.count().to_string().len().max(5);
        let names: Vec<_> =
            (0..images.count()).map(|image| format!("{image:0width$}.png")).collect();
        let drafts = tempfile::tempdir_in(&self.path).with_context(cannot_write)?;
        for (image, name) in names.iter().enumerate() {
            std::fs::write(drafts.path().join(name), picture::single(images, image)?)
                .with_context(cannot_write)?;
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

fn is_numbered(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".png"));
    name.is_some_and(|name| name.len() >= 5 && name.bytes().all(|it| it.is_ascii_digit()))
}
