//! The order of the modules: each imports only from rows below its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::support::{Outcome, in_repository};

/// From the top down.
const ROWS: [&[&str]; 19] = [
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
    &["lower"],
    &["kernel"],
    &["gpu"],
    &["model", "data"],
    &["graph"],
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
        let module = first.trim_end_matches(".rs");
        let text = std::fs::read_to_string(&path)?;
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

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// For each file or folder of a module, the others that its `use` lines name.
fn inner_imports(module: &str) -> Outcome<BTreeMap<String, BTreeSet<String>>> {
    let folder = in_repository("src").join(module);
    let top = folder.join(if module == "cli" { "main.rs" } else { "mod.rs" });
    let declarations = std::fs::read_to_string(&top)?;
    // A name belongs to the file that it is, or that the module takes it from.
    let home = |name: &str| {
        let is_file = |name: &str| declarations.contains(&format!("mod {name};"));
        let exports = declarations
            .split("use ")
            .skip(1)
            .filter_map(|it| it.split_once(';')?.0.split_once("::"));
        let mut sources =
            exports.filter(|(_, names)| words(names).any(|it| it == name)).map(|it| it.0);
        Some(name).filter(|it| is_file(it)).or(sources.find(|it| is_file(it))).map(str::to_owned)
    };
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for path in sources(&folder)?.into_iter().filter(|path| *path != top) {
        let inside = path.strip_prefix(&folder)?.to_string_lossy().into_owned();
        let own = words(&inside).next().ok_or("no name")?.to_owned();
        let prefix = match (module, path.parent() == Some(&folder)) {
            ("cli", _) => "\nuse crate::".to_owned(),
            (_, true) => "\nuse super::".to_owned(),
            (_, false) => format!("\nuse crate::{module}::"),
        };
        let text = std::fs::read_to_string(&path)?;
        let lines = text.split(&prefix).skip(1).filter_map(|rest| Some(rest.split_once(';')?.0));
        let names =
            lines.flat_map(|it| words(it).take(if it.starts_with('{') { usize::MAX } else { 1 }));
        graph
            .entry(own.clone())
            .or_default()
            .extend(names.filter_map(home).filter(|it| *it != own));
    }
    Ok(graph)
}

#[test]
fn the_files_of_a_module_do_not_import_each_other_in_a_circle() -> Outcome {
    for module in ["attack", "cli", "data", "model"] {
        let mut graph = inner_imports(module)?;
        assert!(graph.values().flatten().count() > graph.len());
        while let Some(leaf) = graph.iter().find(|(_, used)| used.is_empty()).map(|it| it.0.clone())
        {
            graph.remove(&leaf);
            graph.values_mut().for_each(|used| _ = used.remove(&leaf));
        }
        assert!(graph.is_empty(), "{module} has a cycle among {graph:?}");
    }
    Ok(())
}
