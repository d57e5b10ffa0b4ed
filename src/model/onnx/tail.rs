//! Telling which of a graph's last operators are its [tail](crate::model::tail).

use super::graph::Graph;
use super::node::Node;
use super::value::{Flow, Value, index_among};
use crate::container::Parsed;
use crate::model::kind::Kind;
use crate::model::tail::Step;

/// The operators that start a tail, since no layer computes them.
pub const OPENERS: [&str; 9] =
    ["Softmax", "LogSoftmax", "Log", "Exp", "Sqrt", "Pow", "Softplus", "Softsign", "Atan"];

impl Graph<'_> {
    /// Adds a node to its input's tail. `title` names the node.
    pub(super) fn extend_tail(&self, node: &Node, title: String) -> Parsed<Flow> {
        let swapped = matches!(node.operator, "Add" | "Mul" | "Max") && node.flow(0).is_err();
        let first = node.flow(usize::from(swapped)).ok();
        let opener = node.inputs.iter().flatten().find_map(|input| match input {
            Value::Flow(flow) => flow.tail_opener.clone(),
            Value::Constant(_) => None,
        });
        let refusal = || match &opener {
            Some(opener) => {
                format!("it reads {opener}, which only what keeps the scores' order may follow")
            }
            None => "this operator is supported only where it keeps the order of the final scores"
                .into(),
        };
        let mut flow = self.with_activations_in_tail(first.ok_or_else(refusal)?);
        let constants = scalars(node, usize::from(swapped)).ok_or_else(refusal)?;
        match node.operator {
            "Softmax" | "LogSoftmax" => self.check_softmax_axis(node, &flow)?,
            "Clip" | "Max" => {
                require!(
                    flow.tail.survives_clipping(&constants, self.size(&flow)),
                    "{}",
                    refusal()
                );
            }
            _ => {}
        }
        flow.tail.0.push(Step::new(node.operator, &constants));
        require!(flow.tail.keeps_order(), "{}", refusal());
        Ok(Flow { tail_opener: opener.or(Some(title)), ..flow })
    }

    /// Moves the sigmoids and tanhs that end the flow's layers into its tail, with the scaling
    /// between and after them.
    pub(super) fn with_activations_in_tail(&self, flow: &Flow) -> Flow {
        let mut peeled = flow.clone();
        let mut tentative = flow.clone();
        while let Some((kind, input)) = self.drafts.layer_after_weights(tentative.tensor) {
            let steps = match kind {
                Kind::Sigmoid {} => vec![Step::new("Sigmoid", &[])],
                Kind::Tanh {} => vec![Step::new("Tanh", &[])],
                Kind::Scale { scale, shift }
                    if scale.len() == 1 && shift.len() == 1 && scale[0] > 0.0 =>
                {
                    vec![Step::new("Mul", scale), Step::new("Add", shift)]
                }
                _ => break,
            };
            tentative.tail.0.splice(..0, steps);
            tentative.tensor = input;
            // A scale before the first activation is a temperature, which is part of the logits.
            if !matches!(kind, Kind::Scale { .. }) {
                peeled = tentative.clone();
            }
        }
        peeled
    }

    fn check_softmax_axis(&self, node: &Node, flow: &Flow) -> Parsed<()> {
        let one_axis = self.file.opset >= 13;
        let axis = index_among(node.int("axis", if one_axis { -1 } else { 1 })?, flow.dims.len())?;
        let covered = &flow.dims[axis..if one_axis { axis + 1 } else { flow.dims.len() }];
        require!(
            covered.iter().product::<usize>() == self.size(flow) && (axis > 0 || self.batch == 1),
            "its axis {axis} of {:?} doesn't cover exactly one image's scores",
            flow.dims
        );
        Ok(())
    }
}

/// The node's inputs other than the one at `varying`, if each is one finite number. Clip's bounds
/// may be attributes, or left out.
fn scalars(node: &Node, varying: usize) -> Option<Vec<f32>> {
    let scalar = |index: usize| match node.constant(index).ok()?.floats()[..] {
        [value] if value.is_finite() => Some(value),
        _ => None,
    };
    if node.operator != "Clip" {
        return (0..node.inputs.len()).filter(|&index| index != varying).map(scalar).collect();
    }
    let bound = |(index, name, usual)| match node.input(index) {
        Ok(_) => scalar(index),
        Err(_) => node.float(name, usual).ok(),
    };
    [(1, "min", f32::MIN), (2, "max", f32::MAX)].into_iter().map(bound).collect()
}
