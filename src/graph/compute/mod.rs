//! What each operation gives for one image, in plain `f64` loops. It folds the constants of an
//! import, and is the reference that the kernels are checked against.

mod channels;
pub mod moves;
pub mod rows;
pub mod windows;

use super::{Expr, Function, Op};

/// What dropout at a rate, in a layer, multiplies each element by.
pub(crate) type DropoutFactors<'a> = &'a dyn Fn(f32, usize) -> Vec<f64>;

impl Op {
    /// Its `size` results. Without `dropout`, nothing is dropped. A channelwise operation takes a whole
    /// batch, and any other one image.
    pub(crate) fn compute(
        &self,
        inputs: &[&[f64]],
        size: usize,
        dropout: Option<DropoutFactors>,
    ) -> Vec<f64> {
        match self {
            Self::Input(port, _) => panic!("{port:?} wasn't given"),
            Self::Constant(values) => values.iter().map(|&value| value.into()).collect(),
            Self::Convolve(it) => windows::convolve(it, inputs[0], inputs[1]),
            Self::InputGradient(it) => windows::input_gradient(it, inputs[0], inputs[1]),
            Self::WeightGradient(it) => windows::weight_gradient(it, inputs[0], inputs[1]),
            Self::MatMul(it) => rows::multiply(it, inputs[0], inputs[1]),
            Self::MaxPool(it) => windows::max_pool(it, inputs[0]).0,
            Self::Argmax(it) => {
                windows::max_pool(it, inputs[0]).1.into_iter().map(|tap| tap as f64).collect()
            }
            Self::Unpool(it) => {
                let argmax: Vec<_> = inputs[1].iter().map(|&tap| tap as usize).collect();
                windows::max_pool_gradient(it, inputs[0], &argmax)
            }
            Self::AveragePool(it) => windows::average_pool(it, inputs[0]),
            Self::AverageUnpool(it) => windows::average_pool_gradient(it, inputs[0]),
            Self::Map(expr) => map(expr, inputs, size, dropout),
            Self::Reduce(reduction, it) => rows::reduce(*reduction, it, inputs),
            Self::Channelwise(operation, count) => {
                channels::channelwise(*operation, *count, inputs)
            }
            Self::Broadcast(_) => map(&Expr::X, inputs, size, None),
            Self::Pick(it) => moves::pick(it, inputs[0]),
            Self::Place(it) => moves::place(it, inputs[0]),
            Self::Gather(it) => moves::gather(it, inputs[0]),
            Self::ScatterAdd(it) => moves::scatter_add(it, inputs[0]),
        }
    }
}

/// An expression at each of `size` places. An input that is shorter repeats.
fn map(expr: &Expr, inputs: &[&[f64]], size: usize, dropout: Option<DropoutFactors>) -> Vec<f64> {
    let (function, arguments) = match expr {
        Expr::Input(index) => return inputs[*index].repeat(size / inputs[*index].len().max(1)),
        Expr::Number(number) => return vec![f64::from(*number); size],
        Expr::Apply(function, arguments) => (*function, arguments),
    };
    let mut arguments: Vec<_> = arguments.iter().map(|it| map(it, inputs, size, dropout)).collect();
    if let Function::Dropout { rate, layer } = function {
        arguments.push(dropout.map_or(vec![1.0; size], |factors| factors(rate, layer)));
    }
    if let Function::Upscale { rate } = function {
        arguments.push(vec![dropout.map_or(1.0, |_| 1.0 / (1.0 - f64::from(rate))); size]);
    }
    let mut values = arguments.remove(0);
    for (element, value) in values.iter_mut().enumerate() {
        *value = apply(function, *value, |place| arguments[place - 1][element]);
    }
    values
}

/// `x` is the first argument. Dropout takes its factor as a second.
fn apply(function: Function, x: f64, argument: impl Fn(usize) -> f64) -> f64 {
    match function {
        Function::Add => x + argument(1),
        Function::Subtract => x - argument(1),
        Function::Multiply | Function::Dropout { .. } | Function::Upscale { .. } => x * argument(1),
        Function::Divide => x / argument(1),
        Function::Power => x.powf(argument(1)),
        Function::Max => Some(argument(1)).filter(|&other| other > x).unwrap_or(x),
        Function::Min => Some(argument(1)).filter(|&other| other < x).unwrap_or(x),
        Function::IfPositive => argument(if x <= 0.0 { 2 } else { 1 }),
        Function::Abs => x.abs(),
        Function::Round => x.round_ties_even(),
        Function::Sqrt => x.sqrt(),
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        Function::Erf => libm::erf(x),
        Function::Atan => x.atan(),
        Function::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Function::Tanh => x.tanh(),
        Function::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
    }
}

pub(crate) fn add_to(total: &mut [f64], part: &[f64]) {
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
}

fn add_multiple(total: &mut [f64], factor: f64, values: &[f64]) {
    total.iter_mut().zip(values).for_each(|(total, value)| *total += factor * value);
}
