//! Convolution and pooling.

use std::ops::Range;

use super::{add_multiple, add_to};
use crate::Shape;
use crate::graph::{Averaging, Convolution, Pooling, Window};

/// Calls `visit(output pixel, tap, input pixel)` for every tap that lies inside the image.
fn for_each_tap(
    window: Window,
    input: Shape,
    output: Shape,
    mut visit: impl FnMut(usize, usize, usize),
) {
    let place = |axis: usize, position: usize, tap: usize, side: usize| {
        let padded = position * window.stride[axis] + tap * window.dilation[axis];
        padded.checked_sub(window.padding[axis]).filter(|&place| place < side)
    };
    for pixel in 0..output.pixels() {
        for tap in 0..window.taps() {
            let row = place(0, pixel / output.width, tap / window.size[1], input.height);
            let column = place(1, pixel % output.width, tap % window.size[1], input.width);
            if let (Some(row), Some(column)) = (row, column) {
                visit(pixel, tap, row * input.width + column);
            }
        }
    }
}

/// Calls `visit(input, parameters, outputs)` for every input value under a tap, with the weights that
/// multiply it and the outputs that they add to. Whole runs let the compiler use vectors, which the
/// self-check of a large network needs.
fn for_each_run(geometry: &Convolution, mut visit: impl FnMut(usize, Range<usize>, Range<usize>)) {
    let inputs = geometry.group_inputs();
    let outputs = geometry.group_outputs();
    for_each_tap(
        geometry.window,
        geometry.input,
        geometry.output(),
        |output_pixel, tap, input_pixel| {
            for channel in 0..geometry.input.channels {
                let group = channel / inputs;
                let weight_row = tap * inputs + channel % inputs;
                let filters = |row: usize| {
                    let first = row * geometry.out_channels + group * outputs;
                    first..first + outputs
                };
                visit(
                    input_pixel * geometry.input.channels + channel,
                    filters(weight_row),
                    filters(output_pixel),
                );
            }
        },
    );
}

/// With several partial sums, since a single one would wait for each addition in turn.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    let sums = a
        .iter()
        .zip(b)
        .fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

fn first_bias(geometry: &Convolution) -> usize {
    geometry.weight_rows() * geometry.out_channels
}

/// A convolution with its bias.
pub fn convolve(geometry: &Convolution, input: &[f64], parameters: &[f64]) -> Vec<f64> {
    let mut output = vec![0.0; geometry.output().size()];
    for pixel in output.chunks_mut(geometry.out_channels) {
        add_to(pixel, &parameters[first_bias(geometry)..]);
    }
    for_each_run(geometry, |i, p, o| add_multiple(&mut output[o], input[i], &parameters[p]));
    output
}

/// The gradient of a convolution's input.
pub fn input_gradient(
    geometry: &Convolution,
    output_gradient: &[f64],
    parameters: &[f64],
) -> Vec<f64> {
    let mut gradient = vec![0.0; geometry.input.size()];
    for_each_run(geometry, |i, p, o| gradient[i] += dot(&output_gradient[o], &parameters[p]));
    gradient
}

/// One image's share of the gradient of a convolution's parameters.
pub fn weight_gradient(geometry: &Convolution, input: &[f64], output_gradient: &[f64]) -> Vec<f64> {
    let mut gradient = vec![0.0; geometry.parameter_count()];
    for pixel in output_gradient.chunks(geometry.out_channels) {
        add_to(&mut gradient[first_bias(geometry)..], pixel);
    }
    for_each_run(geometry, |i, p, o| add_multiple(&mut gradient[p], input[i], &output_gradient[o]));
    gradient
}

/// Calls `visit(input, tap, output)` for every value that a pool looks at.
fn for_each_candidate(pooling: &Pooling, mut visit: impl FnMut(usize, usize, usize)) {
    let channels = pooling.input.channels;
    for_each_tap(
        pooling.window,
        pooling.input,
        pooling.output(),
        |output_pixel, tap, input_pixel| {
            (0..channels).for_each(|channel| {
                visit(input_pixel * channels + channel, tap, output_pixel * channels + channel)
            });
        },
    );
}

/// The maxima, and the first tap that holds each.
pub fn max_pool(pooling: &Pooling, input: &[f64]) -> (Vec<f64>, Vec<usize>) {
    let size = pooling.output().size();
    let mut maxima = vec![f64::NEG_INFINITY; size];
    let mut argmax = vec![0; size];
    for_each_candidate(pooling, |i, tap, o| {
        if input[i] > maxima[o] {
            maxima[o] = input[i];
            argmax[o] = tap;
        }
    });
    (maxima, argmax)
}

/// The gradient of a max-pool's input.
pub fn max_pool_gradient(pooling: &Pooling, output_gradient: &[f64], argmax: &[usize]) -> Vec<f64> {
    let mut gradient = vec![0.0; pooling.input.size()];
    for_each_candidate(pooling, |i, tap, o| {
        if argmax[o] == tap {
            gradient[i] += output_gradient[o];
        }
    });
    gradient
}

/// For each output pixel, how many taps lie in the image or in the padding that counts.
fn divisors(Averaging { pooling, counted }: &Averaging) -> Vec<f64> {
    let Pooling { input, mut window } = *pooling;
    let height = input.height + counted[0] + counted[2];
    let width = input.width + counted[1] + counted[3];
    (0..4).for_each(|side| window.padding[side] -= counted[side]);
    let mut taps = vec![0.0; pooling.output().pixels()];
    for_each_tap(window, Shape::new(1, height, width), pooling.output(), |pixel, _, _| {
        taps[pixel] += 1.0
    });
    taps
}

/// The mean of each window.
pub fn average_pool(averaging: &Averaging, input: &[f64]) -> Vec<f64> {
    let pooling = &averaging.pooling;
    let divisors = divisors(averaging);
    let mut means = vec![0.0; pooling.output().size()];
    for_each_candidate(pooling, |i, _, o| {
        means[o] += input[i] / divisors[o / pooling.input.channels]
    });
    means
}

/// The gradient of an average pool's input.
pub fn average_pool_gradient(averaging: &Averaging, output_gradient: &[f64]) -> Vec<f64> {
    let pooling = &averaging.pooling;
    let divisors = divisors(averaging);
    let mut gradient = vec![0.0; pooling.input.size()];
    for_each_candidate(pooling, |i, _, o| {
        gradient[i] += output_gradient[o] / divisors[o / pooling.input.channels]
    });
    gradient
}
