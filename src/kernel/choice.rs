//! Choosing each product's variant: by adapter, by precision, and from tuning.

use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::product::Product;
use super::tiling::Tiling;
use super::{Kernels, Schedule, Tuning};
use crate::error::ensure;
use crate::gpu::{Adapter, Gpu, HlslCompiler, Plan};
use crate::graph::{Convolution, Window};
use crate::{Error, Result, Shape};

/// The arithmetic of the matrix products in training and in an attack's search. Weights, the
/// optimiser's state and every verdict are `f32` either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// On any adapter
    #[default]
    F32,
    /// f16 operands and f32 sums, on the matrix units of a Vulkan GPU
    F16,
}

/// For a software adapter without subgroups, where the portable schedule's barriers are slow.
const UNSHARED: Schedule = Schedule::Subgroup { lanes: 8, shuffles: false };

fn schedule_for(adapter: &Adapter, subgroup_size: Option<usize>) -> Schedule {
    // FXC takes up to five times as long over the software schedules' large tiles.
    if !adapter.software || adapter.hlsl_compiler == Some(HlslCompiler::Fxc) {
        return Schedule::Portable;
    }
    subgroup_size.map_or(UNSHARED, |lanes| Schedule::Subgroup { lanes, shuffles: true })
}

/// The products that have been planned, for the tuner.
pub(crate) type Log = Arc<Mutex<Vec<(Kernels, Product)>>>;

