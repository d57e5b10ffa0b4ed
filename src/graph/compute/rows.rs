//! Reductions, and products of two values.

use super::moves::pick;
use super::{add_multiple, apply, map};
use crate::graph::{Function, MatMul, Reduction, Rows};
use crate::shape::transpose_each;

pub fn reduce(reduction: Reduction, rows: &Rows, inputs: &[&[f64]]) -> Vec<f64> {
    let recipe = reduction.recipe(rows.first().size());
    let spreading = rows.spreading();
    let count = spreading.source;
    // The inputs and the totals, at each element and for each row.
    let mut spread: Vec<_> = inputs.iter().map(|input| input.to_vec()).collect();
    let mut totals = vec![Vec::new(); inputs.len()];
    let evaluate = |expr, values: &[Vec<f64>], size| {
        map(expr, &Vec::from_iter(values.iter().map(Vec::as_slice)), size, None)
    };
    for total in recipe.passes.iter().flatten() {
        let mut terms = evaluate(&total.term, &spread, rows.size()).into_iter();
        let nothing = if total.join == Function::Max { f64::NEG_INFINITY } else { 0.0 };
        let mut joined = vec![nothing; count];
        spreading.for_each(|row| {
            let term = terms.next().unwrap_or(nothing);
            joined[row] = apply(total.join, joined[row], |_| term);
        });
        totals.push(joined);
        let finished = evaluate(&total.finish, &totals, count);
        spread.push(pick(&spreading, &finished));
        totals[spread.len() - 1] = finished;
    }
    match reduction.keeps_size() {
        true => evaluate(&recipe.result, &spread, rows.size()),
        false => evaluate(&recipe.result, &totals, count),
    }
}

pub fn multiply(product: &MatMul, a: &[f64], b: &[f64]) -> Vec<f64> {
    let [a, b] = [(0, a), (1, b)].map(|(operand, values)| {
        let [rows, columns] = product.sides(operand);
        if product.transposed[operand] {
            transpose_each(values, rows, columns)
        } else {
            values.into()
        }
    });
    let MatMul { rows, depth, columns, .. } = *product;
    let mut result = vec![0.0; product.size()];
    for (row, sums) in result.chunks_mut(columns).enumerate() {
        let factors = &a[row * depth % a.len()..][..depth];
        let matrix = &b[row / rows * depth * columns % b.len()..];
        for (&factor, terms) in factors.iter().zip(matrix.chunks(columns)) {
            add_multiple(sums, factor, terms);
        }
    }
    result
}
