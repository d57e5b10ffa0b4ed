//! The device, its buffers, shader assembly and plans. Nothing here knows machine learning.

mod adapter;
mod bind;
mod buffer;
mod check_cache;
mod dispatch;
mod faults;
mod liveness;
mod memory;
mod mirror;
mod pipeline_cache;
mod plan;
mod shader;
mod source;
mod stand_in;
mod submission;
mod timing;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use adapter::{Adapter, HlslCompiler, adapters, prepare_environment};
pub use buffer::Buffer;
pub(crate) use dispatch::{Dispatch, Span};
pub(crate) use faults::Fault;
pub(crate) use memory::Arena;
pub(crate) use mirror::KeptMirrors;
pub use plan::Plan;
pub(crate) use plan::SUBMISSION_FLOPS;
pub(crate) use shader::{Record, Setting};
pub use source::ShaderSource;
pub use stand_in::StandIn;
pub use timing::DispatchTime;
use wgpu::Features;

use crate::error::one_line;
use crate::{Error, Result};

const NVIDIA_VENDOR_ID: u32 = 0x10de;

/// An open device. Clones share the device and its compiled shaders.
#[derive(Clone)]
pub struct Gpu {
    /// A stand-in has none.
    handles: Option<(wgpu::Device, wgpu::Queue)>,
    adapter: Arc<Adapter>,
    abilities: Arc<Abilities>,
    programs: Arc<shader::Programs>,
    pipeline_cache: Option<Arc<pipeline_cache::PipelineCache>>,
    check_cache: Option<Arc<check_cache::CheckCache>>,
    ledger: Arc<submission::Ledger>,
    faults: Arc<faults::Faults>,
    /// The first error that wgpu reported through a callback, or that the ledger showed.
    fault: Arc<OnceLock<String>>,
}

/// All that planning needs to know of a device.
#[derive(Clone)]
struct Abilities {
    limits: wgpu::Limits,
    /// The least and the most invocations in a subgroup, where there are subgroups.
    lanes: Option<[usize; 2]>,
    matrix_side: Option<usize>,
    is_nvidia: bool,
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
        }?;
        let abilities = Abilities { matrix_side, ..(*gpu.abilities).clone() };
        Ok(Self { adapter: Arc::new(described), abilities: Arc::new(abilities), ..gpu })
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
        let gpu = Self::from_device(device.clone(), queue);
        let fault = gpu.fault.clone();
        device.on_uncaptured_error(Arc::new(move |error| _ = fault.set(describe(error))));
        let fault = gpu.fault.clone();
        device.set_device_lost_callback(move |_, cause| {
            _ = fault.set(format!("the device was lost ({})", one_line(cause)));
        });
        Ok(gpu)
    }

    /// Works on the caller's own device, whose error handlers stay as they are.
    ///
    /// No feature is required. On a software adapter, `Features::SUBGROUP` is many times faster.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let info = device.adapter_info();
        let lanes = [info.subgroup_min_size, info.subgroup_max_size].map(|size| size as usize);
        let lanes = device.features().contains(Features::SUBGROUP).then_some(lanes);
        let is_nvidia = info.vendor == NVIDIA_VENDOR_ID;
        let abilities = Abilities { limits: device.limits(), lanes, matrix_side: None, is_nvidia };
        Self::with_handles(Some((device, queue)), info.into(), abilities)
    }

    fn with_handles(
        handles: Option<(wgpu::Device, wgpu::Queue)>,
        adapter: Adapter,
        abilities: Abilities,
    ) -> Self {
        Self {
            handles,
            adapter: Arc::new(adapter),
            abilities: Arc::new(abilities),
            programs: Arc::default(),
            pipeline_cache: None,
            check_cache: None,
            ledger: Arc::default(),
            faults: Arc::default(),
            fault: Arc::default(),
        }
    }

    /// What this device runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// The number of invocations that are sure to share a subgroup, where there are subgroups.
    pub fn subgroup_size(&self) -> Option<usize> {
        self.abilities.lanes.map(|[least, _]| least)
    }

    /// The side of the device's `f16` cooperative matrices, and the largest size of a subgroup.
    pub(crate) fn matrix_units(&self) -> Option<(usize, usize)> {
        self.abilities.matrix_side.zip(self.abilities.lanes.map(|[_, most]| most))
    }

    pub(crate) fn is_nvidia(&self) -> bool {
        self.abilities.is_nvidia
    }

    pub(crate) fn fits_workgroup(&self, invocations: usize, bytes: usize) -> bool {
        let limits = &self.abilities.limits;
        let most =
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        invocations <= most as usize && bytes <= limits.max_compute_workgroup_storage_size as usize
    }

    /// The most four-byte values that one buffer may hold.
    pub fn largest_buffer(&self) -> usize {
        let limits = &self.abilities.limits;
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
        let waited = self.device()?.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.check()?;
        waited.map(drop).map_err(device_error)
    }

    fn handles(&self) -> Result<&(wgpu::Device, wgpu::Queue)> {
        self.handles
            .as_ref()
            .ok_or_else(|| device_error("a stand-in can plan work, but not run it"))
    }

    fn device(&self) -> Result<&wgpu::Device> {
        Ok(&self.handles()?.0)
    }

    fn queue(&self) -> Result<&wgpu::Queue> {
        Ok(&self.handles()?.1)
    }

    fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(device_error(fault)))
    }
}

/// A thread that panicked leaves these values whole, so its poison is ignored.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
