//! Grading a detector on images that its fitting never saw.

use serde::Serialize;

use super::guard::Reader;
use super::kinds::{Workshop, scores};
use super::{Calibration, Detector, Kind, Set, Side, Verdict, hashes, roc};
use crate::attack::Accomplice;
use crate::data::Dataset;
use crate::error::ensure;
use crate::evaluate::median;
use crate::kernel::Kernels;
use crate::network::Network;
use crate::{Observer, Result};

/// The paper's gates.
pub const GATES: [f32; 3] = [0.9, 0.93, 0.95];

/// How a detector did on some inputs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rates {
    /// The gate that these are for.
    pub gate: f32,
    /// The inputs that passed it.
    pub confident: usize,
    /// The share that didn't.
    pub uncertain: Option<f64>,
    /// Among the confident ones: misses for attacks, and false alarms for benign inputs.
    pub wrong: Option<f64>,
    /// The share of those that d alone gets wrong, at its own threshold.
    pub wrong_by_d_alone: Option<f64>,
}

/// How it did on one kind of input.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The kind.
    pub kind: Kind,
    /// Its side.
    pub side: Side,
    /// The originals that it was tried on. For attacks, those that M had right.
    pub tried: usize,
    /// The inputs that count. For attacks, those that fooled M.
    pub images: usize,
    /// The median size of their changes.
    pub median_l2: Option<f64>,
    /// For attacks: how many were judged benign, at the detector's own gate.
    pub evaded: usize,
    /// The median size of those.
    pub evaded_median_l2: Option<f64>,
    /// At the detector's own gate, and then at each other of [`GATES`].
    pub gates: Vec<Rates>,
}

/// How it did on the kinds that it is built for, at one gate.
#[derive(Clone, Debug, Serialize)]
pub struct Errors {
    /// On L-BFGS attacks: free, frame and tape.
    pub attacks: Rates,
    /// On every benign kind.
    pub benign: Rates,
    /// The area under the ROC curve.
    pub auc: f64,
    /// The rate at which misses and false alarms are equal.
    pub equal_error_rate: f64,
    /// The ROC curve's corners: (false alarms, attacks caught).
    pub roc: Vec<(f64, f64)>,
}

/// A detector's grades.
#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    /// The images that were left out because fitting saw them.
    pub seen_in_fitting: usize,
    /// For each gate, in the order of [`Row::gates`].
    pub overall: Vec<Errors>,
    /// For each kind.
    pub kinds: Vec<Row>,
    /// The images that every kind was made from.
    #[serde(skip)]
    pub originals: Dataset,
    /// The changed images, and what the models said.
    #[serde(skip)]
    pub sets: Vec<Set>,
}

impl Assessment {
    /// The set of one kind, if it was made.
    pub fn set(&self, kind: Kind) -> Option<&Set> {
        self.sets.iter().find(|set| set.kind == kind)
    }
}

/// Grades the detector on every kind of input, an attack on the detector itself included.
pub fn assess(
    kernels: &Kernels,
    detector: &Detector,
    data: &Dataset,
    epsilon: f32,
    seed: u64,
    observer: Observer,
) -> Result<Assessment> {
    let Detector { model, partner, transfer_model, rule, seen, .. } = detector;
    crate::error::ensure_fraction("epsilon", epsilon)?;
    data.check_shape(model.architecture().input())?;
    let fresh: Vec<_> = hashes(data)
        .enumerate()
        .filter(|(_, hash)| !seen.contains(hash))
        .map(|(image, _)| image)
        .collect();
    let count = data.count();
    let seen_in_fitting = data.count() - fresh.len();
    // A few are the duplicates that data sets have. More mean that the wrong data was given.
    ensure!(
        seen_in_fitting * 10 <= count,
        Mismatch,
        "{seen_in_fitting} of these {count} images were used to fit the detector: grade it on others"
    );
    let originals = data.select(fresh)?;
    let networks = [Network::new(kernels, model)?, Network::new(kernels, partner)?];
    let [model, partner] = &networks;
    let mut workshop = Workshop {
        model,
        originals: &originals,
        reader: Reader::new(&networks, rule.squeezer().as_slice(), originals.count())?,
        epsilon,
        confidence: rule.fitting.attack_confidence(),
        seed,
        sets: Vec::new(),
    };
    for kind in Kind::FITTED.into_iter().chain([Kind::LbfgsPushed, Kind::Fgsm, Kind::Pgd]) {
        workshop.add(kind, model, None, observer)?;
    }
    workshop.add(Kind::Transfer, &Network::new(kernels, transfer_model)?, None, observer)?;
    // The least that keeps the score under the threshold, however sure M becomes.
    let confidence = (1.0 - rule.calibration().threshold).clamp(0.001, 0.999);
    let accomplice = |network: &Network, squeezer| {
        Some(Accomplice { network: network.clone(), squeezer, confidence })
    };
    workshop.add(Kind::BothModels, model, accomplice(partner, None), observer)?;
    if rule.squeezed.is_some() {
        workshop.add(Kind::ThroughSqueezer, model, accomplice(model, rule.squeezer()), observer)?;
    }

    let sets = workshop.sets;
    let gates: Vec<_> = [rule.fitting.gate]
        .into_iter()
        .chain(GATES.into_iter().filter(|&gate| gate != rule.fitting.gate))
        .collect();
    Ok(Assessment {
        seen_in_fitting,
        overall: gates.iter().map(|&gate| errors(detector, &sets, gate)).collect(),
        kinds: sets.iter().map(|set| row(detector, set, &gates)).collect(),
        originals,
        sets,
    })
}

