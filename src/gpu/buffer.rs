//! Device memory, and moving values in and out of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use wgpu::BufferUsages as Usages;

use super::mirror::Kept;
use super::{Gpu, device_error};
use crate::Result;
use crate::error::ensure;

/// Device memory that holds four-byte values. Clones refer to the same memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub(super) raw: wgpu::Buffer,
    pub(super) kept: Option<Arc<Kept>>,
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Buffer {
    /// How many four-byte values fit.
    pub fn size(&self) -> usize {
        self.raw.size() as usize / 4
    }

    /// The wgpu buffer inside.
    pub fn raw(&self) -> &wgpu::Buffer {
        self.may_change();
        &self.raw
    }

    /// Marks values that will probably stay as they are, such as a trained model's weights.
    pub(crate) fn settled(self) -> Self {
        Self { kept: Some(Arc::default()), ..self }
    }

    fn mapped_values<T: Pod>(&self) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.raw.get_mapped_range(..).map_err(device_error)?))
    }

    pub(super) fn may_change(&self) {
        self.kept.iter().for_each(|kept| kept.spoil());
    }
}

/// Wraps the caller's own buffer. Kernels need the `STORAGE` usage, [`Gpu::read`] needs `COPY_SRC`
/// and [`Gpu::write`] needs `COPY_DST`.
impl From<wgpu::Buffer> for Buffer {
    fn from(buffer: wgpu::Buffer) -> Self {
        Self { raw: buffer, kept: None }
    }
}

impl Gpu {
    /// A buffer of `size` four-byte zeros.
    pub fn zeros(&self, size: usize) -> Result<Buffer> {
        let mebibytes = |values: usize| values.div_ceil(1 << 18);
        ensure!(
            size <= self.largest_buffer(),
            Limit,
            "this needs a buffer of {} MiB, but {} allows {} MiB: use a smaller batch or network",
            mebibytes(size),
            self.adapter.name,
            mebibytes(self.largest_buffer())
        );
        self.allocate(size, Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST)
    }

    /// A buffer that holds a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.zeros(size_of_val(values).div_ceil(4))?;
        self.write(&buffer, 0, values)?;
        Ok(buffer)
    }

    /// Overwrites part of a buffer, from the four-byte value at `offset` on. The write comes after
    /// the plans that have run and before those that will.
    pub fn write<T: Pod>(&self, buffer: &Buffer, offset: usize, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let end = offset + bytes.len().div_ceil(4);
        let size = buffer.size();
        ensure!(end <= size, Mismatch, "write: {end} values don't fit a buffer of {size}");
        buffer.may_change();
        let (words, tail) = bytes.split_at(bytes.len() / 4 * 4);
        let mut tally = self.tally();
        tally.has_uploads = true;
        self.queue.write_buffer(&buffer.raw, offset as u64 * 4, words);
        if !tail.is_empty() {
            let mut last = [0; 4];
            last[..tail.len()].copy_from_slice(tail);
            self.queue.write_buffer(&buffer.raw, (end as u64 - 1) * 4, &last);
        }
        self.check()
    }

    /// Waits for all work so far, and copies a buffer's values to the host.
    pub fn read<T: Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        Ok(self.read_all(&[buffer])?.swap_remove(0))
    }

    /// Like [`Gpu::read`] for several buffers, with one wait.
    pub(crate) fn read_all<T: Pod>(&self, buffers: &[&Buffer]) -> Result<Vec<Vec<T>>> {
        // The ledger comes last, so that it also vouches for the copies before it.
        let sources = [buffers, &[self.ledger()?]].concat();
        let readable =
            |source: &&Buffer| self.allocate(source.size(), Usages::MAP_READ | Usages::COPY_DST);
        let copies = sources.iter().map(readable).collect::<Result<Vec<_>>>()?;
        let submitted = self.submit(&[], |encoder| {
            for (source, copy) in sources.iter().zip(&copies) {
                encoder.copy_buffer_to_buffer(&source.raw, 0, &copy.raw, 0, copy.raw.size());
            }
        })?;
        // A failed mapping shows below, as a range that isn't mapped.
        copies.iter().for_each(|copy| copy.raw.map_async(wgpu::MapMode::Read, .., drop));
        self.wait_for(None)?;
        self.confirm(&submitted, copies[buffers.len()].mapped_values::<u32>()?[0])?;
        copies[..buffers.len()].iter().map(Buffer::mapped_values).collect()
    }

    /// The size of all the buffers made so far, freed or not.
    pub(crate) fn allocated_bytes(&self) -> usize {
        self.allocated.load(Ordering::Relaxed)
    }

    pub(super) fn allocate(&self, size: usize, usage: Usages) -> Result<Buffer> {
        self.allocated.fetch_add(4 * size, Ordering::Relaxed);
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            // An empty buffer can't be bound.
            size: size.max(1) as u64 * 4,
            usage,
            mapped_at_creation: false,
        });
        self.check().map(|()| buffer.into())
    }
}
