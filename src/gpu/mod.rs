//! The device, its buffers, shader assembly and plans. Nothing here knows machine learning.

mod adapter;
mod buffer;
mod dispatch;
mod mirror;
mod plan;
mod shader;
mod timing;

use std::sync::{Arc, OnceLock};

pub use adapter::{Adapter, adapters};
pub use buffer::Buffer;
pub(crate) use dispatch::Dispatch;
pub use plan::Plan;
pub use timing::DispatchTime;

use crate::error::one_line;
use crate::{Error, Result};

/// An open device. Clones share the device and its compiled shaders.
#[derive(Clone)]
pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    adapter: Arc<Adapter>,
    programs: Arc<shader::Programs>,
    textures: Arc<mirror::Textures>,
    /// The first error that wgpu reported through a callback.
    fault: Arc<OnceLock<String>>,
}

impl Gpu {
    /// Opens the best adapter, which is a software one only where there is no hardware.
    pub fn new() -> Result<Self> {
        Self::open(None)
    }

    /// Opens the adapter with this index in [`adapters`], or the first whose description contains
    /// this text. `None` takes the best.
    pub fn open(wanted: Option<&str>) -> Result<Self> {
        let adapter = adapter::select(wanted)?;
        let useful = wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & useful,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) =
            pollster::block_on(adapter.request_device(&descriptor)).map_err(device_error)?;
        let gpu = Self::from_device(device, queue);
        let fault = gpu.fault.clone();
        gpu.device.on_uncaptured_error(Arc::new(move |error| _ = fault.set(one_line(error))));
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
            programs: Arc::default(),
            textures: Arc::default(),
            fault: Arc::default(),
        }
    }

    /// What this device runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// The number of invocations that are sure to share a subgroup, where there are subgroups.
    pub fn subgroup_size(&self) -> Option<usize> {
        let supported = self.device.features().contains(wgpu::Features::SUBGROUP);
        supported.then(|| self.device.adapter_info().subgroup_min_size as usize)
    }

    /// The most four-byte values that one buffer may hold.
    pub fn largest_buffer(&self) -> usize {
        let limits = self.device.limits();
        let bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        // Shaders address bytes with 32 bits.
        (bytes.min(u32::MAX.into()) / 4) as usize
    }

    /// Waits for all submitted work.
    pub fn wait(&self) -> Result<()> {
        self.wait_for(None)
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
