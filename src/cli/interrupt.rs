//! Turning Ctrl-C and SIGTERM into a request to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// A flag that either signal sets. A second Ctrl-C ends the process at once.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let stop = Arc::<AtomicBool>::default();
    let impatient = Arc::<AtomicBool>::default();
    flag::register_conditional_default(SIGINT, impatient.clone())?;
    flag::register(SIGINT, impatient)?;
    flag::register(SIGINT, stop.clone())?;
    flag::register(SIGTERM, stop.clone())?;
    Ok(stop)
}
