//! Running a recipe over a data set: stage by stage, and batch by batch.

use super::lbfgs::Descent;
use super::recipe::sure_margin;
use super::scored::Scored;
use super::{Climb, Climber, Norm, Recipe, Search, rows};
use crate::data::{Dataset, Pixels};
use crate::error::ensure;
use crate::gpu::Buffer;
use crate::kernel::{
    Ball, Batch, Clock, Clocks, Noise, Precision, Purpose, Rival, Searches, Status, Technique,
    Terms,
};
use crate::network::{Mode, Network, Pass};
use crate::{Observer, Progress, Result};

/// The most wrong classes that targeted APGD and DeepFool consider.
const MOST_RIVALS: usize = 9;

/// Changed images. Whether they fool anything is for [`crate::evaluate`] to say.
#[derive(Clone, Debug)]
pub struct Crafted {
    /// One for each original, in order, with its label. A search that failed gives its best try.
    pub images: Dataset,
    /// The class that each was aimed at, if there was one.
    pub targets: Option<Vec<u32>>,
    /// For L-BFGS, the λ at which each was found.
    pub lambdas: Option<Vec<f32>>,
    /// Whether each came from a search that used no gradient.
    pub(crate) by_square: Vec<bool>,
}

/// Changes every image of `data`, against a network of one model.
pub fn craft(
    network: &Network,
    data: &Dataset,
    recipe: &Recipe,
    observer: Observer,
) -> Result<Crafted> {
    craft_from(network, data, 0, recipe, observer)
}

/// The same for a part of a data set, whose first image's place keys the random numbers.
pub(crate) fn craft_from(
    network: &Network,
    data: &Dataset,
    first: usize,
    recipe: &Recipe,
    observer: Observer,
) -> Result<Crafted> {
    let architecture = network.architecture();
    ensure!(network.models() == 1, Mismatch, "images are made against a network of one model");
    recipe.check()?;
    data.check_shape(architecture.input())?;
    data.check_labels(architecture.classes())?;
    let (total, labels) = (data.count(), data.labels()?);
    let targets = recipe
        .effective_target()
        .map(|it| it.classes(labels, architecture.classes(), recipe.seed))
        .transpose()?;
    let region = recipe.region.as_ref().map(|region| {
        network
            .gpu()
            .upload(&region.values(data.shape())?.into_iter().map(f32::from).collect::<Vec<_>>())
    });
    let mut attacker = Attacker {
        pass: Pass::new(network, batch_size(network, total, recipe)?)?,
        region: region.transpose()?,
        clocks: Clocks::new(network.gpu(), &[Clock::default()])?,
        classes: targets.as_deref().unwrap_or(labels),
        targeted: targets.is_some(),
        found: Found {
            images: data.images(0..total),
            margins: vec![f32::MIN; total],
            lambdas: vec![0.0; total],
            by_square: vec![false; total],
        },
        rivals: Vec::new(),
        data,
        first,
        recipe,
    };
    attacker.run(observer)?;
    let Found { images, lambdas, by_square, .. } = attacker.found;
    Ok(Crafted {
        images: Dataset::unchecked(data.shape(), Pixels::Floats(images), Some(labels.to_vec())),
        lambdas: matches!(recipe.search, Search::Lbfgs(_)).then_some(lambdas),
        targets,
        by_square,
    })
}

fn batch_size(network: &Network, images: usize, recipe: &Recipe) -> Result<usize> {
    let size = network.batch_size(images, recipe.batch_size)?;
    if let Search::Noise(_) | Search::Climb(..) = recipe.search {
        return Ok(size);
    }
    let state = Technique::MOST_VECTORS * network.architecture().input().size();
    let size = size.min(network.gpu().largest_buffer() / state).max(1);
    let Search::Lbfgs(lbfgs) = &recipe.search else { return Ok(size) };
    lbfgs.accomplice.as_ref().map_or(Ok(size), |other| other.network.batch_size(images, Some(size)))
}

/// Each image's best result so far.
struct Found {
    images: Vec<f32>,
    /// By how much it fools the model. Only a search of several rounds needs to know.
    margins: Vec<f32>,
    lambdas: Vec<f32>,
    by_square: Vec<bool>,
}

/// One run of a search over the images that survive so far.
struct Round {
    search: Search,
    /// Which of an image's rivals it aims at.
    rival: usize,
    /// Keys its random numbers.
    number: usize,
}

/// A recipe at work.
struct Attacker<'a> {
    pass: Pass,
    data: &'a Dataset,
    first: usize,
    recipe: &'a Recipe,
    /// The targets if there are any, or else the labels.
    classes: &'a [u32],
    targeted: bool,
    region: Option<Buffer>,
    clocks: Clocks,
    /// For each image, [`Attacker::rival_count`] classes, the likeliest first.
    rivals: Vec<u32>,
    found: Found,
}

