//! The counters that make one plan do something new at each replay.

use bytemuck::{Pod, Zeroable};

use super::{Batch, Kernels, Step};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Gpu, Plan, Span};

/// Where one model's run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Clock {
    /// The seed of its random numbers.
    pub seed: u64,
    /// The steps taken so far.
    pub step: u32,
    /// The place of the batch's first image in the data.
    pub position: u32,
}

/// A [`Clock`] for each model, on the device.
#[derive(Clone, Debug)]
pub struct Clocks {
    buffer: Buffer,
    places: Option<Buffer>,
}

impl Clocks {
    const WORDS: usize = size_of::<Clock>() / 4;

    /// Puts these clocks on the device.
    pub fn new(gpu: &Gpu, clocks: &[Clock]) -> Result<Self> {
        Ok(Self { buffer: gpu.upload(clocks)?, places: None })
    }

    /// These clocks for a batch whose images lie at these places in the data, rather than from
    /// the clock's position on.
    pub(crate) fn at_places(self, gpu: &Gpu, places: &[u32]) -> Result<Self> {
        Ok(Self { places: Some(gpu.upload(places)?), ..self })
    }

    /// Sets every clock.
    pub fn set(&self, gpu: &Gpu, clocks: &[Clock]) -> Result<()> {
        gpu.write(&self.buffer, 0, clocks)
    }

    /// Clocks in a buffer that already holds them.
    pub(crate) fn in_buffer(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), places: None }
    }

    /// The random numbers for one purpose.
    pub fn random(&self, purpose: Purpose) -> Random {
        Random { clocks: self.clone(), purpose }
    }

    pub(super) fn bind(&self, dispatch: Dispatch, models: usize) -> Dispatch {
        dispatch.reads("clocks", &self.buffer, models * Self::WORDS)
    }

    /// Binds `common/random.wgsl`.
    pub(super) fn bind_random(&self, dispatch: Dispatch, batch: Batch) -> Dispatch {
        let dispatch = self
            .bind(dispatch, batch.models())
            .flag("randomized", true)
            .flag("numbered", self.places.is_some());
        self.places.iter().fold(dispatch, |dispatch, it| dispatch.reads("places", it, it.size()))
    }
}

/// What random numbers are for. Each purpose has a stream of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The noise on images.
    Noise,
    /// An attack's random start.
    Start,
    /// The augmentation of training images.
    Augment,
    /// The dropout layer with this index.
    Dropout(usize),
}

impl Purpose {
    pub(crate) fn code(self) -> u32 {
        match self {
            Self::Noise => 0,
            Self::Start => 1,
            Self::Augment => 2,
            Self::Dropout(layer) => 256 + layer as u32,
        }
    }
}

/// Random numbers that are a hash of the clock, the purpose, the image and the element.
#[derive(Clone, Debug)]
pub struct Random {
    clocks: Clocks,
    purpose: Purpose,
}

impl Random {
    pub(super) fn is_numbered(&self) -> bool {
        self.clocks.places.is_some()
    }

    pub(super) fn bind(&self, dispatch: Dispatch, batch: Batch) -> Dispatch {
        self.clocks.bind_random(dispatch, batch).count("purpose", self.purpose.code() as usize)
    }
}

impl Kernels {
    /// Moves every clock on by one step and by `images` images.
    pub fn tick(&self, clocks: &Clocks, images: usize) -> Result<Plan> {
        self.move_on(clocks, 1, images)
    }

    /// Sets each model's three `values` from the row of its `[models][period][3]` table that its
    /// clock's step names.
    pub(crate) fn look_up(
        &self,
        table: &Buffer,
        clocks: &Clocks,
        values: [&Buffer; 3],
    ) -> Result<Plan> {
        let models = values[0].size();
        let dispatch = clocks
            .bind(Dispatch::new("schedule", "ops/look_up.wgsl"), models)
            .count("period", table.size() / (3 * models))
            .reads("table", table, Span { used: 3 * models, ..table.size().into() });
        let named = ["radii", "step_sizes", "learning_rates"].into_iter().zip(values);
        let dispatch =
            named.fold(dispatch, |dispatch, (name, it)| dispatch.writes(name, it, models));
        self.checked(Step::LookUp, self.for_each(dispatch, Batch::new(models, 1), 1, 1))
    }

    pub(crate) fn move_on(
        &self,
        Clocks { buffer, .. }: &Clocks,
        steps: usize,
        images: usize,
    ) -> Result<Plan> {
        let dispatch =
            Dispatch::new("tick", "ops/tick.wgsl").count("steps", steps).count("advance", images);
        let models = Batch::new(buffer.size() / Clocks::WORDS, 1);
        self.checked(
            Step::Tick,
            self.for_each(dispatch.writes("clocks", buffer, buffer.size()), models, 1, 1),
        )
    }
}
