//! The kinds of input that a detector is fitted and graded on.

use serde::Serialize;

use super::guard::{Reader, Reading};
use crate::attack::{Accomplice, Crafted, Goal, Lbfgs, Pgd, Recipe, Region, Search, Target, craft};
use crate::data::{Dataset, Pixels};
use crate::evaluate::{Outcome, median, outcomes};
use crate::model::DEFAULT_RADIUS;
use crate::network::Network;
use crate::{Observer, Progress, Result};

/// More evaluations than this shorten an attack by under 1%.
const ATTACK_STEPS: usize = 60;
const DISTORTION_STEPS: usize = 30;
/// An attack on the detector gets more, since a weak one would flatter it.
const EVASION_STEPS: usize = 150;

/// Which side of the detector's task a kind of input is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// It should pass.
    Benign,
    /// The paper's attack, which the detector is fitted on.
    Attack,
    /// An attack that no threshold is fitted on. PGD has a say in the choice of the squeezer.
    Unseen,
    /// An attack on the detector itself.
    Evasion,
}

/// A way to change an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// L-BFGS to a random wrong class, with a confidence of 0.95.
    Lbfgs,
    /// L-BFGS to a random wrong class, within a frame.
    LbfgsFrame,
    /// L-BFGS to a random wrong class, within strips of tape.
    LbfgsTape,
    /// No change.
    Clean,
    /// Each value moves by plus or minus 0.25.
    Noisy,
    /// A grey frame, a tenth of the side wide, is painted on.
    PaintedFrame,
    /// L-BFGS to the true class, as far as the median attack goes.
    Distorted,
    /// L-BFGS to the true class, within a frame.
    DistortedFrame,
    /// L-BFGS to the true class, within strips of tape.
    DistortedTape,
    /// L-BFGS pushed to a confidence of 0.99.
    #[serde(rename = "lbfgs-0.99")]
    LbfgsPushed,
    /// FGSM at M's ε.
    Fgsm,
    /// 40 steps of PGD at M's ε, with no early stop.
    Pgd,
    /// 40 steps of PGD at M's ε, made on a third model.
    Transfer,
    /// L-BFGS on M and M′ together.
    BothModels,
    /// L-BFGS on M, with and without the squeezer.
    ThroughSqueezer,
}

impl Kind {
    /// What fitting sees. Each distortion comes after the attack that sets its size.
    pub const FITTED: [Self; 9] = [
        Self::Lbfgs,
        Self::LbfgsFrame,
        Self::LbfgsTape,
        Self::Clean,
        Self::Noisy,
        Self::PaintedFrame,
        Self::Distorted,
        Self::DistortedFrame,
        Self::DistortedTape,
    ];

    /// Which side it is on.
    pub fn side(self) -> Side {
        match self {
            Self::Lbfgs | Self::LbfgsFrame | Self::LbfgsTape => Side::Attack,
            Self::LbfgsPushed | Self::Fgsm | Self::Pgd | Self::Transfer => Side::Unseen,
            Self::BothModels | Self::ThroughSqueezer => Side::Evasion,
            _ => Side::Benign,
        }
    }

    /// Its name in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lbfgs => "L-BFGS",
            Self::LbfgsFrame => "L-BFGS, frame",
            Self::LbfgsTape => "L-BFGS, tape",
            Self::Clean => "clean",
            Self::Noisy => "noisy",
            Self::PaintedFrame => "painted frame",
            Self::Distorted => "distorted",
            Self::DistortedFrame => "distorted, frame",
            Self::DistortedTape => "distorted, tape",
            Self::LbfgsPushed => "L-BFGS to 0.99",
            Self::Fgsm => "FGSM",
            Self::Pgd => "PGD",
            Self::Transfer => "PGD on a third model",
            Self::BothModels => "L-BFGS on both models",
            Self::ThroughSqueezer => "L-BFGS through the squeezer",
        }
    }

    fn region(self) -> Option<Region> {
        match self {
            Self::LbfgsFrame | Self::DistortedFrame => Some(Region::Frame(None)),
            Self::LbfgsTape | Self::DistortedTape => Some(Region::Tape(None)),
            _ => None,
        }
    }
}

/// One kind of change to some images, and what the models said.
#[derive(Clone, Debug)]
pub struct Set {
    /// The change.
    pub kind: Kind,
    /// One for each original.
    pub images: Dataset,
    /// What each did to M.
    pub outcomes: Vec<Outcome>,
    /// What the detector read.
    pub readings: Vec<Reading>,
}

