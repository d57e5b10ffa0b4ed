//! Results on standard output, and progress on standard error.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use gibbon::Progress;
use gibbon::report::percent;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

/// Where there is no terminal for a bar, a line of progress comes this often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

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
    shows_epochs: bool,
}

impl Meter {
    /// An observer whose bar goes when it is dropped.
    pub fn observer() -> impl FnMut(Progress) {
        Self::showing(false)
    }

    /// Like [`Meter::observer`], with a line for each epoch as it ends.
    pub fn with_epochs() -> impl FnMut(Progress) {
        Self::showing(true)
    }

    fn showing(shows_epochs: bool) -> impl FnMut(Progress) {
        let mut meter = Self {
            bar: ProgressBar::hidden(),
            task: String::new(),
            first: 0,
            last_logged: Instant::now(),
            shows_epochs,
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
                let clean = 100.0 * clean;
                let pgd = 100.0 * pgd;
                let grades = format!("held-out images are {clean:.1}% clean, {pgd:.1}% under PGD");
                let warning = format!("warning: training has collapsed in epoch {epoch}: {grades}");
                self.bar.suspend(|| note(warning));
            }
            Progress::EpochEnded { epoch, loss, seconds, held_out } if self.shows_epochs => {
                let grades =
                    held_out.map(|it| it.map(percent)).map_or(String::new(), |[clean, pgd]| {
                        format!(", held-out {clean} clean and {pgd} under PGD")
                    });
                self.bar.suspend(|| {
                    note(format!("Epoch {epoch}: loss {loss:.4}{grades}, {seconds:.1} s"))
                });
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
