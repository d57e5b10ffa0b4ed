//! Operations that need totals over rows of a value: sums, maxima, softmax and the norms.

use serde::{Deserialize, Serialize};

use super::strided::{Run, Strided, contiguous};
use super::{Expr, Function};

/// How a value falls into rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    /// The length of each of its axes, and whether a row runs along it.
    pub axes: Vec<(usize, bool)>,
}

impl Rows {
    /// With neighbouring axes of one kind merged.
    pub fn new(axes: impl IntoIterator<Item = (usize, bool)>) -> Self {
        let mut merged: Vec<(usize, bool)> = Vec::new();
        for (length, along) in axes.into_iter().filter(|&(length, _)| length != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == along => outer.0 *= length,
                _ => merged.push((length, along)),
            }
        }
        Self { axes: merged }
    }

    /// The rows in which `strided` repeats an element.
    pub(crate) fn of_repeats(strided: &Strided) -> Self {
        Self::new(strided.runs.iter().map(|run| (run.length, run.stride == 0)))
    }

    pub(crate) fn dims(&self) -> Vec<usize> {
        self.axes.iter().map(|&(length, _)| length).collect()
    }

    /// The elements in all rows.
    pub fn size(&self) -> usize {
        self.dims().iter().product()
    }

    /// The first element of each row.
    pub fn starts(&self) -> Strided {
        self.on_axes(false)
    }

    /// The elements of the first row.
    pub fn first(&self) -> Strided {
        self.on_axes(true)
    }

    fn on_axes(&self, along: bool) -> Strided {
        let runs = contiguous(&self.dims()).into_iter().zip(&self.axes);
        Strided::new(self.size(), 0, runs.filter(|(_, axis)| axis.1 == along).map(|it| it.0))
    }

    /// For each element, its row in a value that has one number for each.
    pub(crate) fn spreading(&self) -> Strided {
        let kept = self.axes.iter().map(|&(length, along)| if along { 1 } else { length });
        let runs = contiguous(&kept.collect::<Vec<_>>()).into_iter().zip(&self.axes);
        let spread = |(run, &(length, along)): (Run, _)| Run {
            length,
            stride: if along { 0 } else { run.stride },
        };
        Strided::new(self.starts().size(), 0, runs.map(spread))
    }
}

/// What is done with each row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reduction {
    /// Its sum.
    Sum,
    /// Its largest element.
    Max,
    /// ln Σ eˣ.
    LogSumExp,
    /// eˣ / Σ eˣ, for each element.
    Softmax,
    /// The logarithm of that.
    LogSoftmax,
    /// (x − mean) / √(variance + `epsilon`), for each element: a layer, group or instance norm
    /// before its scale.
    Standardize {
        /// Keeps the divisor from zero.
        epsilon: f32,
    },
    /// From a softmax and its gradient, that of its input.
    SoftmaxGradient,
    /// From a log-softmax and its gradient, that of its input.
    LogSoftmaxGradient,
    /// From the input of [`Reduction::Standardize`] and the result's gradient, that of the input.
    StandardizeGradient {
        /// As in the forward pass.
        epsilon: f32,
    },
}

/// A number for each row.
pub(crate) struct Total {
    /// `Add` or `Max`, which joins the terms.
    pub join: Function,
    pub term: Expr,
    /// What is then made of the total, which this reads under the total's own number.
    pub finish: Expr,
}

/// How a reduction is computed. The inputs of its expressions are the operation's, and then the totals.
pub(crate) struct Recipe {
    /// The totals that each pass over the row finds.
    pub passes: Vec<Vec<Total>>,
    pub result: Expr,
}

impl Reduction {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Max => "max",
            Self::LogSumExp => "log-sum-exp",
            Self::Softmax => "softmax",
            Self::LogSoftmax => "log-softmax",
            Self::Standardize { .. } => "norm",
            Self::SoftmaxGradient => "softmax gradient",
            Self::LogSoftmaxGradient => "log-softmax gradient",
            Self::StandardizeGradient { .. } => "norm gradient",
        }
    }

    /// The values that it reads.
    pub(crate) fn inputs(self) -> usize {
        use Reduction::{LogSoftmaxGradient, SoftmaxGradient, StandardizeGradient};
        1 + matches!(self, SoftmaxGradient | LogSoftmaxGradient | StandardizeGradient { .. })
            as usize
    }

    /// Whether it has a result for each element, rather than one for each row.
    pub(crate) fn keeps_size(self) -> bool {
        !matches!(self, Self::Sum | Self::Max | Self::LogSumExp)
    }

    /// For rows of this length.
    pub(crate) fn recipe(self, length: usize) -> Recipe {
        use Function::{Exp, Log, Sqrt};
        let at = Expr::Input;
        let x = || at(0);
        let after = || at(1);
        let sum = |term, finish| Total { join: Function::Add, term, finish };
        let max = || Total { join: Function::Max, term: x(), finish: at(1) };
        let mean = |total| at(total) / length as f32;
        let inverse_deviation = |mean_at, own, epsilon| {
            let centred = || x() - at(mean_at);
            sum(centred() * centred(), Expr::Number(1.0) / Sqrt.of([mean(own) + epsilon]))
        };
        // Taking the maximum off first keeps the exponential from overflowing.
        let shifted = || x() - at(1);
        let exponentials = |finish| vec![vec![max()], vec![sum(Exp.of([shifted()]), finish)]];
        let (passes, result) = match self {
            Self::Sum => (vec![vec![sum(x(), at(1))]], at(1)),
            Self::Max => (vec![vec![max()]], at(1)),
            Self::LogSumExp => (exponentials(Log.of([at(2)])), at(1) + at(2)),
            Self::Softmax => (exponentials(Expr::Number(1.0) / at(2)), Exp.of([shifted()]) * at(2)),
            Self::LogSoftmax => (exponentials(Log.of([at(2)])), shifted() - at(2)),
            Self::Standardize { epsilon } => (
                vec![vec![sum(x(), mean(1))], vec![inverse_deviation(1, 2, epsilon)]],
                (x() - at(1)) * at(2),
            ),
            Self::SoftmaxGradient => {
                (vec![vec![sum(x() * after(), at(2))]], x() * (after() - at(2)))
            }
            Self::LogSoftmaxGradient => {
                (vec![vec![sum(after(), at(2))]], after() - Exp.of([x()]) * at(2))
            }
            Self::StandardizeGradient { epsilon } => (
                vec![
                    vec![sum(x(), mean(2)), sum(after(), mean(3))],
                    vec![inverse_deviation(2, 4, epsilon), sum(after() * (x() - at(2)), mean(5))],
                ],
                (after() - at(3) - (x() - at(2)) * (at(4) * at(4) * at(5))) * at(4),
            ),
        };
        Recipe { passes, result }
    }
}
