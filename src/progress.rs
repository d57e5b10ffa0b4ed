//! What long calls tell their caller as they go. The library never prints.

/// One report from a long call.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Training has moved on.
    Training {
        /// The epoch under way, from 1.
        epoch: usize,
        /// The images trained on so far, over all epochs.
        done: usize,
        /// The images of all epochs.
        total: usize,
        /// The mean loss since the last report, over all models.
        loss: f64,
    },
    /// An epoch's weights have been graded on the held-out images.
    Reviewed {
        /// The epoch, from 1.
        epoch: usize,
        /// The accuracy on the images as they are.
        clean: f64,
        /// The accuracy under PGD.
        pgd: f64,
        /// Whether training has collapsed.
        collapsed: bool,
    },
    /// An epoch of a model that trains alone has ended.
    EpochEnded {
        /// The epoch, from 1.
        epoch: usize,
        /// The mean of its steps' losses.
        loss: f64,
        /// How long its steps took.
        seconds: f64,
        /// The accuracy on any held-out images, as they are and under PGD.
        held_out: Option<[f64; 2]>,
    },
    /// A sweep is about to start.
    Planned {
        /// The cells in its grid.
        cells: usize,
        /// Those that this task has still to run.
        due: usize,
        /// The most that will train side by side.
        at_once: usize,
        /// An estimate of the time, from a timed step of each kind of cell.
        seconds: f64,
    },
    /// A sweep has moved on.
    Sweeping {
        /// The cells trained, with a fraction for those under way.
        done: f64,
        /// The cells that were due.
        total: usize,
    },
    /// Some other work has moved on.
    Working {
        /// What is being done.
        task: &'a str,
        /// Images or cases finished.
        done: usize,
        /// Images or cases in all.
        total: usize,
    },
    /// A download starts.
    Downloading {
        /// From where.
        url: &'a str,
    },
}

/// Takes the reports of a long call. `&mut |_| {}` ignores them.
pub type Observer<'a> = &'a mut dyn FnMut(Progress);
