//! The description of one shader run: its template, constants, arguments and buffers.

use std::ops::Range;

use wgpu::BufferUsages as Usages;

use super::mirror::{MIRROR_ROW, Mirror};
use super::plan::Bound;
use super::shader::{Access, Binding, Constant, Shader};
use super::{Buffer, Gpu, Plan};
use crate::Result;
use crate::error::ensure;

/// Every adapter allows this many workgroups along one dimension.
const LONGEST_ROW: usize = 65_535;

/// One shader run, being described. The shader's declarations are generated from the names given
/// here, so the two sides can't drift apart.
#[derive(Clone)]
pub(crate) struct Dispatch {
    label: String,
    shader: Shader,
    arguments: Vec<u32>,
    /// Each buffer, with the values that the shader will touch.
    buffers: Vec<(Buffer, Range<usize>)>,
    flops: u64,
    bytes: u64,
}

impl Dispatch {
    /// Starts from a file under `shaders/`.
    pub fn new(label: impl Into<String>, template: &'static str) -> Self {
        let shader = Shader { template, ..Shader::default() };
        Self {
            label: label.into(),
            shader,
            arguments: Vec::new(),
            buffers: Vec::new(),
            flops: 0,
            bytes: 0,
        }
    }

    /// Adds to the label.
    pub fn noting(mut self, note: impl std::fmt::Display) -> Self {
        self.label = format!("{} {note}", self.label);
        self
    }

    /// A WGSL `const` that the template sees too. Each value compiles a shader of its own.
    pub fn constant(mut self, name: &'static str, value: usize) -> Self {
        self.shader.constants.push((name, Constant::Number(value)));
        self
    }

    /// A switch for the template.
    pub fn flag(mut self, name: &'static str, on: bool) -> Self {
        self.shader.constants.push((name, Constant::Flag(on)));
        self
    }

    /// A name for the template, such as that of a file to include.
    pub fn part(mut self, name: &'static str, template: &'static str) -> Self {
        self.shader.constants.push((name, Constant::Template(template)));
        self
    }

    /// A `u32` field of `args`. Its value compiles nothing.
    pub fn count(self, name: &'static str, value: usize) -> Self {
        self.argument(name, "u32", value as u32)
    }

    /// An `f32` field of `args`.
    pub fn number(self, name: &'static str, value: f32) -> Self {
        self.argument(name, "f32", value.to_bits())
    }

    fn argument(mut self, name: &'static str, kind: &'static str, bits: u32) -> Self {
        self.shader.arguments.push((name, kind));
        self.arguments.push(bits);
        self
    }

    /// Binds a buffer whose first `size` values the shader may read.
    pub fn reads(self, name: &'static str, buffer: &Buffer, size: usize) -> Self {
        self.bind(Binding { name, access: Access::Read }, buffer, 0..size)
    }

    /// Binds a buffer whose first `size` values the shader may read and write.
    pub fn writes(self, name: &'static str, buffer: &Buffer, size: usize) -> Self {
        buffer.may_change();
        self.bind(Binding { name, access: Access::Write }, buffer, 0..size)
    }

    /// Binds a texture, with `width` values in a texel, that `values` of a buffer are copied into
    /// before each run. Texel `i` is at column `i % MIRROR_ROW` of row `i / MIRROR_ROW`.
    pub fn mirrors(
        self,
        name: &'static str,
        buffer: &Buffer,
        width: usize,
        values: Range<usize>,
    ) -> Self {
        self.constant("MIRROR_ROW", MIRROR_ROW).bind(
            Binding { name, access: Access::Mirror(width) },
            buffer,
            values,
        )
    }

    fn bind(mut self, binding: Binding, buffer: &Buffer, values: Range<usize>) -> Self {
        self.shader.bindings.push(binding);
        self.buffers.push((buffer.clone(), values));
        self
    }

    /// The arithmetic that it does, which sizes submissions and gives rates.
    pub fn flops(mut self, flops: u64) -> Self {
        self.flops = flops;
        self
    }

    /// Notes the least memory that it moves: `values` of each buffer so far, or all of a smaller one.
    pub fn streams(mut self, values: usize) -> Self {
        self.bytes = self.buffers.iter().map(|(_, bound)| 4 * bound.len().min(values) as u64).sum();
        self
    }

    /// Compiles the shader if it is new, and plans `workgroups` of it in each of `layers`.
    pub fn plan(mut self, gpu: &Gpu, workgroups: usize, layers: usize) -> Result<Plan> {
        let mut plan = Plan::new(gpu);
        if workgroups == 0 || layers == 0 {
            return Ok(plan);
        }
        self.check_buffers()?;
        let rows = workgroups.div_ceil(LONGEST_ROW);
        let grid = [workgroups.div_ceil(rows), rows, layers];
        self = self.count("grid_width", grid[0]);
        let program = gpu.program(&self.shader)?;
        let padded = self.arguments.len().next_multiple_of(4);
        let arguments = gpu.allocate(padded, Usages::UNIFORM | Usages::COPY_DST)?;
        gpu.write(&arguments, 0, &self.arguments)?;
        let bound = || self.shader.bindings.iter().zip(&self.buffers);
        let mirrors: Vec<_> = (bound().enumerate())
            .map(|(index, (binding, (buffer, values)))| match binding.access {
                Access::Mirror(width) => {
                    Mirror::new(gpu, index, buffer, width, values.clone()).map(Some)
                }
                Access::Read | Access::Write => Ok(None),
            })
            .collect::<Result<_>>()?;
        let named =
            self.buffers.iter().zip(&mirrors).map(|((buffer, values), mirror)| match mirror {
                Some(mirror) => wgpu::BindingResource::TextureView(&mirror.view),
                None => wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                    size: wgpu::BufferSize::new(values.end as u64 * 4),
                    ..buffer.raw.as_entire_buffer_binding()
                }),
            });
        let entries: Vec<_> =
            (std::iter::once(arguments.raw.as_entire_binding()).chain(named).zip(0..))
                .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
                .collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &program.layout, entries: &entries };
        let bindings = gpu.device.create_bind_group(&descriptor);
        gpu.check()?;
        let workgroups = grid.map(|count| count as u32);
        let mirrors = mirrors.into_iter().flatten().collect();
        plan.push(Bound {
            label: self.label,
            program,
            bindings,
            mirrors,
            workgroups,
            flops: self.flops,
            bytes: self.bytes,
        });
        Ok(plan)
    }

    fn check_buffers(&self) -> Result<()> {
        let label = &self.label;
        let bound: Vec<_> = self.shader.bindings.iter().zip(&self.buffers).collect();
        for (index, (Binding { name, access }, (buffer, values))) in bound.iter().enumerate() {
            let (held, needed) = (buffer.size(), values.end);
            ensure!(
                held >= needed,
                Mismatch,
                "{label}: `{name}` needs {needed} values, but its buffer holds {held}"
            );
            ensure!(
                buffer.raw.usage().contains(Usages::STORAGE),
                Mismatch,
                "{label}: the buffer for `{name}` lacks the STORAGE usage"
            );
            for (other, (other_buffer, _)) in &bound[..index] {
                ensure!(
                    buffer != other_buffer || ![*access, other.access].contains(&Access::Write),
                    Mismatch,
                    "{label}: `{}` and `{name}` must be different buffers",
                    other.name
                );
            }
        }
        Ok(())
    }
}
