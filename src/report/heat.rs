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

#[derive(Default, Serialize)]
pub(super) struct Cell {
    text: String,
    style: String,
}

impl Cell {
    /// From white at a strength of 0 to deep blue at 1.
    pub fn new(text: String, strength: f64) -> Self {
        let lightness = 98.0 - 68.0 * strength.clamp(0.0, 1.0);
        let ink = if lightness < 48.0 { "#fff" } else { "#000" };
        Self { text, style: format!("background: hsl(205, 75%, {lightness:.0}%); color: {ink}") }
    }
}
