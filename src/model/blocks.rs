//! Spelling out the repeated blocks of a description file.

use std::collections::HashMap;

use serde::Deserialize;

use super::entry::{Entry, MOST_LAYERS};
use crate::Result;
use crate::error::ensure;

/// What the layers of a block call its input.
const INPUT: &str = "input";

/// Layers that come `repeat` times in a row.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    name: Option<String>,
    #[serde(default = "super::kind::one")]
    repeat: usize,
    layers: Vec<Entry>,
}

/// What a file's list of layers holds. Flattening lets an error in it name its line.
#[derive(Deserialize)]
pub(super) struct Item {
    #[serde(flatten)]
    content: Content,
}

enum Content {
    Layer(Entry),
    Block(Block),
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut table = toml::Table::deserialize(from)?;
        let item = match table.get("type").and_then(toml::Value::as_str) {
            Some("block") => {
                table.remove("type");
                table.try_into().map(Self::Block)
            }
            _ => table.try_into().map(Self::Layer),
        };
        item.map_err(|cause| serde::de::Error::custom(cause.message()))
    }
}

/// The layers, with those of a block named `block.0.conv1`, `block.1.conv1` and so on. Blocks of one
/// name count on, and that name then stands for the latest one's result.
pub(super) fn spelt_out(items: Vec<Item>) -> Result<Vec<Entry>> {
    let mut layers: Vec<Entry> = Vec::new();
    let mut turns = HashMap::<String, usize>::new();
    let mut results = HashMap::new();
    for item in items {
        let Block { name, repeat, layers: own } = match item.content {
            Content::Block(block) => block,
            Content::Layer(entry) => {
                layers.push(entry.with_sources(|name| results.get(name).cloned()));
                continue;
            }
        };
        let name = name.unwrap_or_else(|| format!("block{}", turns.len() + 1));
        let total = repeat.saturating_mul(own.len()).saturating_add(layers.len());
        ensure!(repeat > 0 && !own.is_empty(), Mismatch, "the block {name} has no layer");
        ensure!(total <= MOST_LAYERS, Mismatch, "{total} layers exceed {MOST_LAYERS}: use fewer");
        let locals: Vec<_> = (0..own.len()).map(|index| Entry::name_among(&own, index)).collect();
        for _ in 0..repeat {
            let turn = turns.entry(name.clone()).or_default();
            let whole = |local: &str| format!("{name}.{turn}.{local}");
            let input = Entry::last_name(&layers);
            let resolve = |source: &str| match source {
                INPUT => Some(input.clone()),
                local if locals.iter().any(|it| it == local) => Some(whole(local)),
                other => results.get(other).cloned(),
            };
            for (entry, local) in own.iter().zip(&locals) {
                layers.push(Entry {
                    name: Some(whole(local)),
                    ..entry.clone().with_sources(resolve)
                });
            }
            *turn += 1;
            results.insert(name.clone(), Entry::last_name(&layers));
        }
    }
    Ok(layers)
}
