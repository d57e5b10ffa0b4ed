//! The operators that become layers.

use super::flows::MIXES_IMAGES;
use super::graph::{Graph, UNSUPPORTED};
use super::moves::Move;
use super::node::Node;
use super::quoted;
use super::value::{Constant, Flow, Value, index_among, marked_axes, sides};
use crate::Shape;
use crate::container::Parsed;
use crate::model::Window;
use crate::model::description::{Padding, Pair};
use crate::model::kind::{Kind, Pool};
use crate::model::operations::Border;
use crate::model::storage::Filters;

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
            "BatchNormalization" => self.batch_norm(node),
            "Neg" => self.negated(node.flow(0)?),
            "Add" | "Sub" | "Mul" | "Div" => self.arithmetic(node),
            "Pad" => self.pad(node),
            _ => Err(UNSUPPORTED.into()),
        }
    }

    fn convolution(&mut self, node: &Node) -> Parsed<Flow> {
        let (flow, weights) = (node.flow(0)?, node.constant(1)?);
        let (input, groups) =
            (self.image_shape(&flow.dims)?, usize::try_from(node.int("group", 1)?)?);
        let &[channels, inputs, height, width] = &weights.dims[..] else {
            return Err(format!("its weights are {:?}, but need four axes", weights.dims).into());
        };
        let (window, _) = window(node, Some([height, width]), input)?;
        let bias = node
            .optional(2)?
            .map_or_else(|| vec![0.0; channels.min(weights.values.len())], Constant::floats);
        require!(
            inputs.checked_mul(groups) == Some(input.channels)
                && window.size == [height, width]
                && bias.len() == channels,
            "{:?} weights and {} biases don't suit a {:?} kernel over {input} in {groups} groups",
            weights.dims,
            bias.len(),
            window.size
        );
        let (source, filters) =
            (self.arranged(flow, input)?, Filters { weights: weights.floats(), bias });
        let tensor = self.drafts.push(
            Kind::conv(channels, window, groups),
            &[source],
            filters,
            &self.budget,
        )?;
        Ok(self.image_flow(tensor))
    }

    fn gemm(&mut self, node: &Node) -> Parsed<Flow> {
        let (mut a, mut b) = (node.flow(0)?.clone(), node.constant(1)?.clone());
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
        let (product, zero) = (self.product(&a, &b)?, Constant::scalar(0.0));
        let (alpha, beta) = (node.float("alpha", 1.0)?, f64::from(node.float("beta", 1.0)?));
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
        let (rows, dims) = (self.size(flow) / depth, [rest, &[units]].concat());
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
        let (source, kind) =
            (self.in_channels(&columns, depth)?, Kind::conv(units, Window::square(1), 1));
        let tensor = self.drafts.push(kind, &[source], filters, &self.budget)?;
        let product =
            self.transposed(&Flow::plain(tensor, vec![self.batch, units, rows]), &[0, 2, 1])?;
        Ok(Flow { dims, ..product })
    }

    fn pool(&mut self, node: &Node) -> Parsed<Flow> {
        let flow = node.flow(0)?;
        let (input, mut pool) = (self.image_shape(&flow.dims)?, Pool::default());
        if !node.operator.starts_with("Global") {
            node.ignore(&["storage_order"]);
            let (Window { size, stride, dilation, padding }, automatic) =
                window(node, None, input)?;
            let ceil = node.flag("ceil_mode")?;
            require!(!(ceil && automatic), "runtimes disagree about ceil_mode with auto_pad");
            let [kernel, stride, dilation] =
                [size, stride, dilation].map(|it| Some(Pair::Each(it)));
            let count_padding = node.flag("count_include_pad")?;
            pool = Pool {
                kernel,
                stride,
                dilation,
                padding: Padding::Sides(padding),
                ceil,
                count_padding,
            };
        }
        let kind = if node.operator.ends_with("MaxPool") {
            Kind::MaxPool(pool)
        } else {
            Kind::AveragePool(pool)
        };
        let source = self.arranged(flow, input)?;
        self.draft(kind, &[source]).map(|tensor| self.image_flow(tensor))
    }

    /// A global average pool, with the axes that stay as its channels.
    fn mean(&mut self, node: &Node) -> Parsed<Flow> {
        let (flow, axes) = (node.flow(0)?, node.list("axes", 1)?.unwrap_or_default());
        let (keep, noop) = (node.int("keepdims", 1)? != 0, node.flag("noop_with_empty_axes")?);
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
        let (flow, epsilon) = (node.flow(0)?, f64::from(node.float("epsilon", 1e-5)?));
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
        self.scaled(flow, &scale, &shift)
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

    fn pad(&mut self, node: &Node) -> Parsed<Flow> {
        let (flow, pads) = (node.flow(0)?, node.needed_list("pads", 1)?);
        let rank = flow.dims.len();
        let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..rank as i64).collect());
        require!(
            rank == 4 && pads.len() == 2 * axes.len(),
            "it needs four axes with two pads each, but its input is {:?}",
            flow.dims
        );
        require!(pads.iter().all(|&pad| pad >= 0), "negative pads are not supported");
        marked_axes(&axes, rank)?;
        let mut amounts = [[0; 2]; 4];
        for (index, &axis) in axes.iter().enumerate() {
            amounts[index_among(axis, rank)?] =
                [index, index + axes.len()].map(|at| pads[at] as usize);
        }
        require!(amounts[0] == [0, 0], "{MIXES_IMAGES}");
        let mode = match node.text("mode", "constant")? {
            "constant" => Border::Constant,
            "reflect" => Border::Reflect,
            "edge" => Border::Edge,
            "wrap" => Border::Wrap,
            other => return Err(format!("the mode {} is not supported", quoted(other)).into()),
        };
        let given = node.optional(2)?.and_then(|it| it.floats().first().copied());
        let value = node.float("value", given.unwrap_or(0.0))?;
        if amounts == [[0; 2]; 4] {
            return Ok(flow.clone());
        }
        let mut image = flow.clone();
        if flow.order.is_some() {
            let first = self.transposed(flow, &[0, 3, 1, 2])?;
            image = if first.order.is_none() { first } else { image };
        }
        let channels_last = flow.order.is_some() && image.order.is_none();
        if channels_last {
            amounts[1..].rotate_right(1);
        }
        let [_, channels, [top, bottom], [left, right]] = amounts;
        let kind = Kind::Pad {
            padding: Padding::Sides([top, left, bottom, right]),
            channels,
            mode,
            value,
        };
        let source = self.arranged(&image, self.image_shape(&image.dims)?)?;
        let padded = self.draft(kind, &[source]).map(|tensor| self.image_flow(tensor))?;
        if channels_last { self.transposed(&padded, &[0, 2, 3, 1]) } else { Ok(padded) }
    }
}

