//! Devices that run nothing, for planning the shaders of adapters that aren't there.

use std::sync::Arc;

use wgpu::Features;

use super::{Adapter, Gpu, adapter, device_error};
use crate::Result;

impl Gpu {
    /// A device that looks like an adapter with subgroups of `lanes` and matrix units of this side.
    /// Its plans can be made, but not run.
    pub(crate) fn stand_in(software: bool, lanes: u32, matrix_side: usize) -> Result<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.backends = wgpu::Backends::NOOP;
        descriptor.backend_options.noop = wgpu::NoopBackendOptions {
            subgroup_min_size: Some(lanes),
            subgroup_max_size: Some(lanes),
            ..wgpu::NoopBackendOptions::enabled()
        };
        let instance = wgpu::Instance::new(descriptor);
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))
            .map_err(device_error)?;
        let gpu = Self::request(
            &adapter,
            Features::SUBGROUP | adapter::MATRIX_FEATURES,
            adapter.limits(),
        )?;
        let adapter = Arc::new(Adapter { software, ..gpu.adapter().clone() });
        Ok(Self { adapter, matrix_side: Some(matrix_side), ..gpu })
    }
}
