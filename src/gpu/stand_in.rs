//! Planning with no device: for an adapter that isn't there, or to size work before it is allocated.

use super::{Abilities, Adapter, Gpu};

/// A typical adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// Hardware with subgroups of 32, matrix units of side 16, and buffers of up to 2 GiB.
    Gpu,
    /// lavapipe, with subgroups of 8, matrix units of side 8, and buffers of up to 128 MiB.
    Software,
}

impl Gpu {
    /// A stand-in for a device. Its plans can be built and printed, but not run, and its buffers
    /// take no memory.
    pub fn stand_in(kind: StandIn) -> Self {
        let (name, lanes, matrix_side, largest_buffer) = match kind {
            StandIn::Gpu => ("a typical GPU", 32, 16, 1 << 31),
            StandIn::Software => ("a typical software adapter", 8, 8, 1 << 27),
        };
        let adapter = Adapter {
            name: name.into(),
            backend: "vulkan".into(),
            driver: "none".into(),
            software: kind == StandIn::Software,
            hlsl_compiler: None,
        };
        let limits = wgpu::Limits {
            max_storage_buffer_binding_size: largest_buffer,
            max_buffer_size: largest_buffer,
            max_compute_invocations_per_workgroup: 1024,
            max_compute_workgroup_size_x: 1024,
            max_compute_workgroup_storage_size: 48 << 10,
            ..wgpu::Limits::defaults()
        };
        Self::with_handles(
            None,
            adapter,
            Abilities {
                limits,
                lanes: Some([lanes; 2]),
                matrix_side: Some(matrix_side),
                is_nvidia: false,
            },
        )
    }

    /// A [stand-in](Gpu::stand_in) for this device, which gets the same plans.
    pub fn without_device(&self) -> Self {
        Self::with_handles(None, self.adapter().clone(), (*self.abilities).clone())
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        self.handles.is_none()
    }
}
