//! A line of JSON for each epoch, as it ends.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// How each line starts, which tells gibbon's log from another program's.
pub const OPENING: &str = r#"{"gibbon":"#;

#[derive(Serialize, Deserialize)]
pub struct Line {
    /// Its version.
    pub gibbon: String,
    pub epoch: usize,
    pub loss: f64,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_out: Option<Accuracy>,
}

#[derive(Serialize, Deserialize)]
pub struct Accuracy {
    pub clean: f64,
    pub pgd: f64,
}

impl Line {
    /// Adds it after the earlier epochs. Any later ones go, since a run that resumes repeats them.
    pub fn add_to(&self, path: &Path) -> Result<()> {
        let add = || -> Result<()> {
            let mut file = File::options().read(true).append(true).create(true).open(path)?;
            let mut text = String::new();
            file.read_to_string(&mut text)?;
            let is_earlier = |line: &&str| {
                serde_json::from_str::<Self>(line).is_ok_and(|it| it.epoch < self.epoch)
            };
            let kept: usize = text.split_inclusive('\n').take_while(is_earlier).map(str::len).sum();
            if kept < text.len() {
                File::options().write(true).open(path)?.set_len(kept as u64)?;
            }
            Ok(file.write_all((serde_json::to_string(self)? + "\n").as_bytes())?)
        };
        add().with_context(|| path.display().to_string())
    }
}