/// A convolution's or a pool's window, and whether `auto_pad` set its padding.
fn window(node: &Node, size: Option<[usize; 2]>, input: Shape) -> Parsed<(Window, bool)> {
    fn numbers<const N: usize>(
        node: &Node,
        name: &str,
        default: Option<[usize; N]>,
    ) -> Parsed<[usize; N]> {
        let given = node.ints(name)?.map(|list| sides(&list)).transpose()?;
        let numbers = given.map_or(default, |list| list.try_into().ok());
        Ok(numbers.ok_or_else(|| format!("its {name} must be {N} numbers"))?)
    }
    let window = Window {
        size: numbers(node, "kernel_shape", size)?,
        stride: numbers(node, "strides", Some([1; 2]))?,
        dilation: numbers(node, "dilations", Some([1; 2]))?,
        padding: numbers(node, "pads", Some([0; 4]))?,
    };
    let [top, left, bottom, right] = window.with_same_padding(input).padding;
    let padding = match node.text("auto_pad", "NOTSET")? {
        "NOTSET" | "" => return Ok((window, false)),
        "VALID" => [0; 4],
        "SAME_UPPER" => [top, left, bottom, right],
        "SAME_LOWER" => [bottom, right, top, left],
        other => return Err(format!("the auto_pad {} is not supported", quoted(other)).into()),
    };
    require!([[0; 4], padding].contains(&window.padding), "its pads contradict its auto_pad");
    Ok((Window { padding, ..window }, true))
}
