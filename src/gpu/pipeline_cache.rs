//! Compiled pipelines that outlive the process, on back ends that offer them (Vulkan).

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Gpu;
use crate::{Result, file};

const CHECKSUM_BYTES: usize = 32;

pub(super) struct PipelineCache {
    pub raw: wgpu::PipelineCache,
    path: PathBuf,
    /// The size of what was loaded. A cache only grows.
    loaded: usize,
}

impl Gpu {
    /// Compiles through a cache in `folder`. A missing or damaged cache only costs time.
    pub fn with_pipeline_cache(mut self, folder: &Path) -> Self {
        let Ok(device) = self.device() else { return self };
        let supported = device.features().contains(wgpu::Features::PIPELINE_CACHE);
        let Some(key) =
            wgpu::util::pipeline_cache_key(&device.adapter_info()).filter(|_| supported)
        else {
            return self;
        };
        let path = folder.join(key);
        let stored = std::fs::read(&path).unwrap_or_default();
        let data = stored
            .split_at_checked(CHECKSUM_BYTES)
            .filter(|(sum, data)| **sum == Sha256::digest(data)[..])
            .map(|(_, data)| data);
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data, fallback: true };
        // SAFETY: the checksum shows that these are the bytes that `get_data` gave.
        let raw = unsafe { device.create_pipeline_cache(&descriptor) };
        self.pipeline_cache =
            Some(PipelineCache { raw, path, loaded: data.map_or(0, <[u8]>::len) }.into());
        self
    }

    /// Writes the pipeline cache, if there is one and it has grown.
    pub fn save_pipeline_cache(&self) -> Result<()> {
        let Some(PipelineCache { raw, path, loaded }) = self.pipeline_cache.as_deref() else {
            return Ok(());
        };
        let Some(data) = raw.get_data().filter(|data| data.len() != *loaded) else { return Ok(()) };
        path.parent().map_or(Ok(()), file::create_folder)?;
        file::write(path, &[&Sha256::digest(&data)[..], &data].concat())
    }
}
