//! Products of matrices that are both values, as in attention.

use serde::{Deserialize, Serialize};

/// For each of `batches` pairs, `[rows][depth] · [depth][columns]`. A constant operand may hold
/// fewer matrices, which then repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MatMul {
    /// The pairs that one image has.
    pub batches: usize,
    /// Of each result.
    pub rows: usize,
    /// The terms in each sum.
    pub depth: usize,
    /// Of each result.
    pub columns: usize,
    /// For each operand, whether its matrices lie transposed.
    pub transposed: [bool; 2],
}

impl MatMul {
    /// The rows and columns of an operand's matrices, as they lie.
    pub fn sides(&self, operand: usize) -> [usize; 2] {
        let [rows, columns] = [[self.rows, self.depth], [self.depth, self.columns]][operand];
        if self.transposed[operand] { [columns, rows] } else { [rows, columns] }
    }

    /// The elements in an operand that doesn't repeat.
    pub fn operand_size(&self, operand: usize) -> usize {
        self.batches * self.sides(operand).iter().product::<usize>()
    }

    /// The elements in the result.
    pub fn size(&self) -> usize {
        self.batches * self.rows * self.columns
    }

    /// Floating-point operations for one image.
    pub fn flops(&self) -> u64 {
        2 * self.size() as u64 * self.depth as u64
    }

    /// The product that gives an operand's gradient, with its own operands: the result's gradient
    /// `after`, and the `other` operand, in the right order.
    pub(super) fn gradient<T>(&self, operand: usize, after: T, other: T) -> (Self, [T; 2]) {
        let [rows, columns] = self.sides(operand);
        let depth = [self.columns, self.rows][operand];
        let [a, b] = self.transposed;
        let (transposed, operands) = match (operand, self.transposed[operand]) {
            (0, false) => ([false, !b], [after, other]),
            (0, true) => ([b, true], [other, after]),
            (_, false) => ([!a, false], [other, after]),
            (_, true) => ([true, a], [after, other]),
        };
        (Self { rows, depth, columns, transposed, ..*self }, operands)
    }
}
