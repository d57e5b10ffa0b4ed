//! The order of the modules: each imports only from rows below its own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::{Outcome, in_repository};

/// From the top down.
const ROWS: [&[&str]; 17] = [
    &["cli"],
    &["report"],
    &["reproduce", "bench"],
    &["sweep", "detect"],
    &["train"],
    &["evaluate"],
    &["attack"],
    &["network"],
    &["check"],
    &["reference"],
    &["kernel"],
    &["gpu"],
    &["model", "data"],
    &["container"],
    &["file"],
    &["shape", "progress", "statistics", "difference"],
    &["error"],
];

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

fn sources(path: &Path) -> Outcome<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::from_iter(
            path.extension().is_some_and(|it| it == "rs").then(|| path.to_owned()),
        ));
    }
    Ok(path.read_dir()?.map(|entry| sources(&entry?.path())).collect::<Outcome<Vec<_>>>()?.concat())
}

/// The modules that follow `crate::`, alone or in braces, outside comments.
fn imports(code: &str) -> BTreeSet<&str> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group[..group.find("};").unwrap_or(0)].split(',').collect(),
        None => vec![rest],
    });
    let first_words =
        paths.filter_map(|path| path.trim().split(|it: char| !it.is_alphanumeric()).next());
    first_words.filter(|word| row(word).is_some()).collect()
}

#[test]
fn modules_import_only_from_below_and_keep_to_their_jobs() -> Outcome {
    assert_eq!(
        imports("use crate::{Error, file};\ncrate::gpu::Gpu::new()"),
        ["file", "gpu"].into()
    );
    let root = in_repository("src");
    for path in sources(&root)? {
        let first =
            path.strip_prefix(&root)?.iter().next().and_then(|it| it.to_str()).ok_or("no name")?;
        let (module, text) = (first.trim_end_matches(".rs"), std::fs::read_to_string(&path)?);
        // The command line is a crate of its own, on top of the library.
        if ["lib", "cli"].contains(&module) {
            continue;
        }
        let own = row(module).ok_or(format!("{module} has no row"))?;
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        let code = lines
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        for import in imports(&code).into_iter().filter(|&import| import != module) {
            // The reference only ever checks: no result may come from it.
            let may_check = ["bench", "check"].contains(&module) || path.ends_with("self_check.rs");
            let allowed = row(import) > Some(own) && (import != "reference" || may_check);
            assert!(allowed, "{} imports {import}", path.display());
        }
        assert!(module == "gpu" || !code.contains("wgpu::"), "{} names wgpu", path.display());
        assert!(!code.contains("println!"), "{} prints", path.display());
    }
    Ok(())
}
