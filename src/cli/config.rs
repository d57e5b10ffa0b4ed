//! Flags from a TOML file.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use gibbon::{Error, file};

/// Parses the command line again, with the file's flags before those given to `command`, which
/// therefore win.
pub fn parse_with<T: Parser>(config: &Path, command: &str) -> Result<T> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let after = words.iter().position(|word| word == command).map_or(words.len(), |it| it + 1);
    words.splice(after..after, flags_in(config).with_context(|| config.display().to_string())?);
    T::try_parse_from(words).map_err(|error| {
        let message = error.to_string();
        let cause = message.trim_start_matches("error: ").lines().next().unwrap_or_default();
        Error::Setting(format!("{}: {cause}", config.display())).into()
    })
}

/// A file's keys and values, as words for the command line.
fn flags_in(path: &Path) -> Result<Vec<OsString>> {
    fn word(value: &toml::Value) -> String {
        match value {
            toml::Value::String(text) => text.clone(),
            toml::Value::Array(items) => items.iter().map(word).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        }
    }
    let table: toml::Table = file::parse_toml(&std::fs::read_to_string(path)?)?;
    let flags =
        table.iter().filter(|(_, value)| value.as_bool() != Some(false)).map(|(key, value)| {
            let flag = format!("--{}", key.replace('_', "-"));
            if value.is_bool() { flag } else { format!("{flag}={}", word(value)) }
        });
    Ok(flags.map(OsString::from).collect())
}
