//! Where a data set's values lie: in memory, or in a temporary file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use sha2::{Digest, Sha256};

use super::Pixels;
use crate::{Error, Result, file};

/// A file is gone through in pieces of this many values.
const PIECE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Store {
    Memory(Pixels),
    Disk(Spill),
}

/// Values in a file with no name, which the system deletes however the process ends.
#[derive(Clone, Debug)]
pub(super) struct Spill {
    file: Arc<Mutex<File>>,
    folder: PathBuf,
    are_bytes: bool,
    values: usize,
    /// Kept, since it takes a pass over the whole file.
    hash: OnceLock<Sha256>,
}

impl PartialEq for Spill {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.values == other.values
    }
}

impl Store {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(pixels) => pixels.len(),
            Self::Disk(spill) => spill.values,
        }
    }

    pub fn are_bytes(&self) -> bool {
        match self {
            Self::Memory(pixels) => matches!(pixels, Pixels::Bytes(_)),
            Self::Disk(spill) => spill.are_bytes,
        }
    }

    /// The bytes that one value takes.
    pub fn value_bytes(&self) -> usize {
        if self.are_bytes() { 1 } else { 4 }
    }

    pub fn read(&self, values: Range<usize>) -> Result<Pixels> {
        match self {
            Self::Memory(pixels) => Ok(pixels.part(values)),
            Self::Disk(spill) => {
                assert!(values.end <= spill.values, "{values:?} lies outside the data");
                let mut pixels = Pixels::zeros(spill.are_bytes, values.len());
                let start = values.start * self.value_bytes();
                spill.at(start, |file| file.read_exact(pixels.as_bytes_mut())).map(|()| pixels)
            }
        }
    }

    pub fn all(&self) -> Result<Cow<'_, Pixels>> {
        match self {
            Self::Memory(pixels) => Ok(Cow::Borrowed(pixels)),
            Self::Disk(spill) => self.read(0..spill.values).map(Cow::Owned),
        }
    }

    /// Appends other images. Floats among them make all the values floats.
    pub fn append(&mut self, mut more: Pixels) -> Result<()> {
        match (self.are_bytes(), &more) {
            (true, Pixels::Floats(_)) => *self = self.copied(self.emptied(false)?)?,
            (false, Pixels::Bytes(_)) => more = Pixels::Floats(more.into_fractions()),
            _ => {}
        }
        let end = self.len() * self.value_bytes();
        match self {
            Self::Memory(pixels) => pixels.append(more),
            Self::Disk(spill) => {
                spill.at(end, |file| file.write_all(more.as_bytes()))?;
                spill.set_len(spill.values + more.len());
            }
        }
        Ok(())
    }

    pub fn truncate(&mut self, values: usize) {
        match self {
            Self::Memory(Pixels::Bytes(bytes)) => bytes.truncate(values),
            Self::Memory(Pixels::Floats(floats)) => floats.truncate(values),
            Self::Disk(spill) if values < spill.values => spill.set_len(values),
            Self::Disk(_) => {}
        }
    }

    /// Puts each run of `size` values through `change`.
    pub fn map_images(&self, size: usize, change: impl Fn(Vec<f32>) -> Vec<f32>) -> Result<Self> {
        let mut changed = self.emptied(self.are_bytes())?;
        for image in self.pieces(size) {
            changed.append(image?.map(&change))?;
        }
        Ok(changed)
    }

    pub fn move_to_disk(&mut self) -> Result<()> {
        if let Self::Memory(_) = self {
            *self = self.copied(Self::Disk(Spill::new(self.are_bytes())?))?;
        }
        Ok(())
    }

    /// A hash that has taken in all the values. It is the same wherever they lie.
    pub fn hash(&self) -> Result<Sha256> {
        let spill = match self {
            Self::Memory(pixels) => return Ok(Sha256::new_with_prefix(pixels.as_bytes())),
            Self::Disk(spill) => spill,
        };
        if let Some(hash) = spill.hash.get() {
            return Ok(hash.clone());
        }
        let mut hash = Sha256::new();
        for piece in self.pieces(PIECE) {
            hash.update(piece?.as_bytes());
        }
        Ok(spill.hash.get_or_init(|| hash).clone())
    }

    /// All the values, `size` at a time.
    pub fn pieces(&self, size: usize) -> impl Iterator<Item = Result<Pixels>> {
        let end = self.len();
        (0..end).step_by(size).map(move |start| self.read(start..end.min(start + size)))
    }

    fn copied(&self, mut into: Self) -> Result<Self> {
        self.pieces(PIECE).try_for_each(|piece| into.append(piece?))?;
        Ok(into)
    }

    /// No values, in the same kind of place.
    fn emptied(&self, are_bytes: bool) -> Result<Self> {
        match self {
            Self::Memory(_) => Ok(Self::Memory(Pixels::zeros(are_bytes, 0))),
            Self::Disk(_) => Spill::new(are_bytes).map(Self::Disk),
        }
    }
}

impl Spill {
    /// It goes in the cache, since the system's temporary folder is often in memory.
    fn new(are_bytes: bool) -> Result<Self> {
        let folder = file::cache()?;
        let file = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        let file = Arc::new(Mutex::new(file.map_err(|cause| failure(&folder, cause))?));
        Ok(Self { file, folder, are_bytes, values: 0, hash: OnceLock::new() })
    }

    fn set_len(&mut self, values: usize) {
        self.values = values;
        self.hash = OnceLock::new();
    }

    fn at(&self, byte: usize, work: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let done = file.seek(SeekFrom::Start(byte as u64)).and_then(|_| work(&mut file));
        done.map_err(|cause| failure(&self.folder, cause))
    }
}

fn failure(folder: &Path, cause: io::Error) -> Error {
    let advice = "set GIBBON_CACHE to a folder with room for them";
    Error::io(folder, cause.kind(), format!("cannot keep the decoded pictures: {cause}: {advice}"))
}
