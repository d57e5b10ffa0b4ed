//! The manual's commands are ones that gibbon takes, and its links lead somewhere.

use std::path::PathBuf;

use crate::cli::Shell;
use crate::support::{Outcome, in_repository};

fn pages() -> Outcome<Vec<(PathBuf, String)>> {
    let docs = in_repository("docs").read_dir()?.flatten().map(|entry| entry.path());
    let paths = docs
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .chain([in_repository("README.md")]);
    paths.map(|path| Ok((path.clone(), std::fs::read_to_string(path)?))).collect()
}

#[test]
fn every_command_parses() -> Outcome {
    let shell = Shell::with_model()?;
    let mut count = 0;
    // The flags before `--help` are parsed, and nothing runs.
    shell.command("eval model --attack nonsense --help").assert().code(2);
    for (_, text) in pages()? {
        for block in text.replace("\\\n", "").split("```sh\n").skip(1) {
            for line in block
                .lines()
                .take_while(|line| *line != "```")
                .filter_map(|line| line.strip_prefix("gibbon "))
            {
                let words =
                    line.split_whitespace().take_while(|word| *word != "#").chain(["--help"]);
                shell.text(&words.collect::<Vec<_>>().join(" "))?;
                count += 1;
            }
        }
    }
    assert!(count > 20);
    Ok(())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() -> Outcome {
    let anchor = |line: &str| {
        let title =
            line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(title.replace(|it: char| !it.is_alphanumeric() && it != '-', ""))
    };
    for (page, text) in pages()? {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let found = heading.is_empty()
                || std::fs::read_to_string(&target)?
                    .lines()
                    .filter_map(anchor)
                    .any(|it| it == heading);
            assert!(target.exists() && found, "{}: {link}", page.display());
        }
    }
    Ok(())
}
