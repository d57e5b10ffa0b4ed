//! The page of `gibbon reproduce detector`.

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use super::chart::{Chart, Mark, Series};
use super::{Table, detection, page, picture};
use crate::Result;
use crate::detect::{GATES, Kind};
use crate::reproduce::detector::{Point, Study, differences};

/// The page's title.
pub const TITLE: &str = "Detecting adversarial inputs with two models";

const PICTURED_IMAGES: usize = 10;
const PICTURED_KINDS: [Kind; 10] = [
    Kind::Clean,
    Kind::Lbfgs,
    Kind::LbfgsFrame,
    Kind::LbfgsTape,
    Kind::Distorted,
    Kind::DistortedFrame,
    Kind::DistortedTape,
    Kind::Noisy,
    Kind::PaintedFrame,
    Kind::BothModels,
];

#[derive(Serialize)]
struct Figure {
    title: String,
    charts: Vec<Chart>,
    numbers: Option<Table>,
}

#[derive(Serialize)]
struct Section {
    title: String,
    training: String,
    rule: String,
    evasion: Vec<String>,
    tables: [Table; 2],
    picture: String,
    picture_rows: Vec<&'static str>,
    figures: Vec<Figure>,
}

/// One self-contained HTML page. `setup` says how the studies were run.
pub fn render(setup: &str, studies: &[Study]) -> Result<String> {
    let sections = studies.iter().map(section).collect::<Result<Vec<_>>>()?;
    page::render("detector.html", TITLE, context! { setup, sections => Serde(&sections) })
}

/// A study's name.
pub fn title(study: &Study) -> String {
    format!("M: {}, M′: {}", study.network, study.partner)
}

/// The paper's numbers beside ours, for one figure or for all.
pub fn comparisons(study: &Study, figure: Option<u8>) -> Table {
    let rows =
        study.comparisons.iter().filter(|it| figure.is_none_or(|figure| it.figure == figure));
    let rows = rows.map(|it| {
        vec![
            it.quantity.into(),
            it.paper.into(),
            it.ours.map_or("–".into(), |ours| format!("{ours:.3}")),
        ]
    });
    Table::new(&["Quantity", "Paper", "Measured"], 2, rows)
}

fn section(study: &Study) -> Result<Section> {
    let Study { assessment, training, training_images, .. } = study;
    let sets = PICTURED_KINDS.iter().filter_map(|&kind| assessment.set(kind));
    let rows: Vec<_> = sets
        .clone()
        .map(|set| set.images.images(0..PICTURED_IMAGES.min(set.images.count())))
        .collect();
    Ok(Section {
        title: title(study),
        training: format!(
            "{} epoch(s) on {training_images} images, at a learning rate of {}",
            training.epochs, training.learning_rate
        ),
        rule: detection::describe(&study.rule),
        evasion: detection::evasion(assessment),
        tables: [detection::overall(assessment), detection::kinds(assessment)],
        picture: BASE64_STANDARD.encode(picture::grid(assessment.originals.shape(), &rows)?),
        picture_rows: sets.map(|set| set.kind.name()).collect(),
        figures: figures(study)?,
    })
}

fn dots(name: &str, points: &[Point], place: impl Fn(&Point) -> (f64, f64)) -> Series {
    Series::new(name, Mark::Dots, points.iter().map(place))
}

