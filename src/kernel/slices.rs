//! The kernels on host memory, for one model: each call uploads, runs and reads back.

use super::{
    Ascent, Ball, Batch, Clock, Clocks, Epilogue, Kernels, Loss, Noise, Purpose, Register, Scores,
    Update,
};
use crate::Result;
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::graph::{Convolution, Expr, Function, Number, Pooling};
use crate::model::Norm;

/// The host gets each argmax and each mask's bit in a word of its own.
const WORD: Number = Number::Bits(32);

/// The operations of [`Kernels`] on slices, with the same layouts. The number of images follows
/// from the slices' lengths. For repeated work, keep the data in buffers and reuse a [`Plan`].
#[derive(Clone, Copy)]
pub struct Slices<'a>(&'a Kernels);

impl Kernels {
    /// These kernels, on host memory.
    pub fn on_slices(&self) -> Slices<'_> {
        Slices(self)
    }
}

impl Slices<'_> {
    /// A convolution with its bias.
    pub fn convolve(
        self,
        geometry: &Convolution,
        input: &[f32],
        parameters: &[f32],
    ) -> Result<Vec<f32>> {
        geometry.check()?;
        let (batch, input) = self.images("input", input, geometry.input.size())?;
        let parameters = self.exactly("parameters", parameters, geometry.parameter_count())?;
        self.result(batch.values(geometry.output().size()), |output| {
            self.0.convolve(geometry, batch, &input, &parameters, Epilogue::storing(output))
        })
    }

    /// The gradients of a convolution's input and of its parameters.
    pub fn convolve_backward(
        self,
        geometry: &Convolution,
        input: &[f32],
        parameters: &[f32],
        output_gradient: &[f32],
    ) -> Result<(Vec<f32>, Vec<f32>)> {
        geometry.check()?;
        let (batch, input) = self.images("input", input, geometry.input.size())?;
        let parameters = self.exactly("parameters", parameters, geometry.parameter_count())?;
        let after = self.exactly(
            "output gradient",
            output_gradient,
            batch.values(geometry.output().size()),
        )?;
        let for_input = |into: &Buffer| {
            self.0.input_gradient(geometry, batch, &after, &parameters, Epilogue::storing(into))
        };
        let for_parameters =
            |into: &Buffer| self.0.weight_gradient(geometry, batch, &input, &after, into);
        Ok((self.result(input.size(), for_input)?, self.result(parameters.size(), for_parameters)?))
    }

    /// `a · b` for row-major matrices, where `a` has `depth` columns and `b` has `depth` rows.
    pub fn matmul(self, a: &[f32], b: &[f32], depth: usize) -> Result<Vec<f32>> {
        self.convolve(&Convolution::matmul(depth, b.len() / depth.max(1)), a, b)
    }

    /// The gradients of `a` and of `b`, from that of their product.
    pub fn matmul_backward(
        self,
        a: &[f32],
        b: &[f32],
        depth: usize,
        output_gradient: &[f32],
    ) -> Result<(Vec<f32>, Vec<f32>)> {
        self.convolve_backward(
            &Convolution::matmul(depth, b.len() / depth.max(1)),
            a,
            b,
            output_gradient,
        )
    }

    /// The maxima, and the argmax of each, which the backward pass needs.
    pub fn max_pool(self, pooling: &Pooling, input: &[f32]) -> Result<(Vec<f32>, Vec<u32>)> {
        pooling.check()?;
        let (batch, input) = self.images("input", input, pooling.input.size())?;
        let argmax = self.0.gpu.zeros(batch.values(pooling.output().size()))?;
        let pool = |output: &Buffer| {
            let mut epilogue = Epilogue::storing(output);
            epilogue.store(Epilogue::ARGMAX, &argmax, WORD);
            self.0.max_pool(pooling, batch, &input, epilogue)
        };
        Ok((self.result(argmax.size(), pool)?, self.0.gpu.read(&argmax)?))
    }

    /// The gradient of a max-pool's input.
    pub fn max_pool_backward(
        self,
        pooling: &Pooling,
        output_gradient: &[f32],
        argmax: &[u32],
    ) -> Result<Vec<f32>> {
        pooling.check()?;
        let (batch, after) =
            self.images("output gradient", output_gradient, pooling.output().size())?;
        let argmax = self.exactly("argmax", argmax, after.size())?;
        self.result(batch.values(pooling.input.size()), |into| {
            self.0.max_pool_gradient(
                pooling,
                batch,
                &after,
                (&argmax, WORD),
                Epilogue::storing(into),
            )
        })
    }

    /// ReLU if `relu`, then dropout at `rate` with the random numbers that `seed` decides. It also
    /// returns the mask that the backward pass needs: one where a value passed, and otherwise zero.
    pub fn activate(
        self,
        input: &[f32],
        relu: bool,
        rate: f32,
        seed: u64,
    ) -> Result<(Vec<f32>, Vec<u32>)> {
        let (batch, input) = self.images("input", input, input.len())?;
        let mask = self.0.gpu.zeros(input.size())?;
        let mut epilogue = Epilogue { clocks: Some(self.clocks(seed)?), ..Epilogue::default() };
        let passes = if relu { Expr::mask() } else { Expr::Number(1.0) };
        let factor =
            epilogue.apply(&Function::Dropout { rate, layer: 0 }.of([passes]), &[Epilogue::RESULT]);
        let passed = epilogue.apply(&Expr::mask(), &[factor]);
        epilogue.store(passed, &mask, WORD);
        let values = self.masked(batch, &input, epilogue, passed, rate)?;
        Ok((values, self.0.gpu.read(&mask)?))
    }

    /// The gradient of [`Slices::activate`]'s input.
    pub fn activate_backward(
        self,
        output_gradient: &[f32],
        mask: &[u32],
        rate: f32,
    ) -> Result<Vec<f32>> {
        let (batch, after) =
            self.images("output gradient", output_gradient, output_gradient.len())?;
        let mut epilogue = Epilogue::default();
        let passed = epilogue.load(&self.exactly("mask", mask, after.size())?, WORD);
        self.masked(batch, &after, epilogue, passed, rate)
    }

    /// `input` with zeros where `passed` has them, and the rest scaled as dropout scales it.
    fn masked(
        self,
        batch: Batch,
        input: &Buffer,
        mut epilogue: Epilogue,
        passed: Register,
        rate: f32,
    ) -> Result<Vec<f32>> {
        ensure!((0.0..1.0).contains(&rate), Setting, "the dropout rate {rate} is outside [0, 1)");
        let kept = Function::IfPositive.of([
            Expr::Input(1),
            Expr::X * (1.0 / (1.0 - rate)),
            Expr::Number(0.0),
        ]);
        let result = epilogue.apply(&kept, &[Epilogue::RESULT, passed]);
        self.result(input.size(), |into| {
            epilogue.store(result, into, Number::F32);
            self.0.map(input.size(), batch, input, epilogue)
        })
    }

    /// The mean softmax cross-entropy, and its gradient for the logits.
    pub fn cross_entropy(self, logits: &[f32], labels: &[u32]) -> Result<(f32, Vec<f32>)> {
        let gpu = &self.0.gpu;
        let classes = logits.len() / labels.len().max(1);
        let logits = &self.exactly("logits", logits, classes * labels.len())?;
        let fit = labels.iter().all(|&label| (label as usize) < classes);
        ensure!(fit, Mismatch, "a label is outside the {classes} classes");
        let (batch, labels) = self.images("labels", labels, 1)?;
        let weights = gpu.upload(&vec![1.0 / batch.images() as f32; batch.images()])?;
        let scores = Scores { classes, logits, labels: &labels };
        let losses = gpu.zeros(batch.images())?;
        let loss =
            |into: &Buffer| self.0.loss(Loss::CrossEntropy, batch, scores, &weights, &losses, into);
        let gradient = self.result(logits.size(), loss)?;
        Ok((gpu.read::<f32>(&losses)?.iter().sum(), gradient))
    }

    /// One step of Adam, after `steps` earlier ones. It updates the parameters, the running means
    /// and the running variances, in that order in `state`.
    pub fn adam(
        self,
        state: [&mut [f32]; 3],
        gradient: &[f32],
        learning_rate: f32,
        steps: u32,
    ) -> Result<()> {
        let gpu = &self.0.gpu;
        let size = gradient.len();
        let (_, gradient) = self.images("gradient", gradient, size)?;
        let upload = |index: usize| self.exactly("Adam's state", state[index], size);
        let [parameters, means, variances] = [upload(0)?, upload(1)?, upload(2)?];
        let clocks = Clocks::new(gpu, &[Clock { step: steps, ..Clock::default() }])?;
        let rates = gpu.upload(&[learning_rate])?;
        let moments = [&means, &variances];
        self.0
            .optimize(&Update::adam(size), &gradient, &rates, &clocks, &moments, &parameters)?
            .run()?;
        for (values, buffer) in state.into_iter().zip([&parameters, &means, &variances]) {
            values.copy_from_slice(&gpu.read(buffer)?);
        }
        Ok(())
    }

    /// `originals` with noise of this radius, clipped to [0, 1] if `clip`.
    pub fn add_noise(
        self,
        originals: &[f32],
        noise: Noise,
        radius: f32,
        clip: bool,
        seed: u64,
    ) -> Result<Vec<f32>> {
        let random = self.clocks(seed)?.random(Purpose::Noise);
        self.in_ball(originals, originals, radius, clip, |batch, ball| {
            self.0.add_noise(batch, ball, noise, &random)
        })
    }

    /// One step of FGSM or PGD: `images` moved by `step` along the gradient's sign, kept within
    /// `radius` of `originals`, and clipped to [0, 1] if `clip`.
    pub fn ascend(
        self,
        images: &[f32],
        originals: &[f32],
        gradient: &[f32],
        step: f32,
        radius: f32,
        clip: bool,
    ) -> Result<Vec<f32>> {
        let gradient = &self.exactly("gradient", gradient, images.len())?;
        let step_sizes = &self.0.gpu.upload(&[step])?;
        let ascent = Ascent { gradient, gradient_first: 0, step_sizes, stop: None, descend: false };
        self.in_ball(images, originals, radius, clip, |batch, ball| {
            self.0.ascend(batch, ball, ascent)
        })
    }

    fn in_ball(
        self,
        images: &[f32],
        originals: &[f32],
        radius: f32,
        clip: bool,
        plan: impl FnOnce(Batch, Ball) -> Result<Plan>,
    ) -> Result<Vec<f32>> {
        let size = images.len();
        let radii = &self.0.gpu.upload(&[radius])?;
        let (batch, images) = self.images("images", images, size)?;
        let originals = &self.exactly("originals", originals, size)?;
        plan(
            batch,
            Ball { size, originals, images: &images, radii, norm: Norm::Linf, clip, region: None },
        )?
        .run()?;
        self.0.gpu.read(&images)
    }

    fn clocks(self, seed: u64) -> Result<Clocks> {
        Clocks::new(&self.0.gpu, &[Clock { seed, ..Clock::default() }])
    }

    fn images<T: bytemuck::Pod>(
        self,
        name: &str,
        values: &[T],
        size: usize,
    ) -> Result<(Batch, Buffer)> {
        let held = values.len();
        ensure!(
            held > 0 && held.is_multiple_of(size),
            Mismatch,
            "{name}: {held} values don't make rows of {size}"
        );
        Ok((Batch::of(held / size), self.0.gpu.upload(values)?))
    }

    fn exactly<T: bytemuck::Pod>(self, name: &str, values: &[T], size: usize) -> Result<Buffer> {
        ensure!(
            values.len() == size,
            Mismatch,
            "{name}: expected {size} values, but got {}",
            values.len()
        );
        self.0.gpu.upload(values)
    }

    fn result(self, size: usize, plan: impl FnOnce(&Buffer) -> Result<Plan>) -> Result<Vec<f32>> {
        let buffer = self.0.gpu.zeros(size)?;
        plan(&buffer)?.run()?;
        self.0.gpu.read(&buffer)
    }
}
