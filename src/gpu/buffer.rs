//! Buffers, real and virtual, and moving values in and out of them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use wgpu::BufferUsages as Usages;

use super::{Gpu, Plan, device_error};
use crate::error::ensure;
use crate::{Error, Result};

pub(super) const USUAL: Usages = Usages::STORAGE.union(Usages::COPY_SRC).union(Usages::COPY_DST);

/// Room for four-byte values. Clones refer to the same room.
#[derive(Clone, Debug)]
pub struct Buffer {
    size: usize,
    memory: Arc<Memory>,
}

#[derive(Debug)]
enum Memory {
    Device(wgpu::Buffer),
    /// It gets memory only while a plan needs its values, and shares that with others.
    Scratch,
    /// Values that go to the device when a plan that reads them is prepared.
    Constant(Vec<u32>, OnceLock<wgpu::Buffer>),
    /// Values that a plan works out, each time that they are wanted on the device.
    Computed(Filler),
    /// It would be on the device, if there were one.
    Absent,
}

/// Gives the plan that fills a buffer. It is told the device, since a stand-in may have made the buffer.
type Fill = dyn Fn(&Gpu, &Buffer) -> Result<Plan> + Send + Sync;

struct Filler(Box<Fill>);

impl fmt::Debug for Filler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a plan")
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
            || (self.raw().is_some() && self.raw() == other.raw())
    }
}

impl Eq for Buffer {}

impl Hash for Buffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.raw() {
            Some(raw) => raw.hash(state),
            None => Arc::as_ptr(&self.memory).hash(state),
        }
    }
}

impl Buffer {
    /// How many four-byte values fit.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The wgpu buffer inside. A virtual buffer has none.
    pub fn raw(&self) -> Option<&wgpu::Buffer> {
        if let Memory::Device(raw) = &*self.memory { Some(raw) } else { None }
    }

    pub(crate) fn is_scratch(&self) -> bool {
        matches!(*self.memory, Memory::Scratch)
    }

    pub(super) fn is_computed(&self) -> bool {
        matches!(*self.memory, Memory::Computed(_))
    }

    pub(super) fn usage(&self) -> Usages {
        self.raw().map_or(USUAL, wgpu::Buffer::usage)
    }
}

/// Wraps the caller's own buffer. Kernels need the `STORAGE` usage, [`Gpu::read`] needs `COPY_SRC`
/// and [`Gpu::write`] needs `COPY_DST`.
impl From<wgpu::Buffer> for Buffer {
    fn from(raw: wgpu::Buffer) -> Self {
        Self { size: raw.size() as usize / 4, memory: Memory::Device(raw).into() }
    }
}

impl Gpu {
    /// A buffer of `size` four-byte zeros.
    pub fn zeros(&self, size: usize) -> Result<Buffer> {
        // An empty buffer can't be bound.
        let absent = self.virtual_buffer(size.max(1), Memory::Absent)?;
        if self.is_stand_in() {
            Ok(absent)
        } else {
            self.allocate(absent.size, USUAL).map(Buffer::from)
        }
    }