fn share(count: usize, total: usize) -> Option<f64> {
    (total > 0).then(|| count as f64 / total as f64)
}

fn rates<'a>(detector: &Detector, sets: impl Iterator<Item = &'a Set>, gate: f32) -> Rates {
    let readings: Vec<_> = sets
        .flat_map(|set| set.members().map(|(.., reading)| (set.kind.side(), reading)))
        .collect();
    let confident = readings.iter().filter(|(_, reading)| reading.probability >= gate).count();
    let wrong = |calibration: &Calibration, squeezer| {
        let wrong = readings.iter().filter(|(side, reading)| {
            let error = if *side == Side::Benign { Verdict::Adversarial } else { Verdict::Benign };
            calibration.verdict(reading.probability, reading.score(squeezer), gate) == error
        });
        share(wrong.count(), confident)
    };
    Rates {
        gate,
        confident,
        uncertain: share(readings.len() - confident, readings.len()),
        wrong: wrong(detector.rule.calibration(), Some(0)),
        wrong_by_d_alone: wrong(&detector.rule.plain, None),
    }
}

fn row(detector: &Detector, set: &Set, gates: &[f32]) -> Row {
    let kind = set.kind;
    let side = set.kind.side();
    let evaded = set.members().filter(|(.., reading)| {
        side != Side::Benign && detector.rule.judge(reading).verdict == Verdict::Benign
    });
    Row {
        kind,
        side,
        tried: set
            .outcomes
            .iter()
            .filter(|outcome| side == Side::Benign || outcome.was_correct())
            .count(),
        images: set.members().count(),
        median_l2: set.median_l2(),
        evaded: evaded.clone().count(),
        evaded_median_l2: median(evaded.map(|(_, outcome, _)| outcome.norms.l2)),
        gates: gates.iter().map(|&gate| rates(detector, std::iter::once(set), gate)).collect(),
    }
}

fn errors(detector: &Detector, sets: &[Set], gate: f32) -> Errors {
    let sides = [Side::Attack, Side::Benign];
    let [attacks, benign] =
        sides.map(|side| rates(detector, sets.iter().filter(|set| set.kind.side() == side), gate));
    let [attack_scores, benign_scores] = sides.map(|side| scores(sets, side, gate, Some(0)));
    let roc = roc(&attack_scores, &benign_scores);
    let segments = || roc.iter().zip(&roc[1..]);
    let crossing = segments().find(|(_, (alarms, caught))| alarms + caught >= 1.0);
    let equal_error_rate = crossing
        .map_or(1.0, |((x0, y0), (x1, y1))| x0 + (x1 - x0) * (1.0 - x0 - y0) / (x1 - x0 + y1 - y0));
    let auc = segments().map(|((x0, y0), (x1, y1))| (x1 - x0) * (y0 + y1) / 2.0).sum();
    Errors { attacks, benign, auc, equal_error_rate, roc }
}
