//! Listing the adapters and choosing one.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wgpu::{Backends, DeviceType, Dx12Compiler, Features};

use crate::error::ensure;
use crate::{Error, Result};

/// A GPU, or a software stand-in for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adapter {
    /// The name that the driver gives it.
    pub name: String,
    /// `vulkan`, `metal` or `dx12`.
    pub backend: String,
    /// The driver and its version.
    pub driver: String,
    /// Whether the CPU does the work.
    pub software: bool,
    /// What compiles its shaders under DX12, where gibbon opened it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hlsl_compiler: Option<HlslCompiler>,
}

/// One of Microsoft's two compilers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HlslCompiler {
    /// The old one, which comes with Windows.
    Fxc,
    /// The current one, in `dxcompiler.dll`.
    Dxc,
}

impl Adapter {
    /// What a user of this adapter can do to make it faster, if anything.
    pub fn advice(&self) -> Option<&'static str> {
        (self.hlsl_compiler == Some(HlslCompiler::Fxc)).then_some(
            "DX12 is compiling shaders with FXC, which is slow. For DXC, put dxcompiler.dll from \
             https://github.com/microsoft/DirectXShaderCompiler/releases beside the program",
        )
    }

    /// A name for its files in the cache. A new driver, compiler or release starts afresh.
    pub(crate) fn cache_key(&self) -> String {
        let parts = [&self.name, &self.api(), &self.driver, env!("CARGO_PKG_VERSION")];
        hex::encode(&Sha256::digest(parts.join("\n"))[..8])
    }

    fn api(&self) -> String {
        match self.hlsl_compiler {
            None => self.backend.clone(),
            Some(HlslCompiler::Fxc) => format!("{} with FXC", self.backend),
            Some(HlslCompiler::Dxc) => format!("{} with DXC", self.backend),
        }
    }
}

impl From<wgpu::AdapterInfo> for Adapter {
    fn from(info: wgpu::AdapterInfo) -> Self {
        Self {
            name: info.name,
            backend: info.backend.to_string(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            software: info.device_type == DeviceType::Cpu,
            hlsl_compiler: None,
        }
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.software { "software adapter" } else { "GPU" };
        write!(f, "{} ({kind}, {})", self.name, self.api())
    }
}

/// Sets two of Mesa's variables, unless the user has. It must come before any adapter is opened.
///
/// - `LP_NUM_THREADS`, to four for each core. lavapipe gives each thread one equal share of a
///   dispatch, so with one for each core, a late thread can double a short kernel's time.
/// - `NODEVICE_SELECT`, on a headless machine. Mesa's device-select layer would print a harmless
///   line there that reads like a failure.
///
/// # Safety
///
/// No other thread may be running, as for [`std::env::set_var`].
pub unsafe fn prepare_environment() {
    let unset = |name| cfg!(target_os = "linux") && std::env::var_os(name).is_none();
    let threads = 4 * std::thread::available_parallelism().map_or(1, usize::from);
    let wanted =
        [("LP_NUM_THREADS", threads, true), ("NODEVICE_SELECT", 1, unset("XDG_RUNTIME_DIR"))];
    for (name, value, _) in wanted.into_iter().filter(|&(name, _, needed)| needed && unset(name)) {
        // SAFETY: the caller promises that no other thread runs.
        unsafe { std::env::set_var(name, value.to_string()) };
    }
}

/// Every adapter on this machine, best first.
pub fn adapters() -> Result<Vec<Adapter>> {
    Ok(ranked()?.into_iter().map(|(_, described)| described).collect())
}

pub(super) fn select(wanted: Option<&str>) -> Result<(wgpu::Adapter, Adapter)> {
    let mut found = ranked()?;
    let described: Vec<_> = found.iter().map(|(_, described)| described.to_string()).collect();
    let index = wanted.map_or(Ok(0), |wanted| position(&described, wanted))?;
    Ok(found.swap_remove(index))
}

pub(super) const MATRIX_FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

/// The side of the largest square matrices with `f16` operands and `f32` sums that WGSL can name.
/// Only under Vulkan: Metal's loads can't take the vectors that the shader stages.
pub(super) fn matrix_side(adapter: &wgpu::Adapter) -> Option<usize> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let info = adapter.get_info();
    // With 128-bit vectors, as on ARM, lavapipe lists matrices but refuses a device that asks for them.
    let usable = adapter.features().contains(MATRIX_FEATURES)
        && info.backend == wgpu::Backend::Vulkan
        && info.subgroup_max_size >= 8;
    let offered = adapter.cooperative_matrix_properties();
    [16, 8].into_iter().filter(|_| usable).find(|&side| {
        let square = |it: &&wgpu::CooperativeMatrixProperties| {
            [it.m_size, it.n_size, it.k_size] == [side as u32; 3]
        };
        offered.iter().filter(square).any(|it| (it.ab_type, it.cr_type) == (F16, F32))
    })
}

