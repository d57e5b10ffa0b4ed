//! The trials of changes to images.

use rand::RngExt;

use crate::check::rig::{At, Rig, Tensor};
use crate::gpu::{Buffer, Gpu, Plan};
use crate::graph::Number;
use crate::kernel::{Ascent, Ball, Clock, Kernels, Limits, Noise, Purpose, Squeezer};
use crate::{Result, Shape, reference};

impl Limits {
    /// Whether an element may move. A trial's region leaves out every third.
    pub(super) fn is_free(&self, element: usize) -> bool {
        !self.region || !element.is_multiple_of(3)
    }

    pub(super) fn upload_region(&self, gpu: &Gpu) -> Result<Option<Buffer>> {
        let mask =
            || (0..self.size).map(|element| f32::from(self.is_free(element))).collect::<Vec<_>>();
        self.region.then(|| gpu.upload(&mask())).transpose()
    }
}

/// Originals, and a radius for each model.
struct Centres {
    originals: Tensor,
    radii: Tensor,
    region: Option<Buffer>,
    limits: Limits,
}

impl Centres {
    fn new(rig: &mut Rig, limits: Limits) -> Result<Self> {
        let originals = rig.floats(rig.batch, limits.size, [0.0, 1.0])?;
        let radii = rig.floats(rig.per_model(), 1, [0.1, 0.4])?;
        Ok(Self { originals, radii, region: limits.upload_region(&rig.gpu)?, limits })
    }

    /// The values of a row that may move.
    fn free(&self, row: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let elements = (0..self.limits.size).zip(row);
        elements
            .filter(|&(element, _)| self.limits.is_free(element))
            .map(|(_, value)| value)
            .collect()
    }

    /// The original, with its free values moved as `change` moves them in a ball of their own.
    fn expected(&self, at: At, change: impl FnOnce(reference::Ball) -> Vec<f64>) -> Vec<f64> {
        let whole = self.originals.at(at);
        let Limits { norm, clip, .. } = self.limits;
        let original = &self.free(whole.iter().copied());
        let mut moved =
            change(reference::Ball { original, radius: self.radii.at(at)[0], norm, clip })
                .into_iter();
        let value = |(element, &kept)| {
            self.limits.is_free(element).then(|| moved.next()).flatten().unwrap_or(kept)
        };
        whole.iter().enumerate().map(value).collect()
    }

    fn ball<'a>(&'a self, images: &'a Tensor) -> Ball<'a> {
        let Limits { size, norm, clip, .. } = self.limits;
        let originals = &self.originals.buffer;
        let radii = &self.radii.buffer;
        Ball {
            size,
            originals,
            images: &images.buffer,
            radii,
            norm,
            clip,
            region: self.region.as_ref(),
        }
    }
}

pub(super) fn add_noise(
    kernels: &Kernels,
    rig: &mut Rig,
    limits: Limits,
    noise: Noise,
    numbered: bool,
) -> Result<Plan> {
    let batch = rig.batch;
    let centres = Centres::new(rig, limits)?;
    let (mut clocks, times) = rig.clocks()?;
    let places: Vec<_> = (0..batch.capacity() as u32).map(|row| 7 * row + 3).collect();
    if numbered {
        clocks = clocks.at_places(&rig.gpu, &places)?;
    }
    let images = rig.blank(Number::F32, batch, limits.size)?;
    rig.expect(&images, |at| {
        let clock = times[at.model];
        let row = batch.first() + at.image;
        let (clock, row) =
            if numbered { (Clock { position: places[row], ..clock }, 0) } else { (clock, row) };
        let draws = centres.free(reference::random(clock, Purpose::Noise, row));
        centres.expected(at, |ball| ball.noisy(noise, draws.into_iter()))
    });
    kernels.add_noise(batch, centres.ball(&images), noise, &clocks.random(Purpose::Noise))
}

pub(super) fn ascend(
    kernels: &Kernels,
    rig: &mut Rig,
    limits: Limits,
    stop: bool,
    descend: bool,
) -> Result<Plan> {
    let batch = rig.batch;
    let size = limits.size;
    let centres = Centres::new(rig, limits)?;
    let random = rig.floats(batch, size, [0.0, 1.0])?;
    let images = rig.computed(size, |at, i| {
        if limits.is_free(i) { &random } else { &centres.originals }.at(at)[i]
    })?;
    let steps = rig.floats(rig.per_model(), 1, [0.01, 0.2])?;
    let elsewhere = batch.range(0, batch.images());
    // Coarse gradients hold exact zeros.
    rig.coarse = true;
    let gradient = rig.floats(elsewhere, size, [-0.2, 0.2])?;
    // Whichever way the steps go, one of two neighbours has gone far enough.
    let margins =
        rig.filled(Number::F32, elsewhere, 1, |_, at| [-0.5, 0.5, 0.125][at.image % 3])?;
    rig.expect(&images, |at| {
        let sense = if descend { -1.0 } else { 1.0 };
        let step =
            if stop && sense * margins.at(at)[0] > 0.25 { 0.0 } else { sense * steps.at(at)[0] };
        let [image, slopes] =
            [&images, &gradient].map(|it| centres.free(it.at(at).iter().copied()));
        centres.expected(at, |ball| ball.ascend(&image, &slopes, step))
    });
    let stop = stop.then_some((&margins.buffer, 0.25));
    let ascent = Ascent {
        gradient: &gradient.buffer,
        gradient_first: 0,
        step_sizes: &steps.buffer,
        descend,
        stop,
    };
    kernels.ascend(batch, centres.ball(&images), ascent)
}

pub(super) fn squeeze(
    kernels: &Kernels,
    rig: &mut Rig,
    shape: Shape,
    squeezer: Squeezer,
    soft: bool,
) -> Result<Plan> {
    let input = squeezable(rig, shape)?;
    let output = rig.blank(Number::F32, rig.batch, shape.size())?;
    rig.expect(&output, |at| {
        reference::squeeze(squeezer, soft, shape, input.at(at)).iter().map(|it| it.value).collect()
    });
    kernels.squeeze(squeezer, soft, shape, rig.batch, &input.buffer, &output.buffer)
}

pub(super) fn squeeze_gradient(
    kernels: &Kernels,
    rig: &mut Rig,
    shape: Shape,
    squeezer: Squeezer,
) -> Result<Plan> {
    let input = squeezable(rig, shape)?;
    let after = rig.images(shape.size())?;
    let total = rig.images(shape.size())?;
    rig.expect(&total, |at| {
        let gradient = reference::squeeze_gradient(squeezer, shape, input.at(at), after.at(at));
        gradient.iter().zip(total.at(at)).map(|(own, earlier)| own + earlier).collect()
    });
    kernels.squeeze_gradient(
        squeezer,
        shape,
        rig.batch,
        &input.buffer,
        &after.buffer,
        &total.buffer,
    )
}

/// Images whose values often tie, and never lie halfway between two levels.
fn squeezable(rig: &mut Rig, shape: Shape) -> Result<Tensor> {
    rig.filled(Number::F32, rig.batch, shape.size(), |random, _| {
        (f64::from(random.random_range(0..32)) + 0.25) / 32.0
    })
}
