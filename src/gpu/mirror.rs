//! Copies of buffers in textures.
//!
//! lavapipe reads a storage buffer lane by lane and value by value, but fetches whole texels of a
//! storage texture with vector loads, and copies into one with `memcpy`. Reading through a mirror
//! nearly doubles the speed of a matrix product there.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{Buffer, Dispatch, Gpu, locked};
use crate::Result;

/// Texels in a row. WebGPU's default limits allow a square of this side.
pub(super) const MIRROR_ROW: usize = 8192;

/// Mirrors of buffers whose values never change, which so are filled only once. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct KeptMirrors {
    textures: Arc<Mutex<HashMap<Mirrored, wgpu::Texture>>>,
    /// Computed buffers, by their source and their size.
    derived: Arc<Mutex<HashMap<(Buffer, usize), Buffer>>>,
}

/// The values that a mirror holds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Mirrored {
    pub buffer: Buffer,
    /// Values in a texel: 1 or 4.
    pub width: usize,
    pub values: Range<usize>,
}

impl Mirrored {
    /// The rows of texels that its texture needs.
    pub fn rows(&self) -> usize {
        (self.values.end / self.width).div_ceil(MIRROR_ROW)
    }
}

/// A copy from a buffer into a texture whose texels, row after row, hold the values.
pub(super) struct Filling {
    pub mirrored: Mirrored,
    pub source: wgpu::Buffer,
    pub texture: wgpu::Texture,
}

impl Filling {
    /// Copies the whole rows, and then the part of the last.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        let Mirrored { width, ref values, .. } = self.mirrored;
        let first = values.start / width / MIRROR_ROW;
        let last = values.end / width / MIRROR_ROW;
        let row_bytes = texture_bytes(width, 1);
        let pieces = [
            (first, extent(MIRROR_ROW, last - first)),
            (last, extent(values.end / width % MIRROR_ROW, 1)),
        ];
        for (row, size) in pieces.into_iter().filter(|(_, size)| size.width * size.height > 0) {
            let layout = wgpu::TexelCopyBufferLayout {
                offset: (row * row_bytes) as u64,
                bytes_per_row: Some(row_bytes as u32),
                rows_per_image: None,
            };
            let origin = wgpu::Origin3d { y: row as u32, ..wgpu::Origin3d::ZERO };
            encoder.copy_buffer_to_texture(
                wgpu::TexelCopyBufferInfo { buffer: &self.source, layout },
                wgpu::TexelCopyTextureInfo { origin, ..self.texture.as_image_copy() },
                size,
            );
        }
    }
}

impl KeptMirrors {
    /// The first buffer of this size that was `computed` from `source`, so that all plans share its
    /// mirror.
    pub fn derived(&self, source: &Buffer, computed: Buffer) -> Buffer {
        locked(&self.derived).entry((source.clone(), computed.size())).or_insert(computed).clone()
    }

    /// The texture that holds these values. The first call fills it.
    pub(super) fn texture(&self, gpu: &Gpu, mirrored: Mirrored) -> Result<wgpu::Texture> {
        let mut textures = locked(&self.textures);
        if let Some(texture) = textures.get(&mirrored) {
            return Ok(texture.clone());
        }
        let texture = gpu.texture(mirrored.width, mirrored.rows())?;
        let filling = Filling { source: gpu.resident(&mirrored.buffer)?, mirrored, texture };
        gpu.submit_copy(|encoder| filling.record(encoder))?;
        textures.insert(filling.mirrored, filling.texture.clone());
        Ok(filling.texture)
    }
}

impl Gpu {
    pub(super) fn texture(&self, width: usize, rows: usize) -> Result<wgpu::Texture> {
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size: extent(MIRROR_ROW, rows),
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: format(width),
            usage: wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::COPY_DST,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        self.create(texture_bytes(width, rows), |device| device.create_texture(&descriptor))
    }

    /// Whether `dispatch` can also read a buffer through a mirror with `width` values in a texel.
    pub(crate) fn can_mirror(&self, dispatch: &Dispatch, buffer: &Buffer, width: usize) -> bool {
        let limits = &self.abilities.limits;
        let fits = limits.max_texture_dimension_2d as usize >= MIRROR_ROW
            && buffer.size() / width <= MIRROR_ROW * MIRROR_ROW
            && dispatch.mirror_count() < limits.max_storage_textures_per_shader_stage as usize;
        fits && buffer.usage().contains(wgpu::BufferUsages::COPY_SRC)
    }
}

pub(super) fn texture_bytes(width: usize, rows: usize) -> usize {
    4 * width * MIRROR_ROW * rows
}

pub(super) fn format(width: usize) -> wgpu::TextureFormat {
    if width == 4 { wgpu::TextureFormat::Rgba32Float } else { wgpu::TextureFormat::R32Float }
}

fn extent(width: usize, height: usize) -> wgpu::Extent3d {
    wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 }
}
