//! Products, windows, maps and reductions as ONNX nodes.

use super::writer::{Named, Writer, float, int, ints, window_attributes};
use crate::Shape;
use crate::graph::{
    Averaging, BatchNorm, Block, Convolution, Expr, Function, MatMul, Pooling, Reduction, Rows,
    Strided,
};

/// An input of a map or of a product of two values.
pub enum Operand<'a> {
    Tensor(&'a Named),
    Constant(&'a [f32]),
}

impl Writer {
    pub fn convolve(&mut self, geometry: &Convolution, input: &Named, block: &Block) -> Named {
        let weight = &block.parameters[0];
        let names: Vec<_> = block.parameters.iter().map(|it| &*it.name).collect();
        let pixels = geometry.input.pixels();
        let units = geometry.out_channels;
        let depth = geometry.input.channels;
        if weight.usual_dims.len() == 4 {
            let image = self.image(input, geometry.input);
            let mut attributes = window_attributes(geometry.window);
            attributes.push(int("group", geometry.groups));
            let name = self.node("Conv", &[&[&*image], &names[..]].concat(), attributes);
            return Named::image(name, geometry.output());
        }
        if pixels == 1 {
            let row = self.channels_first(input, weight.filter, &[depth]);
            let name = self.node("Gemm", &[&[&*row], &names[..]].concat(), vec![int("transB", 1)]);
            return Named::plain(name, &[units]);
        }
        let rows = self.plain(input, &[pixels, depth]);
        let matrix = self.node("Transpose", &[&weight.name], Vec::new());
        let product = self.node("MatMul", &[&rows, &matrix], Vec::new());
        let sum = names.get(1).map(|bias| self.node("Add", &[&product, bias], Vec::new()));
        Named::plain(sum.unwrap_or(product), &[pixels, units])
    }

    /// `lists` names its scales, shifts, means and variances.
    pub fn batch_norm(
        &mut self,
        norm: BatchNorm,
        channels: usize,
        input: &Named,
        lists: &[&str],
    ) -> Named {
        let rows = input.dims.iter().product::<usize>() / channels;
        let own = input.shape().filter(|shape| shape.channels == channels);
        let shape = own.unwrap_or(Shape::new(channels, rows, 1));
        let image = self.image(input, shape);
        let attributes =
            vec![float("epsilon", norm.epsilon), float("momentum", 1.0 - norm.momentum)];
        Named::image(
            self.node("BatchNormalization", &[&[&*image], lists].concat(), attributes),
            shape,
        )
    }

    pub fn matmul(&mut self, product: &MatMul, operands: &[Operand]) -> Named {
        let [a, b] = [0, 1].map(|place| {
            let [rows, columns] = product.sides(place);
            let name = match operands[place] {
                Operand::Tensor(tensor) => self.plain(tensor, &[product.batches, rows, columns]),
                Operand::Constant(values) if values.len() == rows * columns => {
                    self.floats(&[1, 1, rows, columns], values)
                }
                Operand::Constant(values) => {
                    let all = values.repeat(product.operand_size(place) / values.len());
                    self.floats(&[1, product.batches, rows, columns], &all)
                }
            };
            self.transpose(&name, if product.transposed[place] { &[0, 2, 1] } else { &[0, 1, 2] })
        });
        let dims = [product.batches, product.rows, product.columns];
        Named::plain(self.node("MatMul", &[&a, &b], Vec::new()), &dims)
    }

    pub fn max_pool(&mut self, pooling: &Pooling, input: &Named) -> Named {
        let image = self.image(input, pooling.input);
        // ONNX Runtime refuses padding as long as the kernel, even where no window reaches it.
        let attributes = window_attributes(pooling.window.trimmed(pooling.input));
        Named::image(self.node("MaxPool", &[&image], attributes), pooling.output())
    }

    pub fn average_pool(&mut self, averaging: &Averaging, input: &Named) -> Named {
        let pooling = averaging.pooling;
        let mut image = self.image(input, pooling.input);
        let mut window = pooling.window.trimmed(pooling.input);
        let counted: [_; 4] =
            std::array::from_fn(|it| averaging.counted[it].min(window.padding[it]));
        let counts_all = counted == window.padding;
        if !counts_all {
            let [top, left, bottom, right] = counted;
            image = self.pad(&image, &[[0, 0], [top, bottom], [left, right]], 0.0);
            window.padding.iter_mut().zip(counted).for_each(|(side, counted)| *side -= counted);
        }
        let mut attributes = window_attributes(window);
        attributes.push(int("count_include_pad", counts_all.into()));
        Named::image(self.node("AveragePool", &[&image], attributes), pooling.output())
    }

    /// The result lies as its `first` tensor does, or else in rows that its constants fill.
    pub fn map(&mut self, expr: &Expr, operands: &[Operand], first: &Named) -> Named {
        let size: usize = first.dims.iter().product();
        let periods = operands.iter().filter_map(|operand| match operand {
            Operand::Constant(values) => Some(values.len()),
            Operand::Tensor(_) => None,
        });
        let fill = |length: &usize| periods.clone().all(|period| length.is_multiple_of(period));
        let image = first.shape().filter(|shape| fill(&shape.channels));
        let (dims, constant_dims) = match (image, periods.clone().max().filter(fill)) {
            (Some(shape), _) => (first.dims.clone(), vec![shape.channels, 1, 1]),
            (None, _) if fill(&1) => (first.dims.clone(), vec![1]),
            (None, Some(period)) if period < size => (vec![size / period, period], vec![period]),
            (None, _) => (vec![size], vec![size]),
        };
        let inputs = operands.iter().map(|operand| match (operand, image) {
            (Operand::Tensor(tensor), Some(shape)) => self.image(tensor, shape),
            (Operand::Tensor(tensor), None) => self.plain(tensor, &dims),
            (Operand::Constant(values), _) => {
                self.floats(&constant_dims, &values.repeat(constant_dims[0] / values.len()))
            }
        });
        let mut known =
            inputs.enumerate().map(|(index, name)| (Expr::Input(index), name)).collect();
        Named { name: self.expression(expr, &mut known), dims, is_image: image.is_some() }
    }

    /// `known` names the parts that have been written.
    fn expression(&mut self, expr: &Expr, known: &mut Vec<(Expr, String)>) -> String {
        if let Some((_, name)) = known.iter().find(|(own, _)| own == expr) {
            return name.clone();
        }
        let name = match expr {
            Expr::Input(index) => unreachable!("input {index} is known"),
            Expr::Number(number) => self.floats(&[], &[*number]),
            Expr::Apply(function, arguments) => {
                let names: Vec<_> = arguments.iter().map(|it| self.expression(it, known)).collect();
                self.function(*function, arguments, &Vec::from_iter(names.iter().map(|it| &**it)))
            }
        };
        known.push((expr.clone(), name.clone()));
        name
    }

    fn function(&mut self, function: Function, arguments: &[Expr], names: &[&str]) -> String {
        let operator = match (function, arguments) {
            (Function::Dropout { .. } | Function::Upscale { .. }, _) => return names[0].into(),
            (Function::IfPositive, [x, then, Expr::Number(0.0)]) if x == then => {
                return self.node("Relu", &names[..1], Vec::new());
            }
            (Function::IfPositive, _) => {
                if let [x, then, Expr::Apply(Function::Multiply, factors)] = arguments
                    && let [below, Expr::Number(slope)] = &factors[..]
                    && [then, below] == [x; 2]
                {
                    return self.node("LeakyRelu", &names[..1], vec![float("alpha", *slope)]);
                }
                let zero = self.floats(&[], &[0.0]);
                let test = self.node("Greater", &[names[0], &zero], Vec::new());
                return self.node("Where", &[&test, names[1], names[2]], Vec::new());
            }
            (Function::Subtract, _) => "Sub".into(),
            (Function::Multiply, _) => "Mul".into(),
            (Function::Divide, _) => "Div".into(),
            (Function::Power, _) => "Pow".into(),
            // The others have ONNX's names.
            _ => format!("{function:?}"),
        };
        self.node(&operator, names, Vec::new())
    }

    pub fn reduce(&mut self, reduction: Reduction, rows: &Rows, input: &Named) -> Named {
        let [starts, first] = [rows.starts(), rows.first()];
        let order = Strided::new(rows.size(), 0, [&starts.runs[..], &first.runs].concat());
        let dims = [starts.size(), first.size()];
        let sorted = self.pick(&order, input);
        let x = self.plain(&sorted, &dims);
        // ReduceSum's axes became an input in opset 13, and the others' in 18.
        let mut total = |operator, since| match self.opset >= since {
            true => {
                let axes = self.wholes(&[2]);
                self.node(operator, &[&x, &axes], Vec::new())
            }
            false => self.node(operator, &[&x], vec![ints("axes", &[2])]),
        };
        let name = match reduction {
            Reduction::Sum => total("ReduceSum", 13),
            Reduction::Max => total("ReduceMax", 18),
            Reduction::LogSumExp => total("ReduceLogSumExp", 18),
            Reduction::Softmax => self.node("Softmax", &[&x], Vec::new()),
            Reduction::LogSoftmax => self.node("LogSoftmax", &[&x], Vec::new()),
            Reduction::Standardize { epsilon } => {
                let ones = self.floats(&dims[1..], &vec![1.0; dims[1]]);
                self.node("LayerNormalization", &[&x, &ones], vec![float("epsilon", epsilon)])
            }
            other => unreachable!("no layer lowers to {other:?}"),
        };
        match reduction.keeps_size() {
            true => self.pick(&order.memory_order(), &Named::plain(name, &dims)),
            false => Named::plain(name, &[dims[0], 1]),
        }
    }
}
