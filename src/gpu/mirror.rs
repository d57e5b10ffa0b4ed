//! Copies of buffers in textures.
//!
//! lavapipe reads a storage buffer lane by lane and value by value, but fetches whole texels of a
//! storage texture with vector loads, and copies into one with `memcpy`. Reading through a mirror
//! nearly doubles the speed of a matrix product there.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{Buffer, Gpu};
use crate::Result;

/// Texels in a row. WebGPU's default limits allow a square of this side.
pub(super) const MIRROR_ROW: usize = 8192;

/// Textures by binding, values in a texel, and rows. A mirror is filled just before its dispatch,
/// so all dispatches can share them.
pub(super) type Textures = Mutex<HashMap<(usize, usize, usize), wgpu::Texture>>;

/// A settled buffer's own texture, which is filled only once unless the buffer may have changed.
#[derive(Debug, Default)]
pub(super) struct Kept {
    /// With the values in a texel, and the texels.
    copy: OnceLock<(wgpu::Texture, usize, Range<usize>)>,
    spoilt: AtomicBool,
}

impl Kept {
    pub fn spoil(&self) {
        self.spoilt.store(true, Ordering::Relaxed);
    }

    fn holds(&self) -> bool {
        !self.spoilt.load(Ordering::Relaxed)
    }
}

/// A texture whose texels, row after row, hold a buffer's values.
#[derive(Clone)]
pub(super) struct Mirror {
    buffer: wgpu::Buffer,
    texture: wgpu::Texture,
    pub view: wgpu::TextureView,
    /// Values in a texel: 1 or 4.
    width: usize,
    /// The texels that are copied.
    texels: Range<usize>,
    kept: Option<Arc<Kept>>,
}

impl Mirror {
    pub fn new(
        gpu: &Gpu,
        binding: usize,
        buffer: &Buffer,
        width: usize,
        values: Range<usize>,
    ) -> Result<Self> {
        let texels = values.start / width..values.end / width;
        let rows = texels.end.div_ceil(MIRROR_ROW);
        let of = |texture: &wgpu::Texture, kept| Self {
            buffer: buffer.raw.clone(),
            texture: texture.clone(),
            view: texture.create_view(&Default::default()),
            width,
            texels: texels.clone(),
            kept,
        };
        if let Some(kept) = buffer.kept.as_ref().filter(|kept| kept.holds()) {
            if kept.copy.get().is_none() {
                let texture = gpu.texture(width, rows);
                gpu.submit(&[], |encoder| of(&texture, None).fill(encoder))?;
                _ = kept.copy.set((texture, width, texels.clone()));
            }
            if let Some((texture, ..)) =
                kept.copy.get().filter(|it| (it.1, &it.2) == (width, &texels))
            {
                return Ok(of(texture, Some(kept.clone())));
            }
        }
        let rows = rows.next_power_of_two();
        let mut textures = gpu.textures.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(of(
            textures.entry((binding, width, rows)).or_insert_with(|| gpu.texture(width, rows)),
            None,
        ))
    }

    /// Copies the whole rows, and then the part of the last.
    pub fn fill(&self, encoder: &mut wgpu::CommandEncoder) {
        if self.kept.as_ref().is_some_and(|kept| kept.holds()) {
            return;
        }
        let (first, last) = (self.texels.start / MIRROR_ROW, self.texels.end / MIRROR_ROW);
        let row_bytes = MIRROR_ROW * self.width * 4;
        let pieces = [
            (first, extent(MIRROR_ROW, last - first)),
            (last, extent(self.texels.end % MIRROR_ROW, 1)),
        ];
        for (row, size) in pieces.into_iter().filter(|(_, size)| size.width * size.height > 0) {
            let layout = wgpu::TexelCopyBufferLayout {
                offset: (row * row_bytes) as u64,
                bytes_per_row: Some(row_bytes as u32),
                rows_per_image: None,
            };
            let origin = wgpu::Origin3d { y: row as u32, ..wgpu::Origin3d::ZERO };
            encoder.copy_buffer_to_texture(
                wgpu::TexelCopyBufferInfo { buffer: &self.buffer, layout },
                wgpu::TexelCopyTextureInfo { origin, ..self.texture.as_image_copy() },
                size,
            );
        }
    }
}

impl Gpu {
    fn texture(&self, width: usize, rows: usize) -> wgpu::Texture {
        self.device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: extent(MIRROR_ROW, rows),
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: format(width),
            usage: wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::COPY_DST,
            view_formats: &[],
            texture_binding_view_dimension: None,
        })
    }

    /// Whether a buffer can be read through a mirror with `width` values in a texel.
    pub(crate) fn can_mirror(&self, buffer: &Buffer, width: usize) -> bool {
        let side = self.device.limits().max_texture_dimension_2d as usize;
        let fits = side >= MIRROR_ROW && buffer.size() / width <= MIRROR_ROW * MIRROR_ROW;
        fits && buffer.raw.usage().contains(wgpu::BufferUsages::COPY_SRC)
    }
}

pub(super) fn format(width: usize) -> wgpu::TextureFormat {
    if width == 4 { wgpu::TextureFormat::Rgba32Float } else { wgpu::TextureFormat::R32Float }
}

fn extent(width: usize, height: usize) -> wgpu::Extent3d {
    wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 }
}
