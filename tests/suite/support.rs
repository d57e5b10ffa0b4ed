use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use gibbon::data::{Dataset, Pixels, Split};
use gibbon::gpu::Gpu;
use gibbon::kernel::{Kernels, Schedule};
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::reference::relative_error;
use gibbon::train::train;
use gibbon::{Shape, wgpu};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Every kind of layer, fused and not, with a residual connection and odd sizes.
pub const EVERY_LAYER: &str = r#"layers = [
    { type = "conv", channels = 6, kernel = 3, padding = "same" },
    { type = "relu" },
    { type = "max-pool", kernel = 2 },
    { type = "conv", channels = 6, kernel = [2, 3], padding = "same", groups = 2 },
    { type = "dropout", rate = 0.2 },
    { type = "add", with = "pool1" },
    { type = "relu" },
    { type = "max-pool", kernel = 2, stride = 1 },
    { type = "conv", channels = 5, kernel = 1 },
    { type = "conv", channels = 6, kernel = 3, padding = "same" },
    { type = "relu" },
    { type = "dense", units = 9 },
    { type = "relu" },
    { type = "dropout", rate = 0.4 },
    { type = "dense" },
]"#;

/// Every kind of layer that imported networks add, for 3×8×6 images.
pub const IMPORTED_LAYERS: &str = r#"layers = [
    { type = "normalize", mean = [0.4, 0.5, 0.6], std = [0.3] },
    { type = "pad", padding = [1, 0, 2, 3], mode = "reflect" },
    { type = "conv", channels = 5, kernel = 3 },
    { type = "leaky-relu", slope = 0.2 },
    { type = "average-pool", kernel = 3, stride = 2, padding = [1, 1, 0, 1], ceil = true, count_padding = true },
    { type = "conv", channels = 3, kernel = 2 },
    { type = "tanh" },
    { type = "pad", padding = 1, channels = [1, 0], value = -0.5 },
    { type = "max-pool", kernel = 2, dilation = 2, ceil = true },
    { type = "scale", scale = [2, -1, 0.5, 3], shift = [0.25] },
    { type = "gather", shape = [2, 2, 3], sources = [23, 1, 1, 9, 8, 7, 14, 20, 3, 11, 16, 0] },
    { type = "conv", channels = 6, kernel = 1 },
    { type = "sigmoid" },
    { type = "average-pool" },
    { type = "dense" },
]"#;

/// Devices whose tests have ended, with their compiled shaders.
static IDLE: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());

/// A device that one thread has to itself.
struct Lease(Gpu);

impl Lease {
    fn take() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        Self(idle.unwrap_or_else(|| Gpu::new().unwrap_or_else(|error| panic!("{error}"))))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        IDLE.lock().unwrap().push(self.0.clone());
    }
}

/// Tests that run side by side get different devices, since lavapipe compiles on one core for each.
pub fn kernels() -> Kernels {
    thread_local!(static LEASE: Lease = Lease::take());
    LEASE.with(|lease| Kernels::new(&lease.0))
}

/// A GPU's kernels, on a device of the test's own, with no optional feature.
pub fn kernels_within(limits: wgpu::Limits) -> Outcome<Kernels> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let descriptor = wgpu::DeviceDescriptor { required_limits: limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
    let schedules = Kernels::every_schedule(&Gpu::from_device(device, queue));
    Ok(schedules
        .into_iter()
        .find(|it| it.schedule() == Schedule::Portable)
        .ok_or("no portable schedule")?)
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn fixture(name: &str) -> PathBuf {
    in_repository("tests/fixtures").join(name)
}

pub fn random_data(shape: Shape, count: usize, classes: u32) -> Outcome<Dataset> {
    let mut random = ChaCha8Rng::seed_from_u64(5);
    let pixels = Pixels::Bytes((0..count * shape.size()).map(|_| random.random::<u8>()).collect());
    Ok(Dataset::new(shape, pixels, Some((0..count as u32).map(|image| image % classes).collect()))?)
}

/// [`EVERY_LAYER`], and `count` random images for it.
pub fn tiny_problem(count: usize) -> Outcome<(Architecture, Dataset)> {
    let data = random_data(Shape::new(3, 8, 6), count, 4)?;
    Ok((Architecture::new(&Description::parse(EVERY_LAYER)?, data.shape(), 4)?, data))
}

/// A residual network with batch norms and a group norm, and `count` random images for it.
pub fn normed_problem(count: usize) -> Outcome<(Architecture, Dataset)> {
    let layers = r#"layers = [
        { type = "conv", channels = 4, kernel = 3, padding = "same", bias = false },
        { type = "batch-norm" },
        { type = "relu" },
        { type = "block", repeat = 2, layers = [
            { type = "conv", channels = 4, kernel = 3, padding = "same", bias = false },
            { type = "batch-norm" },
            { type = "add", with = "input" },
            { type = "silu" },
        ] },
        { type = "conv", channels = 6, kernel = 3, stride = 2 },
        { type = "group-norm", groups = 2 },
        { type = "dense" },
    ]"#;
    let data = random_data(Shape::new(3, 8, 6), count, 4)?;
    Ok((Architecture::new(&Description::parse(layers)?, data.shape(), 4)?, data))
}

pub fn digits(count: usize) -> Outcome<Dataset> {
    Ok(Dataset::sample(Split::Test)?.first(count)?)
}

/// An `mlp` that has learnt the sample.
pub fn digit_model() -> &'static Model {
    static MODEL: LazyLock<Model> = LazyLock::new(|| {
        let data = Dataset::sample(Split::Train).unwrap();
        let architecture =
            Architecture::new(&Description::open("mlp").unwrap(), data.shape(), 10).unwrap();
        let training = Training {
            method: Method::Standard,
            epochs: 3,
            learning_rate: 3e-3,
            ..Training::default()
        };
        train(&kernels(), &architecture, &data, &training, &mut |_| {}).unwrap().model
    });
    &MODEL
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let error = relative_error(found, expected);
    assert!(error <= tolerance, "the relative error is {error:e}, above {tolerance:e}");
}

/// The call fails with one line that holds `cause`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T, impl ToString + Debug>, cause: &str) {
    let message =
        result.err().map(|error| error.to_string()).unwrap_or_else(|| "no error".to_owned());
    assert!(
        message.contains(cause) && !message.contains('\n'),
        "expected '{cause}', but got: {message}"
    );
}
