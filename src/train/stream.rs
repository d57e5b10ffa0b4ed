//! Reading a training set from disk, one window of steps ahead of the device.

use std::sync::Arc;
use std::thread::JoinHandle;

use crate::Result;
use crate::data::Dataset;

/// A window has as many steps as fit both bounds, and at least one.
const MOST_BYTES: usize = 64 << 20;
const MOST_STEPS: usize = 32;

pub(super) struct Stream {
    data: Arc<Dataset>,
    /// The data's images that are trained on.
    images: Vec<usize>,
    /// Each model's order of those, for the epoch under way.
    orders: Vec<Vec<u32>>,
    /// The images that each model has in one window.
    pub window: usize,
    /// The position in the epoch at which the device's window starts.
    start: Option<usize>,
    /// Where the next window starts, and the thread that reads it.
    ahead: Option<(usize, JoinHandle<Result<Dataset>>)>,
}

impl Stream {
    pub fn new(data: &Dataset, images: &[usize], batch_size: usize, models: usize) -> Self {
        let step = batch_size.min(images.len());
        let step_bytes = models * step * data.shape().size() * data.value_bytes();
        let steps = (MOST_BYTES / step_bytes).clamp(1, MOST_STEPS);
        Self {
            data: Arc::new(data.clone()),
            images: images.into(),
            orders: Vec::new(),
            window: images.len().min(steps * step),
            start: None,
            ahead: None,
        }
    }

    /// For each model and each position in an epoch, the image's place in its window.
    pub fn places(&self, models: usize) -> Vec<u32> {
        let place = |model, position| (model * self.window + position % self.window) as u32;
        let positions = || 0..self.images.len();
        (0..models).flat_map(|model| positions().map(move |it| place(model, it))).collect()
    }

    /// Begins an epoch with these orders.
    pub fn follow(&mut self, orders: Vec<Vec<u32>>) {
        self.orders = orders;
        self.start = None;
        self.ahead = None;
    }

    /// The window that holds this position, unless the device has that one already.
    pub fn move_to(&mut self, position: usize) -> Result<Option<Dataset>> {
        let start = position / self.window * self.window;
        if self.start == Some(start) {
            return Ok(None);
        }
        let ahead = self.ahead.take().filter(|(own, _)| *own == start);
        let reader = ahead.map_or_else(|| self.read(start), |(_, reader)| reader);
        let window = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let next = start + self.window;
        self.start = Some(start);
        self.ahead = (next < self.images.len()).then(|| (next, self.read(next)));
        Ok(Some(window))
    }

    /// An epoch's last window is filled up from its start, so that all have one size.
    fn read(&self, start: usize) -> JoinHandle<Result<Dataset>> {
        let drawn =
            self.orders.iter().flat_map(|it| it.iter().cycle().skip(start).take(self.window));
        let images: Vec<_> = drawn.map(|&image| self.images[image as usize]).collect();
        let data = self.data.clone();
        std::thread::spawn(move || data.select(images))
    }
}
