//! Telling which of a graph's outputs may hold the scores.

use super::proto::{ValueInfo, element};
use super::quoted;
use crate::container::Parsed;

/// Parts of the names that exporters give to side outputs.
const SIDE_OUTPUTS: [&str; 6] = ["aux", "feat", "embed", "hidden", "pool", "attention"];

/// The `wanted` output, or else all but the labels and the side outputs.
pub fn candidates<'a>(outputs: &'a [ValueInfo], wanted: Option<&str>) -> Parsed<Vec<&'a str>> {
    require!(!outputs.is_empty(), "the graph has no output");
    let all: Vec<_> = outputs.iter().map(|output| &*output.name).collect();
    if let Some(wanted) = wanted {
        let found = all.iter().find(|&&name| name == wanted);
        let missing = || format!("no output is named {}: it has {}", quoted(wanted), listed(&all));
        return Ok(vec![found.ok_or_else(missing)?]);
    }
    let may_be_scores = |output: &&ValueInfo| {
        let tensor = output.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
        tensor.is_none_or(|tensor| element::FLOATING.contains(&tensor.element))
            && !SIDE_OUTPUTS.iter().any(|part| output.name.to_lowercase().contains(part))
    };
    let likely: Vec<_> = outputs.iter().filter(may_be_scores).map(|output| &*output.name).collect();
    Ok(if likely.is_empty() { all } else { likely })
}

/// The first few names, for a message.
pub fn listed(names: &[&str]) -> String {
    names.iter().take(8).map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}
