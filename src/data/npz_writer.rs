//! Writing NumPy archives.

use std::io::{self, Cursor};
use std::path::Path;

use npyz::{AutoSerialize, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::Dataset;
use crate::{Error, Result, file};

/// An NPZ file that is being put together in memory.
pub struct NpzWriter(io::Result<ZipWriter<Cursor<Vec<u8>>>>);

impl Default for NpzWriter {
    fn default() -> Self {
        Self(Ok(ZipWriter::new(Cursor::default())))
    }
}

impl NpzWriter {
    /// Adds images as `f32`, `[n, c, h, w]`.
    pub fn images(self, name: &str, data: &Dataset) -> Self {
        let shape = data.shape();
        let values = shape.to_channels_first(&data.images(0..data.count()));
        self.array(name, &[data.count(), shape.channels, shape.height, shape.width], values)
    }

    /// Adds one value for each image.
    pub fn column<T: AutoSerialize>(self, name: &str, values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        self.array(name, &[values.len()], values)
    }

    /// Writes the file, whole or not at all.
    pub fn save(self, path: &Path) -> Result<()> {
        let bytes = self.0.and_then(|archive| Ok(archive.finish()?));
        file::write(path, bytes.map_err(|cause| Error::file(path, cause))?.get_ref())
    }

    fn array<T: AutoSerialize>(self, name: &str, sides: &[usize], values: Vec<T>) -> Self {
        Self(self.0.and_then(|mut archive| {
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(true);
            archive.start_file(format!("{name}.npy"), options)?;
            let sides: Vec<_> = sides.iter().map(|&side| side as u64).collect();
            let mut buffered = io::BufWriter::new(&mut archive);
            let mut writer = WriteOptions::new()
                .default_dtype()
                .shape(&sides)
                .writer(&mut buffered)
                .begin_nd()?;
            writer.extend(values)?;
            writer.finish()?;
            buffered.into_inner()?;
            Ok(archive)
        }))
    }
}
