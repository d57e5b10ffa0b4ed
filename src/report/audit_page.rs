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
use crate::evaluate::ClassResult;

/// How the page's title starts.
pub const TITLE: &str = "Robustness of";

const MOST_EXAMPLES: usize = 12;
/// Some of the data is shown in this many strips of three.
const STRIPS: usize = 3;
/// Names longer than this don't fit above a column of the confusion matrix.
const LONGEST_HEAD: usize = 5;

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
        setup,
        verdict => Serde(findings.verdict()),
        warnings => Serde(warnings),
        grades => Serde(findings.grades()),
        curve_title => findings.curve_title(),
        curve => Serde(chart),
        curve_numbers => Serde(findings.curve()),
        classes => Serde(findings.classes()),
        confusion => Serde(confusion(findings)),
        confusions => Serde(findings.confusions()),
        examples => Serde(examples(findings)?),
        originals => Serde(originals(findings)?),
    };
    page::render("audit.html", &format!("{TITLE} {model}"), values)
}

/// The whole matrix, unless it has too many classes to read.
fn confusion(findings: Findings) -> Option<Heat> {
    let counts = &findings.audit.confusion;
    let classes = &findings.audit.classes;
    let answers: BTreeSet<_> = counts.keys().flat_map(|&(label, answer)| [label, answer]).collect();
    if answers.len() > MOST_CLASSES {
        return None;
    }
    let names_fit =
        answers.iter().all(|&class| findings.class_name(class).chars().count() <= LONGEST_HEAD);
    let column_head =
        |&class: &usize| if names_fit { findings.class_name(class) } else { class.to_string() };
    let row = |&ClassResult { class, images, .. }: &ClassResult| {
        let name = findings.class_name(class);
        let shaded =
            |&count: &usize| Cell::new(count.to_string(), (count as f64 / images as f64).sqrt());
        let cells = answers
            .iter()
            .map(|&answer| counts.get(&(class, answer)).map(shaded).unwrap_or_default());
        (if names_fit { name } else { format!("{class}: {name}") }, cells.collect())
    };
    Some(Heat {
        caption: "The worst case: true classes down, and answers across".to_owned(),
        corner: String::new(),
        columns: answers.iter().map(column_head).collect(),
        rows: classes.iter().map(row).collect(),
    })
}

/// Failures of different images, from each attack in turn.
fn examples(findings: Findings) -> Result<Vec<Figure>> {
    let data = findings.data;
    let grades = &findings.audit.grades.0;
    let in_turn = (0..MOST_EXAMPLES).flat_map(|n| {
        grades.iter().rev().filter_map(move |grade| Some((grade, grade.examples.get(n)?)))
    });
    let mut seen = BTreeSet::new();
    let figures = in_turn
        .filter(|(_, example)| seen.insert(example.image))
        .take(MOST_EXAMPLES)
        .map(|(grade, example)| {
            let image = example.image;
            let before = data.images(example.image..example.image + 1);
            let change = picture::stretched_change(&before, &example.pixels);
            let [label, answer] =
                [data.labels()?[image] as usize, example.answer].map(|it| findings.class_name(it));
            let name = data
                .file(image)
                .map_or_else(|| format!("image {}", data.index(image)), str::to_owned);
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
    let data = findings.data.drawn(3 * STRIPS, findings.grading.seed)?;
    let labels = data.labels()?;
    let figures = labels.chunks(3).enumerate().map(|(n, labels)| {
        let names: Vec<_> =
            labels.iter().map(|&label| findings.class_name(label as usize)).collect();
        strip(
            findings,
            data.images(3 * n..3 * n + labels.len()),
            format!("Labelled {}", names.join("; ")),
        )
    });
    figures.collect()
}

fn strip(findings: Findings, images: Vec<f32>, caption: String) -> Result<Figure> {
    Ok((BASE64_STANDARD.encode(picture::grid(findings.data.shape(), &[images])?), caption))
}
