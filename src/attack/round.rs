//! Setting one search up on a batch of images, and running it.

use super::lbfgs::Descent;
use super::margin::sure_margin;
use super::scored::Scored;
use super::{Norm, Pgd, PgdAttack, Recipe, Search, rows};
use crate::Result;
use crate::data::Dataset;
use crate::gpu::Buffer;
use crate::kernel::{
    Ball, Batch, Clock, Clocks, Noise, Precision, Purpose, Rival, Searches, Status, Technique,
    Terms,
};
use crate::network::{Mode, Pass};

/// The most wrong classes that targeted APGD and DeepFool consider.
const MOST_RIVALS: usize = 9;

/// One run of a search over the images that survive so far.
pub(super) struct Round {
    pub search: Search,
    /// Which of an image's rivals it aims at.
    pub rival: usize,
    /// Keys its random numbers.
    pub number: usize,
}

/// The images to attack, the network that they are attacked on, and what they should become.
pub(super) struct Problem<'a> {
    pub pass: Pass,
    pub data: &'a Dataset,
    pub places: &'a [usize],
    pub recipe: &'a Recipe,
    /// The targets if there are any, or else the labels.
    pub classes: &'a [u32],
    pub targeted: bool,
    pub region: Option<Buffer>,
    /// For each image, [`Problem::rival_count`] classes, the likeliest first.
    pub rivals: Vec<u32>,
}

impl Problem<'_> {
    /// The source of a round's random numbers for these images.
    fn clocks(&self, round: &Round, images: &[usize]) -> Result<Clocks> {
        let gpu = self.pass.network().gpu();
        // Counting down keeps clear of the noise that training drew with the same seed.
        let clock = Clock { seed: self.recipe.seed, step: !(round.number as u32), position: 0 };
        let places: Vec<_> = images.iter().map(|&image| self.places[image] as u32).collect();
        Clocks::new(gpu, &[clock])?.at_places(gpu, &places)
    }

    pub fn rival_count(&self) -> usize {
        if self.targeted { 1 } else { MOST_RIVALS.min(self.pass.scores().classes - 1) }
    }

    /// Puts these images in the pass, and returns their rows.
    pub fn load(&self, images: &[usize]) -> Result<Batch> {
        let pixels: Vec<_> =
            images.iter().flat_map(|&image| self.data.images(image..image + 1)).collect();
        self.pass
            .load(&pixels, &images.iter().map(|&image| self.classes[image]).collect::<Vec<_>>())?;
        Ok(self.pass.batch().shortened(images.len()))
    }

    /// Leaves one round's results in the pass, in the order that [`rows::run`] tells.
    pub(super) fn search(
        &self,
        round: &Round,
        images: &[usize],
        report: &mut dyn FnMut(f64),
    ) -> Result<Vec<(usize, Status)>> {
        let Self { pass, recipe, targeted, .. } = self;
        let clocks = &self.clocks(round, images)?;
        let kernels = pass.network().kernels();
        let gpu = pass.network().gpu();
        let batch = self.load(images)?;
        let search = &round.search;
        let targeted = *targeted;
        let radius = search.effort().epsilon;
        let radii = gpu.upload(&[radius.unwrap_or(0.0)])?;
        let ball = Ball {
            norm: recipe.norm,
            region: self.region.as_ref(),
            ..pass.ball(&radii, recipe.clip)
        };
        let terms = |precision| Terms {
            shape: self.data.shape(),
            norm: recipe.norm,
            radius,
            clip: recipe.clip,
            region: self.region.clone(),
            turns: search.turns(),
            enough: sure_margin(precision),
            persists: recipe.goes_on(),
        };
        let mut run =
            |turns: &dyn rows::Turns| rows::run(turns, pass, batch, search.turns(), report);
        let (technique, mode) = match search {
            Search::Noise(_) => {
                let ball = Ball { norm: Norm::Linf, ..ball };
                kernels
                    .add_noise(batch, ball, Noise::Signs, &clocks.random(Purpose::Noise))?
                    .run()?;
                return Ok((0..images.len()).map(|row| (row, Status::default())).collect());
            }
            Search::Pgd(pgd, epsilon) => {
                let pgd =
                    Pgd { stop_when_fooled: pgd.stop_when_fooled && !recipe.goes_on(), ..*pgd };
                let step_sizes = &gpu.upload(&[pgd.step_size(*epsilon)])?;
                let margins = &gpu.zeros(batch.capacity())?;
                return run(&PgdAttack { pass, pgd, ball, step_sizes, margins, clocks, targeted });
            }
            Search::Lbfgs(lbfgs) => {
                let classes: Vec<_> = images.iter().map(|&image| self.classes[image]).collect();
                return run(&Descent::new(lbfgs, pass, terms(Precision::F32), &classes)?);
            }
            Search::Apgd(_) | Search::TargetedApgd(_) | Search::Auto(_) => {
                (Technique::Apgd, Mode::Search)
            }
            Search::Square(_) => (Technique::Square(clocks.random(Purpose::Start)), Mode::Search),
            // The least change lies on the boundary, which f16 would blur.
            Search::DeepFool(_) => (Technique::DeepFool, Mode::Inference),
            Search::CarliniWagner(effort, rate) => (
                Technique::CarliniWagner { rate: *rate, round_steps: effort.steps },
                Mode::Inference,
            ),
            Search::Jsma(_) => (Technique::Jsma, Mode::Inference),
        };
        let precision = if let Mode::Search = mode { kernels.precision() } else { Precision::F32 };
        let searches = &Searches::new(gpu, pass.batch(), technique, terms(precision))?;
        let columns = self.rival_count();
        let table = &gpu.zeros(pass.batch().values(columns))?;
        let rows = images.iter().flat_map(|image| &self.rivals[image * columns..][..columns]);
        gpu.write(table, 0, &rows.copied().collect::<Vec<_>>())?;
        let rivals = matches!(search, Search::TargetedApgd(_) | Search::DeepFool(_))
            .then_some(Rival { table, column: round.rival, columns });
        run(&Scored { pass, searches, mode, ball, clocks, targeted, rivals })
    }
}
