//! Running a recipe over a data set: stage by stage, and batch by batch.

use super::margin::sure_margin;
use super::round::{Problem, Round};
use super::{Recipe, Search};
use crate::data::{Dataset, Pixels};
use crate::error::ensure;
use crate::graph::Wanted;
use crate::kernel::{Precision, Status, Technique};
use crate::network::{Mode, Network, Pass, halving};
use crate::{Observer, Progress, Result};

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
    craft_at(network, data, &Vec::from_iter(0..data.count()), data.count(), recipe, observer)
}

/// Changes some of a data set's images. Their `places` in it decide their random numbers, so an
/// image fares the same in any company. The batch size and the kernel variants are those for
/// `planned` images, so it also rounds the same.
pub(crate) fn craft_at(
    network: &Network,
    data: &Dataset,
    places: &[usize],
    planned: usize,
    recipe: &Recipe,
    observer: Observer,
) -> Result<Crafted> {
    // L-BFGS aims at a confidence, which only the whole model can give.
    let is_lbfgs = matches!(recipe.search, Search::Lbfgs(_));
    let network = &if is_lbfgs { network.clone() } else { network.without_tail() };
    let architecture = network.architecture();
    ensure!(network.models() == 1, Mismatch, "images are made against a network of one model");
    recipe.check()?;
    data.check_shape(architecture.input())?;
    data.check_labels(architecture.classes())?;
    let total = data.count();
    let labels = data.labels()?;
    let targets = recipe
        .effective_target()
        .map(|it| it.classes_at(labels, places, architecture.classes(), recipe.seed))
        .transpose()?;
    let region = recipe.region.as_ref().map(|region| {
        network
            .gpu()
            .upload(&region.values(data.shape())?.into_iter().map(f32::from).collect::<Vec<_>>())
    });
    let region = region.transpose()?;
    let found = halving(network.gpu(), batch_size(network, planned, recipe)?, |capacity| {
        let problem = Problem {
            pass: Pass::new(network, capacity, gradients_for(&recipe.search.stages()[0]))?,
            region: region.clone(),
            classes: targets.as_deref().unwrap_or(labels),
            targeted: targets.is_some(),
            rivals: Vec::new(),
            data,
            places,
            recipe,
        };
        let found = Found {
            images: data.images(0..total),
            margins: vec![f32::MIN; total],
            lambdas: vec![0.0; total],
            by_square: vec![false; total],
        };
        let mut attacker = Attacker { problem, found };
        attacker.run(observer).map(|()| attacker.found)
    });
    let Found { images, lambdas, by_square, .. } = found?;
    Ok(Crafted {
        images: Dataset::unchecked(data.shape(), Pixels::Floats(images), Some(labels.to_vec())),
        lambdas: is_lbfgs.then_some(lambdas),
        targets,
        by_square,
    })
}

fn gradients_for(search: &Search) -> Wanted {
    if let Search::Noise(_) | Search::Square(_) = search { Wanted::NONE } else { Wanted::IMAGES }
}

fn batch_size(network: &Network, images: usize, recipe: &Recipe) -> Result<usize> {
    let size = network.batch_size(images, recipe.batch_size, gradients_for(&recipe.search))?;
    if let Search::Noise(_) | Search::Pgd(..) = recipe.search {
        return Ok(size);
    }
    let state = Technique::MOST_VECTORS * network.architecture().input().size();
    let size = size.min(network.gpu().largest_buffer() / state).max(1);
    let Search::Lbfgs(lbfgs) = &recipe.search else { return Ok(size) };
    lbfgs
        .accomplice
        .as_ref()
        .map_or(Ok(size), |other| other.network.batch_size(images, Some(size), Wanted::IMAGES))
}

/// Each image's best result so far.
struct Found {
    images: Vec<f32>,
    /// By how much it fools the model. Only a search of several rounds needs to know.
    margins: Vec<f32>,
    lambdas: Vec<f32>,
    by_square: Vec<bool>,
}

