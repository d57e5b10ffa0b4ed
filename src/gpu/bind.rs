//! From a plan's data to work that the device can replay: allocate, compile, bind.

use std::collections::HashMap;
use std::sync::Arc;

use wgpu::BufferUsages as Usages;

use super::dispatch::Use;
use super::memory::{Arena, Needs, Room};
use super::mirror::Filling;
use super::shader::Program;
use super::{Dispatch, Gpu};
use crate::Result;

/// A dispatch with its shader compiled and its buffers bound.
pub(super) struct Bound {
    program: Arc<Program>,
    bindings: wgpu::BindGroup,
    fillings: Vec<Filling>,
    grid: [u32; 3],
    pub flops: u64,
}

impl Bound {
    pub fn fill_mirrors(&self, encoder: &mut wgpu::CommandEncoder) {
        self.fillings.iter().for_each(|filling| filling.record(encoder));
    }

    pub fn record(&self, pass: &mut wgpu::ComputePass) {
        let [x, y, z] = self.grid;
        pass.set_pipeline(&self.program.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(x, y, z);
    }
}

/// Records as few compute passes as it can. Only the filling of a mirror has to end one.
pub(super) fn encode(dispatches: &[&Bound], encoder: &mut wgpu::CommandEncoder) {
    for run in dispatches.chunk_by(|_, next| next.fillings.is_empty()) {
        run[0].fill_mirrors(encoder);
        let mut pass = encoder.begin_compute_pass(&Default::default());
        run.iter().for_each(|dispatch| dispatch.record(&mut pass));
    }
}

/// A dispatch that stands in the list several times is bound once.
pub(super) fn bind(gpu: &Gpu, dispatches: &[&Dispatch], arena: &Arena) -> Result<Vec<Arc<Bound>>> {
    let needs = Needs::of(dispatches)?;
    let binder = Binder { gpu, room: arena.provide(gpu, &needs)?, needs };

    let mut numbers = HashMap::new();
    let mut distinct = Vec::new();
    for &dispatch in dispatches {
        numbers.entry(std::ptr::from_ref(dispatch)).or_insert_with(|| {
            distinct.push(dispatch);
            distinct.len() - 1
        });
    }

    // One uniform buffer holds every dispatch's arguments, each at an offset that can be bound.
    let alignment = gpu.abilities.limits.min_uniform_buffer_offset_alignment as usize / 4;
    let longest = distinct.iter().map(|it| it.arguments.len()).fold(4, usize::max);
    let stride = longest.next_multiple_of(alignment.max(4));
    let padded =
        |it: &&Dispatch| it.arguments.clone().into_iter().chain(std::iter::repeat(0)).take(stride);
    let words: Vec<u32> = distinct.iter().flat_map(padded).collect();
    let arguments = gpu.allocate(words.len(), Usages::UNIFORM | Usages::COPY_DST)?;
    gpu.write_bytes(&arguments, 0, bytemuck::cast_slice(&words))?;

    let bound = distinct.iter().enumerate().map(|(number, dispatch)| {
        binder.bind(dispatch, part_of(&arguments, number * stride, stride)).map(Arc::new)
    });
    let bound = bound.collect::<Result<Vec<_>>>()?;
    Ok(dispatches.iter().map(|&it| bound[numbers[&std::ptr::from_ref(it)]].clone()).collect())
}

struct Binder<'a> {
    gpu: &'a Gpu,
    needs: Needs,
    room: Room,
}

enum Resource {
    /// With the values to bind.
    Buffer(wgpu::Buffer, usize),
    Texture(wgpu::TextureView),
}

impl Binder<'_> {
    fn bind(&self, dispatch: &Dispatch, arguments: wgpu::BindingResource) -> Result<Bound> {
        let mut fillings = Vec::new();
        let resources = (dispatch.uses_with_earlier_mirrors())
            .map(|(earlier, it)| self.resource(earlier, it, &mut fillings));
        let resources = resources.collect::<Result<Vec<_>>>()?;
        let named = resources.iter().map(|resource| match resource {
            Resource::Buffer(buffer, size) => part_of(buffer, 0, *size),
            Resource::Texture(view) => wgpu::BindingResource::TextureView(view),
        });
        let entries: Vec<_> = (std::iter::once(arguments).chain(named).zip(0..))
            .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let program = self.gpu.program(&dispatch.shader)?;
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &program.layout, entries: &entries };
        let bindings = self.gpu.device()?.create_bind_group(&descriptor);
        self.gpu.check()?;
        let grid = dispatch.grid.map(|count| count as u32);
        Ok(Bound { program, bindings, fillings, grid, flops: dispatch.flops })
    }

    /// What a binding refers to. A mirror that isn't kept adds its copy to `fillings`.
    fn resource(
        &self,
        earlier_mirrors: usize,
        used: &Use,
        fillings: &mut Vec<Filling>,
    ) -> Result<Resource> {
        let source = || match self.needs.slots.of.get(&used.buffer) {
            Some(slot) => Ok(self.room.buffers[slot].clone()),
            None => self.gpu.resident(&used.buffer),
        };
        let Some(mirrored) = used.mirrored() else {
            return Ok(Resource::Buffer(source()?, used.span.size));
        };
        let texture = match &used.kept {
            Some(kept) => kept.texture(self.gpu, mirrored)?,
            None => {
                let texture = &self.room.textures[&(earlier_mirrors, mirrored.width)];
                fillings.push(Filling { mirrored, source: source()?, texture: texture.clone() });
                texture.clone()
            }
        };
        Ok(Resource::Texture(texture.create_view(&Default::default())))
    }
}

fn part_of(buffer: &wgpu::Buffer, first: usize, size: usize) -> wgpu::BindingResource<'_> {
    let size = wgpu::BufferSize::new(4 * size as u64);
    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 4 * first as u64, size })
}
