//! Finding a graph's logits: before its [tail](crate::model::tail), or as the logarithm of an
//! ensemble's probabilities.

use super::import::Importer;
use super::node::Node;
use super::operators;
use super::tensor::{Data, Tensor};
use crate::container::Parsed;
use crate::graph::{Expr, Function, Op, Reduction};
use crate::model::tail::{Step, Tail};

/// No real graph has more nodes between its softmax and its output.
const LONGEST_TAIL: usize = 32;

/// What a node does with the scores.
#[derive(Clone)]
enum Link {
    /// It only reshapes or casts them.
    Neutral,
    /// It quantises or dequantises them.
    Rounding,
    Step(Step),
}

impl<'a> Importer<'a> {
    /// The logits behind an output, and the steps that lead from them to it.
    pub fn logits(&mut self, output: &'a str) -> Parsed<(Tensor, Tail)> {
        let scores = self.tensor(output)?;
        let classes = scores.size() / self.builder.batch();
        let mut names = vec![output];
        let mut links = Vec::new();
        while let Some((input, link)) = self.link(names[0]).filter(|_| links.len() < LONGEST_TAIL) {
            names.insert(0, input);
            links.insert(0, link);
        }
        for (cut, name) in names.into_iter().enumerate() {
            // A scale before the first activation is a temperature, which is part of the logits.
            let opens = matches!(links.get(cut), Some(Link::Step(step)) if !step.is_linear());
            if let Some(tail) = tail(Tail::default(), &links[cut..], classes).filter(|_| opens) {
                return Ok((self.tensor(name)?.reshaped(&scores.dims)?, tail));
            }
            let after_logarithm = tail(Tail(vec![Step::new("Exp", &[])]), &links[cut..], classes);
            if let Some(tail) = after_logarithm.filter(|_| classes > 1)
                && let Ok(logarithm) = self.logarithm(name, LONGEST_TAIL)
            {
                return Ok((logarithm.reshaped(&scores.dims)?, tail));
            }
        }
        // One probability decides at a half, and so its logit at zero.
        if let (1, Ok(logarithm)) = (classes, self.logarithm(output, LONGEST_TAIL)) {
            let rest = Function::Max
                .of([Expr::Number(1.0) - Function::Exp.of([Expr::X]), f32::EPSILON.into()]);
            let logit = self.builder.map(&(Expr::X - Function::Log.of([rest])), &[&logarithm])?;
            return Ok((logit, Tail(vec![Step::new("Sigmoid", &[])])));
        }
        Ok((scores, Tail::default()))
    }

    /// The scores that a name's node reads, if it might belong to a tail.
    fn link(&mut self, name: &str) -> Option<(&'a str, Link)> {
        let (written, place) = *self.makers.get(name)?;
        let node = self.node(written, place).ok()?;
        let commutes = matches!(node.operator, "Add" | "Mul" | "Max");
        let varying = usize::from(commutes && node.constant(0).is_ok());
        let input = node.input(varying).ok()?;
        let result = self.tensor(name).ok().filter(|it| it.size() == input.size())?;
        let (Data::Variable(from), Data::Variable(to)) = (&input.data, result.data) else {
            return None;
        };
        let is_over_all = |rows: &crate::graph::Rows| rows.starts().size() == 1;
        let link = match (&self.builder.graph[to].op, node.operator) {
            _ if (*from, &input.strided) == (to, &result.strided) => Link::Neutral,
            (_, "QuantizeLinear" | "DequantizeLinear") => Link::Rounding,
            (Op::Reduce(Reduction::Softmax | Reduction::LogSoftmax, rows), _)
                if !is_over_all(rows) =>
            {
                return None;
            }
            _ => Link::Step(Step::new(node.operator, &scalars(&node, varying)?)),
        };
        Some((&written.input[varying], link))
    }

