//! Products of two values, whose operands are read through their strides.

use super::product::{Operand, Problem, Product, Store};
use super::tiling::Extent;
use super::{Batch, Epilogue, Kernels, wgsl};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan, Record, Setting};
use crate::graph::{MatMul, Run, Strided};

/// One operand.
pub(crate) struct Matrices<'a> {
    pub buffer: &'a Buffer,
    /// Where its elements lie.
    pub strided: Strided,
    /// Whether all images and models share it.
    pub is_constant: bool,
}

struct Batched {
    product: MatMul,
    strides: [Strided; 2],
    are_constant: [bool; 2],
}

impl Kernels {
    /// It is `f32` at any precision.
    pub(crate) fn matmul(
        &self,
        product: &MatMul,
        batch: Batch,
        [a, b]: [Matrices; 2],
        epilogue: Epilogue,
    ) -> Result<Plan> {
        epilogue.refuse_pool()?;
        let are_constant = [a.is_constant, b.is_constant];
        let problem = Batched { product: *product, strides: [a.strided, b.strided], are_constant };
        let store = Store::Epilogue(epilogue);
        self.exact().product(Product::new(problem, batch, [a.buffer, b.buffer], store))
    }
}

impl Batched {
    fn is_along_k(&self, operand: usize) -> bool {
        self.product.transposed[operand] == (operand == 1)
    }

    /// An operand's options for the template.
    fn record(&self, operand: usize) -> Record {
        let strided = &self.strides[operand];
        let [rows, columns] = self.product.sides(operand);
        let matrices = strided.size() / (rows * columns);
        let [row, column] = if self.is_along_k(operand) { ["outer", "k"] } else { ["k", "outer"] };
        let batch = format!("(batch % {matrices}u)");
        // With a term for each axis, only one of them changes from step to step of the sum.
        let term = |(runs, place): (Vec<Run>, &str)| {
            format!(" + {}", wgsl::place_in_source(&Strided::new(strided.source, 0, runs), place))
        };
        let index = match strided.axes(&[matrices, rows, columns]) {
            Some(axes) => {
                let terms: String =
                    axes.into_iter().zip([&*batch, row, column]).map(term).collect();
                format!("{}u{terms}", strided.offset)
            }
            None => {
                let element = format!("(({batch} * {rows}u + {row}) * {columns}u + {column})");
                wgsl::place_in_source(strided, &element)
            }
        };
        let image_stride = if self.are_constant[operand] { 0 } else { strided.source };
        vec![
            ("name", ["a", "b"][operand].into()),
            ("image_stride", image_stride.into()),
            ("index", Setting::Text(index)),
        ]
    }
}

impl Problem for Batched {
    fn label(&self) -> &'static str {
        "matmul"
    }

    fn key(&self, images: usize) -> String {
        let MatMul { batches, rows, depth, columns, transposed } = self.product;
        format!("MatMul {images}×{batches}×{rows}×{depth} → {columns}, {transposed:?}")
    }

    fn extent(&self, images: usize) -> Extent {
        let MatMul { batches, rows, depth, columns, .. } = self.product;
        Extent { rows, columns, depth, groups: images * batches, winners: false }
    }

    fn operands(&self, batch: Batch) -> [Operand; 2] {
        [0, 1].map(|operand| {
            let strided = &self.strides[operand];
            let is_constant = self.are_constant[operand];
            let [_, columns] = self.product.sides(operand);
            Operand {
                along_k: self.is_along_k(operand),
                width: if columns.is_multiple_of(4) && strided.moves_groups_of(4) { 4 } else { 1 },
                span: if is_constant { strided.source.into() } else { batch.span_of(strided) },
                // Constants are uploaded for each pass, so a kept copy would outlive its buffer.
                is_fixed: false,
                has_gaps: false,
                has_ones: false,
            }
        })
    }

    fn result(&self, _images: usize) -> (usize, usize) {
        (self.product.size(), self.product.columns)
    }

    fn flops(&self) -> u64 {
        self.product.flops()
    }

    fn bind(&self, dispatch: Dispatch) -> Dispatch {
        (dispatch.part("view", "views/matmul.wgsl"))
            .constant("BATCHES", self.product.batches)
            .constant("ROWS", self.product.rows)
            .constant("DEPTH", self.product.depth)
            .constant("COLUMNS", self.product.columns)
            .list("operands", vec![self.record(0), self.record(1)])
    }
}
