//! The kinds of file that commands write, and how each is told by its content.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail};
use gibbon::file::has_extension;
use gibbon::report::picture::Role;
use gibbon::report::{is_page, sweep};
use gibbon::{Error, data, format_of, model};
use serde::de::IgnoredAny;

/// The endings that mean something to gibbon. A file with one of them must be of that kind.
const ENDINGS: [&str; 11] =
    ["safetensors", "onnx", "npz", "npy", "csv", "json", "toml", "html", "png", "jpg", "jpeg"];
/// A page or a table shows its kind within this many bytes.
const OPENING_BYTES: u64 = 1024;

#[derive(Clone, Copy)]
pub enum Kind {
    Model,
    Onnx,
    Checkpoint,
    Detector,
    AttackArchive,

    Folder,
    /// Several images in one picture.
    Overview,
    /// A page whose title starts so.
    Page(&'static str),
    SweepTable,
    /// A training's lines of JSON.
    Log,
    /// A JSON result that has this key.
    Json(&'static str),
}

impl Kind {
    /// What a model is saved as under this name.
    pub fn of_model(path: &Path) -> Self {
        if has_extension(path, &["onnx"]) { Self::Onnx } else { Self::Model }
    }

    /// Whether gibbon wrote the file as one of this kind.
    pub(super) fn is_in(self, path: &Path) -> bool {
        let has_format = |name| format_of(path).is_some_and(|format| format == name);
        match self {
            Self::Model => has_format("model"),
            Self::Checkpoint => has_format("checkpoint"),
            Self::Detector => has_format("detector"),
            Self::Onnx => model::is_export(path),
            Self::AttackArchive => data::is_attack_output(path),
            Self::Folder => path.is_dir(),
            Self::Overview => Role::of(path) == Some(Role::Overview),
            Self::Page(title) => is_page(&opening(path), title),
            Self::SweepTable => opening(path).starts_with(&sweep::CSV_COORDINATES.join(",")),
            Self::Log => opening(path).starts_with(crate::train::log::OPENING),
            Self::Json(key) => has_keys(path, &["version", "adapter", key]),
        }
    }

    /// Whether a later command of the same run carries on with such a file.
    pub(super) fn outlives_a_command(self) -> bool {
        matches!(
            self,
            Self::Checkpoint
                | Self::SweepTable
                | Self::Log
                | Self::Json(_)
                | Self::Page(sweep::TITLE | gibbon::report::noise::TITLE)
        )
    }

    /// Refuses a name under which the file would be taken for another kind.
    pub(super) fn check_name(self, path: &Path) -> Result<()> {
        let ending = match self {
            Self::Model | Self::Detector => "safetensors",
            Self::Onnx => "onnx",
            Self::Checkpoint => "checkpoint",
            Self::AttackArchive | Self::Folder => "npz",
            Self::Overview => "png",
            Self::Page(_) => "html",
            Self::SweepTable => "csv",
            Self::Log => "jsonl",
            Self::Json(_) => "json",
        };
        // A model is read as ONNX only by its name.
        let needs_its_own = matches!(self, Self::Onnx) || has_extension(path, &ENDINGS);
        if needs_its_own && !has_extension(path, &[ending]) {
            bail!(Error::Setting(format!(
                "{}: this output is {self}, which that name would hide: end it in .{ending}",
                path.display()
            )));
        }
        Ok(())
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Model => "a model",
            Self::Onnx => "an ONNX export",
            Self::Checkpoint => "a checkpoint",
            Self::Detector => "a detector",
            Self::AttackArchive => "an archive of attacked images",
            Self::Folder => "a folder",
            Self::Overview => "an overview picture",
            Self::Page(_) => "this command's page",
            Self::SweepTable => "a sweep's table",
            Self::Log => "a training's log",
            Self::Json(_) => "this command's JSON",
        })
    }
}

pub(super) fn opening(path: &Path) -> String {
    let mut bytes = Vec::new();
    _ = File::open(path).and_then(|file| file.take(OPENING_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn has_keys(path: &Path, keys: &[&str]) -> bool {
    type Object = std::collections::HashMap<String, IgnoredAny>;
    let object = File::open(path)
        .ok()
        .and_then(|file| serde_json::from_reader::<_, Object>(BufReader::new(file)).ok());
    object.is_some_and(|object| keys.iter().all(|&key| object.contains_key(key)))
}
