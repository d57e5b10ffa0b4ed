//! Tables whose cells are shaded by their values.

use serde::Serialize;

/// A heat map, for the `heat` macro of `pages/parts.html`.
#[derive(Serialize)]
pub(super) struct Heat {
    pub caption: String,
    pub corner: String,
    pub columns: Vec<String>,
    pub rows: Vec<(String, Vec<Cell>)>,
}

impl Heat {
    /// Cells at `[down, across]`, each way in rising order.
    pub fn of_points(
        caption: &str,
        [down, across]: [&str; 2],
        points: impl Iterator<Item = ([f32; 2], Cell)>,
    ) -> Self {
        let points: Vec<_> = points.collect();
        let [rows, columns] = [0, 1].map(|axis| {
            let mut values: Vec<_> = points.iter().map(|(at, _)| at[axis]).collect();
            values.sort_by(f32::total_cmp);
            values.dedup();
            values
        });
        let cell = |at| {
            points
                .iter()
                .find(|point| point.0 == at)
                .map(|point| point.1.clone())
                .unwrap_or_default()
        };
        Self {
            caption: caption.to_owned(),
            corner: format!("{down} ↓ {across} →"),
            rows: rows
                .iter()
                .map(|&row| {
                    (row.to_string(), columns.iter().map(|&column| cell([row, column])).collect())
                })
                .collect(),
            columns: columns.iter().map(f32::to_string).collect(),
        }
    }
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Cell {
    text: String,
    style: String,
}

impl Cell {
    /// One scale for every map, stretched near 100%, where most results lie.
    pub fn accuracy(text: String, accuracy: f64) -> Self {
        Self::new(text, 1.0 - (1.0 - accuracy).sqrt())
    }

    /// From white at a strength of 0 to deep blue at 1.
    pub fn new(text: String, strength: f64) -> Self {
        let lightness = 98.0 - 68.0 * strength.clamp(0.0, 1.0);
        let ink = if lightness < 48.0 { "#fff" } else { "#000" };
        Self { text, style: format!("background: hsl(205, 75%, {lightness:.0}%); color: {ink}") }
    }
}
