//! The variants that won on one adapter, by name, so that no file depends on a kernel's types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Tiling;

/// The fastest variant for each problem. A problem that it lacks, or whose variant no longer
/// exists, gets the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning(BTreeMap<String, VariantName>);

/// As a [`Tiling`] prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored")]
struct VariantName(String);

impl Tuning {
    pub(crate) fn set(&mut self, problem: String, tiling: Tiling) {
        self.0.insert(problem, VariantName(tiling.to_string()));
    }

    /// The tuned variant, if it is one of those `offered`, whole or with its sum split.
    pub(super) fn get(
        &self,
        problem: &str,
        offered: impl FnOnce() -> Vec<Tiling>,
    ) -> Option<Tiling> {
        let VariantName(name) = self.0.get(problem)?;
        let split = name.strip_suffix(" parts").and_then(|it| it.rsplit_once(" in "));
        let (whole, splits) = split.unwrap_or((name, "1"));
        let splits = splits.parse().ok().filter(|&splits| splits > 0)?;
        offered().into_iter().find(|it| it.to_string() == whole).map(|it| Tiling { splits, ..it })
    }
}

/// A variant in a file.
#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Name(String),
    /// As 0.1.0 wrote it, in checkpoints and in the cache.
    Fields {
        schedule: serde_json::Value,
        rows: u64,
        columns: u64,
        depth: u64,
        blocks_down: u64,
        blocks_across: u64,
        parts: u64,
    },
}

impl From<Stored> for VariantName {
    fn from(stored: Stored) -> Self {
        Self(match stored {
            Stored::Name(name) => name,
            Stored::Fields {
                schedule,
                rows,
                columns,
                depth,
                blocks_down,
                blocks_across,
                parts,
            } => {
                let schedule = match schedule["subgroup"]["shuffles"].as_bool() {
                    Some(true) => "subgroup",
                    Some(false) => "unshared",
                    None if schedule["matrix"].is_object() => "matrix",
                    None => "portable",
                };
                format!(
                    "{schedule} {rows}×{columns}×{depth} by {blocks_down}×{blocks_across} in {parts} parts"
                )
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Schedule;

    #[test]
    fn every_variant_comes_back_from_its_name_and_from_its_old_fields() -> serde_json::Result<()> {
        let software = |shuffles| Schedule::Subgroup { lanes: 8, shuffles };
        for schedule in [
            Schedule::Portable,
            software(true),
            software(false),
            Schedule::Matrix { side: 16, lanes: 32 },
        ] {
            for (tiling, parts) in schedule.tilings().into_iter().zip(1..) {
                let tiling = Tiling { splits: parts, ..tiling };
                let mut named = Tuning::default();
                named.set("problem".into(), tiling);
                for stored in
                    [serde_json::to_value(named)?, serde_json::json!({ "problem": tiling })]
                {
                    assert_eq!(
                        Tuning::deserialize(stored)?.get("problem", || schedule.tilings()),
                        Some(tiling)
                    );
                }
            }
        }
        let guarded = Schedule::Portable.tilings()[0];
        let deferred = Tiling { splits: 3, ..guarded.deferring(true) };
        let mut named = Tuning::default();
        named.set("problem".into(), deferred);
        assert_eq!(named.get("problem", || vec![guarded, guarded.deferring(true)]), Some(deferred));

        let unknown: Tuning = serde_json::from_str(
            r#"{ "a": "winograd 4×4", "b": "portable 64×16×16 by 1×1 in 0 parts" }"#,
        )?;
        assert_eq!(
            ["a", "b"].map(|it| unknown.get(it, || Schedule::Portable.tilings())),
            [None; 2]
        );
        Ok(())
    }
}
