//! The page of `gibbon eval --report`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::context;
use minijinja::value::Serde;

use super::audit::{Findings, MOST_CLASSES};
use super::chart::{Chart, Mark, Series};
use super::heat::{Cell, Heat};
use super::{page, picture};
use crate::Result;

const MOST_EXAMPLES: usize = 12;
/// The first images are shown in this many strips of three.
const STRIPS: usize = 3;

/// A PNG file in base 64, and its caption.
type Figure = (String, String);

/// One self-contained HTML page. `setup` says how the audit of `model` was run, and `warnings`
/// stand under the verdict.
pub fn render(findings: Findings, model: &str, setup: &str, warnings: &[String]) -> Result<String> {
    let curve = &findings.audit.curve;
    let points =
        curve.epsilons.iter().zip(&curve.accuracy).map(|(&x, &y)| (f64::from(x), 100.0 * y));
    let worst =
        (f64::from(findings.grading.epsilon), 100.0 * findings.audit.grades.worst().accuracy());
    let series = [
        Series::new(curve.attack.name(), Mark::Line, points),
        Series::new("worst case", Mark::Spots, [worst]),
    ];
    let chart = Chart::new([&format!("ε in {}", findings.grading.norm), "Accuracy, %"], &series)?;
    let values = context! {
        model, setup,
        verdict => Serde(findings.verdict()),
        warnings => Serde(warnings),
        grades => Serde(findings.grades()),
        curve_title => findings.curve_title(),
        curve => Serde(chart),
        curve_numbers => Serde(findings.curve()),
        classes => Serde(findings.classes()),
        confusion => Serde(confusion(findings)),
        examples => Serde(examples(findings)?),
        originals => Serde(originals(findings)?),
    };
    page::render("audit.html", values)
}

fn confusion(findings: Findings) -> Heat {
    let (counts, shown) = (&findings.audit.confusion, findings.shown_classes());
    let mut answers: BTreeSet<_> = shown.iter().map(|it| it.class).collect();
    let mut given: Vec<_> =
        counts.iter().filter(|((label, _), _)| answers.contains(label)).collect();
    given.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    for ((_, answer), _) in given {
        if answers.len() < 2 * MOST_CLASSES {
            answers.insert(*answer);
        }
    }
    let cell = |label, images: usize, answer: &usize| {
        let shaded =
            |&count: &usize| Cell::new(count.to_string(), (count as f64 / images as f64).sqrt());
        counts.get(&(label, *answer)).map(shaded).unwrap_or_default()
    };
    let rows = shown.iter().map(|it| {
        (
            findings.class_name(it.class),
            answers.iter().map(|answer| cell(it.class, it.images, answer)).collect(),
        )
    });
    Heat {
        caption: "The worst case: true classes down, and answers across".to_owned(),
        corner: String::new(),
        columns: answers.iter().map(|&class| findings.class_name(class)).collect(),
        rows: rows.collect(),
    }
}

/// Failures of different images, from each attack in turn.
fn examples(findings: Findings) -> Result<Vec<Figure>> {
    let (data, grades) = (findings.data, &findings.audit.grades.0);
    let in_turn = (0..MOST_EXAMPLES).flat_map(|n| {
        grades.iter().rev().filter_map(move |grade| Some((grade, grade.examples.get(n)?)))
    });
    let mut seen = BTreeSet::new();
    let figures = in_turn
        .filter(|(_, example)| seen.insert(example.image))
        .take(MOST_EXAMPLES)
        .map(|(grade, example)| {
            let (image, before) = (example.image, data.images(example.image..example.image + 1));
            let change = picture::stretched_change(&before, &example.pixels);
            let [label, answer] = [data.labels()?[image] as usize, grade.answers[image]]
                .map(|it| findings.class_name(it));
            let name = data.file(image).map_or_else(|| format!("image {image}"), str::to_owned);
            strip(
                findings,
                [before, change, example.pixels.clone()].concat(),
                format!("{name}: {label} → {answer}, by {}", grade.name),
            )
        });
    figures.collect()
}

/// So that a transposed image, or labels that are off by one, can be seen.
fn originals(findings: Findings) -> Result<Vec<Figure>> {
    let (data, labels) = (findings.data, findings.data.labels()?);
    let figures = labels.chunks(3).take(STRIPS).enumerate().map(|(n, labels)| {
        let names: Vec<_> =
            labels.iter().map(|&label| findings.class_name(label as usize)).collect();
        strip(
            findings,
            data.images(3 * n..3 * n + labels.len()),
            format!("Labelled {}", names.join(", ")),
        )
    });
    figures.collect()
}

fn strip(findings: Findings, images: Vec<f32>, caption: String) -> Result<Figure> {
    Ok((BASE64_STANDARD.encode(picture::grid(findings.data.shape(), &[images])?), caption))
}