impl Kernels {
    /// The kernels that suit this device.
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.clone(),
            schedule: schedule_for(gpu.adapter(), gpu.subgroup_size()),
            matrix: None,
            gradient_scale: 1.0,
            winograd: true,
            tuning: Arc::default(),
            forced: None,
            mirroring: true,
            kept_parameters: None,
            log: None,
            self_check: true,
            step_check: None,
        }
    }

    /// The kernels under each schedule that this device can run, the usual one first.
    pub fn every_schedule(gpu: &Gpu) -> Vec<Self> {
        let usual = Self::new(gpu);
        let portable = (usual.schedule != Schedule::Portable).then(|| usual.portable());
        let shuffling = matches!(usual.schedule, Schedule::Subgroup { shuffles: true, .. });
        let unshared = shuffling.then(|| Self { schedule: UNSHARED, ..usual.clone() });
        let matrix = usual.with_matrix_units().ok();
        [Some(usual), unshared, portable, matrix].into_iter().flatten().collect()
    }

    /// These kernels at this precision. For `f16`, the device's matrix units must first
    /// reproduce the portable kernel's results.
    pub fn with_precision(&self, precision: Precision) -> Result<Self> {
        if precision == Precision::F32 {
            return Ok(self.exact());
        }
        let half = self.with_matrix_units()?;
        let found = half.sample_products()?;
        let expected = self.portable().sample_products()?;
        let name = &self.gpu.adapter().name;
        ensure!(
            found == expected,
            Device,
            "the matrix units of {name} give wrong results, so f16 is off"
        );
        Ok(half)
    }

    /// These kernels on a [stand-in](Gpu::without_device) for their device, to size plans with.
    pub fn without_device(&self) -> Self {
        Self { gpu: self.gpu.without_device(), log: None, ..self.without_self_check() }
    }

    /// These kernels, with tuned variants where `tuning` has them.
    pub fn with_tuning(&self, tuning: Tuning) -> Self {
        Self { tuning: Arc::new(tuning), ..self.clone() }
    }

    pub(crate) fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// These kernels in `f32`.
    pub(crate) fn exact(&self) -> Self {
        Self { matrix: None, ..self.clone() }
    }

    /// These kernels, for values that go on to a max-pool. Winograd's algorithm would round equal
    /// patches differently, and so break the pool's ties.
    pub(crate) fn keeping_ties(&self) -> Self {
        Self { winograd: false, ..self.clone() }
    }

    /// These kernels, for gradients of about this size. `f16` scales them into its range.
    pub(crate) fn for_gradients_near(&self, size: f32) -> Self {
        // A power of two changes no digits. This one leaves room for a thousandfold growth.
        Self { gradient_scale: (64.0 / size).log2().floor().exp2(), ..self.clone() }
    }

    /// The precision of the matrix products.
    pub fn precision(&self) -> Precision {
        if self.matrix.is_some() { Precision::F16 } else { Precision::F32 }
    }

    /// The schedule of the matrix products.
    pub fn schedule(&self) -> Schedule {
        self.matrix.unwrap_or(self.schedule)
    }

    /// These kernels with one tiling for every product, to test that variant.
    pub(crate) fn with_tiling(&self, tiling: Tiling) -> Self {
        Self { forced: Some(tiling), ..self.clone() }
    }

    /// These kernels, which note each product that they plan in `log`.
    pub(crate) fn logging(&self, log: &Log) -> Self {
        Self { log: Some(log.clone()), ..self.clone() }
    }

    /// The `f32` kernels under the portable schedule, untuned.
    pub(crate) fn portable(&self) -> Self {
        Self { schedule: Schedule::Portable, ..Self::new(&self.gpu) }
    }

    /// The tilings that the device has room for. With `f16`, a small product may be faster without
    /// the matrix units.
    pub(crate) fn tilings(&self) -> Vec<Tiling> {
        let schedules = self.matrix.into_iter().chain([self.schedule]);
        let fits = |tiling: &Tiling| {
            self.gpu.fits_workgroup(tiling.invocations(), tiling.workgroup_bytes())
        };
        schedules.flat_map(Schedule::tilings).filter(fits).map(|it| self.loading(it)).collect()
    }

    /// With the loads that suit the device. Guarded ones are those that were measured on NVIDIA's.
    fn loading(&self, tiling: Tiling) -> Tiling {
        tiling.deferring(!self.gpu.is_nvidia())
    }

    pub(crate) fn tuning_key(&self, product: &Product) -> String {
        format!("{} {:?}", product.key(), self.precision())
    }

    pub(crate) fn tiling_for(&self, product: &Product) -> Tiling {
        let both_ways = |tiling: Tiling| [false, true].map(|it| tiling.deferring(it));
        let offered = || self.tilings().into_iter().flat_map(both_ways).collect();
        let tuned = || self.tuning.get(&self.tuning_key(product), offered);
        let suits = |tiling: &Tiling| !(tiling.is_one_row() && product.planned_extent().winners);
        self.forced.or_else(tuned).filter(suits).unwrap_or_else(|| self.default_tiling(product))
    }

    pub(crate) fn default_tiling(&self, product: &Product) -> Tiling {
        let extent = product.planned_extent();
        let wanted = self.schedule().default_tiling(extent);
        // The portable defaults fit every device.
        let fits = self.gpu.fits_workgroup(wanted.invocations(), wanted.workgroup_bytes());
        self.loading(if fits { wanted } else { Schedule::Portable.default_tiling(extent) })
    }

    pub(super) fn product(&self, product: Product) -> Result<Plan> {
        if let Some(log) = &self.log {
            let kernels = Self { log: None, kept_parameters: None, ..self.clone() };
            log.lock().unwrap_or_else(PoisonError::into_inner).push((kernels, product.clone()));
        }
        product.plan(self, self.tiling_for(&product))
    }

    fn with_matrix_units(&self) -> Result<Self> {
        let name = &self.gpu.adapter().name;
        let lacking =
            || Error::Limit(format!("{name} has no f16 matrix units under Vulkan: use f32"));
        let (side, lanes) = self.gpu.matrix_units().ok_or_else(lacking)?;
        Ok(Self { matrix: Some(Schedule::Matrix { side, lanes }), ..self.clone() })
    }

    /// A layer's three products on small whole numbers, which every schedule should get exactly. The
    /// sums are deep, since some drivers lose an accumulator only across a long loop.
    fn sample_products(&self) -> Result<[Vec<f32>; 3]> {
        let geometry =
            Convolution::new(Shape::new(120, 9, 9), 72, Window::square(3).with_padding(1));
        let values = |count: usize| {
            (0..count).map(|index| (index * index % 13) as f32 - 6.0).collect::<Vec<_>>()
        };
        let input = values(2 * geometry.input.size());
        let parameters = values(geometry.parameter_count());
        let kernels = self.with_tiling(self.schedule().tilings()[0]);
        let output = kernels.on_slices().convolve(&geometry, &input, &parameters)?;
        let gradients = kernels.on_slices().convolve_backward(
            &geometry,
            &input,
            &parameters,
            &values(output.len()),
        )?;
        Ok([output, gradients.0, gradients.1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fxc_is_spared_the_large_tiles() -> Result<()> {
        let own = Gpu::new()?.adapter().clone();
        let warp =
            |compiler| Adapter { software: true, hlsl_compiler: Some(compiler), ..own.clone() };
        assert_eq!(schedule_for(&warp(HlslCompiler::Fxc), None), Schedule::Portable);
        assert_eq!(schedule_for(&warp(HlslCompiler::Dxc), None), UNSHARED);
        Ok(())
    }
}
