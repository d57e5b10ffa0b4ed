//! The description of one shader run: its template, options, arguments and buffers.

use std::ops::Range;

use super::Buffer;
use super::mirror::{KeptMirrors, MIRROR_ROW};
use super::shader::{Access, Binding, Record, Setting, Shader};
use crate::Result;
use crate::error::ensure;

/// Every adapter allows this many workgroups along one dimension.
const LONGEST_ROW: usize = 65_535;

/// The part of a buffer that a shader uses.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    /// How many values the buffer must hold.
    pub size: usize,
    /// From the first value used to the last.
    pub range: Range<usize>,
    /// How many of those are used.
    pub used: usize,
}

/// All of a buffer's first `size` values.
impl From<usize> for Span {
    fn from(size: usize) -> Self {
        Self { size, range: 0..size, used: size }
    }
}

/// A buffer as one dispatch uses it.
#[derive(Clone)]
pub(super) struct Use {
    pub buffer: Buffer,
    pub access: Access,
    pub span: Span,
    /// For a mirror of values that never change, where its texture is kept.
    pub kept: Option<KeptMirrors>,
}

/// One shader run, as data. The shader's declarations are generated from the names given here, so
/// the two sides can't drift apart.
#[derive(Clone)]
pub(crate) struct Dispatch {
    pub(super) label: String,
    pub(super) shader: Shader,
    pub(super) arguments: Vec<u32>,
    /// In the order of the shader's bindings.
    pub(super) uses: Vec<Use>,
    pub(super) grid: [usize; 3],
    pub(super) flops: u64,
}

impl Dispatch {
    /// Starts from a file under `shaders/`.
    pub fn new(label: impl Into<String>, template: &'static str) -> Self {
        Self {
            label: label.into(),
            shader: Shader { template, ..Shader::default() },
            arguments: Vec::new(),
            uses: Vec::new(),
            grid: [0; 3],
            flops: 0,
        }
    }

    /// Adds to the label.
    pub fn noting(mut self, note: impl std::fmt::Display) -> Self {
        self.label = format!("{} {note}", self.label);
        self
    }

    /// A WGSL `const` that the template sees too. Each value compiles a shader of its own.
    pub fn constant(self, name: &'static str, value: usize) -> Self {
        self.option(name, Setting::Number(value))
    }

    /// A switch for the template.
    pub fn flag(self, name: &'static str, on: bool) -> Self {
        self.option(name, Setting::Flag(on))
    }

    /// A name for the template, such as that of a file to include.
    pub fn part(self, name: &'static str, text: &'static str) -> Self {
        self.option(name, Setting::Text(text.into()))
    }

    /// WGSL for the template to paste in.
    pub fn text(self, name: &'static str, text: String) -> Self {
        self.option(name, Setting::Text(text))
    }

    /// Records for the template to loop over.
    pub fn list(self, name: &'static str, records: Vec<Record>) -> Self {
        self.option(name, Setting::List(records))
    }

    fn option(mut self, name: &'static str, setting: Setting) -> Self {
        self.shader.options.push((name, setting));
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

    /// Binds a buffer that the shader may read.
    pub fn reads(self, name: &str, buffer: &Buffer, span: impl Into<Span>) -> Self {
        self.bind(
            name,
            Use { buffer: buffer.clone(), access: Access::Read, span: span.into(), kept: None },
        )
    }

    /// Binds a buffer that the shader may read and write. The span of a scratch buffer holds nothing
    /// of use before, and must be written whole.
    pub fn writes(self, name: &str, buffer: &Buffer, span: impl Into<Span>) -> Self {
        self.bind(
            name,
            Use { buffer: buffer.clone(), access: Access::Write, span: span.into(), kept: None },
        )
    }

    /// Binds a texture, with `width` values in a texel, that a span of a buffer is copied into: before
    /// each run, or once if it is `kept`. Texel `i` is at column `i % MIRROR_ROW` of row `i / MIRROR_ROW`.
    /// The template finds the name in `mirrored`. A buffer that it writes as `x` may be mirrored as
    /// `old_x`.
    pub fn mirrors(
        self,
        name: &str,
        buffer: &Buffer,
        width: usize,
        span: Span,
        kept: Option<KeptMirrors>,
    ) -> Self {
        let mirror = Use { buffer: buffer.clone(), access: Access::Mirror(width), span, kept };
        self.constant("MIRROR_ROW", MIRROR_ROW).bind(name, mirror)
    }

    /// How many mirrors it binds.
    pub fn mirror_count(&self) -> usize {
        self.uses.iter().filter(|it| matches!(it.access, Access::Mirror(_))).count()
    }

    fn bind(mut self, name: &str, used: Use) -> Self {
        self.shader.bindings.push(Binding { name: name.into(), access: used.access });
        self.uses.push(used);
        self
    }

    /// The arithmetic that it does, which sizes submissions and gives rates.
    pub fn flops(mut self, flops: u64) -> Self {
        self.flops = flops;
        self
    }

    /// The least memory that it moves: each value that it uses, once.
    pub(super) fn bytes(&self) -> u64 {
        self.uses.iter().map(|it| 4 * it.span.used as u64).sum()
    }

    /// Checks the buffers, and lays out `workgroups` in each of `layers`.
    pub(super) fn with_grid(mut self, workgroups: usize, layers: usize) -> Result<Self> {
        self.check_buffers()?;
        let rows = workgroups.div_ceil(LONGEST_ROW);
        let width = workgroups.div_ceil(rows);
        self.grid = [width, rows, layers];
        Ok(self.count("grid_width", width))
    }

    fn check_buffers(&self) -> Result<()> {
        let label = &self.label;
        let named = || self.shader.bindings.iter().map(|it| &it.name).zip(&self.uses);
        for (index, (name, Use { buffer, access, span, .. })) in named().enumerate() {
            ensure!(
                buffer.size() >= span.size,
                Mismatch,
                "{label}: `{name}` needs {} values, but its buffer holds {}",
                span.size,
                buffer.size()
            );
            ensure!(
                buffer.usage().contains(wgpu::BufferUsages::STORAGE),
                Mismatch,
                "{label}: the buffer for `{name}` lacks the STORAGE usage"
            );
            for (other_name, other) in named().take(index) {
                let is_earlier_copy = name.strip_prefix("old_") == Some(other_name);
                let either_writes = [*access, other.access].contains(&Access::Write);
                ensure!(
                    *buffer != other.buffer || !either_writes || is_earlier_copy,
                    Mismatch,
                    "{label}: `{other_name}` and `{name}` must be different buffers"
                );
            }
        }
        Ok(())
    }
}
