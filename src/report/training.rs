//! A training run, as tables and as a page of curves.

use minijinja::context;
use minijinja::value::Serde;

use super::chart::{Chart, Mark, Series};
use super::{Table, page, percent};
use crate::Result;
use crate::train::{Epoch, HeldOut, Trained};

/// The page's title.
pub const TITLE: &str = "Training report";

/// A row for each epoch.
pub fn epoch_table(epochs: &[Epoch]) -> Table {
    let row = |(Epoch { loss, seconds, held_out }, number): (&Epoch, usize)| {
        let mut cells = vec![number.to_string(), format!("{loss:.4}"), format!("{seconds:.1}")];
        if let Some(HeldOut { clean, pgd, collapsed, .. }) = *held_out {
            cells.extend([
                percent(clean),
                percent(pgd) + if collapsed { " (collapsed)" } else { "" },
            ]);
        }
        cells
    };
    let watched = epochs.iter().any(|epoch| epoch.held_out.is_some());
    let header = ["Epoch", "Loss", "Seconds", "Held-out clean", "Held-out PGD"];
    Table::new(&header[..if watched { 5 } else { 3 }], 0, epochs.iter().zip(1..).map(row))
}

/// What fine-tuning did.
pub fn before_and_after(before: HeldOut, after: HeldOut) -> Table {
    let row = |(name, it): (&str, HeldOut)| vec![name.into(), percent(it.clean), percent(it.pgd)];
    let rows = [("Before", before), ("After", after)].map(row);
    Table::new(&["Held-out images", "Clean", "Under PGD"], 1, rows)
}

/// The page, below the lines of `setup`, and with why the training failed if it did.
pub fn render(trained: &Trained, setup: &str, failure: Option<&str>) -> Result<String> {
    let numbered =
        || trained.epochs.iter().zip(1..).map(|(epoch, number)| (f64::from(number), epoch));
    // One point makes no line.
    let mark = if trained.epochs.len() > 1 { Mark::Line } else { Mark::Spots };
    let losses = Series::new("Mean loss", mark, numbered().map(|(at, epoch)| (at, epoch.loss)));
    let mut charts = vec![Chart::new(["Epoch", "Loss"], &[losses])?];
    if trained.after().is_some() {
        let curve = |name, accuracy: fn(HeldOut) -> f64| {
            let graded = numbered().filter_map(|(at, epoch)| Some((at, epoch.held_out?)));
            let all = trained.before.map(|it| (0.0, it)).into_iter().chain(graded);
            Series::new(name, mark, all.map(|(at, it)| (at, 100.0 * accuracy(it))))
        };
        let curves = [curve("Under PGD", |it| it.pgd), curve("Clean", |it| it.clean)];
        charts.push(Chart::new(["Epoch", "Held-out accuracy, %"], &curves)?);
    }
    let change = trained.before.zip(trained.after()).map(|(old, new)| before_and_after(old, new));
    let values = context! {
        setup,
        failure,
        kept => trained.after().map(|_| trained.kept_epoch),
        change => Serde(change),
        charts => Serde(charts),
        epochs => Serde(epoch_table(&trained.epochs)),
    };
    page::render("training.html", TITLE, values)
}
