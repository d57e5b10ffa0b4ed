//! Results on standard output, and progress on standard error.

use std::fmt::{self, Display};
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gibbon::Progress;
use gibbon::data::Dataset;
use gibbon::gpu::Adapter;
use gibbon::model::{Model, Norm, show_fraction};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::flags::Global;

/// Where there is no terminal for a bar, a line of progress comes this often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub const PLAIN_PIXELS: &str = "pixels in [0, 1], not normalised";

/// What every result names, so that it can be matched.
#[derive(Serialize)]
pub struct Setup {
    version: &'static str,
    pub adapter: Adapter,
    pub data: String,
    pub images: usize,
    pub preprocessing: String,
    pub epsilon: f32,
    norm: Norm,
    pub zeta: f32,
    pub clip: bool,
    pub seed: u64,
}

impl Setup {
    /// For images that nothing changes.
    pub fn new(adapter: &Adapter, data: String, images: usize) -> Self {
        let (version, preprocessing) = (env!("CARGO_PKG_VERSION"), PLAIN_PIXELS.to_owned());
        Self {
            version,
            adapter: adapter.clone(),
            data,
            images,
            preprocessing,
            epsilon: 0.0,
            norm: Norm::Linf,
            zeta: 0.0,
            clip: true,
            seed: 0,
        }
    }

    pub fn in_norm(self, norm: Norm) -> Self {
        Self { norm, ..self }
    }

    /// With the preprocessing that this model does.
    pub fn through(self, model: &Model) -> Self {
        Self { preprocessing: crate::model::preprocessing(model), ..self }
    }

    pub fn changing(self, epsilon: f32, zeta: f32, clip: bool, seed: u64) -> Self {
        Self { epsilon, zeta, clip, seed, ..self }
    }
}

impl Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { adapter, data, images, preprocessing, epsilon, norm, zeta, seed, .. } = self;
        let clipping = if self.clip { "clipped to [0, 1]" } else { "not clipped" };
        let [epsilon, zeta] = [*epsilon, *zeta].map(show_fraction);
        writeln!(f, "Adapter  {adapter}")?;
        writeln!(f, "Data     {images} images of {data}; {preprocessing}")?;
        writeln!(f, "Changes  ε = {epsilon} in {norm}, ζ = {zeta}, {clipping}; seed {seed}")
    }
}

/// Which model a result is about.
#[derive(Serialize)]
pub struct ModelName {
    pub model: String,
    model_sha256: String,
}

impl ModelName {
    pub fn new(path: &Path, model: &Model) -> Self {
        Self { model: path.display().to_string(), model_sha256: model.fingerprint() }
    }
}

impl Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Model    {} (weights {})", self.model, &self.model_sha256[..12])
    }
}

/// A result for one image, with the picture file that it came from.
#[derive(Serialize)]
pub struct Row<T> {
    /// Its number in its source.
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(flatten)]
    pub result: T,
}

impl<T> Row<T> {
    pub fn for_each(data: &Dataset, results: Vec<T>) -> Vec<Self> {
        let row = |(image, result)| Self {
            index: data.index(image),
            file: data.file(image).map(str::to_owned),
            result,
        };
        results.into_iter().enumerate().map(row).collect()
    }

    /// The image's file, or else its number.
    pub fn name(&self) -> String {
        self.file.clone().unwrap_or_else(|| self.index.to_string())
    }
}

/// Prints a result as JSON or as text.
pub fn print(global: &Global, result: &(impl Serialize + Display)) -> Result<()> {
    print_text(&if global.json {
        serde_json::to_string_pretty(result)?
    } else {
        result.to_string()
    })
}

pub fn print_text(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// Prints a line on standard error. If no one reads that any more, the work still goes on.
pub fn note(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Shows the library's progress events.
pub struct Meter {
    bar: ProgressBar,
    task: String,
    /// How much was done when the bar began.
    first: usize,
    last_logged: Instant,
}

impl Meter {
    /// An observer whose bar goes when it is dropped.
    pub fn observer() -> impl FnMut(Progress) {
        let mut meter = Self {
            bar: ProgressBar::hidden(),
            task: String::new(),
            first: 0,
            last_logged: Instant::now(),
        };
        move |progress| meter.show(progress)
    }

    fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Training { epoch, done, total, loss } => {
                self.advance("training", done, total, |rate| {
                    format!("epoch {epoch}, loss {loss:.4}, {rate:.0} images/s")
                });
            }
            Progress::Working { task, done, total } => {
                self.advance(task, done, total, |_| format!("{done} of {total}"))
            }
            Progress::Reviewed { epoch, clean, pgd, collapsed: true } => {
                let (clean, pgd) = (100.0 * clean, 100.0 * pgd);
                let grades = format!("held-out images are {clean:.1}% clean, {pgd:.1}% under PGD");
                let warning = format!("warning: training has collapsed in epoch {epoch}: {grades}");
                self.bar.suspend(|| note(warning));
            }
            Progress::Planned { cells, due: 0, .. } => note(format!("{cells} cells, 0 to run")),
            Progress::Planned { cells, due, at_once, seconds } => {
                let time = HumanDuration(Duration::from_secs_f64(seconds.min(1e9)));
                let plan = format!("up to {at_once} side by side, in about {time}");
                note(format!("{cells} cells, {due} to run, {plan}"));
            }
            Progress::Sweeping { done, total } => {
                let message = |_| format!("{} of {total} cells", done.floor());
                self.advance("sweeping", (1e3 * done) as usize, 1000 * total, message);
            }
            Progress::Downloading { url } => note(format!("Downloading {url}")),
            _ => {}
        }
    }

    fn advance(&mut self, task: &str, done: usize, total: usize, message: impl Fn(f64) -> String) {
        if self.task != task || self.bar.position() > done as u64 {
            let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}");
            self.bar = ProgressBar::new(total as u64)
                .with_style(style.expect("the template is valid"))
                .with_prefix(task.to_owned())
                .with_position(done as u64)
                .with_finish(ProgressFinish::AndClear);
            self.first = done;
            self.task = task.to_owned();
        }
        self.bar.set_position(done as u64);
        // The whole task's pace is steadier than the latest, when work comes in uneven stages.
        let rate = (done - self.first) as f64 / self.bar.elapsed().as_secs_f64();
        let left = Duration::try_from_secs_f64(total.saturating_sub(done) as f64 / rate).ok();
        let estimate = left.map_or(String::new(), |left| format!(", {} left", HumanDuration(left)));
        self.bar.set_message(message(rate) + &estimate);
        if !std::io::stderr().is_terminal() && self.last_logged.elapsed() >= LOG_INTERVAL {
            note(format!("{task}: {}", self.bar.message()));
            self.last_logged = Instant::now();
        }
    }
}
