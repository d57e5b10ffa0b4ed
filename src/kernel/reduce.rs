//! Sums, maxima, softmax and the norms, each in one dispatch.

use super::{Batch, Epilogue, INVOCATIONS, Kernels, MOST_INVOCATIONS, wgsl};
use crate::Result;
use crate::gpu::{Buffer, Dispatch, Plan, Record, Setting};
use crate::graph::{Reduction, Rows, Total};

/// On a GPU, invocations share a row until each has no more turns than this in a pass.
const GPU_TURNS: usize = 8;
/// On a CPU barriers are slow. There they share it only to keep sums short, which then round less.
const SOFTWARE_TURNS: usize = 1024;

impl Kernels {
    /// `inputs` are as the reduction lists them.
    pub(crate) fn reduce(
        &self,
        reduction: Reduction,
        rows: &Rows,
        batch: Batch,
        inputs: &[&Buffer],
        epilogue: &Epilogue,
    ) -> Result<Plan> {
        epilogue.refuse_pool()?;
        let count = rows.starts().size();
        let length = rows.first().size();
        let recipe = reduction.recipe(length);
        let (innermost, along) = rows.axes.last().copied().unwrap_or((1, true));
        // Where a row has one result, neighbours along it can't go through the epilogue together.
        let width = epilogue.width(if along && !reduction.keeps_size() { 1 } else { innermost });
        let step = if along { width } else { 1 };

        let turns = if self.is_software_schedule() { SOFTWARE_TURNS } else { GPU_TURNS };
        let lanes = (length / step).div_ceil(turns).next_power_of_two();
        // Across rows, a GPU needs several neighbouring invocations to fill a load.
        let most_lanes = if along || self.gpu.adapter().software { MOST_INVOCATIONS } else { 32 };
        let lanes = lanes.min(most_lanes);
        let loops = recipe.passes.len() + 1;
        self.check_loop((length / step).div_ceil(lanes), loops, "turns over a row")?;
        let invocations = lanes.max(INVOCATIONS);

        let mut names = (inputs.len()..).map(|register| format!("r{register}"));
        let mut passes = Vec::new();
        for pass in &recipe.passes {
            let totals = pass.iter().zip(&mut names).map(record).collect::<Result<_>>()?;
            passes.push(vec![("totals", Setting::List(totals))]);
        }
        let dispatch = (batch.bind(Dispatch::new(reduction.name(), "ops/reduce.wgsl"))?)
            .constant("ROWS", count)
            .constant("LENGTH", length)
            .constant("WIDTH", width)
            .constant("LANES", lanes)
            .constant("INVOCATIONS", invocations)
            .constant("INPUTS", inputs.len())
            .flag("along", along)
            .flag("keeps_size", reduction.keeps_size())
            .text("start_of_row", wgsl::place_in_source(&rows.starts(), "row"))
            .text("place_of_step", wgsl::place_in_source(&rows.first(), "step"))
            .text("result", wgsl::expression(&recipe.result, false)?)
            .list("passes", passes);
        let span = batch.span(rows.size());
        let named = ["input0", "input1"].into_iter().zip(inputs);
        let dispatch = named.fold(dispatch, |dispatch, (name, buffer)| {
            self.bind_readable(dispatch, name, buffer, width, span.clone())
        });

        let size = if reduction.keeps_size() { rows.size() } else { count };
        let items = batch.images() * count / (width / step);
        let workgroups = items.div_ceil(invocations / lanes);
        epilogue.bind(self, dispatch, batch, size, width)?.plan(
            &self.gpu,
            workgroups,
            batch.models(),
        )
    }
}

fn record((total, name): (&Total, String)) -> Result<Record> {
    let texts = [
        ("name", name),
        ("join", format!("{:?}", total.join)),
        ("term", wgsl::expression(&total.term, false)?),
        ("finish", wgsl::expression(&total.finish, false)?),
    ];
    Ok(texts.map(|(key, text)| (key, Setting::Text(text))).into())
}
