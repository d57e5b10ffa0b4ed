//! Charts as SVG.

use plotters::prelude::*;

use crate::{Error, Result};

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(213, 94, 0), RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// How a series is drawn.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Dots,
    /// A few large dots.
    Spots,
    Line,
    /// Bars of this width, from zero.
    Bars(f64),
}

pub(super) struct Series {
    pub name: String,
    pub mark: Mark,
    pub points: Vec<(f64, f64)>,
}

impl Series {
    pub fn new(
        name: impl Into<String>,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self { name: name.into(), mark, points: points.into_iter().collect() }
    }
}

/// A chart, and its legend as (colour, name). The page sets the legend, where it hides no data.
#[derive(serde::Serialize)]
pub(super) struct Chart {
    svg: String,
    legend: Vec<(String, String)>,
}

impl Chart {
    pub fn new(axes: [&str; 2], series: &[Series]) -> Result<Self> {
        let mut svg = String::new();
        draw(&mut svg, axes, series)
            .map_err(|cause| Error::Limit(format!("a chart can't be drawn: {cause}")))?;
        let legend = series
            .iter()
            .zip(COLOURS)
            .map(|(series, RGBColor(r, g, b))| (format!("rgb({r},{g},{b})"), series.name.clone()));
        Ok(Self { svg, legend: legend.collect() })
    }
}

fn draw(
    svg: &mut String,
    [across, up]: [&str; 2],
    series: &[Series],
) -> Result<(), Box<dyn std::error::Error>> {
    let corners = |series: &Series| -> Vec<_> {
        let Mark::Bars(width) = series.mark else { return series.points.clone() };
        series
            .points
            .iter()
            .flat_map(|&(x, y)| [(x - width / 2.0, 0.0), (x + width / 2.0, y)])
            .collect()
    };
    let all: Vec<_> = series.iter().flat_map(corners).collect();
    let range = |axis: fn(&(f64, f64)) -> f64| {
        let low = all.iter().map(axis).reduce(f64::min).unwrap_or(0.0);
        let high = all.iter().map(axis).reduce(f64::max).unwrap_or(1.0);
        let margin = 0.04 * (high - low).max(0.01);
        low - margin..high + margin
    };
    let area = SVGBackend::with_string(svg, (440, 300)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(68)
        .build_cartesian_2d(range(|it| it.0), range(|it| it.1))?;
    let text = ("sans-serif", 15);
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .x_labels(7)
        .y_labels(7)
        .label_style(text)
        .x_desc(across)
        .y_desc(up)
        .draw()?;
    for (series, colour) in series.iter().zip(COLOURS) {
        match series.mark {
            Mark::Dots => chart.draw_series(
                series.points.iter().map(|&point| Circle::new(point, 2, colour.mix(0.55).filled())),
            )?,
            Mark::Spots => chart.draw_series(
                series.points.iter().map(|&point| Circle::new(point, 5, colour.filled())),
            )?,
            Mark::Line => {
                chart.draw_series(LineSeries::new(series.points.clone(), colour.stroke_width(2)))?
            }
            Mark::Bars(_) => chart.draw_series(
                corners(series)
                    .chunks(2)
                    .map(|bar| Rectangle::new([bar[0], bar[1]], colour.filled())),
            )?,
        };
    }
    Ok(area.present()?)
}
