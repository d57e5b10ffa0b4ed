//! The operators that become layers.

use super::drafts::Filters;
use super::flows::MIXES_IMAGES;
use super::graph::{Graph, UNSUPPORTED};
use super::moves::Move;
use super::node::Node;
use super::value::{Constant, Flow, Value, marked_axes};
use crate::container::Parsed;
use crate::model::Window;
use crate::model::kind::Kind;
use crate::model::windows::Pool;

impl Graph<'_> {
    /// Drafts a node that reads the image, or something made from it.
    pub(super) fn layer(&mut self, node: &Node) -> Parsed<Flow> {
        match node.operator {
            "Conv" => self.convolution(node),
            "Gemm" => self.gemm(node),
            "MatMul" => self.product(node.flow(0)?, node.constant(1)?),
            "MaxPool" | "AveragePool" | "GlobalMaxPool" | "GlobalAveragePool" => self.pool(node),
            "ReduceMean" => self.mean(node),
            "Relu" => self.each_value(Kind::Relu {}, node.flow(0)?),
            "LeakyRelu" => self
                .each_value(Kind::LeakyRelu { slope: node.float("alpha", 0.01)? }, node.flow(0)?),
            "Sigmoid" => self.each_value(Kind::Sigmoid {}, node.flow(0)?),
            "Tanh" => self.each_value(Kind::Tanh {}, node.flow(0)?),
            "Mish" => self.each_value(Kind::Mish {}, node.flow(0)?),
            "BatchNormalization" => self.batch_norm(node),
            "Neg" => self.negated(node.flow(0)?),
            "Add" | "Sub" | "Mul" | "Div" => self.arithmetic(node),
            "Pad" => self.pad(node),
            _ => Err(UNSUPPORTED.into()),
        }
    }

    fn gemm(&mut self, node: &Node) -> Parsed<Flow> {
        let mut a = node.flow(0)?.clone();
        let mut b = node.constant(1)?.clone();
        require!(
            [a.dims.len(), b.dims.len()] == [2, 2],
            "it needs matrices, but has {:?} and {:?}",
            a.dims,
            b.dims
        );
        if node.flag("transA")? {
            a = self.transposed(&a, &[1, 0])?;
        }
        if node.flag("transB")? {
            b = Move::transposing(&b.dims, &[1, 0], &self.budget)?.applied(&b, &self.budget)?;
        }
        let product = self.product(&a, &b)?;
        let zero = Constant::scalar(0.0);
        let alpha = node.float("alpha", 1.0)?;
        let beta = f64::from(node.float("beta", 1.0)?);
        let bias = self.combine(&[node.optional(2)?.unwrap_or(&zero)], |c| beta * c[0])?;
        self.scaled(&product, &Constant::scalar(alpha.into()), &bias)
    }

    /// A dense layer or, where an image has several rows, a 1×1 convolution.
    fn product(&mut self, flow: &Flow, matrix: &Constant) -> Parsed<Flow> {
        let (&[depth, units], Some((&last, rest))) = (&matrix.dims[..], flow.dims.split_last())
        else {
            return Err(format!("cannot multiply {:?} by {:?}", flow.dims, matrix.dims).into());
        };
        require!(
            last == depth && units > 0,
            "cannot multiply {:?} by {:?}",
            flow.dims,
            matrix.dims
        );
        require!(self.batch == 1 || !rest.is_empty(), "{MIXES_IMAGES}");
        let rows = self.size(flow) / depth;
        let dims = [rest, &[units]].concat();
        self.budget.spend(matrix.values.len())?;
        let mut filters = Filters { weights: vec![0.0; depth * units], bias: vec![0.0; units] };
        for (step, row) in matrix.values.chunks(units).enumerate() {
            let column = filters.weights[if rows == 1 { flow.place(step) } else { step }..]
                .iter_mut()
                .step_by(depth);
            column.zip(row).for_each(|(weight, &value)| *weight = value as f32);
        }
        if rows == 1 {
            let dense = Kind::Dense { units: Some(units) };
            return Ok(Flow::plain(
                self.drafts.push(dense, &[flow.tensor], filters, &self.budget)?,
                dims,
            ));
        }
        let columns = self.transposed(
            &Flow { dims: vec![self.batch, rows, depth], ..flow.clone() },
            &[0, 2, 1],
        )?;
        let source = self.in_channels(&columns, depth)?;
        let kind = Kind::conv(units, Window::square(1), 1);
        let tensor = self.drafts.push(kind, &[source], filters, &self.budget)?;
        let product =
            self.transposed(&Flow::plain(tensor, vec![self.batch, units, rows]), &[0, 2, 1])?;
        Ok(Flow { dims, ..product })
    }

    /// A global average pool, with the axes that stay as its channels.
    fn mean(&mut self, node: &Node) -> Parsed<Flow> {
        let flow = node.flow(0)?;
        let axes = node.list("axes", 1)?.unwrap_or_default();
        let keep = node.int("keepdims", 1)? != 0;
        let noop = node.flag("noop_with_empty_axes")?;
        if axes.is_empty() && noop {
            return Ok(flow.clone());
        }
        let reduced = marked_axes(&axes, flow.dims.len())?;
        require!(!axes.is_empty() && !reduced[0], "{MIXES_IMAGES}");
        let mut order: Vec<_> = (0..reduced.len()).collect();
        order.sort_by_key(|&axis| reduced[axis]);
        let remains =
            |(&side, reduced): (&usize, bool)| if reduced { keep.then_some(1) } else { Some(side) };
        let dims: Vec<_> = flow.dims.iter().zip(reduced).filter_map(remains).collect();
        let sorted = self.transposed(flow, &order)?;
        let source = self.in_channels(&sorted, dims.iter().product::<usize>() / self.batch)?;
        Ok(Flow::plain(self.draft(Kind::AveragePool(Pool::default()), &[source])?, dims))
    }

    fn batch_norm(&mut self, node: &Node) -> Parsed<Flow> {
        node.ignore(&["momentum", "spatial", "is_test"]);
        require!(
            !node.flag("training_mode")? && node.outputs == 1,
            "it is in training mode: export the model after eval()"
        );
        let flow = node.flow(0)?;
        let epsilon = f64::from(node.float("epsilon", 1e-5)?);
        // Statistics start at the channel axis, where broadcasting would line them up with the last.
        let [gain, bias, mean, variance] = [1, 2, 3, 4].map(|index| -> Parsed<Constant> {
            let mut constant = node.constant(index)?.clone();
            let suits = !constant.dims.is_empty()
                && flow.dims.get(1..).is_some_and(|it| it.starts_with(&constant.dims));
            require!(suits, "{:?} statistics don't suit a {:?} input", constant.dims, flow.dims);
            constant.dims.resize(flow.dims.len() - 1, 1);
            Ok(constant)
        });
        let scale = self.combine(&[&gain?, &variance?], |x| x[0] / (x[1] + epsilon).sqrt())?;
        let shift = self.combine(&[&bias?, &mean?, &scale], |x| x[0] - x[1] * x[2])?;
        let normalized = self.scaled(flow, &scale, &shift)?;
        self.first_batch_norm.get_or_insert(normalized.tensor);
        Ok(normalized)
    }

    fn negated(&mut self, flow: &Flow) -> Parsed<Flow> {
        self.scaled(flow, &Constant::scalar(-1.0), &Constant::scalar(0.0))
    }

    fn arithmetic(&mut self, node: &Node) -> Parsed<Flow> {
        use Value::{Constant as Fixed, Flow as Varying};
        let [zero, one] = [0.0, 1.0].map(Constant::scalar);
        match (node.operator, node.input(0)?, node.input(1)?) {
            ("Add", Varying(a), Varying(b)) => self.sum(a, b),
            ("Sub", Varying(a), Varying(b)) => self.negated(b).and_then(|b| self.sum(a, &b)),
            ("Add", Varying(x), Fixed(c)) | ("Add", Fixed(c), Varying(x)) => {
                self.scaled(x, &one, c)
            }
            ("Mul", Varying(x), Fixed(c)) | ("Mul", Fixed(c), Varying(x)) => {
                self.scaled(x, c, &zero)
            }
            ("Sub", Varying(x), Fixed(c)) => self.scaled(x, &one, &self.combine(&[c], |c| -c[0])?),
            ("Sub", Fixed(c), Varying(x)) => self.scaled(x, &Constant::scalar(-1.0), c),
            ("Div", Varying(x), Fixed(c)) => {
                self.scaled(x, &self.combine(&[c], |c| c[0].recip())?, &zero)
            }
            _ => Err("only multiplying or dividing by a constant is supported".into()),
        }
    }
}