/// A recipe at work.
struct Attacker<'a> {
    problem: Problem<'a>,
    found: Found,
}

impl Attacker<'_> {
    fn run(&mut self, observer: Observer) -> Result<()> {
        let recipe = self.problem.recipe;
        let capacity = self.problem.pass.batch().capacity();
        if recipe.search.effort().epsilon == Some(0.0) {
            return Ok(());
        }
        let mut pending: Vec<_> = (0..self.problem.data.count()).collect();
        if !matches!(recipe.search, Search::Noise(_) | Search::Pgd(..) | Search::Lbfgs(_)) {
            self.look_at_originals(&pending)?;
        }
        let rounds = self.rounds();
        for (index, round) in rounds.iter().enumerate() {
            // A distortion starts in its target class, so every image counts as a success at once.
            pending.retain(|&image| {
                recipe.distorts() || self.found.margins[image] <= sure_margin(Precision::F32)
            });
            if index > 0 && gradients_for(&round.search) != gradients_for(&rounds[index - 1].search)
            {
                self.problem.pass =
                    Pass::new(self.problem.pass.network(), capacity, gradients_for(&round.search))?;
            }
            let task = match rounds.len() {
                1 => "attacking".to_owned(),
                count => format!("attacking, round {} of {count}", index + 1),
            };
            for (start, images) in (0..).step_by(capacity).zip(pending.chunks(capacity)) {
                let ended = self.problem.search(round, images, &mut |share| {
                    let done = start + (share * images.len() as f64) as usize;
                    observer(Progress::Working { task: &task, done, total: pending.len() });
                })?;
                self.keep(round, images, &ended, rounds.len() > 1)?;
            }
        }
        Ok(())
    }

    fn rounds(&self) -> Vec<Round> {
        let mut rounds = Vec::new();
        for search in self.problem.recipe.search.stages() {
            let rivals =
                if let Search::TargetedApgd(_) = search { self.problem.rival_count() } else { 1 };
            let restarts = if search.is_random() { self.problem.recipe.restarts } else { 1 };
            for rival in (0..restarts).flat_map(|_| 0..rivals) {
                rounds.push(Round { search: search.clone(), rival, number: rounds.len() });
            }
        }
        rounds
    }

    /// Runs the pass's rows, which hold these images. For each, it gives the margin by which the
    /// model is fooled, and the classes other than the image's own, the likeliest first.
    fn consult(&self, images: &[usize]) -> Result<Vec<(f32, Vec<u32>)>> {
        let pass = &self.problem.pass;
        let scores = self.problem.pass.scores();
        pass.forward(pass.batch().shortened(images.len()), Mode::Inference)?.run()?;
        let logits = pass.network().gpu().read::<f32>(scores.logits)?;
        let answer = |(&image, logits): (&usize, &[f32])| {
            let own = self.problem.classes[image];
            let mut others: Vec<_> =
                (0..scores.classes as u32).filter(|&class| class != own).collect();
            others.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            let lead = logits[others[0] as usize] - logits[own as usize];
            (if self.problem.targeted { -lead } else { lead }, others)
        };
        Ok(images.iter().zip(logits.chunks(scores.classes)).map(answer).collect())
    }

    /// Notes each image's rivals, and the images that need no change.
    fn look_at_originals(&mut self, all: &[usize]) -> Result<()> {
        for images in all.chunks(self.problem.pass.batch().capacity()) {
            self.problem.load(images)?;
            for (&image, (margin, others)) in images.iter().zip(self.consult(images)?) {
                self.problem.rivals.extend(&others[..self.problem.rival_count()]);
                if margin > 0.0 && !self.problem.recipe.goes_on() {
                    self.found.margins[image] = margin;
                }
            }
        }
        Ok(())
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
        let size = self.problem.data.shape().size();
        let results = self.problem.pass.network().gpu().read::<f32>(&self.problem.pass.images)?;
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
