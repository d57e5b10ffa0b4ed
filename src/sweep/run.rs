//! Training and grading a grid's cells, in groups that share each dispatch.

use std::path::Path;
use std::time::Instant;

use super::folder::Plan;
use super::{Accuracy, Cell, Folder, Origin, Outcome, Settings, Shard};
use crate::data::Dataset;
use crate::error::ensure;
use crate::evaluate::{Grading, evaluate};
use crate::kernel::Kernels;
use crate::model::{Architecture, Model, Training};
use crate::network::Network;
use crate::train::{Trained, Trainer};
use crate::{Error, Observer, Progress, Result};

/// An interruption loses the group under way, so none is planned to take longer than this.
const LONGEST_GROUP_SECONDS: f64 = 240.0;

/// A grid of training runs.
pub struct Sweep<'a> {
    /// The kernels to run on.
    pub kernels: &'a Kernels,
    /// The network.
    pub architecture: &'a Architecture,
    /// What the results call the data.
    pub source: &'a str,
    /// The images to train on.
    pub data: &'a Dataset,
    /// The images to grade on.
    pub test: &'a Dataset,
    /// The settings that the cells share.
    pub training: &'a Training,
    /// How each cell is graded.
    pub grading: &'a Grading,
    /// Further budgets that each is graded at.
    pub further_epsilons: &'a [f32],
    /// The grid.
    pub cells: &'a [Cell],
    /// This task's share of it.
    pub shard: Shard,
    /// The most memory for the models that train side by side, in bytes. One model may exceed it.
    pub memory: usize,
    /// Whether each cell's weights are saved beside its result.
    pub keep_models: bool,
}

/// Cells that can train side by side.
struct Kind {
    cells: Vec<Cell>,
    at_once: usize,
    seconds_each: f64,
}

