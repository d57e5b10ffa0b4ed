//! The loop that every attack runs in. Finished images leave the batch as it goes.

use crate::Result;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Batch, Status};
use crate::network::Pass;

/// The host looks for finished images after half as many turns again, within these bounds.
const TURNS_BETWEEN_LOOKS: (usize, usize) = (2, 64);

/// An attack on the rows of a pass.
pub(super) trait Turns {
    /// Moves images that equal their originals to where the search starts.
    fn open(&self, _: Batch) -> Result<()> {
        Ok(())
    }

    /// One turn on these rows.
    fn plan(&self, batch: Batch) -> Result<Plan>;

    /// Its own buffers that have a row for each image.
    fn state(&self) -> Vec<&Buffer>;

    /// Waits for the turns so far, and tells how each row stands.
    fn status(&self) -> Result<Vec<Status>>;
}

/// Takes up to `count` turns. The results are then in the pass's images, but in another order: this
/// returns, for each row, the row that it started in and how it ended. `report` gets the share done.
pub(super) fn run(
    turns: &dyn Turns,
    pass: &Pass,
    batch: Batch,
    count: usize,
    report: &mut dyn FnMut(f64),
) -> Result<Vec<(usize, Status)>> {
    let mut rows: Vec<_> = (0..batch.images()).map(|row| (row, Status::default())).collect();
    let mut active = rows.len();
    let mut done = 0;
    let mut plan = None;
    turns.open(batch)?;
    while done < count && active > 0 {
        let current = plan.take().map_or_else(|| turns.plan(batch.shortened(active)), Ok)?;
        let times =
            (done / 2).clamp(TURNS_BETWEEN_LOOKS.0, TURNS_BETWEEN_LOOKS.1).min(count - done);
        current.run_times(times)?;
        done += times;
        rows[..active].iter_mut().zip(turns.status()?).for_each(|(row, status)| row.1 = status);

        let unfinished = rows.iter().filter(|(_, status)| !status.finished).count();
        report(1.0 - (unfinished * (count - done)) as f64 / (rows.len() * count) as f64);
        // A new plan costs more than a few idle rows do.
        if done == count || 16 * unfinished > 15 * active {
            plan = Some(current);
            continue;
        }
        let holes = (0..unfinished).filter(|&row| rows[row].1.finished);
        let strays = (unfinished..active).filter(|&row| !rows[row].1.finished);
        let pairs: Vec<_> =
            holes.zip(strays).map(|(hole, stray)| [hole as u32, stray as u32]).collect();
        pairs.iter().for_each(|&[hole, stray]| rows.swap(hole as usize, stray as usize));
        let buffers = [turns.state(), vec![&pass.images, &pass.originals, &pass.labels]].concat();
        pass.network().kernels().swap_rows(batch.capacity(), &pairs, &buffers)?.run()?;
        active = unfinished;
    }
    Ok(rows)
}
