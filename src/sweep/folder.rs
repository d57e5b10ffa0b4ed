//! The folder that a sweep's tasks share. Each cell is a file of its own, so they need no lock.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Cell, Outcome, Settings};
use crate::container::{self, Format, Parsed};
use crate::difference::first_difference;
use crate::evaluate::Subset;
use crate::gpu::Adapter;
use crate::{Error, Result, file};

/// Version 2 added the choice of the graded images, which a reader of version 1 would pass over.
const PLAN: Format = Format { name: "sweep", version: 2 };
const CELL: Format = Format { name: "sweep cell", version: 2 };
const PLAN_FILE: &str = "sweep.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub settings: Settings,
    pub cells: Vec<Cell>,
    pub origin: Origin,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    settings: Settings,
    outcome: Outcome,
}

/// Where the latest task ran. Tasks may differ in this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Its adapter. Each cell names its own.
    pub adapter: Adapter,
    /// Its name for the data.
    pub data: String,
}

/// What a folder holds of its grid.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Results {
    /// What the cells share.
    pub settings: Settings,
    /// Where the latest task ran.
    #[serde(skip)]
    pub origin: Origin,
    /// The finished cells, in the grid's order.
    pub cells: Vec<Outcome>,
    /// The others.
    pub missing: Vec<Cell>,
}

/// A sweep's folder.
pub struct Folder {
    path: PathBuf,
    plan: Plan,
}

impl Folder {
    /// Starts a sweep in `path`, or joins the one there, which must have the same settings. The
    /// grid may differ, so it can be widened later.
    pub(super) fn join(path: &Path, plan: Plan) -> Result<Self> {
        let folder = Self { path: path.to_owned(), plan };
        let plan = path.join(PLAN_FILE);
        let own = PLAN.json(&folder.plan).map_err(|cause| Error::file(&plan, cause))?;
        folder.results()?;
        // Of two sweeps that start at once, one finds the other's plan here.
        file::create_folder(path)?;
        file::write_if_absent(&plan, &own)?;
        container::load(&plan, |bytes| folder.check(&PLAN.parse_json::<Plan>(bytes)?.settings))?;
        file::create_folder(&path.join("cells"))?;
        file::write(&plan, &own).map(|()| folder)
    }

    /// How the sweep in `path` chooses its images, or how a new one there would.
    pub fn subset(path: &Path) -> Subset {
        Self::open(path).map_or(Subset::Drawn, |folder| folder.plan.settings.grading.subset)
    }

    /// Whether a sweep has been started in `path`.
    pub fn is_started(path: &Path) -> bool {
        path.join(PLAN_FILE).exists()
    }

    /// The sweep that was last started in `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let plan = path.join(PLAN_FILE);
        if !Self::is_started(path) {
            return Err(Error::io(
                path,
                std::io::ErrorKind::NotFound,
                "no sweep has been started in this folder",
            ));
        }
        Ok(Self {
            path: path.to_owned(),
            plan: container::load(&plan, |bytes| PLAN.parse_json(bytes))?,
        })
    }

    /// Reads every cell of the grid, and refuses one that was made with other settings.
    pub fn results(&self) -> Result<Results> {
        let mut cells = Vec::new();
        let mut missing = Vec::new();
        for &cell in &self.plan.cells {
            if !self.has(cell) {
                missing.push(cell);
                continue;
            }
            cells.push(container::load(&self.file(cell), |bytes| {
                let Saved { settings, outcome } = CELL.parse_json(bytes)?;
                self.check(&settings)?;
                if outcome.cell == cell {
                    Ok(outcome)
                } else {
                    Err(format!("this file holds {}", outcome.cell).into())
                }
            })?);
        }
        Ok(Results {
            settings: self.plan.settings.clone(),
            origin: self.plan.origin.clone(),
            cells,
            missing,
        })
    }

    /// Calls `write` with the results, and again if another task has added to them meanwhile.
    pub fn publish(&self, mut write: impl FnMut(&Results) -> Result<()>) -> Result<Results> {
        let mut results = self.results()?;
        loop {
            write(&results)?;
            let latest = self.results()?;
            if latest == results {
                return Ok(results);
            }
            results = latest;
        }
    }

    pub(super) fn has(&self, cell: Cell) -> bool {
        self.file(cell).exists()
    }

    pub(super) fn save(&self, outcome: Outcome) -> Result<()> {
        container::save(
            &self.file(outcome.cell),
            CELL.json(&Saved { settings: self.plan.settings.clone(), outcome }),
        )
    }

    pub(super) fn model_file(&self, cell: Cell) -> PathBuf {
        self.file(cell).with_extension("safetensors")
    }

    fn file(&self, cell: Cell) -> PathBuf {
        self.path.join("cells").join(format!("{cell}.json"))
    }

    fn check(&self, found: &Settings) -> Parsed<()> {
        match first_difference(found, &self.plan.settings) {
            Some(difference) => {
                Err(format!("this was made with other settings ({difference}): use another folder")
                    .into())
            }
            None => Ok(()),
        }
    }
}
