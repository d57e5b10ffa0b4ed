//! Timing the steps between reports.

use std::time::{Duration, Instant};

/// The host waits for the device about this often, to report.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// Times the runs of steps between reports, and sizes the next.
pub(super) struct Pace {
    pub steps: usize,
    /// The images and seconds of the first run, and of all the others.
    first: Option<(usize, f64)>,
    rest: (usize, f64),
}

impl Pace {
    pub fn new() -> Self {
        Self { steps: 1, first: None, rest: (0, 0.0) }
    }

    /// Returns the seconds since `start`.
    pub fn record(&mut self, start: Instant, steps: usize, images: usize) -> f64 {
        let seconds = start.elapsed().as_secs_f64();
        self.steps = ((steps as f64 * REPORT_INTERVAL.as_secs_f64() / seconds) as usize).max(1);
        match self.first {
            None => self.first = Some((images, seconds)),
            Some(_) => self.rest = (self.rest.0 + images, self.rest.1 + seconds),
        }
        seconds
    }

    /// Zero if no step was taken.
    pub fn images_per_second(&self) -> f64 {
        let (images, seconds) = self.first.filter(|_| self.rest.0 == 0).unwrap_or(self.rest);
        images as f64 / f64::max(seconds, f64::MIN_POSITIVE)
    }
}
