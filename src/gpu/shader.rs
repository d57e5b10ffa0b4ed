//! Assembling WGSL from the templates under `shaders/`, and compiling each variant once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};

use super::{Fault, Gpu, ShaderSource, device_error, locked, mirror};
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
    pub options: Record,
    /// The name and WGSL type of each field of `args`.
    pub arguments: Vec<(&'static str, &'static str)>,
    pub bindings: Vec<Binding>,
}

/// Named options for a template.
pub(crate) type Record = Vec<(&'static str, Setting)>;

/// The value of an option.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Setting {
    Number(usize),
    Flag(bool),
    Text(String),
    List(Vec<Record>),
}

impl From<usize> for Setting {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Setting {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

fn template_values(record: &Record) -> BTreeMap<&'static str, Value> {
    let value = |setting: &Setting| match setting {
        Setting::Number(number) => Value::from(*number),
        Setting::Flag(on) => Value::from(*on),
        Setting::Text(text) => Value::from(text.as_str()),
        Setting::List(records) => {
            records.iter().map(|it| Value::from(template_values(it))).collect()
        }
    };
    record.iter().map(|(name, setting)| (*name, value(setting))).collect()
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub name: String,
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
    pub fn source(&self) -> Result<ShaderSource> {
        let wgsl = self.render().map_err(|error| device_error(root_cause(&error)))?;
        Ok(ShaderSource { family: self.family(), wgsl })
    }

    fn render(&self) -> Result<String, minijinja::Error> {
        let mut context = template_values(&self.options);
        let mut numbers = context.clone();
        numbers.retain(|_, value| value.is_number());
        let declarations = self.bindings.iter().zip(1..).map(|(binding, index)| {
            let space = match binding.access {
                Access::Read => "<storage, read>",
                Access::Write => "<storage, read_write>",
                Access::Mirror(_) => "",
            };
            (binding.name.clone(), format!("@group(0) @binding({index}) var{space}"))
        });
        let arguments = self.arguments.iter().map(|(name, kind)| Value::from(vec![*name, *kind]));
        let mirrors = self.bindings.iter().filter(|it| matches!(it.access, Access::Mirror(_)));
        context.extend([
            ("mirrored", mirrors.map(|it| it.name.as_str()).collect()),
            ("template", self.template.into()),
            ("constants", numbers.into()),
            ("arguments", arguments.collect::<Vec<_>>().into()),
            ("bind", declarations.collect::<BTreeMap<_, _>>().into()),
        ]);
        TEMPLATES.get_template("prelude.wgsl")?.render(context)
    }

    /// The names of its templates, without their folders.
    fn family(&self) -> String {
        let parts = self.options.iter().filter_map(|(_, setting)| match setting {
            Setting::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let files =
            std::iter::once(self.template).chain(parts).filter_map(|it| it.rsplit('/').next());
        files.filter_map(|file| file.strip_suffix(".wgsl")).collect::<Vec<_>>().join("-")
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
        locked(&self.programs).values().map(|program| program.source.clone()).collect()
    }

    /// Compiles those that are new, on all cores.
    pub(super) fn compile_all<'a>(&self, shaders: impl Iterator<Item = &'a Shader>) -> Result<()> {
        let mut seen = HashSet::new();
        let is_new = |it: &&'a Shader| seen.insert(*it) && !locked(&self.programs).contains_key(it);
        let new: Vec<_> = shaders.filter(is_new).collect();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A planned fault goes by its turn, so each shader must then keep its own.
        let threads = if self.faults.are_planned() { 1 } else { cores.min(new.len()) };
        let queue = Mutex::new(new.into_iter());
        let work = || {
            std::iter::from_fn(|| locked(&queue).next())
                .try_for_each(|it| self.program(it).map(drop))
        };
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            work()?;
            others.into_iter().try_for_each(|it| {
                it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    pub(super) fn program(&self, shader: &Shader) -> Result<Arc<Program>> {
        if let Some(program) = locked(&self.programs).get(shader) {
            return Ok(program.clone());
        }
        // The lock is free meanwhile, so that threads can compile side by side.
        let program = Arc::new(self.compile(shader)?);
        Ok(locked(&self.programs).entry(shader.clone()).or_insert(program).clone())
    }

    fn compile(&self, shader: &Shader) -> Result<Program> {
        let device = self.device()?;
        let source = shader.source()?;
        let compiled = if self.faults.strikes(Fault::Miscompiled) {
            "@compute @workgroup_size(1) fn main() {}"
        } else {
            &source.wgsl
        };
        let label = Some(shader.template);
        let descriptor = wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(compiled.into()),
        };
        let checks = wgpu::ShaderRuntimeChecks::unchecked();
        // SAFETY: the source is one of our templates. Their loops are counted, their divisors are
        // checked sizes, and they index within the sizes that `Dispatch` holds each buffer to.
        let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        if let Some(error) =
            messages.iter().find(|m| m.message_type == wgpu::CompilationMessageType::Error)
        {
            return Err(device_error(&error.message));
        }
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label,
            entries: &shader.layout(),
        });
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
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
