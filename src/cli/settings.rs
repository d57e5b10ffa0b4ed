//! Turning the settings that the library's messages name into flags.

/// Each name that a message can hold, and what stands for it on the command line.
const FLAGS: &[(&str, &str)] = &[
    ("Options::arrays", "--arrays"),
    ("Options::background", "--background"),
    ("Options::channels", "--channels"),
    ("Options::classes", "--classes"),
    ("Options::crop", "--crop"),
    ("Options::first_class", "--first-class"),
    ("Options::flatten", "--flatten"),
    ("Options::interpolation", "--interpolation"),
    ("Options::label_column", "--label-column"),
    ("Options::labels", "--labels"),
    ("Options::layout", "--layout"),
    ("Options::limit", "--limit"),
    ("Options::pixel_range", "--pixel-range"),
    ("Options::preprocessing", "--preprocessing"),
    ("Options::resize", "--resize"),
    ("Options::shape", "--shape"),
    ("data::Split", "--split"),
    ("data::NpzWriter", "--out FILE.npz"),
    ("OnnxOptions::input_layout", "--input-layout"),
    ("OnnxOptions::output", "--output"),
    ("Model::normalized", "--mean and --std"),
    ("Budget::epsilon", "--epsilon"),
    ("Training::epochs", "--epochs"),
    ("Training::epsilon", "--epsilon"),
    ("Training::freeze", "--freeze"),
    ("Training::learning_rate", "--learning-rate"),
    ("Training::ramp", "--ramp"),
    ("Sweep::shard", "--shard"),
];

/// Rewrites "give `Options::layout` = channels-first" as "give --layout channels-first". Only these
/// names change, and only in backticks, which the library doesn't put around a user's own names.
pub fn as_flags(message: &str) -> String {
    FLAGS.iter().fold(message.to_owned(), |message, (name, flag)| {
        let name = format!("`{name}`");
        message.replace(&format!("{name} = "), &format!("{flag} ")).replace(&name, flag)
    })
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use clap::{Command, CommandFactory};

    use super::*;

    /// Each line of the library under `path`, but for comments and unit tests, with its file.
    fn lines_in(path: &Path) -> Vec<(PathBuf, String)> {
        if path.is_dir() {
            let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
            return entries
                .filter(|it| !it.ends_with("cli"))
                .flat_map(|it| lines_in(&it))
                .collect();
        }
        if path.extension().is_none_or(|it| it != "rs") {
            return Vec::new();
        }
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {").map(str::trim);
        lines.filter(|it| !it.starts_with("//")).map(|it| (path.into(), it.into())).collect()
    }

    fn library() -> Vec<(PathBuf, String)> {
        // Cargo runs tests in the package's folder.
        lines_in(Path::new("src"))
    }

    fn takes(command: &Command, flag: &str) -> bool {
        command.get_arguments().any(|it| it.get_long() == Some(flag))
            || command.get_subcommands().any(|it| takes(it, flag))
    }

    #[test]
    fn the_library_names_no_flag() {
        let mut lines = library();
        // Reports advise those who run the command line.
        lines.retain(|(path, _)| !path.starts_with("src/report"));
        assert!(lines.len() > 1000);
        let starts_a_word = |rest: &str| rest.starts_with(|it: char| it.is_ascii_lowercase());
        lines.retain(|(_, line)| line.split("--").skip(1).any(starts_a_word));
        assert_eq!(lines, []);
    }

    #[test]
    fn every_setting_that_the_library_names_has_a_flag() {
        let is_name = |text: &str| {
            text.contains("::") && text.chars().all(|it| it.is_alphanumeric() || "_:".contains(it))
        };
        let names_a_setting = |line: &str| line.split('`').skip(1).any(is_name);
        let mut lines = library();
        lines.retain(|(_, line)| names_a_setting(line));
        assert!(lines.len() > 30);
        lines.retain(|(_, line)| names_a_setting(&as_flags(line)));
        assert_eq!(lines, []);
    }

    #[test]
    fn every_name_and_every_flag_exists() {
        let command = crate::Cli::command();
        let library = library();
        for (name, words) in FLAGS {
            let item = name.rsplit("::").next().unwrap();
            let declarations = [
                format!("pub {item}: "),
                format!("pub fn {item}("),
                format!("pub struct {item}"),
                format!("pub enum {item} "),
            ];
            let declares = |line: &str| declarations.iter().any(|it| line.starts_with(it));
            assert!(library.iter().any(|(_, line)| declares(line)), "{name}");
            let flags: Vec<_> = words.split(' ').filter_map(|it| it.strip_prefix("--")).collect();
            assert!(!flags.is_empty() && flags.iter().all(|it| takes(&command, it)), "{words}");
        }
    }

    #[test]
    fn only_settings_change() {
        assert_eq!(
            as_flags("a = b.csv: give `Options::layout` = channels-first, or `Options::labels`"),
            "a = b.csv: give --layout channels-first, or --labels"
        );
        let own = "Options::shape.csv: 'Options::limit' = 1 is not in [\"data::Split\"] or `a::b`";
        assert_eq!(as_flags(own), own);
    }
}