    /// The logarithm of a positive mixture of softmaxes or sigmoids, without going through the
    /// probabilities. Those round to 0 and 1 where the models are sure, and would hide the gradient.
    fn logarithm(&mut self, name: &str, depth: usize) -> Parsed<Tensor> {
        let no_mixture = "this is no mixture of probabilities";
        let (written, place) = *self.makers.get(name).filter(|_| depth > 0).ok_or(no_mixture)?;
        let mut node = self.node(written, place)?;
        let run = |this: &mut Self, operator, node: &Node| {
            operators::find(operator).ok_or(no_mixture)?(&mut this.builder, node)
        };
        match node.operator {
            "Softmax" => return run(self, "LogSoftmax", &node),
            "Sigmoid" => {
                let expr = Function::Softplus.of([Expr::X * -1.0]) * -1.0;
                return self.builder.map(&expr, &[node.input(0)?]);
            }
            "Add" | "Sum" | "Mean" | "Mul" | "Div" | "ReduceSum" | "ReduceMean" => {}
            other => {
                require!(operators::only_moves(other), "{no_mixture}");
            }
        }
        let variables = node.inputs.iter().flatten().filter(|it| !it.is_constant()).count();
        for (input, name) in node.inputs.iter_mut().zip(&written.input) {
            // Whole numbers are axes and shapes.
            let Some(input) = input.as_mut().filter(|it| !it.is_whole()) else { continue };
            *input = match input.values() {
                Ok(values) if values.iter().all(|&it| it > 0.0) => {
                    self.builder.map(&Function::Log.of([Expr::X]), &[input])?
                }
                _ => self.logarithm(name, depth - 1)?,
            };
        }
        let [a, b] = [Expr::X, Expr::Input(1)];
        let join = match node.operator {
            // A product of probabilities is a gate inside a network, not an ensemble.
            "Mul" if variables == 1 => a + b,
            "Div" if node.constant(1).is_ok() => a - b,
            "Add" | "Sum" | "Mean" => a.clone() + Function::Softplus.of([b - a]),
            "ReduceSum" | "ReduceMean" => {
                let total = run(self, "ReduceLogSumExp", &node)?;
                let terms = node.input(0)?.size() / total.size();
                return self.divided(&total, if node.operator == "ReduceMean" { terms } else { 1 });
            }
            "Mul" | "Div" => return Err(no_mixture.into()),
            mover => return run(self, mover, &node),
        };
        let mut total = node.input(0)?.clone();
        for index in 1..node.inputs.len() {
            total = self.builder.map(&join, &[&total, node.input(index)?])?;
        }
        self.divided(&total, if node.operator == "Mean" { node.inputs.len() } else { 1 })
    }

    fn divided(&mut self, logarithm: &Tensor, count: usize) -> Parsed<Tensor> {
        self.builder.map(&(Expr::X - (count as f32).ln()), &[logarithm])
    }
}

/// `start` and then these links, if they keep the order of the scores.
fn tail(mut start: Tail, links: &[Link], classes: usize) -> Option<Tail> {
    for link in links {
        match link {
            Link::Neutral => {}
            // Rounded probabilities only tie more often. Rounded logits are the model's own.
            Link::Rounding if !start.0.is_empty() => {}
            Link::Rounding => return None,
            Link::Step(step) => {
                let clips = matches!(&*step.operator, "Clip" | "Max");
                if clips && !start.survives_clipping(&step.constants, classes) {
                    return None;
                }
                start.0.push(step.clone());
            }
        }
    }
    start.keeps_order().then_some(start)
}

/// The node's inputs other than the one at `varying`, if each is one finite number. Clip's bounds
/// may be attributes, or left out.
fn scalars(node: &Node, varying: usize) -> Option<Vec<f32>> {
    let scalar = |index: usize| Some(node.number(index).ok()? as f32).filter(|it| it.is_finite());
    if node.operator != "Clip" {
        return (0..node.inputs.len()).filter(|&index| index != varying).map(scalar).collect();
    }
    let bound = |(index, name, usual)| match node.input(index) {
        Ok(_) => scalar(index),
        Err(_) => node.float(name, usual).ok(),
    };
    [(1, "min", f32::MIN), (2, "max", f32::MAX)].into_iter().map(bound).collect()
}
