//! The memory that a plan needs, worked out with no device, and the arena that then provides it.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use super::buffer::USUAL;
use super::dispatch::Use;
use super::liveness::{self, Slots};
use super::mirror::{Mirrored, texture_bytes};
use super::shader::Access;
use super::{Dispatch, Gpu, locked};
use crate::Result;

/// How many of its dispatch's shared textures come before a mirror, and the values in its texel. A mirror
/// is filled just before its dispatch, so all that agree in these share one texture.
pub(super) type TextureKey = (usize, usize);

/// All that a plan's dispatches use.
pub(super) struct Needs {
    pub slots: Slots,
    /// The rows of each shared texture.
    textures: BTreeMap<TextureKey, usize>,
    /// The bytes of the buffers and mirrors that keep their values between runs.
    resident_bytes: usize,
}

impl Use {
    pub(super) fn mirrored(&self) -> Option<Mirrored> {
        let Access::Mirror(width) = self.access else { return None };
        Some(Mirrored { buffer: self.buffer.clone(), width, values: self.span.range.clone() })
    }
}

impl Dispatch {
    /// Each of its uses, with the number of shared textures that those before it take.
    pub(super) fn uses_with_earlier_mirrors(&self) -> impl Iterator<Item = (usize, &Use)> {
        self.uses.iter().scan(0, |taken, used| {
            let earlier = *taken;
            *taken += usize::from(used.mirrored().is_some() && used.kept.is_none());
            Some((earlier, used))
        })
    }
}

impl Needs {
    pub fn of(dispatches: &[&Dispatch]) -> Result<Self> {
        let mut textures = BTreeMap::new();
        let mut kept = HashSet::new();
        let mut resident = HashSet::new();
        for (earlier, used) in dispatches.iter().flat_map(|it| it.uses_with_earlier_mirrors()) {
            resident.extend(Some(&used.buffer).filter(|it| !it.is_scratch() && !it.is_computed()));
            match used.mirrored() {
                Some(mirrored) if used.kept.is_some() => _ = kept.insert(mirrored),
                Some(mirrored) => {
                    let rows = textures.entry((earlier, mirrored.width)).or_insert(0);
                    *rows = mirrored.rows().max(*rows);
                }
                None => {}
            }
        }
        let resident_bytes = resident.iter().map(|it| 4 * it.size()).sum::<usize>()
            + kept.iter().map(|it| texture_bytes(it.width, it.rows())).sum::<usize>();
        Ok(Self { slots: liveness::share(dispatches)?, textures, resident_bytes })
    }

    pub fn bytes(&self) -> usize {
        let textures = self.textures.iter().map(|(&(_, width), &rows)| texture_bytes(width, rows));
        self.resident_bytes + 4 * self.slots.sizes.iter().sum::<usize>() + textures.sum::<usize>()
    }
}

/// Memory for scratch buffers and mirrors. It holds nothing of use between runs, so plans that never
/// run at the same time can share it. Clones refer to the same memory.
#[derive(Clone, Default)]
pub(crate) struct Arena(Arc<Mutex<Room>>);

#[derive(Clone, Default)]
pub(super) struct Room {
    /// By slot.
    pub buffers: BTreeMap<usize, wgpu::Buffer>,
    pub textures: BTreeMap<TextureKey, wgpu::Texture>,
}

impl Arena {
    /// Grows to meet these needs. Earlier plans keep whatever is replaced.
    pub(super) fn provide(&self, gpu: &Gpu, needs: &Needs) -> Result<Room> {
        let mut room = locked(&self.0);
        for (slot, &size) in needs.slots.sizes.iter().enumerate() {
            if room.buffers.get(&slot).is_none_or(|it| it.size() < 4 * size as u64) {
                room.buffers.insert(slot, gpu.allocate(size, USUAL)?);
            }
        }
        for (&key @ (_, width), &rows) in &needs.textures {
            if room.textures.get(&key).is_none_or(|it| (it.height() as usize) < rows) {
                room.textures.insert(key, gpu.texture(width, rows)?);
            }
        }
        Ok(room.clone())
    }
}
