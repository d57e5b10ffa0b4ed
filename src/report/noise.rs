//! The tables and the page of `gibbon reproduce noise`.

use minijinja::context;
use minijinja::value::Serde;

use super::heat::{Cell, Heat};
use super::{Table, page, percent};
use crate::Result;
use crate::reproduce::noise::{CONDITIONS, Comparison, Experiment, FURTHER_EPSILON, Row};

/// The page's title.
pub const TITLE: &str = "The side effect of adversarial training";

const METHODS: [&str; 3] = ["Standard", "Adversarial, α = 0.5", "Proposed, α = 0.4, β = 0.1"];

fn shown(accuracy: Option<f64>) -> String {
    accuracy.map_or("–".to_owned(), percent)
}

fn title(experiment: Experiment) -> &'static str {
    match experiment {
        Experiment::Methods => "The three methods",
        Experiment::AlphaBeta => "The grid of α and β",
        Experiment::EpsilonZeta => "The grid of ε and ζ",
    }
}

/// The paper's table 2, with the proposed method and a column for PGD.
pub fn methods(comparisons: &[Comparison]) -> Table {
    let rows = comparisons
        .iter()
        .filter(|it| it.experiment == Experiment::Methods)
        .flat_map(|it| &it.rows);
    let rows = rows.zip(METHODS).map(|(row, name)| {
        let pairs = CONDITIONS
            .iter()
            .zip(row.published)
            .flat_map(|(it, paper)| [shown(row.accuracy(it)), percent(paper)]);
        [name.to_owned()].into_iter().chain(pairs).chain([shown(row.accuracy("pgd"))]).collect()
    });
    Table::new(&["Training", "Clean", "Paper", "Noise", "Paper", "FGSM", "Paper", "PGD"], 1, rows)
}

/// How far each experiment lies from the paper, in points.
pub fn differences(comparisons: &[Comparison]) -> Table {
    let rows = comparisons.iter().map(|it| {
        let measured = format!(
            "{} of {}",
            it.rows.iter().filter(|row| row.accuracy("clean").is_some()).count(),
            it.rows.len()
        );
        let gaps =
            it.mean_difference.iter().zip(it.mean_absolute_difference).map(|(signed, size)| {
                signed.zip(size).map_or("–".to_owned(), |(signed, size)| {
                    format!("{:+.2} ({:.2})", 100.0 * signed, 100.0 * size)
                })
            });
        [title(it.experiment).to_owned(), measured].into_iter().chain(gaps).collect()
    });
    Table::new(
        &[
            "Mean of ours − the paper's (and of its size), in points",
            "Models",
            "Clean",
            "Noise",
            "FGSM",
        ],
        1,
        rows,
    )
}

/// One self-contained HTML page. `notes` stand at its head.
pub fn render(comparisons: &[Comparison], setup: &str, notes: &[String]) -> Result<String> {
    let grids = comparisons.iter().filter(|it| it.experiment != Experiment::Methods);
    let grids: Vec<_> = grids.map(|it| (title(it.experiment), maps(it))).collect();
    let methods = Serde(methods(comparisons));
    let differences = Serde(differences(comparisons));
    page::render(
        "noise.html",
        TITLE,
        context! { setup, notes => Serde(notes), methods, differences, grids => Serde(grids) },
    )
}

/// Pairs of heat maps: ours beside the paper's, and then those that the paper has no table for.
fn maps(Comparison { experiment, rows, .. }: &Comparison) -> Vec<Vec<Heat>> {
    let weights = *experiment == Experiment::AlphaBeta;
    let map = |caption: String, value: &dyn Fn(&Row) -> Option<f64>| {
        let place = |Row { cell, .. }: &Row| {
            if weights { [cell.alpha, cell.beta] } else { [cell.epsilon, cell.zeta] }
        };
        let points = rows.iter().filter_map(|row| {
            value(row).map(|it| (place(row), Cell::accuracy(format!("{:.1}", 100.0 * it), it)))
        });
        Heat::of_points(&caption, if weights { ["α", "β"] } else { ["ε", "ζ"] }, points)
    };
    let pair = |(column, name): (usize, &&str)| {
        vec![
            map(format!("{name}: measured"), &|row| row.accuracy(name)),
            map(format!("{name}: published"), &|row| Some(row.published[column])),
        ]
    };
    let further = |name: &str| {
        map(format!("{name}, graded at ε = {FURTHER_EPSILON}: measured"), &|row| {
            row.measured.as_ref()?.further_accuracy.first()?.get(name).copied()
        })
    };
    let beyond = [
        Some(vec![map("pgd: measured".to_owned(), &|row| row.accuracy("pgd"))]),
        (!weights).then(|| ["fgsm", "pgd"].map(further).into()),
    ];
    CONDITIONS.iter().enumerate().map(pair).chain(beyond.into_iter().flatten()).collect()
}
