//! The kernels without the rest of gibbon: `cargo run --example kernels --no-default-features`.

use gibbon::gpu::{Buffer, Gpu};
use gibbon::kernel::{Batch, Kernels, Output, Rule};
use gibbon::model::{Convolution, Pooling, Window};
use gibbon::{Shape, wgpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    on_slices()?;
    on_your_own_device()
}

/// Convolution, pooling, a matrix product and the loss, forward and backward.
fn on_slices() -> gibbon::Result<()> {
    let kernels = Kernels::new(&Gpu::new()?);
    let run = kernels.on_slices();
    let convolution = Convolution::new(Shape::new(3, 8, 8), 4, Window::square(3).with_padding(1));
    let pooling = Pooling::halving(convolution.output());
    let features = pooling.output().size();
    let classes = 5;
    let labels = [3, 1];

    let images = wave(labels.len() * convolution.input.size());
    let mut filters = wave(convolution.parameter_count());
    let mut matrix = wave(features * classes);
    for step in 1..=3 {
        let maps = run.convolve(&convolution, &images, &filters)?;
        let (pooled, winners) = run.max_pool(&pooling, &maps)?;
        let logits = run.matmul(&pooled, &matrix, features)?;
        let (loss, logit_gradient) = run.cross_entropy(&logits, &labels)?;

        let (pooled_gradient, matrix_gradient) =
            run.matmul_backward(&pooled, &matrix, features, &logit_gradient)?;
        let map_gradient = run.max_pool_backward(&pooling, &pooled_gradient, &winners)?;
        let (image_gradient, filter_gradient) =
            run.convolve_backward(&convolution, &images, &filters, &map_gradient)?;

        let steepest = image_gradient.iter().fold(0.0, |most: f32, slope| most.max(slope.abs()));
        println!("step {step}: loss {loss:.4}, steepest pixel {steepest:.4}");
        descend(&mut filters, &filter_gradient);
        descend(&mut matrix, &matrix_gradient);
    }
    Ok(())
}

/// A dense layer with ReLU, on buffers and in a command encoder that the caller made.
fn on_your_own_device() -> Result<(), Box<dyn std::error::Error>> {
    use wgpu::util::{BufferInitDescriptor, DeviceExt};

    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let buffer = |values: &[f32]| -> Buffer {
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
        let contents = bytemuck::cast_slice(values);
        device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage }).into()
    };
    // Two rows of weights, and then the bias.
    let input = buffer(&[1.0, 2.0]);
    let parameters = buffer(&[1.0, -1.0, 3.0, -1.0, 0.5, 0.5]);
    let output = Output {
        rule: Rule { relu: true, ..Rule::default() },
        ..Output::plain(&buffer(&[0.0; 2]))
    };

    let gpu = Gpu::from_device(device.clone(), queue.clone());
    let plan = Kernels::new(&gpu).convolve(
        &Convolution::dense(2, 2),
        Batch::of(1),
        &input,
        &parameters,
        &output,
    )?;
    let mut encoder = device.create_command_encoder(&Default::default());
    plan.encode(&mut encoder);
    queue.submit([encoder.finish()]);

    let result = gpu.read::<f32>(&output.values)?;
    println!("relu(x · W + b) = {result:?}");
    assert_eq!(result, [7.5, 0.0]);
    Ok(())
}

fn wave(count: usize) -> Vec<f32> {
    (0..count).map(|index| 0.3 * ((index * index) as f32).sin()).collect()
}

fn descend(values: &mut [f32], gradient: &[f32]) {
    values.iter_mut().zip(gradient).for_each(|(value, slope)| *value -= 0.1 * slope);
}

#[test]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