fn figures(study: &Study) -> Result<Vec<Figure>> {
    let Study { attacks, distortions, noisy, occluded, .. } = study;
    let partner = |it: &Point| f64::from(it.confidence - it.difference);
    let activity = |name: &str, points| {
        let own = dots(&format!("M on {name}"), points, |it| (it.activity, it.confidence.into()));
        let other =
            dots(&format!("M′ on {name}"), points, |it| (it.partner_activity, partner(it)));
        Chart::new(["share of active units", "confidence in M's class"], &[own, other])
    };
    let against_d = [
        dots("M", attacks, |it| (it.difference.into(), it.confidence.into())),
        dots("M′", attacks, |it| (it.difference.into(), partner(it))),
    ];
    let norm = |(index, name): (usize, &str)| {
        let pair = |attack: &Point| {
            Some((
                distortions.iter().find(|it| it.image == attack.image)?.norms[index],
                attack.norms[index],
            ))
        };
        let axes =
            [format!("scaled {name} of the distortion"), format!("scaled {name} of the attack")];
        Chart::new(
            [&axes[0], &axes[1]],
            &[Series::new("one image", Mark::Dots, attacks.iter().filter_map(pair))],
        )
    };
    let by_distance = |sets: &[(&str, &Vec<Point>)]| {
        let series = sets.iter().map(|(name, points)| {
            dots(name, points, |it| (it.norms[1], it.original_confidence.into()))
        });
        Chart::new(["scaled L2", "M's confidence on the original"], &series.collect::<Vec<_>>())
    };
    let all_sets = [("AS", attacks), ("DS", distortions), ("noisy", noisy), ("occluded", occluded)];
    let figures = [
        (
            3,
            "Confidence against activity",
            vec![activity("AS", attacks), activity("DS", distortions)],
        ),
        (
            4,
            "Both models' confidence on AS",
            vec![Chart::new(["d", "confidence in M's class"], &against_d)],
        ),
        (5, "The confidence curve", vec![curve(study)]),
        (6, "The share of attacks up to each d", vec![cumulative(study)]),
        (7, "The share of attacks in each band of confidence", vec![bands(study)]),
        (
            8,
            "Each image's attack against its distortion",
            ["L0", "L2", "L∞"].into_iter().enumerate().map(norm).collect(),
        ),
        (9, "The robust radius", vec![by_distance(&all_sets[..2])]),
        (10, "Benign images beyond the radius", vec![by_distance(&all_sets)]),
    ];
    let figure = |(number, title, charts): (u8, &str, Vec<Result<Chart>>)| {
        let title = format!("Figure {number}. {title}");
        let numbers = Some(comparisons(study, Some(number)));
        Ok(Figure { title, charts: charts.into_iter().collect::<Result<_>>()?, numbers })
    };
    let roc = study
        .assessment
        .overall
        .iter()
        .map(|it| Series::new(format!("gate {}", it.attacks.gate), Mark::Line, it.roc.clone()));
    let roc = Chart::new(["false alarms", "attacks caught"], &roc.collect::<Vec<_>>())?;
    let roc = Figure {
        title: "ROC of the detector (not in the paper)".into(),
        charts: vec![roc],
        numbers: None,
    };
    figures.into_iter().map(figure).chain([Ok(roc)]).collect()
}

fn curve(study: &Study) -> Result<Chart> {
    const BINS: usize = 20;
    let attacks = differences(&study.attacks, GATES[0]);
    let benign = [&study.distortions, &study.noisy, &study.occluded]
        .map(|it| differences(it, GATES[0]))
        .concat();
    let bin_of = |difference: f32| ((difference * BINS as f32) as usize).min(BINS - 1);
    let density = |values: &[f32], bin| {
        values.iter().filter(|&&it| bin_of(it) == bin).count() as f64 / values.len().max(1) as f64
    };
    let shares = (0..BINS).filter_map(|bin| {
        let attacked = density(&attacks, bin);
        let total = density(&attacks, bin) + density(&benign, bin);
        (total > 0.0).then(|| ((bin as f64 + 0.5) / BINS as f64, attacked / total))
    });
    let line = (0..=200)
        .map(|step| step as f32 / 200.0)
        .map(|d| (d.into(), study.curve.confidence(d).into()));
    let series = [
        Series::new("adversarial share in a bin", Mark::Dots, shares),
        Series::new("conservative curve", Mark::Line, line),
    ];
    Chart::new(["d", "probability of an attack"], &series)
}

fn cumulative(study: &Study) -> Result<Chart> {
    let series = GATES.map(|gate| {
        let mut sorted = differences(&study.attacks, gate);
        sorted.sort_by(f32::total_cmp);
        let points = sorted
            .iter()
            .zip(1..)
            .map(|(&d, rank)| (d.into(), f64::from(rank) / sorted.len() as f64));
        Series::new(format!("gate {gate}"), Mark::Line, points)
    });
    Chart::new(["d", "share of attacks"], &series)
}

fn bands(study: &Study) -> Result<Chart> {
    const WIDTH: f64 = 0.005;
    let series = ["confidence of 95% or more", "80% to 95%", "under 80%"]
        .into_iter()
        .enumerate()
        .map(|(band, name)| {
            let bars = GATES.iter().zip(study.bands).map(|(&gate, shares)| {
                (f64::from(gate) + (band as f64 - 1.0) * WIDTH, shares[band])
            });
            Series::new(name, Mark::Bars(WIDTH), bars)
        });
    Chart::new(["gate", "share of attacks"], &series.collect::<Vec<_>>())
}
