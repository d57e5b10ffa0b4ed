//! Checks, then times, the kernels and the paper's steps through the library: `cargo bench`.

use std::time::Duration;

use gibbon::bench::cases;
use gibbon::bench::workloads::{Subject, WORKLOADS};
use gibbon::data::{Dataset, Split};
use gibbon::gpu::Gpu;
use gibbon::kernel::Kernels;

fn main() -> gibbon::Result<()> {
    // SAFETY: no other thread exists yet.
    unsafe { gibbon::gpu::prepare_environment() };
    let kernels = Kernels::new(&Gpu::new()?);
    let budget = Duration::from_secs(1);
    println!("{}", kernels.gpu().adapter());
    for case in cases::timed() {
        let time = case.time(&kernels, budget)?;
        let rate = time.gflops.map_or(String::new(), |rate| format!("{rate:.1} GFLOP/s"));
        let milliseconds = 1e3 * time.seconds;
        let ratio = time.reference_seconds / time.seconds;
        println!("{:28}{milliseconds:12.4} ms {rate:>16} {ratio:9.1}× a plain f64 loop", case.name);
    }
    let subject = Subject::new("paper", &Dataset::sample(Split::Train)?)?;
    for workload in WORKLOADS {
        let time = workload.time(&workload.checked_plan(&kernels, &subject)?, budget)?;
        let milliseconds = 1e3 * time.seconds;
        let rate = time.images_per_second;
        println!("{:28}{milliseconds:12.4} ms {rate:15.0} images/s", workload.name());
    }
    Ok(())
}
