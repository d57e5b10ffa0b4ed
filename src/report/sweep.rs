//! A sweep's results as a table, a CSV file and a page.

use minijinja::context;
use minijinja::value::Serde;

use super::heat::{self, Heat};
use super::{Table, page, percent};
use crate::statistics::{deviation, mean};
use crate::sweep::{Cell, Outcome, Results};
use crate::{Error, Result};

/// The page's title.
pub const TITLE: &str = "A sweep";
/// The first columns of the CSV file.
pub const CSV_COORDINATES: [&str; 6] =
    ["alpha", "beta", "epsilon", "zeta", "learning_rate", "seed"];

/// The settings that a heat map can lie along.
const AXES: [&str; 5] = ["α", "β", "ε", "ζ", "Rate"];
const MOST_FACETS: usize = 50;

fn coordinates(cell: Cell) -> [f32; 5] {
    [cell.alpha, cell.beta, cell.epsilon, cell.zeta, cell.learning_rate]
}

/// One accuracy of each cell.
struct Column {
    /// Such as `fgsm`, or `fgsm_at_0.15`.
    name: String,
    condition: &'static str,
    further: Option<usize>,
}

impl Column {
    fn all(results: &Results) -> Vec<Self> {
        let grading = &results.settings.grading;
        let further = &results.settings.further_epsilons;
        let attacked = || grading.attacks.iter().map(|attack| attack.name()).chain(["worst"]);
        let own = ["clean", "noise"].into_iter().chain(attacked()).map(|it| Self {
            name: it.to_owned(),
            condition: it,
            further: None,
        });
        let others = further.iter().enumerate().flat_map(|(index, epsilon)| {
            attacked().map(move |it| Self {
                name: format!("{it}_at_{epsilon}"),
                condition: it,
                further: Some(index),
            })
        });
        own.chain(others).collect()
    }

    fn of(&self, outcome: &Outcome) -> Option<f64> {
        let accuracy = self
            .further
            .map_or(Some(&outcome.accuracy), |index| outcome.further_accuracy.get(index));
        accuracy?.get(self.condition).copied()
    }

    /// The mean over seeds, with their deviation where there are several.
    fn summary(&self, seeds: &[&Outcome]) -> Option<(f64, String)> {
        let values: Vec<_> = seeds.iter().filter_map(|it| self.of(it)).collect();
        let spread = deviation(&values).map_or(String::new(), |it| format!(" ± {:.2}", 100.0 * it));
        mean(&values).map(|mean| (mean, percent(mean) + &spread))
    }
}

/// Items with the same key, in the order that each key first comes.
fn grouped<T, K: PartialEq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().rev().find(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// A row for each setting, with the mean and the standard deviation over its seeds.
pub fn table(results: &Results) -> Table {
    let columns = Column::all(results);
    let header: Vec<_> =
        AXES.into_iter().chain(["Seeds"]).chain(columns.iter().map(|it| &*it.name)).collect();
    let rows = grouped(&results.cells, |it| coordinates(it.cell)).into_iter().map(|seeds| {
        let summaries = columns
            .iter()
            .map(|column| column.summary(&seeds).map_or("failed".to_owned(), |(_, text)| text));
        let graded = seeds.iter().filter(|it| it.failure.is_none()).count();
        coordinates(seeds[0].cell)
            .map(|it| it.to_string())
            .into_iter()
            .chain([graded.to_string()])
            .chain(summaries)
            .collect()
    });
    Table::new(&header, 0, rows)
}

/// The cells that are missing or have failed, one to a line.
pub fn gaps(results: &Results) -> Vec<String> {
    let failed = results
        .cells
        .iter()
        .filter_map(|it| Some(format!("Failed: {}: {}", it.cell, it.failure.as_ref()?)));
    results.missing.iter().map(|cell| format!("Missing: {cell}")).chain(failed).collect()
}

/// A row for each finished cell. It holds only numbers, and a failed cell's are empty.
pub fn csv(results: &Results) -> Result<Vec<u8>> {
    let columns = Column::all(results);
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = CSV_COORDINATES.map(String::from);
    let header: Vec<_> =
        header.into_iter().chain(columns.iter().map(|it| it.name.clone())).collect();
    let rows = results.cells.iter().map(|it| {
        let accuracies =
            columns.iter().map(|column| column.of(it).map_or(String::new(), |it| it.to_string()));
        coordinates(it.cell)
            .map(|it| it.to_string())
            .into_iter()
            .chain([it.cell.seed.to_string()])
            .chain(accuracies)
            .collect()
    });
    let failed = |cause: &dyn std::fmt::Display| {
        Error::Limit(format!("the CSV file can't be made: {cause}"))
    };
    std::iter::once(header)
        .chain(rows)
        .try_for_each(|row| writer.write_record(row))
        .map_err(|it| failed(&it))?;
    writer.into_inner().map_err(|it| failed(&it))
}

/// One self-contained HTML page. `setup` says how the sweep was run.
pub fn render(results: &Results, setup: &str) -> Result<String> {
    let distinct = |axis: usize| grouped(&results.cells, |it| coordinates(it.cell)[axis]).len();
    let mut axes = [0, 1, 2, 3, 4];
    axes.sort_by_key(|&axis| std::cmp::Reverse(distinct(axis)));
    let down = axes[0].min(axes[1]);
    let across = axes[0].max(axes[1]);
    let rest = [axes[2], axes[3], axes[4]];
    let facets = grouped(&results.cells, |it| rest.map(|axis| coordinates(it.cell)[axis]));
    let facets = facets.iter().take(MOST_FACETS).map(|cells| {
        let title = rest
            .map(|axis| format!("{} = {}", AXES[axis], coordinates(cells[0].cell)[axis]))
            .join(", ");
        let place = |it: &&Outcome| [down, across].map(|axis| coordinates(it.cell)[axis]);
        let points = grouped(cells.iter().copied(), place);
        let map = |column: &Column| {
            let shaded =
                points.iter().filter_map(|seeds| Some((place(&seeds[0]), column.summary(seeds)?)));
            Heat::of_points(
                &column.name,
                [AXES[down], AXES[across]],
                shaded.map(|(at, (mean, text))| (at, heat::Cell::accuracy(text, mean))),
            )
        };
        (title, Column::all(results).iter().map(map).collect::<Vec<_>>())
    });
    let facets = facets.collect::<Vec<_>>();
    let gaps = gaps(results);
    page::render(
        "sweep.html",
        TITLE,
        context! { setup, facets => Serde(facets), gaps => Serde(gaps), numbers => Serde(table(results)) },
    )
}
