//! Finding the fastest variant of each product on one adapter.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::tolerance;
use super::workloads::{Subject, Workload};
use crate::gpu::Plan;
use crate::kernel::{Extent, Kernels, Log, Product, Tiling, Tuning};
use crate::reference::{relative_error, widen};
use crate::{Error, Observer, Progress, Result};

/// The numbers of workgroups that splitting a sum aims for.
const WORKGROUP_TARGETS: [usize; 10] = [0, 32, 66, 132, 264, 396, 528, 792, 1056, 2112];
/// A variant replaces the default only if it takes less than this share of its time.
const WORTHWHILE: f64 = 0.97;

/// What tuning found for one product.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The product and its precision.
    pub problem: String,
    /// Seconds with the built-in variant.
    pub default_seconds: f64,
    /// The fastest variant that matched the portable kernel.
    pub best: String,
    /// Seconds with that.
    pub best_seconds: f64,
    extent: Extent,
    /// Every variant that was tried, with its seconds.
    tried: Vec<(Tiling, f64)>,
}

/// Tunes the products of these workloads, in the order given, until `budget` is spent. Returns what
/// it found, and the number of workloads that it had no time to finish.
pub fn tune(
    kernels: &Kernels,
    work: &[(&Subject, Workload)],
    budget: Duration,
    tuning: &mut Tuning,
    observer: Observer,
) -> Result<(Vec<Finding>, usize)> {
    let deadline = Instant::now() + budget;
    let mut findings = BTreeMap::new();
    let mut skipped = 0;
    for (done, (subject, workload)) in work.iter().enumerate() {
        observer(Progress::Working { task: "tuning", done, total: work.len() });
        if Instant::now() > deadline {
            skipped += 1;
            continue;
        }
        let log = Log::default();
        match workload.plan(&kernels.logging(&log), subject) {
            // What doesn't fit the adapter needs no tuning.
            Err(Error::Limit(_)) => continue,
            plan => _ = plan?,
        }
        let products = std::mem::take(&mut *log.lock().unwrap_or_else(PoisonError::into_inner));
        for (kernels, product) in products {
            let problem = kernels.tuning_key(&product);
            if !findings.contains_key(&problem) && Instant::now() < deadline {
                let (best, finding) = tune_product(&kernels, &product, deadline)?;
                tuning.set(problem.clone(), best);
                findings.insert(problem, finding);
            }
        }
        skipped += usize::from(Instant::now() > deadline);
    }
    Ok((findings.into_values().collect(), skipped))
}

fn tune_product(
    kernels: &Kernels,
    product: &Product,
    deadline: Instant,
) -> Result<(Tiling, Finding)> {
    let (product, results) = &product.standing_alone(kernels.gpu())?;
    let default = kernels.default_tiling(product);
    let extent = product.planned_extent();
    let default_seconds = product.plan(kernels, default)?.quick_time(f64::INFINITY)?;
    let mut tried = vec![(default, default_seconds)];
    let mut best_seconds = default_seconds;
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    for group in
        candidates(kernels, extent).chunks(threads).take_while(|_| Instant::now() < deadline)
    {
        for (tiling, plan) in group.iter().zip(plan_in_parallel(kernels, product, group)) {
            // A variant whose scratch memory doesn't fit is no candidate.
            let Ok(plan) = plan else { continue };
            let seconds = plan.quick_time(1.3 * best_seconds)?;
            best_seconds = best_seconds.min(seconds);
            tried.push((*tiling, seconds));
        }
    }
    // The kind of load is tried last, on the fastest tiling only, which halves the search.
    let fastest = tried.iter().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(default, |it| it.0);
    let other = fastest.deferring(!fastest.deferred);
    if other != fastest {
        tried.push((other, product.plan(kernels, other)?.quick_time(1.3 * best_seconds)?));
    }
    tried.sort_by(|a, b| a.1.total_cmp(&b.1));

    // The portable schedule can't visit winners, so there the default stands in, which `verify` checks.
    let portable = if extent.winners { kernels.clone() } else { kernels.portable() };
    let mut best = (default, default_seconds);
    let result = |kernels: &Kernels, tiling| {
        let gpu = kernels.gpu();
        results.iter().try_for_each(|it| gpu.write(it, 0, &vec![0u32; it.size()]))?;
        product.plan(kernels, tiling)?.run()?;
        gpu.read_all::<f32>(&Vec::from_iter(results)).map(|values| widen(&values.concat()))
    };
    for &(tiling, seconds) in
        tried.iter().take_while(|(_, seconds)| *seconds < WORTHWHILE * default_seconds)
    {
        let expected = result(&portable, portable.default_tiling(product))?;
        if relative_error(&result(kernels, tiling)?, &expected) <= tolerance(tiling.schedule) {
            best = (tiling, seconds);
            break;
        }
    }
    let problem = kernels.tuning_key(product);
    Ok((
        best.0,
        Finding {
            problem,
            default_seconds,
            best: best.0.to_string(),
            best_seconds: best.1,
            extent,
            tried,
        },
    ))
}

/// The variants that could win: no tile that is mostly empty, and no split that is very short.
fn candidates(kernels: &Kernels, extent: Extent) -> Vec<Tiling> {
    let snug = |tiling: &Tiling| {
        !(tiling.is_one_row() && (extent.winners || extent.rows > 16))
            && tiling.rows <= 2 * extent.rows.max(32)
            && tiling.columns < 2 * extent.columns.max(16)
            && 8 * tiling.columns >= extent.columns.min(256)
    };
    let mut candidates = Vec::new();
    for tiling in kernels.tilings().into_iter().filter(snug) {
        for workgroups in WORKGROUP_TARGETS {
            let candidate = tiling.split(extent, workgroups, tiling.depth.max(32)).bounded(extent);
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
    }
    // Neighbours then need different shaders, which compile side by side.
    candidates.sort_by_key(|tiling| tiling.splits.min(2));
    candidates
}

fn plan_in_parallel(kernels: &Kernels, product: &Product, tilings: &[Tiling]) -> Vec<Result<Plan>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = tilings
            .iter()
            .map(|&tiling| {
                scope.spawn(move || {
                    product.plan(kernels, tiling).and_then(|plan| plan.prepare().map(|()| plan))
                })
            })
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