fn position(described: &[String], wanted: &str) -> Result<usize> {
    // Longer numbers are parts of names, such as 4090.
    let index = match wanted.parse() {
        Ok(index @ 0..100) => Some(index),
        _ => described.iter().position(|text| text.to_lowercase().contains(&wanted.to_lowercase())),
    };
    let index = index.unwrap_or(usize::MAX);
    let listed: Vec<_> = described.iter().enumerate().map(|(i, a)| format!("{i}: {a}")).collect();
    ensure!(
        index < described.len(),
        Mismatch,
        "no adapter matches '{wanted}'; this machine has {}",
        listed.join(", ")
    );
    Ok(index)
}

/// The adapters of these back ends, unless the environment leaves them out.
fn enumerate(backends: Backends, compiler: Dx12Compiler) -> Vec<wgpu::Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let mut descriptor = descriptor.with_env();
    descriptor.backends &= backends;
    descriptor.backend_options.dx12.shader_compiler = compiler;
    pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends))
}

/// wgpu would make the same choice, but wouldn't say which it made.
fn hlsl_compiler() -> Dx12Compiler {
    let dxc = Dx12Compiler::default_dynamic_dxc();
    match Dx12Compiler::from_env().unwrap_or_default() {
        Dx12Compiler::Auto if enumerate(Backends::DX12, dxc.clone()).is_empty() => {
            Dx12Compiler::Fxc
        }
        Dx12Compiler::Auto => dxc,
        chosen => chosen,
    }
}

fn describe(info: wgpu::AdapterInfo, compiler: &Dx12Compiler) -> Adapter {
    let compiler =
        if *compiler == Dx12Compiler::Fxc { HlslCompiler::Fxc } else { HlslCompiler::Dxc };
    Adapter {
        hlsl_compiler: (info.backend == wgpu::Backend::Dx12).then_some(compiler),
        ..info.into()
    }
}

fn ranked() -> Result<Vec<(wgpu::Adapter, Adapter)>> {
    let compiler = hlsl_compiler();
    let mut found =
        enumerate(Backends::VULKAN | Backends::METAL | Backends::DX12, compiler.clone());
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    let described: Vec<_> = found.iter().map(|it| describe(it.get_info(), &compiler)).collect();
    if found.is_empty() {
        Err(Error::NoAdapter)
    } else {
        Ok(found.into_iter().zip(described).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_dx12_the_compiler_is_named_and_fxc_comes_with_advice() -> Result<()> {
        let under = |backend, compiler| {
            select(None)
                .map(|(it, _)| describe(wgpu::AdapterInfo { backend, ..it.get_info() }, &compiler))
        };
        let fxc = under(wgpu::Backend::Dx12, Dx12Compiler::Fxc)?;
        let dxc = under(wgpu::Backend::Dx12, Dx12Compiler::default_dynamic_dxc())?;
        assert!(
            fxc.to_string().ends_with("dx12 with FXC)")
                && dxc.to_string().ends_with("dx12 with DXC)")
        );
        assert!(
            fxc.advice().is_some_and(|it| it.contains("dxcompiler.dll")) && dxc.advice().is_none()
        );
        assert_ne!(fxc.cache_key(), dxc.cache_key());
        assert_eq!(under(wgpu::Backend::Vulkan, Dx12Compiler::Fxc)?.advice(), None);
        Ok(())
    }

    #[test]
    fn an_adapter_is_found_by_index_or_by_part_of_its_name() {
        let described = ["GeForce RTX 4090 (GPU, vulkan)", "llvmpipe (software adapter, vulkan)"];
        let described = described.map(String::from);
        let find = |wanted| position(&described, wanted).ok();
        assert_eq!(["1", "4090", "Software", "geforce"].map(find), [1, 0, 1, 0].map(Some));
        assert_eq!(["2", "radeon"].map(find), [None, None]);
    }
}
