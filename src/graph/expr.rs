//! Expressions on single elements, and their derivatives.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::{Add, Div, Mul, Sub};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;

/// What expressions are made of. Each is also a line in `compute`, and a function in
/// `shaders/common/functions.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Function {
    /// a + b.
    Add,
    /// a − b.
    Subtract,
    /// a · b.
    Multiply,
    /// a / b.
    Divide,
    /// aᵇ.
    Power,
    /// The larger of two. In a tie the first gets the gradient, so that a pixel at the edge of its
    /// range still has one after clipping.
    Max,
    /// The smaller of two, with the same rule for a tie.
    Min,
    /// The third argument where the first is at most zero, and otherwise the second.
    IfPositive,
    /// |x|.
    Abs,
    /// The nearest whole number, with ties to even. The gradient passes straight through, since
    /// its true one, zero, would hide a quantised model from every attack.
    Round,
    /// √x, whose gradient at zero counts as zero.
    Sqrt,
    /// eˣ.
    Exp,
    /// ln x.
    Log,
    /// Gauss's error function.
    Erf,
    /// The inverse of the tangent.
    Atan,
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// ln(1 + eˣ).
    Softplus,
    /// In training, zero with the probability `rate`, and otherwise x / (1 − rate).
    Dropout {
        /// In [0, 1).
        rate: f32,
        /// Keys its random numbers.
        layer: usize,
    },
    /// What dropout does with the elements that it keeps.
    Upscale {
        /// Dropout's.
        rate: f32,
    },
}

impl Function {
    /// This function of these arguments.
    pub fn of(self, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::Apply(self, arguments.into())
    }

    fn arguments(self) -> usize {
        match self {
            Self::IfPositive => 3,
            Self::Add | Self::Subtract | Self::Multiply | Self::Divide => 2,
            Self::Power | Self::Max | Self::Min => 2,
            _ => 1,
        }
    }

    /// The gradient of the argument at `place`, where `after` is that of the result.
    fn gradient(self, arguments: &[Expr], place: usize, after: Expr) -> Option<Expr> {
        let x = || arguments[0].clone();
        let y = || arguments[1].clone();
        let result = || self.of(arguments);
        let zero = Expr::Number(0.0);
        // The sigmoid's slope. Taken from x, it keeps its digits where the value has rounded to 1.
        let bell = |x: Expr| Self::Sigmoid.of([x.clone() * -1.0]) * Self::Sigmoid.of([x]);
        Some(match (self, place) {
            (Self::Add | Self::Round, _) | (Self::Subtract, 0) => after,
            (Self::Subtract, _) => after * -1.0,
            (Self::Multiply, _) => after * arguments[1 - place].clone(),
            (Self::Divide, 0) => after / y(),
            (Self::Divide, _) => after * result() / y() * -1.0,
            (Self::Power, 0) => after * y() * self.of([x(), y() - 1.0]),
            (Self::Power, _) => {
                Self::IfPositive.of([x(), after * result() * Self::Log.of([x()]), zero])
            }
            (Self::Max, 0) => Self::IfPositive.of([y() - x(), zero, after]),
            (Self::Max, _) => Self::IfPositive.of([y() - x(), after, zero]),
            (Self::Min, 0) => Self::IfPositive.of([x() - y(), zero, after]),
            (Self::Min, _) => Self::IfPositive.of([x() - y(), after, zero]),
            (Self::Abs, _) => after * x().sign(),
            (Self::Sqrt, _) => Self::IfPositive.of([x(), after * 0.5 / result(), zero]),
            (Self::Exp, _) => after * result(),
            (Self::Log, _) => after / x(),
            (Self::Erf, _) => after * Self::Exp.of([x() * x() * -1.0]) * FRAC_2_SQRT_PI,
            (Self::Atan, _) => after / (x() * x() + 1.0),
            (Self::IfPositive, 0) => return None,
            (Self::IfPositive, 1) => self.of([x(), after, zero]),
            (Self::IfPositive, _) => self.of([x(), zero, after]),
            (Self::Sigmoid, _) => after * bell(x()),
            (Self::Tanh, _) => after * bell(x() * 2.0) * 4.0,
            (Self::Softplus, _) => after * Self::Sigmoid.of([x()]),
            // The same random numbers drop the same elements, so no mask is stored.
            (Self::Dropout { .. } | Self::Upscale { .. }, _) => self.of([after]),
        })
    }
}

/// A function of the elements at one place in several values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expr {
    /// The element of the input with this index.
    Input(usize),
    /// A constant.
    Number(f32),
    /// A function of other expressions.
    Apply(Function, Vec<Expr>),
}

impl Expr {
    /// The first input.
    pub const X: Self = Self::Input(0);

    /// max(0, x).
    pub fn relu() -> Self {
        Function::IfPositive.of([Self::X, Self::X, Self::Number(0.0)])
    }

    /// x above zero, and otherwise x times `slope`.
    pub fn leaky_relu(slope: f32) -> Self {
        Function::IfPositive.of([Self::X, Self::X, Self::X * slope])
    }

    /// x · tanh(softplus(x)).
    pub fn mish() -> Self {
        Self::X * Function::Tanh.of([Function::Softplus.of([Self::X])])
    }

    /// x · sigmoid(x).
    pub fn silu() -> Self {
        Self::X * Function::Sigmoid.of([Self::X])
    }

    /// x times the share of a normal distribution that lies below it.
    pub fn gelu() -> Self {
        Self::X * 0.5 * (Function::Erf.of([Self::X * FRAC_1_SQRT_2]) + 1.0)
    }

    /// The sum of two inputs.
    pub fn sum() -> Self {
        Self::sum_of(2)
    }

