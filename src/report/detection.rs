//! A detector's results in tables and in words.

use super::{Table, percent};
use crate::detect::{Assessment, Errors, Kind, Rates, Row, Rule, Side, Trial};

/// What every user of a detector should know.
pub const EVADABLE: &str = "This detector does not stop an attacker who has both models.";

pub(super) fn rate(share: Option<f64>) -> String {
    share.map_or("–".into(), percent)
}

pub(super) fn distance(l2: Option<f64>) -> String {
    l2.map_or("–".into(), |l2| format!("{l2:.2}"))
}

/// The rule in a line.
pub fn describe(rule: &Rule) -> String {
    let gate = rule.fitting.gate;
    let threshold = rule.calibration().threshold;
    match rule.squeezer() {
        Some(squeezer) => format!(
            "gate {gate}; alarm when d and the drop under {squeezer} squeezing both pass {threshold:.3}"
        ),
        None => format!("gate {gate}; alarm when d passes {threshold:.3}"),
    }
}

/// How each way of scoring did in calibration.
pub fn trials(trials: &[Trial]) -> Table {
    let rows = trials.iter().map(
        |Trial { squeezer, threshold, attacks, misses, pgd_misses, benign, false_alarms }| {
            let score =
                squeezer.map_or("d alone".into(), |squeezer| format!("d and {squeezer} squeezing"));
            vec![
                score,
                format!("{threshold:.3}"),
                attacks.to_string(),
                percent(*misses),
                rate(*pgd_misses),
                benign.to_string(),
                percent(*false_alarms),
            ]
        },
    );
    Table::new(
        &["Score", "Threshold", "L-BFGS attacks", "Missed", "PGD missed", "Benign", "False alarms"],
        1,
        rows,
    )
}

/// L-BFGS attacks against all benign kinds, at each gate.
pub fn overall(assessment: &Assessment) -> Table {
    let rows = assessment.overall.iter().map(
        |Errors { attacks, benign, auc, equal_error_rate, .. }| {
            let side = |rates: &Rates| [rates.confident.to_string(), rate(rates.wrong)];
            let alone =
                format!("{} / {}", rate(attacks.wrong_by_d_alone), rate(benign.wrong_by_d_alone));
            [
                &[attacks.gate.to_string()][..],
                &side(attacks),
                &side(benign),
                &[alone, percent(*equal_error_rate), format!("{auc:.4}")],
            ]
            .concat()
        },
    );
    Table::new(
        &[
            "Gate",
            "L-BFGS attacks",
            "Missed",
            "Benign",
            "False alarms",
            "Both, with d alone",
            "Equal error",
            "ROC area",
        ],
        1,
        rows,
    )
}

/// Each kind of input. Errors are misses or false alarms, among the inputs that pass the gate.
pub fn kinds(assessment: &Assessment) -> Table {
    let mut header =
        ["Input", "Error", "Images", "Median L2", "d alone"].map(String::from).to_vec();
    header.extend(
        assessment.overall.iter().map(|errors| format!("Gate {} (uncertain)", errors.attacks.gate)),
    );
    let rows = assessment.kinds.iter().map(
        |Row { kind, side, tried, images, median_l2, gates, .. }| {
            let (error, count) = match side {
                Side::Benign => ("false alarm", images.to_string()),
                _ => ("miss", format!("{images} of {tried}")),
            };
            let mut cells = vec![
                kind.name().into(),
                error.into(),
                count,
                distance(*median_l2),
                rate(gates[0].wrong_by_d_alone),
            ];
            let uncertain = |rates: &Rates| {
                rates.uncertain.map_or("–".into(), |share| format!("{:.1}%", 100.0 * share))
            };
            cells.extend(
                gates.iter().map(|rates| format!("{} ({})", rate(rates.wrong), uncertain(rates))),
            );
            cells
        },
    );
    Table::new(&header, 2, rows)
}

/// What the attacks on the detector itself achieved, in plain sentences.
pub fn evasion(assessment: &Assessment) -> Vec<String> {
    let unguarded =
        assessment.kinds.iter().find(|row| row.kind == Kind::Lbfgs).and_then(|row| row.median_l2);
    let evasions = assessment.kinds.iter().filter(|row| row.side == Side::Evasion);
    let sentences = evasions.map(|Row { kind, tried, evaded, evaded_median_l2, .. }| {
        let [with, without] = [*evaded_median_l2, unguarded].map(distance);
        format!("{} evaded it on {evaded} of {tried} images, at a median L2 of {with} against {without} with no detector.", kind.name())
    });
    std::iter::once(EVADABLE.to_owned()).chain(sentences).collect()
}
