//! Assembling WGSL from the templates under `shaders/`, and compiling each variant once.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};

use super::{Fault, Gpu, ShaderSource, device_error, mirror};
use crate::Result;

static SHADERS: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/shaders");

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    templates.set_syntax(syntax.expect("the default delimiters are valid"));
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_loader(|name| {
        Ok(SHADERS.get_file(name).and_then(|file| file.contents_utf8()).map(String::from))
    });
    templates
});

/// Everything that decides a shader's text.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shader {
    pub template: &'static str,
    pub constants: Vec<(&'static str, Constant)>,
    /// The name and WGSL type of each field of `args`.
    pub arguments: Vec<(&'static str, &'static str)>,
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Constant {
    Number(usize),
    Flag(bool),
    Template(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub name: &'static str,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Access {
    Read,
    Write,
    /// Read through a texture with this many values in a texel.
    Mirror(usize),
}

/// A compiled shader.
pub(super) struct Program {
    pub source: ShaderSource,
    /// Whether it has passed a self-check.
    pub is_checked: AtomicBool,
    pub layout: wgpu::BindGroupLayout,
    pub pipeline: wgpu::ComputePipeline,
}

pub(super) type Programs = Mutex<HashMap<Shader, Arc<Program>>>;

impl Shader {
    fn render(&self) -> Result<String, minijinja::Error> {
        let mut context = BTreeMap::<&str, Value>::new();
        let mut numbers = BTreeMap::new();
        for &(name, constant) in &self.constants {
            let value = match constant {
                Constant::Number(number) => (*numbers.entry(name).or_insert(number)).into(),
                Constant::Flag(on) => on.into(),
                Constant::Template(template) => template.into(),
            };
            context.insert(name, value);
        }
        let declarations = self.bindings.iter().zip(1..).map(|(binding, index)| {
            let space = match binding.access {
                Access::Read => "<storage, read>",
                Access::Write => "<storage, read_write>",
                Access::Mirror(_) => "",
            };
            (binding.name, format!("@group(0) @binding({index}) var{space}"))
        });
        let arguments = self.arguments.iter().map(|(name, kind)| Value::from(vec![*name, *kind]));
        context.extend([
            ("template", self.template.into()),
            ("constants", numbers.into()),
            ("arguments", arguments.collect::<Vec<_>>().into()),
            ("bind", declarations.collect::<BTreeMap<_, _>>().into()),
        ]);
        TEMPLATES.get_template("prelude.wgsl")?.render(context)
    }

    /// The names of its templates, without their folders.
    fn family(&self) -> String {
        let parts = self.constants.iter().filter_map(|(_, constant)| match constant {
            Constant::Template(template) => Some(*template),
            Constant::Number(_) | Constant::Flag(_) => None,
        });
        let stem = |path: &'static str| path.rsplit('/').next()?.strip_suffix(".wgsl");
        std::iter::once(self.template).chain(parts).filter_map(stem).collect::<Vec<_>>().join("-")
    }

    fn layout(&self) -> Vec<wgpu::BindGroupLayoutEntry> {
        use wgpu::BufferBindingType::{Storage, Uniform};
        let buffer = |ty| wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: false,
            min_binding_size: None,
        };
        let named = self.bindings.iter().map(|binding| match binding.access {
            Access::Read => buffer(Storage { read_only: true }),
            Access::Write => buffer(Storage { read_only: false }),
            Access::Mirror(width) => wgpu::BindingType::StorageTexture {
                access: wgpu::StorageTextureAccess::ReadOnly,
                format: mirror::format(width),
                view_dimension: wgpu::TextureViewDimension::D2,
            },
        });
        (std::iter::once(buffer(Uniform)).chain(named).zip(0..))
            .map(|(ty, binding)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            })
            .collect()
    }
}

impl Gpu {
    /// Every shader compiled so far.
    pub fn compiled_shaders(&self) -> Vec<ShaderSource> {
        let programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        programs.values().map(|program| program.source.clone()).collect()
    }

    pub(super) fn program(&self, shader: &Shader) -> Result<Arc<Program>> {
        let programs = || self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = programs().get(shader) {
            return Ok(program.clone());
        }
        // The lock is free meanwhile, so that threads can compile side by side.
        let program = Arc::new(self.compile(shader)?);
        Ok(programs().entry(shader.clone()).or_insert(program).clone())
    }

    fn compile(&self, shader: &Shader) -> Result<Program> {
        let wgsl = shader.render().map_err(|error| device_error(root_cause(&error)))?;
        let compiled = if self.faults.strikes(Fault::Miscompiled) {
            "@compute @workgroup_size(1) fn main() {}"
        } else {
            &wgsl
        };
        let label = Some(shader.template);
        let descriptor = wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(compiled.into()),
        };
        let checks = wgpu::ShaderRuntimeChecks::unchecked();
        // SAFETY: the source is one of our templates. Their loops are counted, their divisors are
        // checked sizes, and they index within the sizes that `Dispatch` holds each buffer to.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        if let Some(error) =
            messages.iter().find(|m| m.message_type == wgpu::CompilationMessageType::Error)
        {
            return Err(device_error(&error.message));
        }
        let layout = (self.device).create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label,
            entries: &shader.layout(),
        });
        let pipeline_layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: self.pipeline_cache.as_ref().map(|cache| &cache.raw),
        });
        let source = ShaderSource { family: shader.family(), wgsl };
        self.check().map(|()| Program {
            source,
            is_checked: AtomicBool::new(false),
            layout,
            pipeline,
        })
    }
}

/// An error inside an included template is wrapped once for each include.
fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root_cause)
}
