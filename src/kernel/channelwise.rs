//! Batch norm, and other work on each channel of a whole batch.

use super::{Batch, Epilogue, INVOCATIONS, Kernels, wgsl, width_for};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan, Record, Setting, Span};
use crate::graph::{Channelwise, Expr, Formula};

/// The rows that an invocation takes, for a map and for a sum. A GPU needs more invocations.
const GPU_TURNS: [usize; 2] = [4, 16];
const SOFTWARE_TURNS: [usize; 2] = [32, 64];
/// This many neighbouring invocations load one run of memory.
const COALESCED: usize = 32;
/// In the second dispatch of a sum, invocations share a column until each has this many shares.
const SHARES_FOR_A_LANE: usize = 16;

/// A [`Channelwise`] operation on images of `size` values, with its inputs.
pub(crate) struct Channels<'a> {
    pub operation: Channelwise,
    pub channels: usize,
    pub size: usize,
    pub inputs: Vec<&'a Buffer>,
}

/// How the rows of a batch are dealt out.
#[derive(Clone, Copy)]
struct Sharing {
    width: usize,
    columns: usize,
    pixels: usize,
    abreast: usize,
    turns: usize,
}

impl Sharing {
    fn shares(self, images: usize) -> usize {
        (images * self.pixels).div_ceil(self.abreast * self.turns) * self.abreast
    }
}

impl Kernels {
    /// An operation with a result for each element.
    pub(crate) fn map_channels(
        &self,
        work: &Channels,
        batch: Batch,
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        epilogue.refuse_pool()?;
        let sharing = self.sharing(work, epilogue.width(work.channels));
        let dispatch = self.over_rows(work, sharing, batch)?;
        let workgroups = (sharing.shares(batch.images()) * sharing.columns).div_ceil(INVOCATIONS);
        let dispatch = epilogue.bind(self, dispatch, batch, work.size, sharing.width)?;
        dispatch.plan(&self.gpu, workgroups, batch.models())
    }

    /// An operation that sums over the batch, and gives each model `lists`.
    pub(crate) fn sum_channels(
        &self,
        work: &Channels,
        batch: Batch,
        lists: &Buffer,
    ) -> Result<Plan> {
        let formula = work.operation.formula();
        let sharing = self.sharing(work, width_for(&[work.channels]));
        let shares = sharing.shares(batch.images());
        let size = batch.models() * shares * formula.terms.len() * work.channels;
        let partial_sums = self.gpu.scratch(size)?;
        let workgroups = (shares * sharing.columns).div_ceil(INVOCATIONS);
        let sums =
            self.over_rows(work, sharing, batch)?.writes("partial_sums", &partial_sums, size);

        let lanes = sharing.shares(batch.planned()).div_ceil(SHARES_FOR_A_LANE);
        let lanes = lanes.next_power_of_two().min(INVOCATIONS);
        let mut finish = (bind_formula(work, sharing, batch)?.noting("(sum of shares)"))
            .flag("finishes", true)
            .constant("LANES", lanes)
            .constant("INPUTS", reads_first(&formula).into())
            .reads("partial_sums", &partial_sums, size)
            .writes("lists", lists, batch.models() * formula.results.len() * work.channels);
        if reads_first(&formula) {
            let span = Span { used: batch.models() * work.channels, ..batch.span(work.size) };
            finish = finish.reads("input0", work.inputs[0], span);
        }
        let finishers = sharing.columns.div_ceil(INVOCATIONS / lanes);
        let sums = sums.plan(&self.gpu, workgroups, batch.models())?;
        Ok(sums.then(finish.plan(&self.gpu, finishers, batch.models())?))
    }

    fn sharing(&self, work: &Channels, width: usize) -> Sharing {
        let columns = work.channels / width;
        let turns = if self.is_software_schedule() { SOFTWARE_TURNS } else { GPU_TURNS };
        Sharing {
            width,
            columns,
            pixels: work.size / work.channels,
            abreast: (COALESCED / columns).max(1),
            turns: turns[usize::from(!work.operation.formula().terms.is_empty())],
        }
    }

    /// The dispatch that reads the images.
    fn over_rows(&self, work: &Channels, sharing: Sharing, batch: Batch) -> Result<Dispatch> {
        let images = &work.inputs[..work.operation.formula().images];
        let dispatch = (bind_formula(work, sharing, batch)?.flag("finishes", false))
            .constant("INPUTS", images.len())
            .constant("ABREAST", sharing.abreast)
            .constant("TURNS", sharing.turns);
        let named = ["input0", "input1"].into_iter().zip(images);
        Ok(named.fold(dispatch, |dispatch, (name, buffer)| {
            self.bind_readable(dispatch, name, buffer, sharing.width, batch.span(work.size))
        }))
    }
}

fn reads_first(formula: &Formula) -> bool {
    formula.results.iter().any(|result| result.reads(formula.count() + 1))
}

fn bind_formula(work: &Channels, sharing: Sharing, batch: Batch) -> Result<Dispatch> {
    let formula = work.operation.formula();
    let mut names = (formula.count() + 2..).map(|register| format!("r{register}"));
    let mut records = |exprs: &[Expr]| -> Result<Vec<Record>> {
        let record = |(expr, name)| {
            let text = wgsl::expression(expr, false)?;
            Ok(vec![("name", Setting::Text(name)), ("text", Setting::Text(text))])
        };
        exprs.iter().zip(&mut names).map(record).collect()
    };
    let dispatch = (batch.bind(Dispatch::new(work.operation.name(), "ops/channelwise.wgsl"))?)
        .constant("INVOCATIONS", INVOCATIONS)
        .constant("CHANNELS", work.channels)
        .constant("PIXELS", sharing.pixels)
        .constant("WIDTH", sharing.width)
        .constant("IMAGES", formula.images)
        .constant("PAIRS", formula.pairs)
        .count("shares", sharing.shares(batch.images()))
        .flag("reads_first", reads_first(&formula))
        .list("factors", records(&formula.factors)?)
        .list("terms", records(&formula.terms)?)
        .list("results", records(&formula.results)?);
    let pairs = work.inputs[formula.images..].iter().enumerate();
    Ok(pairs.fold(dispatch, |dispatch, (index, pair)| {
        dispatch.reads(&format!("pair{index}"), pair, batch.models() * 2 * work.channels)
    }))
}