impl Sweep<'_> {
    /// Runs the cells of this shard that the folder at `path` lacks, and saves each as it comes.
    pub fn run(&self, path: &Path, observer: Observer) -> Result<Folder> {
        let origin =
            Origin { adapter: self.kernels.gpu().adapter().clone(), data: self.source.to_owned() };
        let folder = Folder::join(
            path,
            Plan { settings: self.settings()?, cells: self.cells.to_vec(), origin },
        )?;
        let own = self.cells.iter().enumerate().filter(|&(place, _)| self.shard.takes(place));
        let due: Vec<_> = own.map(|(_, &cell)| cell).filter(|&cell| !folder.has(cell)).collect();
        let kinds = self.kinds(&due)?;
        observer(Progress::Planned {
            cells: self.cells.len(),
            due: due.len(),
            at_once: kinds.iter().map(|kind| kind.at_once).max().unwrap_or(0),
            seconds: kinds
                .iter()
                .fold(0.0, |sum, kind| sum + kind.seconds_each * kind.cells.len() as f64),
        });
        let mut done = 0;
        for group in kinds.iter().flat_map(|kind| kind.cells.chunks(kind.at_once)) {
            self.run_group(&folder, group, &mut |share| {
                observer(Progress::Sweeping {
                    done: done as f64 + share * group.len() as f64,
                    total: due.len(),
                });
            })?;
            done += group.len();
        }
        Ok(folder)
    }

    fn settings(&self) -> Result<Settings> {
        ensure!(!self.cells.is_empty(), Setting, "a sweep needs at least one cell");
        self.gradings().try_for_each(|grading| grading.check())?;
        self.test.check_shape(self.architecture.input())?;
        self.test.check_labels(self.architecture.classes())?;
        Ok(Settings {
            training: Cell::default().training(&self.training.resolved()),
            architecture: self.architecture.clone(),
            precision: self.kernels.precision(),
            grading: self.grading.clone(),
            further_epsilons: self.further_epsilons.to_vec(),
            training_images: self.data.count(),
            test_images: self.test.count(),
            training_sha256: self.data.fingerprint()?,
            test_sha256: self.test.fingerprint()?,
        })
    }

    fn gradings(&self) -> impl Iterator<Item = Grading> {
        let epsilons = std::iter::once(&self.grading.epsilon).chain(self.further_epsilons);
        epsilons.map(|&epsilon| Grading { epsilon, ..self.grading.clone() })
    }

    fn trainer(&self, cells: &[Cell]) -> Result<Trainer> {
        let models: Vec<_> =
            cells.iter().map(|cell| Model::initial(self.architecture, cell.seed)).collect();
        let settings: Vec<_> = cells.iter().map(|cell| cell.training(self.training)).collect();
        Trainer::new(&Network::of_many(self.kernels, &models)?, self.data, &settings)
    }

    fn kinds(&self, cells: &[Cell]) -> Result<Vec<Kind>> {
        let mut kinds: Vec<Vec<Cell>> = Vec::new();
        for &cell in cells {
            let alike = |kind: &&mut Vec<Cell>| {
                Trainer::can_share(&kind[0].training(self.training), &cell.training(self.training))
            };
            match kinds.iter_mut().find(alike) {
                Some(kind) => kind.push(cell),
                None => kinds.push(vec![cell]),
            }
        }
        kinds.into_iter().map(|cells| self.size_up(cells)).collect()
    }

    /// How many of these cells fit the memory and the adapter side by side, from the plans for one and
    /// for two. Nothing is allocated.
    fn most_at_once(&self, cells: &[Cell]) -> Result<usize> {
        let on_paper = Sweep { kernels: &self.kernels.without_device(), ..*self };
        let peak = |trainer: &Trainer| trainer.step(trainer.batch_size())?.peak_bytes();
        let one = on_paper.trainer(&cells[..1])?;
        let with_two = match on_paper.trainer(&[cells[0]; 2]).and_then(|two| peak(&two)) {
            Err(Error::Limit(_)) => return Ok(1),
            bytes => bytes?,
        };
        // The host holds a model's weights up to three times over, as they go up and come down.
        let each =
            with_two.saturating_sub(peak(&one)?) + 3 * 4 * self.architecture.parameter_count();
        let by_work = one.pass().network().most_images() / one.pass().batch().capacity();
        Ok((self.memory / each).min(by_work).clamp(1, cells.len()))
    }

    /// Finds how many of these cells to train side by side, and how long each takes, by timing their step.
    fn size_up(&self, cells: Vec<Cell>) -> Result<Kind> {
        let mut at_once = self.most_at_once(&cells)?;
        let timed = |cells| -> Result<_> {
            let trainer = self.trainer(cells)?;
            let step = trainer.step(trainer.batch_size())?;
            Ok((step.quick_time(0.0)?, step.flops() as f64, trainer.total_steps() as f64))
        };
        let (seconds, flops, steps) = loop {
            match timed(&cells[..at_once]) {
                Err(Error::Limit(_) | Error::OutOfMemory(_)) if at_once > 1 => {
                    at_once = at_once * 3 / 4
                }
                timing => break timing?,
            }
        };
        let training = steps * seconds / at_once as f64;
        let at_once = at_once.min((LONGEST_GROUP_SECONDS / training) as usize).max(1);
        let at_once = cells.len().div_ceil(cells.len().div_ceil(at_once));
        Ok(Kind { cells, at_once, seconds_each: training + self.grading_flops() * seconds / flops })
    }

    /// At most, for one cell.
    fn grading_flops(&self) -> f64 {
        let forward = self.architecture.graph().flops();
        (forward * self.gradings().map(|it| it.most_passes(self.test.count()) as u64).sum::<u64>())
            as f64
    }

    fn run_group(
        &self,
        folder: &Folder,
        cells: &[Cell],
        report: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let start = Instant::now();
        let trained = self.trainer(cells)?.run(&mut |progress| {
            if let Progress::Training { done, total, .. } = progress {
                report(done as f64 / total as f64);
            }
        });
        let adapter = self.kernels.gpu().adapter().to_string();
        let common = Outcome {
            adapter,
            training_seconds: start.elapsed().as_secs_f64() / cells.len() as f64,
            ..Outcome::default()
        };
        match (trained, cells) {
            (Ok(trained), _) => cells.iter().zip(trained).try_for_each(|(&cell, trained)| {
                self.grade(folder, trained, Outcome { cell, ..common.clone() })
            }),
            (Err(Error::NotFinite(cause)), &[cell]) => {
                folder.save(Outcome { cell, failure: Some(cause), ..common })
            }
            // One model that diverges must not cost the others their results.
            (Err(Error::NotFinite(_) | Error::Limit(_) | Error::OutOfMemory(_)), [_, _, ..]) => {
                cells
                    .chunks(cells.len().div_ceil(2))
                    .try_for_each(|half| self.run_group(folder, half, &mut |_| {}))
            }
            (Err(error), _) => Err(error),
        }
    }

    fn grade(
        &self,
        folder: &Folder,
        Trained { model, .. }: Trained,
        outcome: Outcome,
    ) -> Result<()> {
        if self.keep_models {
            model.save(folder.model_file(outcome.cell))?;
        }
        let network = Network::new(self.kernels, &model)?;
        let accuracy = |grading: Grading| -> Result<Accuracy> {
            let grades = evaluate(&network, self.test, &grading, &mut |_| {})?;
            Ok(grades.0.iter().map(|grade| (grade.name.to_owned(), grade.accuracy())).collect())
        };
        let outcome = Outcome { model_sha256: model.fingerprint(), ..outcome };
        folder.save(match self.gradings().map(accuracy).collect::<Result<Vec<_>>>() {
            Ok(mut grades) => {
                Outcome { accuracy: grades.remove(0), further_accuracy: grades, ..outcome }
            }
            Err(Error::NotFinite(cause)) => Outcome { failure: Some(cause), ..outcome },
            Err(error) => return Err(error),
        })
    }
}
