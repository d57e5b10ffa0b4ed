//! The device, its buffers, shader assembly and plans. Nothing here knows machine learning.

mod adapter;
mod buffer;
mod check_cache;
mod dispatch;
mod faults;
mod mirror;
mod pipeline_cache;
mod plan;
mod shader;
mod source;
mod stand_in;
mod submission;
mod timing;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

pub use adapter::{Adapter, HlslCompiler, adapters, prepare_environment};
pub use buffer::Buffer;
pub(crate) use dispatch::Dispatch;
pub(crate) use faults::Fault;
pub use plan::Plan;
pub(crate) use plan::SUBMISSION_FLOPS;
pub use source::ShaderSource;
pub use timing::DispatchTime;
use wgpu::Features;

use crate::error::one_line;
use crate::{Error, Result};

/// An open device. Clones share the device and its compiled shaders.
#[derive(Clone)]
pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    adapter: Arc<Adapter>,
    matrix_side: Option<usize>,
    programs: Arc<shader::Programs>,
    pipeline_cache: Option<Arc<pipeline_cache::PipelineCache>>,
    check_cache: Option<Arc<check_cache::CheckCache>>,
    ledger: Arc<submission::Ledger>,
    faults: Arc<faults::Faults>,
    textures: Arc<mirror::Textures>,
    allocated: Arc<AtomicUsize>,
    /// The first error that wgpu reported through a callback, or that the ledger showed.
    fault: Arc<OnceLock<String>>,
}

impl Gpu {
    /// Opens the best adapter, which is a software one only where there is no hardware.
    pub fn new() -> Result<Self> {
        Self::open(None)
    }

    /// Opens the adapter with this index in [`adapters`], or the first whose description contains
    /// this text. `None` takes the best.
    ///
    /// With `GIBBON_BASELINE` set, the device gets WebGPU's default limits and no optional feature,
    /// like the least capable adapter.
    pub fn open(wanted: Option<&str>) -> Result<Self> {
        let (adapter, described) = adapter::select(wanted)?;
        let baseline = std::env::var_os("GIBBON_BASELINE").is_some_and(|it| !it.is_empty());
        let matrix_side = adapter::matrix_side(&adapter).filter(|_| !baseline);
        let mut useful = Features::SUBGROUP | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE;
        useful.set(adapter::MATRIX_FEATURES, matrix_side.is_some());
        let gpu = match baseline {
            true => Self::request(&adapter, Features::empty(), wgpu::Limits::defaults()),
            false => Self::request(&adapter, adapter.features() & useful, adapter.limits()),
        };
        Ok(Self { adapter: Arc::new(described), matrix_side, ..gpu? })
    }

    fn request(
        adapter: &wgpu::Adapter,
        required_features: Features,
        required_limits: wgpu::Limits,
    ) -> Result<Self> {
        let descriptor = wgpu::DeviceDescriptor {
            required_features,
            required_limits,
            // SAFETY: the only one asked for is cooperative matrices, and no shader uses them
            // unless the caller chooses f16.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) =
            pollster::block_on(adapter.request_device(&descriptor)).map_err(device_error)?;
        let gpu = Self::from_device(device, queue);
        let fault = gpu.fault.clone();
        gpu.device.on_uncaptured_error(Arc::new(move |error| _ = fault.set(describe(error))));
        let fault = gpu.fault.clone();
        gpu.device.set_device_lost_callback(move |_, cause| {
            _ = fault.set(format!("the device was lost ({})", one_line(cause)));
        });
        Ok(gpu)
    }

    /// Works on the caller's own device, whose error handlers stay as they are.
    ///
    /// No feature is required. On a software adapter, `Features::SUBGROUP` is many times faster.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let adapter = Arc::new(Adapter::from(device.adapter_info()));
        Self {
            device,
            queue,
            adapter,
            matrix_side: None,
            programs: Arc::default(),
            pipeline_cache: None,
            check_cache: None,
            ledger: Arc::default(),
            faults: Arc::default(),
            textures: Arc::default(),
            allocated: Arc::default(),
            fault: Arc::default(),
        }
    }

    /// What this device runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// The number of invocations that are sure to share a subgroup, where there are subgroups.
    pub fn subgroup_size(&self) -> Option<usize> {
        let supported = self.device.features().contains(Features::SUBGROUP);
        supported.then(|| self.device.adapter_info().subgroup_min_size as usize)
    }

    /// The side of the device's `f16` cooperative matrices, and the largest size of a subgroup.
    pub(crate) fn matrix_units(&self) -> Option<(usize, usize)> {
        self.matrix_side.map(|side| (side, self.device.adapter_info().subgroup_max_size as usize))
    }

    pub(crate) fn fits_workgroup(&self, invocations: usize, bytes: usize) -> bool {
        let limits = self.device.limits();
        let most =
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        invocations <= most as usize && bytes <= limits.max_compute_workgroup_storage_size as usize
    }

    /// The most four-byte values that one buffer may hold.
    pub fn largest_buffer(&self) -> usize {
        let limits = self.device.limits();
        let bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        // Shaders address bytes with 32 bits.
        (bytes.min(u32::MAX.into()) / 4) as usize
    }

    /// Waits for all submitted work, and fails if the device dropped any.
    pub fn wait(&self) -> Result<()> {
        self.read_all::<u32>(&[]).map(drop)
    }

    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.check()?;
        let waited = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.check()?;
        waited.map(drop).map_err(device_error)
    }

    fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(device_error(fault)))
    }
}

fn device_error(cause: impl std::fmt::Display) -> Error {
    Error::Device(one_line(cause))
}

fn describe(error: wgpu::Error) -> String {
    match error {
        wgpu::Error::OutOfMemory { .. } => {
            "it is out of memory, so use a smaller batch size or network".to_owned()
        }
        other => one_line(other),
    }
}
