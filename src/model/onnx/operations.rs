//! The graph's families of operation, on tensors of any shape and order. Every operator is made of these.

use super::builder::{Builder, MIXES_IMAGES};
use super::limits::size_of_tensor;
use super::shapes::{around, broadcast, permuted, with_side};
use super::tensor::{Data, Tensor};
use crate::Shape;
use crate::container::Parsed;
use crate::graph::finite;
use crate::graph::{
    Axis, Block, Convolution, Expr, Gather, LONGEST_SIDE, MOST_MAP_INPUTS, MatMul, Op, Reduction,
    Rows, Run, Strided, Window,
};

impl Builder<'_> {
    /// An expression of the elements at each place, once the inputs are broadcast to one shape.
    pub fn map(&mut self, expr: &Expr, inputs: &[&Tensor]) -> Parsed<Tensor> {
        let dims = inputs.iter().try_fold(Vec::new(), |dims, it| broadcast(&dims, &it.dims))?;
        let inputs =
            inputs.iter().map(|it| self.expanded(it, &dims)).collect::<Parsed<Vec<_>>>()?;
        // In the order of the latest input that needn't move, the map can join that input's kernel.
        let variables = inputs.iter().filter_map(|input| match input.data {
            Data::Variable(value) => Some((&input.strided, value)),
            Data::Constant(..) => None,
        });
        let lead =
            variables.max_by_key(|&(it, value)| (!it.repeats(), it.inverse().is_some(), value));
        let size = size_of_tensor(&dims)?;
        let order = lead.map_or(Strided::whole(size), |(strided, _)| strided.memory_order());

        let mut operands = Vec::new();
        let mut leaves = Vec::new();
        for input in &inputs {
            if let Some(number) = input.number().filter(|_| lead.is_some()) {
                leaves.push(Expr::Number(finite(number)));
                continue;
            }
            leaves.push(Expr::Input(operands.len()));
            operands.push(match lead {
                Some(_) => self.operand(input, &order, 1)?,
                None => self.arranged(input, &order)?,
            });
        }
        let op = Op::Map(expr.with_inputs(&|index| leaves[index].clone()));
        Ok(Tensor::lying(self.apply(op, &operands, size)?, &order, dims))
    }

    /// x · scale + shift, in the form that folds into a product beside it.
    pub fn scaled(&mut self, x: &Tensor, scale: &Tensor, shift: &Tensor) -> Parsed<Tensor> {
        let dims = broadcast(&scale.dims, &shift.dims)?;
        let [scale, shift] = [scale, shift].map(|list| match list.dims == dims {
            true => Ok(list.clone()),
            false => self.expanded(list, &dims).and_then(|it| self.map(&Expr::X, &[&it])),
        });
        self.map(&Expr::affine(), &[x, &scale?, &shift?])
    }

    /// Over the axes that are `reduced`. Where a row has one result, they keep a length of 1.
    pub fn reduce(&mut self, reduction: Reduction, x: &Tensor, reduced: &[bool]) -> Parsed<Tensor> {
        require!(x.size() > 0, "its input is empty");
        let axes = x.dims.iter().copied().zip(reduced.iter().copied());
        let row_of_element = Rows::new(axes.clone()).spreading();
        let mut order = x.strided.memory_order();
        if row_of_element.then(&order).is_none() {
            order = self.settled(x)?.strided.memory_order();
        }
        let row_of_place = row_of_element.then(&order).ok_or(MIXES_IMAGES)?;
        let data = self.arranged(x, &order)?;

        let mut rows = Rows::of_repeats(&row_of_place).axes;
        if let Some((length, along)) = rows.first_mut() {
            let own = self.share(*length, &data)?;
            require!(own == *length || !*along, "{MIXES_IMAGES}");
            *length = own;
        }
        let result = self.apply(Op::Reduce(reduction, Rows::new(rows)), &[data], x.size())?;
        if reduction.keeps_size() {
            return Ok(Tensor::lying(result, &order, x.dims.clone()));
        }
        let dims = axes.map(|(side, reduced)| if reduced { 1 } else { side }).collect();
        Ok(Tensor::lying(result, &row_of_place.without_repeats(), dims))
    }

    /// Joins tensors that differ only in their lengths along `axis`.
    pub fn concatenate(&mut self, parts: &[&Tensor], axis: usize) -> Parsed<Tensor> {
        let lead = parts.iter().max_by_key(|it| (!it.is_constant(), it.dims[axis]));
        let lead = *lead.ok_or("it has no inputs")?;
        let dims = with_side(&lead.dims, axis, parts.iter().map(|it| it.dims[axis]).sum());
        let size = size_of_tensor(&dims)?;
        let axes = lead.axes_in_memory(|it| it == axis);
        let place = axes.iter().position(|&it| it == axis).unwrap_or_default();
        let [outer, length, inner] = around(&permuted(&dims, &axes), place);
        let order = Strided::transposing(&dims, &axes);

        let mut placed = Vec::new();
        let mut start = 0;
        for &part in parts.iter().filter(|it| it.size() > 0) {
            let data = self.arranged(part, &Strided::transposing(&part.dims, &axes))?;
            let whole = [self.share(outer, &data)?, length, inner];
            let op = Op::Place(Strided::slicing(&whole, 1, start, part.dims[axis]));
            placed.push(Tensor::lying(self.apply(op, &[data], size)?, &order, dims.clone()));
            start += part.dims[axis];
            if placed.len() == MOST_MAP_INPUTS {
                placed = vec![self.sum(&placed)?];
            }
        }
        let joined = if placed.is_empty() { lead.reshaped(&dims)? } else { self.sum(&placed)? };
        Ok(joined.of_type(lead.element))
    }

    fn sum(&mut self, terms: &[Tensor]) -> Parsed<Tensor> {
        match terms {
            [only] => Ok(only.clone()),
            _ => self.map(&Expr::sum_of(terms.len()), &Vec::from_iter(terms)),
        }
    }

    /// Indexes each axis that has a table by it.
    pub fn gather(&mut self, x: &Tensor, tables: &[Option<Axis>], fill: f64) -> Parsed<Tensor> {
        let sides = tables.iter().zip(&x.dims);
        let dims: Vec<_> =
            sides.map(|(it, &side)| it.as_ref().map_or(side, Axis::outputs)).collect();
        let size = size_of_tensor(&dims)?;
        let axes = x.axes_in_memory(|axis| tables[axis].is_some());
        let data = self.arranged(x, &Strided::transposing(&x.dims, &axes))?;

        let kept = axes.iter().take_while(|&&axis| tables[axis].is_none()).count();
        let outer = self.share(permuted(&x.dims, &axes[..kept]).iter().product(), &data)?;
        self.budget.spend(outer + x.dims.iter().chain(&dims).sum::<usize>())?;
        let own = |&axis: &usize| tables[axis].clone().unwrap_or(Axis::unchanged(x.dims[axis]));
        let first = (outer != 1).then(|| Axis::unchanged(outer));
        let per_image = first.into_iter().chain(axes[kept..].iter().map(own)).collect();
        let gather = Gather { axes: per_image, fill: finite(fill) };
        let result = self.apply(Op::Gather(gather.into()), &[data], size)?;
        Ok(Tensor::lying(result, &Strided::transposing(&dims, &axes), dims).of_type(x.element))
    }

    /// A dense layer on the last axis, with `weights` as `[units, depth]`.
    pub fn dense(&mut self, x: &Tensor, weights: &Tensor, bias: Option<&Tensor>) -> Parsed<Tensor> {
        let (&[units, depth], Some((&last, rest))) = (&weights.dims[..], x.dims.split_last())
        else {
            return Err(format!("cannot multiply {:?} by {:?}", x.dims, weights.dims).into());
        };
        require!(last == depth && x.size() > 0, "cannot multiply {:?} by {depth} rows", x.dims);
        let (x, rows, steps) = self.split(x, depth)?;
        let count = self.share(rows.size(), &x.data)?;
        // An image that was flattened with its channels first stays as it is, and the weights move.
        let filter = match steps[..] {
            [Run { length: channels, stride: 1 }, pixels]
                if count == 1 && pixels.stride == channels =>
            {
                Shape::new(channels, pixels.length, 1)
            }
            _ => Shape::flat(depth),
        };
        let within_row = Strided::transposing(&[filter.channels, filter.pixels()], &[1, 0]);
        let input = self.arranged(&x, &nested(&rows, &within_row))?;

        let width =
            (1..=count.min(LONGEST_SIDE)).rfind(|&it| count.is_multiple_of(it)).unwrap_or(1);
        let image = Shape::new(depth, count / width, width);
        let geometry = Convolution {
            bias: bias.is_some(),
            ..Convolution::new(image, units, Window::square(1))
        };
        let block = |name: &str| Block::of_dense(name, filter, &geometry);
        let result = self.convolve(geometry, input, (weights, bias), block)?;
        Ok(Tensor::lying(result, &nested(&rows, &Strided::whole(units)), [rest, &[units]].concat()))
    }

    /// The products of the matrices on the last two axes. The other axes broadcast.
    pub fn matmul(&mut self, a: &Tensor, b: &Tensor) -> Parsed<Tensor> {
        let unsuited = || format!("cannot multiply {:?} by {:?}", a.dims, b.dims);
        let (a_batch, &[rows, depth]) = a.dims.split_last_chunk().ok_or_else(unsuited)?;
        let (b_batch, &[steps, columns]) = b.dims.split_last_chunk().ok_or_else(unsuited)?;
        require!(depth == steps && a.size() > 0 && b.size() > 0, "{}", unsuited());
        let batch = broadcast(a_batch, b_batch)?;
        let dims = [&batch[..], &[rows, columns]].concat();
        let size = size_of_tensor(&dims)?;
        let is_constant = a.is_constant() && b.is_constant();

        let mut operands = Vec::new();
        for (operand, sides) in [(a, [rows, depth]), (b, [depth, columns])] {
            let dims = broadcast(&operand.dims, &[&batch[..], &sides].concat())?;
            let expanded = self.expanded(operand, &dims)?;
            operands.push((self.split(&expanded, sides[0] * sides[1])?, sides));
        }
        let ((lead, pairs, _), _) = operands[usize::from(a.is_constant())].clone();
        let mut inputs = Vec::new();
        let mut transposed = [false; 2];
        for (((operand, _, runs), sides), transposed) in operands.iter().zip(&mut transposed) {
            // A matrix whose columns are contiguous is read as its transpose, so that loads are too.
            *transposed = runs.len() > 1 && runs[0].stride == 1;
            let axes = if *transposed { [1, 0] } else { [0, 1] };
            let order = nested(&pairs, &Strided::transposing(sides, &axes));
            inputs.push(match is_constant {
                true => self.arranged(operand, &order)?,
                false => self.operand(operand, &order, sides[0] * sides[1])?,
            });
        }
        let batches = self.share(pairs.size(), &lead.data)?;
        let product = MatMul { batches, rows, depth, columns, transposed };
        let result = self.apply(Op::MatMul(product), &inputs, size)?;
        Ok(Tensor::lying(result, &nested(&pairs, &Strided::whole(rows * columns)), dims))
    }

    /// Takes a tensor as rows of `length` elements. Gives the order of its rows in memory, and the
    /// runs within a row. The tensor is moved if its runs don't split there.
    fn split(&mut self, x: &Tensor, length: usize) -> Parsed<(Tensor, Strided, Vec<Run>)> {
        let dims = [x.size() / length, length];
        let x = if x.strided.axes(&dims).is_some() { x.clone() } else { self.settled(x)? };
        let axes = x.strided.axes(&dims).and_then(|axes| <[_; 2]>::try_from(axes).ok());
        let [rows, within] = axes.ok_or(MIXES_IMAGES)?;
        let rows = Strided::new(x.strided.source, 0, rows).memory_order();
        Ok((x, rows, within))
    }
}

/// The order with rows in the order `outer`, and each row's elements in the order `inner`.
fn nested(outer: &Strided, inner: &Strided) -> Strided {
    let rows = outer.runs.iter().map(|&run| Run { stride: run.stride * inner.size(), ..run });
    Strided::new(outer.size() * inner.size(), 0, rows.chain(inner.runs.iter().copied()))
}
