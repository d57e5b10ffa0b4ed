//! The plan for one step.

use super::Trainer;
use super::trainer::Term;
use crate::Result;
use crate::attack::{Pgd, PgdAttack};
use crate::error::ensure;
use crate::gpu::{Buffer, Plan};
use crate::kernel::{Ball, Batch, Epilogue, Loss, Noise, Purpose};
use crate::model::Method;
use crate::network::{Gradients, Mode};

impl Trainer {
    /// One step on the next `images` images, at most [`Trainer::batch_size`]. Each run of the plan
    /// takes a further step, so the data must be in memory.
    pub fn step(&self, images: usize) -> Result<Plan> {
        ensure!(!self.feed.streams(), Setting, "only a `Run` can step through images on disk");
        self.step_on_feed(images)
    }

    /// One step on the next `images` images, which the feed must have supplied by the time it runs.
    pub(super) fn step_on_feed(&self, images: usize) -> Result<Plan> {
        let kernels = self.pass.network().kernels();
        let full = self.batch_size();
        let most = self.images_at_once();
        ensure!(
            (1..=full).contains(&images),
            Mismatch,
            "a step takes 1 to {full} images, not {images}"
        );
        let mut plan = Plan::new(kernels.gpu());
        if let Some(table) = &self.table {
            plan.append(kernels.look_up(
                table,
                &self.clocks,
                [&self.radii, &self.step_sizes, &self.rates],
            )?);
        }
        if images <= most {
            plan.append(self.differentiate(images, images, &self.gradients)?);
            return Ok(plan.then(self.update()?).then(kernels.tick(&self.clocks, images)?));
        }

        // A batch that doesn't fit the adapter goes through in parts, whose gradients are summed.
        // To a batch norm, each part is a batch.
        let scratch = |like: &Buffer| kernels.gpu().scratch(like.size());
        let shares = self.gradients.iter().map(scratch).collect::<Result<Vec<_>>>()?;
        let part = |size: usize, into: &[Buffer]| -> Result<Plan> {
            Ok(self.differentiate(size, images, into)?.then(kernels.move_on(
                &self.clocks,
                0,
                size,
            )?))
        };
        let mut add = Plan::new(kernels.gpu());
        let pairs = shares.iter().zip(&self.gradients).enumerate();
        for (_, (share, total)) in pairs.filter(|(block, _)| self.pass.graph().has_gradient(*block))
        {
            add.append(kernels.map(
                share.size(),
                Batch::of(1),
                share,
                Epilogue::adding_to(total),
            )?);
        }
        let first = images - (images - 1) / most * most;
        let rest = part(most, &shares)?.then(add).repeated((images - first) / most);
        Ok(plan
            .then(part(first, &self.gradients)?)
            .then(rest)
            .then(self.update()?)
            .then(kernels.tick(&self.clocks, 0)?))
    }

    /// The gradient of the next `images` images' share of the loss, in a step of `step_images`.
    fn differentiate(&self, images: usize, step_images: usize, into: &[Buffer]) -> Result<Plan> {
        let Self { pass, clocks, terms, .. } = self;
        let kernels = pass.network().kernels();
        let training = &self.settings[0];
        let gpu = kernels.gpu();
        let clip = !training.no_clip;
        let trades = training.method == Method::Trades;
        let copies = |first: usize, count: usize| {
            pass.batch()
                .range(first * images, count * self.images_at_once())
                .shortened(count * images)
        };
        let copy_for =
            |wanted| terms.iter().position(|&term| term == wanted).map(|first| copies(first, 1));
        let all = copies(0, terms.len());
        let clean = copy_for(Term::Clean);
        let mode = Mode::Training(clocks);
        let mut fresh = all;
        let mut divergence = Plan::new(gpu);

        let mut plan = self.feed.plan(pass, all, images, clocks)?;
        if let Some(adversarial) = copy_for(Term::Adversarial) {
            let pgd = Pgd {
                steps: training.steps(),
                random_start: training.method.is_robust(),
                ..Pgd::FGSM
            };
            let ball = Ball { norm: training.norm, ..pass.ball(&self.radii, clip) };
            let margins = &gpu.scratch(all.values(1))?;
            let attack = PgdAttack {
                pass,
                pgd,
                ball,
                step_sizes: &self.step_sizes,
                margins,
                clocks,
                targeted: false,
            };
            let clean_copy = clean.unwrap_or(adversarial);
            if clean.is_some() && (trades || !pgd.random_start) {
                // The attack's forward pass over the clean copy is also the start of the clean term's.
                fresh = copies(1, terms.len() - 1);
            }
            let steps = if trades {
                attack.all_trades_steps(adversarial, clean_copy)
            } else {
                attack.all_steps(adversarial, clean_copy)
            };
            plan.append(steps?.named(if pgd.steps == 1 { "fgsm" } else { "pgd" }));
            if trades {
                let weights = gpu.constant(
                    &self.column(|it| it.alpha() * it.trades_weight / step_images as f32),
                )?;
                let weighted = Some([&weights, &self.losses]);
                divergence = kernels.divergence(
                    [adversarial, clean_copy],
                    pass.scores(),
                    weighted,
                    &pass.logit_gradient,
                )?;
            }
        }
        if let Some(noisy) = copy_for(Term::Noisy) {
            let radii = gpu.constant(&self.column(|it| it.zeta))?;
            plan.append(kernels.add_noise(
                noisy,
                pass.ball(&radii, clip),
                Noise::Signs,
                &clocks.random(Purpose::Noise),
            )?);
        }

        let weights = self.row_weights(images, step_images)?;
        let smoothing = training.label_smoothing;
        let loss = if smoothing > 0.0 { Loss::Smoothed(smoothing) } else { Loss::CrossEntropy };
        Ok(plan
            .then(pass.forward_reusing(all, fresh, mode)?)
            .then(pass.update_statistics()?)
            .then(kernels.loss(
                loss,
                all,
                pass.scores(),
                &weights,
                &self.losses,
                &pass.logit_gradient,
            )?)
            .then(divergence)
            .then(pass.backward(all, mode, Gradients { images: false, parameters: Some(into) })?))
    }

    /// Each row's share of its model's cross-entropy.
    fn row_weights(&self, images: usize, step_images: usize) -> Result<Buffer> {
        let weights = self.settings.iter().flat_map(|training| {
            let weight = move |term: &Term| term.weight(training) / step_images as f32;
            (0..self.pass.batch().capacity())
                .map(move |row| self.terms.get(row / images).map_or(0.0, weight))
        });
        self.pass.network().gpu().constant(&weights.collect::<Vec<_>>())
    }

    fn update(&self) -> Result<Plan> {
        let Self { pass, settings, gradients, rates, clocks, .. } = self;
        self.optimizing.plan((pass.network(), pass.graph()), &settings[0], gradients, rates, clocks)
    }
}