    /// A buffer that holds a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.zeros(size_of_val(values).div_ceil(4))?;
        self.write(&buffer, 0, values)?;
        Ok(buffer)
    }

    /// A virtual buffer, for values that pass between the dispatches of one plan. It has memory only
    /// from the dispatch that writes them to the last that reads them, so the host can't see them.
    pub fn scratch(&self, size: usize) -> Result<Buffer> {
        self.virtual_buffer(size, Memory::Scratch)
    }

    /// A virtual buffer for plans to read these values from.
    pub(crate) fn constant<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(values);
        self.virtual_buffer(words.len(), Memory::Constant(words, OnceLock::new()))
    }

    /// A virtual buffer for the values that `fill`'s plan gives. It takes no memory of its own, so it
    /// suits values that are read through a kept mirror.
    pub(crate) fn computed(
        &self,
        size: usize,
        fill: impl Fn(&Gpu, &Buffer) -> Result<Plan> + Send + Sync + 'static,
    ) -> Result<Buffer> {
        self.virtual_buffer(size, Memory::Computed(Filler(Box::new(fill))))
    }

    fn virtual_buffer(&self, size: usize, memory: Memory) -> Result<Buffer> {
        let mebibytes = |values: usize| values.div_ceil(1 << 18);
        ensure!(
            size <= self.largest_buffer(),
            Limit,
            "this needs a buffer of {} MiB, but {} allows {} MiB: use a smaller batch or network",
            mebibytes(size),
            self.adapter.name,
            mebibytes(self.largest_buffer())
        );
        Ok(Buffer { size, memory: memory.into() })
    }

    /// Overwrites part of a buffer, from the four-byte value at `offset` on. The write comes after
    /// the plans that have run and before those that will.
    pub fn write<T: Pod>(&self, buffer: &Buffer, offset: usize, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let end = offset + bytes.len().div_ceil(4);
        ensure!(
            end <= buffer.size,
            Mismatch,
            "write: {end} values don't fit a buffer of {}",
            buffer.size
        );
        if self.is_stand_in() {
            Ok(())
        } else {
            self.write_bytes(&self.resident(buffer)?, offset, bytes)
        }
    }

    pub(super) fn write_bytes(
        &self,
        raw: &wgpu::Buffer,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let queue = self.queue()?;
        let (words, tail) = bytes.split_at(bytes.len() / 4 * 4);
        let start = offset as u64 * 4;
        let mut tally = self.tally();
        tally.has_uploads = true;
        queue.write_buffer(raw, start, words);
        if !tail.is_empty() {
            let mut last = [0; 4];
            last[..tail.len()].copy_from_slice(tail);
            queue.write_buffer(raw, start + words.len() as u64, &last);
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
        let sources = buffers.iter().copied().chain([self.ledger()?]).map(|it| self.resident(it));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let readable = |source: &wgpu::Buffer| {
            self.allocate(source.size() as usize / 4, Usages::MAP_READ | Usages::COPY_DST)
        };
        let copies = sources.iter().map(readable).collect::<Result<Vec<_>>>()?;
        let submitted = self.submit(&[], |encoder| {
            for (source, copy) in sources.iter().zip(&copies) {
                encoder.copy_buffer_to_buffer(source, 0, copy, 0, copy.size());
            }
        })?;
        // A failed mapping shows below, as a range that isn't mapped.
        copies.iter().for_each(|copy| copy.map_async(wgpu::MapMode::Read, .., drop));
        self.wait_for(None)?;
        self.confirm(&submitted, mapped_values::<u32>(&copies[buffers.len()])?[0])?;
        copies[..buffers.len()].iter().map(mapped_values).collect()
    }

    /// The memory of a buffer that keeps its values between plans.
    pub(super) fn resident(&self, buffer: &Buffer) -> Result<wgpu::Buffer> {
        match &*buffer.memory {
            Memory::Device(raw) => Ok(raw.clone()),
            Memory::Constant(words, uploaded) => {
                if let Some(raw) = uploaded.get() {
                    return Ok(raw.clone());
                }
                let raw = self.allocate(words.len(), USUAL)?;
                self.write_bytes(&raw, 0, bytemuck::cast_slice(words))?;
                Ok(uploaded.get_or_init(|| raw).clone())
            }
            Memory::Computed(Filler(fill)) => {
                let raw = self.allocate(buffer.size, USUAL)?;
                fill(self, &raw.clone().into())?.run()?;
                Ok(raw)
            }
            Memory::Scratch | Memory::Absent => {
                Err(Error::Mismatch("a virtual buffer holds no values outside a plan".into()))
            }
        }
    }

    pub(super) fn allocate(&self, size: usize, usage: Usages) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: size.max(1) as u64 * 4,
            usage,
            mapped_at_creation: false,
        };
        self.create(4 * size, |device| device.create_buffer(&descriptor))
    }

    /// Makes a buffer or texture of about this size. Running out of memory here spoils nothing.
    pub(super) fn create<T>(
        &self,
        bytes: usize,
        make: impl FnOnce(&wgpu::Device) -> T,
    ) -> Result<T> {
        let device = self.device()?;
        let scope = device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let made = make(device);
        let has_room = pollster::block_on(scope.pop()).is_none() && !self.faults.refuses(bytes);
        self.check()?;
        ensure!(
            has_room,
            OutOfMemory,
            "{} is out of memory, with {} MiB more to place: use a smaller batch size or network",
            self.adapter.name,
            bytes.div_ceil(1 << 20)
        );
        Ok(made)
    }
}

fn mapped_values<T: Pod>(buffer: &wgpu::Buffer) -> Result<Vec<T>> {
    Ok(bytemuck::pod_collect_to_vec(&buffer.get_mapped_range(..).map_err(device_error)?))
}
