//! The operators after the logits that keep their order, such as a softmax, a sigmoid or a log.
//!
//! They change no answer, but they flatten the gradients. So an import leaves them out, and an
//! export puts them back.

use serde::{Deserialize, Serialize};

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

    pub fn is_linear(&self) -> bool {
        matches!(&*self.operator, "Add" | "Sub" | "Mul" | "Div")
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

    pub fn keeps_order(&self) -> bool {
        self.0.iter().try_fold(f32::NEG_INFINITY, |lowest, it| it.lowest_result(lowest)).is_some()
    }

    /// Whether clipping to these bounds now leaves the likeliest of `classes` ahead, as it does
    /// where probabilities are kept from 0 and 1 before a log.
    pub fn survives_clipping(&self, bounds: &[f32], classes: usize) -> bool {
        self.0.last().is_some_and(|step| step.operator == "Softmax")
            && bounds.first().is_some_and(|&least| least * (classes as f32) < 1.0)
            && bounds.get(1).is_none_or(|&most| most > 0.5)
    }
}