impl Attacker<'_> {
    fn run(&mut self, observer: Observer) -> Result<()> {
        let (recipe, capacity) = (self.recipe, self.pass.batch().capacity());
        if recipe.search.effort().epsilon == Some(0.0) {
            return Ok(());
        }
        let mut pending: Vec<_> = (0..self.data.count()).collect();
        if !matches!(recipe.search, Search::Noise(_) | Search::Climb(..) | Search::Lbfgs(_)) {
            self.look_at_originals(&pending)?;
        }
        let rounds = self.rounds();
        for (index, round) in rounds.iter().enumerate() {
            pending.retain(|&image| {
                recipe.goes_on() || self.found.margins[image] <= sure_margin(Precision::F32)
            });
            for (start, images) in (0..).step_by(capacity).zip(pending.chunks(capacity)) {
                // Random numbers follow an image's place, so the batch size doesn't change them.
                // Counting down keeps clear of the noise that training drew with the same seed.
                let clock = Clock {
                    seed: recipe.seed,
                    step: !(round.number as u32),
                    position: (self.first + start) as u32,
                };
                self.clocks.set(self.pass.network().gpu(), &[clock])?;
                let ended = self.search(round, images)?;
                self.keep(round, images, &ended, rounds.len() > 1)?;
                let task = match rounds.len() {
                    1 => "attacking".to_owned(),
                    count => format!("attacking, round {} of {count}", index + 1),
                };
                observer(Progress::Working {
                    task: &task,
                    done: start + images.len(),
                    total: pending.len(),
                });
            }
        }
        Ok(())
    }

    fn rival_count(&self) -> usize {
        if self.targeted { 1 } else { MOST_RIVALS.min(self.pass.scores().classes - 1) }
    }

    fn rounds(&self) -> Vec<Round> {
        let mut rounds = Vec::new();
        for search in self.recipe.search.stages() {
            let rivals = if let Search::TargetedApgd(_) = search { self.rival_count() } else { 1 };
            let restarts = if search.is_random() { self.recipe.restarts } else { 1 };
            for rival in (0..restarts).flat_map(|_| 0..rivals) {
                rounds.push(Round { search: search.clone(), rival, number: rounds.len() });
            }
        }
        rounds
    }

    fn load(&self, images: &[usize]) -> Result<Batch> {
        let pixels: Vec<_> =
            images.iter().flat_map(|&image| self.data.images(image..image + 1)).collect();
        self.pass
            .load(&pixels, &images.iter().map(|&image| self.classes[image]).collect::<Vec<_>>())?;
        Ok(self.pass.batch().shortened(images.len()))
    }

    /// Runs the pass's rows, which hold these images. For each, it gives the margin by which the
    /// model is fooled, and the classes other than the image's own, the likeliest first.
    fn consult(&self, images: &[usize]) -> Result<Vec<(f32, Vec<u32>)>> {
        let (pass, scores) = (&self.pass, self.pass.scores());
        pass.forward(pass.batch().shortened(images.len()), Mode::Inference)?.run()?;
        let logits = pass.network().gpu().read::<f32>(scores.logits)?;
        let answer = |(&image, logits): (&usize, &[f32])| {
            let own = self.classes[image];
            let mut others: Vec<_> =
                (0..scores.classes as u32).filter(|&class| class != own).collect();
            others.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            let lead = logits[others[0] as usize] - logits[own as usize];
            (if self.targeted { -lead } else { lead }, others)
        };
        Ok(images.iter().zip(logits.chunks(scores.classes)).map(answer).collect())
    }

    /// Notes each image's rivals, and the images that need no change.
    fn look_at_originals(&mut self, all: &[usize]) -> Result<()> {
        for images in all.chunks(self.pass.batch().capacity()) {
            self.load(images)?;
            for (&image, (margin, others)) in images.iter().zip(self.consult(images)?) {
                self.rivals.extend(&others[..self.rival_count()]);
                if margin > 0.0 && !self.recipe.goes_on() {
                    self.found.margins[image] = margin;
                }
            }
        }
        Ok(())
    }

    /// Leaves one round's results in the pass, in the order that [`rows::run`] tells.
    fn search(&self, round: &Round, images: &[usize]) -> Result<Vec<(usize, Status)>> {
        let Self { pass, recipe, clocks, targeted, .. } = self;
        let (kernels, gpu) = (pass.network().kernels(), pass.network().gpu());
        let (batch, search, targeted) = (self.load(images)?, &round.search, *targeted);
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
        let run = |turns: &dyn rows::Turns| rows::run(turns, pass, batch, search.turns());
        let (technique, mode) = match search {
            Search::Noise(_) => {
                let ball = Ball { norm: Norm::Linf, ..ball };
                kernels
                    .add_noise(batch, ball, Noise::Signs, &clocks.random(Purpose::Noise))?
                    .run()?;
                return Ok((0..images.len()).map(|row| (row, Status::default())).collect());
            }
            Search::Climb(climb, epsilon) => {
                let climb = Climb {
                    stop_when_fooled: climb.stop_when_fooled && !recipe.goes_on(),
                    ..*climb
                };
                let (step_sizes, margins) =
                    (&gpu.upload(&[climb.step_size(*epsilon)])?, &gpu.zeros(batch.capacity())?);
                return run(&Climber { pass, climb, ball, step_sizes, margins, clocks, targeted });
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

    /// Takes the pass's results: all of them, or where rounds are compared, those that gain.
    fn keep(
        &mut self,
        round: &Round,
        images: &[usize],
        ended: &[(usize, Status)],
        compared: bool,
    ) -> Result<()> {
        let images: Vec<_> = ended.iter().map(|&(row, _)| images[row]).collect();
        let answers = if compared { self.consult(&images)? } else { Vec::new() };
        let (size, results) =
            (self.data.shape().size(), self.pass.network().gpu().read::<f32>(&self.pass.images)?);
        for (row, (&image, result)) in images.iter().zip(results.chunks(size)).enumerate() {
            let margin = answers.get(row).map_or(f32::MAX, |(margin, _)| *margin);
            if margin > self.found.margins[image] {
                self.found.images[image * size..][..size].copy_from_slice(result);
                self.found.margins[image] = margin;
                self.found.lambdas[image] = ended[row].1.lambda;
                self.found.by_square[image] = matches!(round.search, Search::Square(_));
            }
        }
        Ok(())
    }
}
