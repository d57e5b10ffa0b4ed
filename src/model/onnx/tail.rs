//! The operators after the logits that keep their order, such as a softmax, a sigmoid or a log.
//!
//! They change no answer, but they flatten the gradients. So an import leaves them out, and an
//! export puts them back.

use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::node::Node;
use super::value::{Flow, Value, index_among};
use crate::container::Parsed;
use crate::model::kind::Kind;

/// The operators that start a tail, since no layer computes them.
pub const OPENERS: [&str; 9] =
    ["Softmax", "LogSoftmax", "Log", "Exp", "Sqrt", "Pow", "Softplus", "Softsign", "Atan"];
/// Takes the second of two logits, which is how a model with one output gets it back.
pub const SECOND_ONLY: &str = "Gather";

/// The steps from the logits to a graph's output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tail(pub Vec<Step>);

/// An ONNX operator, with the constants that follow its first input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub operator: String,
    pub constants: Vec<f32>,
}

impl Step {
    pub fn new(operator: &str, constants: &[f32]) -> Self {
        Self { operator: operator.into(), constants: constants.into() }
    }

    /// The lowest value that it gives from values of at least `lowest`, if it keeps their order.
    fn lowest_result(&self, lowest: f32) -> Option<f32> {
        Some(match (&*self.operator, &self.constants[..]) {
            ("Softmax" | "Sigmoid" | "Exp" | "Softplus", []) => 0.0,
            ("LogSoftmax", []) => f32::NEG_INFINITY,
            ("Tanh" | "Softsign" | "Atan", []) => lowest.clamp(-2.0, 0.0),
            ("Log", []) if lowest >= 0.0 => lowest.ln(),
            ("Sqrt", []) if lowest >= 0.0 => 0.0,
            ("Pow", &[power]) if lowest >= 0.0 && power > 0.0 => 0.0,
            ("Mul", &[factor]) if factor > 0.0 => lowest * factor,
            ("Div", &[divisor]) if divisor > 0.0 => lowest / divisor,
            ("Add", &[term]) => lowest + term,
            ("Sub", &[term]) => lowest - term,
            ("Clip" | "Max", &[least, ..]) => lowest.max(least),
            _ => return None,
        })
    }
}

impl Tail {
    /// Whether the graph gives one score for two classes.
    pub fn has_one_score(&self) -> bool {
        self.0.first().is_some_and(|step| step.operator == SECOND_ONLY)
    }

    pub fn has_softmax(&self) -> bool {
        self.0.iter().any(|step| step.operator.ends_with("Softmax"))
    }

    fn keeps_order(&self) -> bool {
        self.0.iter().try_fold(f32::NEG_INFINITY, |lowest, it| it.lowest_result(lowest)).is_some()
    }

    /// Whether clipping to these bounds now leaves the likeliest of `classes` ahead, as it does
    /// where probabilities are kept from 0 and 1 before a log.
    fn survives_clipping(&self, bounds: &[f32], classes: usize) -> bool {
        self.0.last().is_some_and(|step| step.operator == "Softmax")
            && bounds.first().is_some_and(|&least| least * (classes as f32) < 1.0)
            && bounds.get(1).is_none_or(|&most| most > 0.5)
    }
}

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
        let (mut peeled, mut tentative) = (flow.clone(), flow.clone());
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