    /// The sum of this many inputs.
    pub fn sum_of(count: usize) -> Self {
        (1..count).map(Self::Input).fold(Self::X, Add::add)
    }

    /// The first input times the second, plus the third.
    pub fn affine() -> Self {
        Self::X * Self::Input(1) + Self::Input(2)
    }

    /// ReLU's gradient, from its input and the gradient of its result.
    pub(crate) fn relu_gradient() -> Self {
        Function::IfPositive.of([Self::X, Self::Input(1), Self::Number(0.0)])
    }

    /// One where x is above zero, and otherwise zero.
    pub fn mask() -> Self {
        Self::X.is_positive()
    }

    /// One where it is above zero, and otherwise zero.
    pub fn is_positive(self) -> Self {
        Function::IfPositive.of([self, 1.0.into(), 0.0.into()])
    }

    /// −1, 0 or 1.
    pub fn sign(self) -> Self {
        self.clone().is_positive() - (self * -1.0).is_positive()
    }

    /// It, or the nearer of these bounds.
    pub fn clamp(self, least: impl Into<Self>, most: impl Into<Self>) -> Self {
        Function::Min.of([Function::Max.of([self, least.into()]), most.into()])
    }

    /// The number of its inputs, numbers and functions.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Apply(_, arguments) => 1 + arguments.iter().map(Self::size).sum::<usize>(),
            _ => 1,
        }
    }

    /// Refuses an expression from a file that no shader could compute from this many inputs.
    pub(super) fn check(&self, inputs: usize) -> Result<()> {
        match self {
            Self::Input(index) => {
                ensure!(*index < inputs, Mismatch, "there is no input {index}");
            }
            Self::Number(number) => {
                ensure!(number.is_finite(), NotFinite, "the constants come to NaN or infinity");
            }
            Self::Apply(function, arguments) => {
                let needed = function.arguments();
                ensure!(arguments.len() == needed, Mismatch, "{function:?} takes {needed} values");
                arguments.iter().try_for_each(|it| it.check(inputs))?;
            }
        }
        Ok(())
    }

    /// The gradient of an input, where `after` is that of the result. `None` stands for zero.
    pub(crate) fn gradient(&self, input: usize, after: Self) -> Option<Self> {
        let Self::Apply(function, arguments) = self else {
            return (*self == Self::Input(input)).then_some(after);
        };
        let through = |(place, argument): (usize, &Self)| {
            argument.gradient(input, function.gradient(arguments, place, after.clone())?)
        };
        arguments.iter().enumerate().filter_map(through).reduce(Add::add)
    }

    /// Whether an input stands anywhere in it.
    pub(crate) fn reads(&self, input: usize) -> bool {
        match self {
            Self::Apply(_, arguments) => arguments.iter().any(|it| it.reads(input)),
            leaf => *leaf == Self::Input(input),
        }
    }

    /// Whether it needs more of an input than to know if it is above zero.
    pub(super) fn needs_value(&self, input: usize) -> bool {
        match self {
            Self::Apply(Function::IfPositive, arguments) if arguments[0] == Self::Input(input) => {
                arguments[1..].iter().any(|it| it.needs_value(input))
            }
            Self::Apply(_, arguments) => arguments.iter().any(|it| it.needs_value(input)),
            leaf => *leaf == Self::Input(input),
        }
    }

    /// This expression, with each input replaced by what `replacement` gives for its index.
    pub(crate) fn with_inputs(&self, replacement: &impl Fn(usize) -> Self) -> Self {
        match self {
            Self::Input(index) => replacement(*index),
            Self::Number(_) => self.clone(),
            Self::Apply(function, arguments) => {
                function.of(Vec::from_iter(arguments.iter().map(|it| it.with_inputs(replacement))))
            }
        }
    }

    /// Whether it is sure to be a straight line in its first input.
    pub(crate) fn is_linear(&self) -> bool {
        use Function::{Add, Divide, Multiply, Subtract};
        let Self::Apply(function, arguments) = self else { return true };
        let varies: Vec<_> = arguments.iter().map(|it| it.reads(0)).collect();
        let keeps_line = matches!(
            (function, &varies[..]),
            (Add | Subtract, _) | (Multiply, [false, _]) | (Multiply | Divide, [_, false])
        );
        !self.reads(0) || (keeps_line && arguments.iter().all(Self::is_linear))
    }

    /// Whether it is dropout, or dropout's gradient.
    pub(crate) fn is_dropout(&self) -> bool {
        matches!(self, Self::Apply(Function::Dropout { .. }, _))
    }

    /// Whether it is sure to rise with its one input, outside training.
    pub(super) fn rises(&self) -> bool {
        use Function::{Dropout, IfPositive, Multiply, Sigmoid, Tanh};
        let Self::Apply(function, arguments) = self else { return *self == Self::X };
        match (function, &arguments[..]) {
            (Sigmoid | Tanh | Dropout { .. }, [x]) => x.rises(),
            (IfPositive, [Self::Input(0), Self::Input(0), Self::Apply(Multiply, below)]) => {
                matches!(below[..], [Self::Input(0), Self::Number(slope)] if slope > 0.0)
            }
            _ => false,
        }
    }
}

impl From<f32> for Expr {
    fn from(number: f32) -> Self {
        Self::Number(number)
    }
}

macro_rules! operator {
    ($operator:ident, $method:ident, $function:ident) => {
        impl<T: Into<Expr>> $operator<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Function::$function.of([self, other.into()])
            }
        }
    };
}

operator!(Add, add, Add);
operator!(Sub, sub, Subtract);
operator!(Mul, mul, Multiply);
operator!(Div, div, Divide);
