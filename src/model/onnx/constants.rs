//! Arithmetic on constants, as exporters emit it for shapes, pads and weights.

use super::graph::{Graph, UNSUPPORTED};
use super::limits::size_of_tensor;
use super::moves::{Move, broadcast};
use super::node::Node;
use super::proto::{attribute, element};
use super::value::{Constant, index_among, sides};
use crate::container::Parsed;

impl Graph<'_> {
    /// The result of a node whose values don't depend on the image.
    pub(super) fn compute(&self, node: &Node) -> Parsed<Constant> {
        let each = |function: fn(&[f64]) -> f64, count: usize| {
            let inputs =
                (0..count).map(|index| node.constant(index)).collect::<Parsed<Vec<_>>>()?;
            self.combine(&inputs, function)
        };
        let truth = |constant: Constant| Constant { whole: true, ..constant };
        match node.operator {
            "Constant" => self.literal(node),
            "Shape" => {
                let dims = node.input(0)?.dims();
                let rank = dims.len() as i64;
                let [start, end] = [node.int("start", 0)?, node.int("end", rank)?]
                    .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
                Ok(Constant::list(
                    dims[start..end.max(start)].iter().map(|&side| side as f64),
                    true,
                ))
            }
            "Size" => Ok(truth(Constant::scalar(size_of_tensor(node.input(0)?.dims())? as f64))),
            "ConstantOfShape" => {
                let value = self.tensor_attribute(node)?.unwrap_or(Constant::scalar(0.0));
                require!(value.values.len() == 1, "its value is not one number");
                let dims = broadcast(&[], &sides(&node.constant(0)?.ints()?)?)?;
                Move::expanding(&[], &dims, &self.budget)?.applied(&value, &self.budget)
            }
            "Cast" => {
                node.ignore(&["saturate", "round_mode"]);
                let to = i32::try_from(node.int("to", 0)?)?;
                let cast = match to {
                    element::INT32 | element::INT64 => each(|x| x[0].trunc(), 1)?,
                    element::BOOL => each(|x| f64::from(x[0] != 0.0), 1)?,
                    _ if element::FLOATING.contains(&to) => node.constant(0)?.clone(),
                    _ => return Err(format!("cannot cast to {}", element::name(to)).into()),
                };
                Ok(Constant { whole: !element::FLOATING.contains(&to), ..cast })
            }
            "CastLike" => {
                node.ignore(&["saturate", "round_mode"]);
                match node.constant(1).is_ok_and(|like| like.whole) {
                    true => each(|x| x[0].trunc(), 1).map(truth),
                    false => Ok(Constant { whole: false, ..node.constant(0)?.clone() }),
                }
            }
            "Concat" => self.concatenate(node),
            "ReduceProd" => {
                let list = node.constant(0)?;
                let whole_list =
                    node.list("axes", 1)?.is_none_or(|axes| matches!(axes[..], [] | [0 | -1]));
                let reduces =
                    list.dims.len() == 1 && whole_list && !node.flag("noop_with_empty_axes")?;
                require!(reduces, "only the product of a whole list is supported");
                let dims = vec![1; (node.int("keepdims", 1)? != 0).into()];
                Ok(Constant::new(dims, vec![list.values.iter().product()], list.whole))
            }
            "Add" => each(|x| x[0] + x[1], 2),
            "Sub" => each(|x| x[0] - x[1], 2),
            "Mul" => each(|x| x[0] * x[1], 2),
            "Div" if node.constant(0)?.whole => each(|x| (x[0] / x[1]).trunc(), 2),
            "Div" => each(|x| x[0] / x[1], 2),
            "Mod" if node.flag("fmod")? => each(|x| x[0] % x[1], 2),
            "Mod" => each(|x| x[0] - (x[0] / x[1]).floor() * x[1], 2),
            "Pow" if node.constant(0)?.whole => each(|x| x[0].powf(x[1]).trunc(), 2).map(truth),
            "Pow" => each(|x| x[0].powf(x[1]), 2),
            "Neg" => each(|x| -x[0], 1),
            "Sqrt" => each(|x| x[0].sqrt(), 1),
            "Reciprocal" => each(|x| x[0].recip(), 1),
            "Floor" => each(|x| x[0].floor(), 1),
            "Ceil" => each(|x| x[0].ceil(), 1),
            "Equal" => each(|x| f64::from(x[0] == x[1]), 2).map(truth),
            "Where" => each(|x| if x[0] != 0.0 { x[1] } else { x[2] }, 3),
            _ => Err(UNSUPPORTED.into()),
        }
    }

    /// A function of the values at each place, once the inputs are broadcast to one shape.
    pub(super) fn combine(
        &self,
        inputs: &[&Constant],
        function: impl Fn(&[f64]) -> f64,
    ) -> Parsed<Constant> {
        let dims =
            inputs.iter().try_fold(Vec::new(), |dims, input| broadcast(&dims, &input.dims))?;
        let expand = |&input: &&Constant| match input.dims == dims {
            true => Ok(input.clone()),
            false => {
                Move::expanding(&input.dims, &dims, &self.budget)?.applied(input, &self.budget)
            }
        };
        let inputs = inputs.iter().map(expand).collect::<Parsed<Vec<_>>>()?;
        let size = size_of_tensor(&dims)?;
        self.budget.spend(size)?;
        let mut operands = Vec::new();
        let values = (0..size).map(|index| {
            operands.clear();
            operands.extend(inputs.iter().map(|input| input.values[index]));
            function(&operands)
        });
        Ok(Constant::new(dims, values.collect(), inputs.iter().all(|input| input.whole)))
    }

    fn tensor_attribute(&self, node: &Node) -> Parsed<Option<Constant>> {
        let tensor = node.attribute("value", attribute::TENSOR)?.and_then(|it| it.tensor.as_ref());
        let constant = tensor.map(|tensor| self.file.read(tensor)).transpose()?;
        self.budget.earn(constant.as_ref().map_or(0, |it| it.values.len())).map(|()| constant)
    }

    fn literal(&self, node: &Node) -> Parsed<Constant> {
        let floats = node.attribute("value_floats", attribute::FLOATS)?;
        let forms = [
            self.tensor_attribute(node)?,
            floats.map(|it| Constant::list(it.floats.iter().map(|&value| value.into()), false)),
            node.ints("value_ints")?
                .map(|it| Constant::list(it.iter().map(|&value| value as f64), true)),
            node.attribute("value_float", attribute::FLOAT)?
                .map(|it| Constant::scalar(it.float().into())),
            node.attribute("value_int", attribute::INT)?
                .map(|it| Constant::new(Vec::new(), vec![it.int() as f64], true)),
        ];
        Ok(forms.into_iter().flatten().next().ok_or("it holds no dense tensor of numbers")?)
    }

    fn concatenate(&self, node: &Node) -> Parsed<Constant> {
        let first = node.constant(0)?;
        let count = node.inputs.len();
        let parts = (0..count).map(|index| node.constant(index)).collect::<Parsed<Vec<_>>>()?;
        let axis = index_among(node.int("axis", 0)?, first.dims.len())?;
        let mut dims = first.dims.clone();
        for part in &parts[1..] {
            let alike = |side: usize| side == axis || part.dims[side] == dims[side];
            let fits = part.dims.len() == dims.len() && (0..dims.len()).all(alike);
            require!(fits, "cannot join {:?} to {:?} on axis {axis}", part.dims, first.dims);
            dims[axis] += part.dims[axis];
        }
        let size = size_of_tensor(&dims)?;
        let rows = dims[..axis].iter().product::<usize>();
        self.budget.spend(size.max(rows.saturating_mul(count)))?;
        let runs = (0..rows).flat_map(|row| {
            parts.iter().flat_map(move |part| {
                let run = part.values.len() / rows;
                &part.values[row * run..][..run]
            })
        });
        Ok(Constant::new(dims, runs.copied().collect(), first.whole))
    }
}
