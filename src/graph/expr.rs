//! Expressions on single elements, and their derivatives.

use std::ops::{Add, Mul};

/// What expressions are made of. Each is also a line in the reference, and a function in
/// `shaders/common/functions.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// a + b.
    Add,
    /// a · b.
    Multiply,
    /// The third argument where the first is at most zero, and otherwise the second.
    IfPositive,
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
}

impl Function {
    /// This function of these arguments.
    pub fn of(self, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::Apply(self, arguments.into())
    }

    /// The gradient of the argument at `place`, where `after` is that of the result.
    fn gradient(self, arguments: &[Expr], place: usize, after: Expr) -> Option<Expr> {
        let x = || arguments[0].clone();
        let zero = Expr::Number(0.0);
        // The sigmoid's slope. Taken from x, it keeps its digits where the value has rounded to 1.
        let bell = |x: Expr| Self::Sigmoid.of([x.clone() * -1.0]) * Self::Sigmoid.of([x]);
        Some(match (self, place) {
            (Self::Add, _) => after,
            (Self::Multiply, _) => after * arguments[1 - place].clone(),
            (Self::IfPositive, 0) => return None,
            (Self::IfPositive, 1) => self.of([x(), after, zero]),
            (Self::IfPositive, _) => self.of([x(), zero, after]),
            (Self::Sigmoid, _) => after * bell(x()),
            (Self::Tanh, _) => after * bell(x() * 2.0) * 4.0,
            (Self::Softplus, _) => after * Self::Sigmoid.of([x()]),
            // The same random numbers drop the same elements, so no mask is stored.
            (Self::Dropout { .. }, _) => self.of([after]),
        })
    }
}

/// A function of the elements at one place in several values.
#[derive(Clone, Debug, PartialEq)]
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

    /// The sum of two inputs.
    pub fn sum() -> Self {
        Self::X + Self::Input(1)
    }

    /// The first input times the second, plus the third.
    pub fn affine() -> Self {
        Self::X * Self::Input(1) + Self::Input(2)
    }

    /// One where x is above zero, and otherwise zero.
    pub fn mask() -> Self {
        Function::IfPositive.of([Self::X, Self::Number(1.0), Self::Number(0.0)])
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
    pub(super) fn reads(&self, input: usize) -> bool {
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

    /// This expression, with each input replaced by the one that `new_index` gives for it.
    pub(crate) fn renumbered(&self, new_index: &impl Fn(usize) -> usize) -> Self {
        match self {
            Self::Input(index) => Self::Input(new_index(*index)),
            Self::Number(_) => self.clone(),
            Self::Apply(function, arguments) => {
                function.of(Vec::from_iter(arguments.iter().map(|it| it.renumbered(new_index))))
            }
        }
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

impl Add for Expr {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Function::Add.of([self, other])
    }
}

impl Mul for Expr {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Function::Multiply.of([self, other])
    }
}

impl Mul<f32> for Expr {
    type Output = Self;

    fn mul(self, factor: f32) -> Self {
        self * Self::Number(factor)
    }
}