impl Set {
    /// The images that count: every benign one, and the attacks that turned a right answer wrong.
    pub fn members(&self) -> impl Iterator<Item = (usize, &Outcome, &Reading)> + Clone {
        let rows = self
            .outcomes
            .iter()
            .zip(&self.readings)
            .enumerate()
            .map(|(image, (outcome, reading))| (image, outcome, reading));
        rows.filter(|(_, outcome, _)| {
            self.kind.side() == Side::Benign || (outcome.success && outcome.was_correct())
        })
    }

    /// The median size of its members' changes.
    pub fn median_l2(&self) -> Option<f64> {
        median(self.members().map(|(_, outcome, _)| outcome.norms.l2))
    }
}

/// The scores of one side's members that pass the gate.
pub(super) fn scores(sets: &[Set], side: Side, gate: f32, squeezer: Option<usize>) -> Vec<f32> {
    let members = sets.iter().filter(|set| set.kind.side() == side).flat_map(Set::members);
    members
        .filter(|(.., reading)| reading.probability >= gate)
        .map(|(.., reading)| reading.score(squeezer))
        .collect()
}

/// Makes sets from the same originals.
pub(super) struct Workshop<'a> {
    pub model: &'a Network,
    pub originals: &'a Dataset,
    pub reader: Reader,
    pub epsilon: f32,
    /// The confidence that attacks reach, which must pass the gate.
    pub confidence: f32,
    pub seed: u64,
    pub sets: Vec<Set>,
}

impl Workshop<'_> {
    /// Adds a set, made against `victim` and with an accomplice where its kind needs them.
    pub fn add(
        &mut self,
        kind: Kind,
        victim: &Network,
        accomplice: Option<Accomplice>,
        observer: Observer,
    ) -> Result<()> {
        let crafted = match self.recipe(kind, accomplice) {
            Some(recipe) => craft(victim, self.originals, &recipe, &mut |progress| {
                if let Progress::Working { done, total, .. } = progress {
                    observer(Progress::Working { task: kind.name(), done, total });
                }
            })?,
            None => Crafted {
                images: paint_frame(self.originals)?,
                targets: None,
                lambdas: None,
                by_square: Vec::new(),
            },
        };
        let outcomes = outcomes(self.model, self.originals, &crafted, &mut |_| {})?;
        let readings = self.reader.read(&crafted.images, &mut |_| {})?;
        self.sets.push(Set { kind, images: crafted.images, outcomes, readings });
        Ok(())
    }

    fn recipe(&self, kind: Kind, accomplice: Option<Accomplice>) -> Option<Recipe> {
        let accomplice = accomplice.map(Box::new);
        let lbfgs = |goal, steps| Search::Lbfgs(Lbfgs { goal, steps, epsilon: None, accomplice });
        let (search, target) = match kind {
            Kind::Clean => (Search::Noise(0.0), None),
            Kind::Noisy => (Search::Noise(DEFAULT_RADIUS), None),
            Kind::PaintedFrame => return None,
            Kind::Lbfgs | Kind::LbfgsFrame | Kind::LbfgsTape => {
                (lbfgs(Goal::Confidence(self.confidence), ATTACK_STEPS), None)
            }
            Kind::LbfgsPushed => (lbfgs(Goal::Confidence(0.99), ATTACK_STEPS), None),
            Kind::BothModels | Kind::ThroughSqueezer => {
                (lbfgs(Goal::Confidence(self.confidence), EVASION_STEPS), None)
            }
            Kind::Distorted | Kind::DistortedFrame | Kind::DistortedTape => {
                let attack = self.sets.iter().find(|set| {
                    set.kind.side() == Side::Attack && set.kind.region() == kind.region()
                });
                let distance = attack.and_then(Set::median_l2).map(|l2| Goal::Distance(l2 as f32));
                (
                    lbfgs(
                        distance.unwrap_or(Goal::distortion(self.originals.shape())),
                        DISTORTION_STEPS,
                    ),
                    Some(Target::Own),
                )
            }
            Kind::Fgsm => (Search::Pgd(Pgd::FGSM, self.epsilon), None),
            Kind::Pgd | Kind::Transfer => (
                Search::Pgd(
                    Pgd { stop_when_fooled: false, ..Pgd::with_random_start(40) },
                    self.epsilon,
                ),
                None,
            ),
        };
        Some(Recipe { target, region: kind.region(), seed: self.seed, ..Recipe::new(search) })
    }
}

fn paint_frame(data: &Dataset) -> Result<Dataset> {
    let shape = data.shape();
    let frame = Region::Frame(Some(shape.height.min(shape.width).div_ceil(10))).values(shape)?;
    let values = data.images(0..data.count()).into_iter().zip(frame.iter().cycle());
    Dataset::new(
        shape,
        Pixels::Floats(values.map(|(value, &painted)| if painted { 0.5 } else { value }).collect()),
        None,
    )
}
