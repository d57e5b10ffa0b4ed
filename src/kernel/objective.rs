//! The objectives that the searches maximise.

use super::{Batch, Kernels, Scores, Step};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan};

/// A measure that rises as the label loses.
#[derive(Clone, Copy, Debug)]
pub enum Objective<'a> {
    /// It orders images as cross-entropy does, but never rounds to zero.
    LogOdds,
    /// The best other logit minus the label's.
    Margin,
    /// A chosen rival's logit minus the label's.
    Lead(Rival<'a>),
    /// A rival's lead over the spread of the four best logits, which no scaling changes: Croce and Hein's
    /// targeted DLR. With under four classes it is the lead.
    Ratio(Rival<'a>),
    /// The margin, with the gradient of minus the label's logit.
    Label,
    /// The margin, with the gradient of the other logits' sum.
    Others,
}

/// One column of a table of `u32` classes that has a row for each image.
#[derive(Clone, Copy, Debug)]
pub struct Rival<'a> {
    pub table: &'a Buffer,
    pub column: usize,
    pub columns: usize,
}

impl Kernels {
    /// Puts each image's objective and margin in `results`, and the objective's `gradient`.
    /// With `targeted` all three are negated, so that they rise as the label wins.
    pub(crate) fn objective(
        &self,
        objective: Objective,
        targeted: bool,
        batch: Batch,
        scores: Scores,
        results: &Buffer,
        gradient: Option<&Buffer>,
    ) -> Result<Plan> {
        let (name, rival) = match objective {
            Objective::LogOdds => ("log-odds", None),
            Objective::Margin => ("margin", None),
            Objective::Lead(rival) => ("lead", Some(rival)),
            Objective::Ratio(rival) => ("ratio", Some(rival)),
            Objective::Label => ("label", None),
            Objective::Others => ("others", None),
        };
        // The ratio has a further loop, to find the four best.
        self.check_loop(scores.classes, if name == "ratio" { 4 } else { 3 }, "classes")?;
        let mut dispatch = scores
            .bind(Dispatch::new(name, "ops/objective.wgsl"), batch)?
            .part("objective", name)
            .flag("has_rival", rival.is_some())
            .flag("differentiates", gradient.is_some())
            .number("sense", if targeted { -1.0 } else { 1.0 })
            .writes("scores", results, batch.span(2));
        if let Some(Rival { table, column, columns }) = rival {
            dispatch = dispatch.count("rival", column).count("rivals", columns).reads(
                "rivals",
                table,
                batch.span(columns),
            );
        }
        if let Some(gradient) = gradient {
            dispatch = dispatch.writes("gradient", gradient, batch.span(scores.classes));
        }
        let step = Step::Objective { name, classes: scores.classes, gradient: gradient.is_some() };
        self.checked(step, self.for_each(dispatch, batch, 1, 1))
    }
}
