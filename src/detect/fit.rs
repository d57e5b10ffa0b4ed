//! Building a detector.

use serde::{Deserialize, Serialize};

use super::guard::Reader;
use super::kinds::{Workshop, scores};
use super::{Calibration, Detector, Kind, Partner, Rule, Set, Side, hashes, partner};
use crate::data::{Dataset, draw};
use crate::error::{ensure, ensure_fraction};
use crate::kernel::{Kernels, Squeezer};
use crate::model::{Model, Norm};
use crate::network::Network;
use crate::{Observer, Result};

/// Squeezing gives an attacker a second way past the detector, so it must save at least this
/// share of misses to be chosen.
const SQUEEZING_MUST_SAVE: f64 = 0.01;

/// Whether feature squeezing is combined with d.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Squeezing {
    /// Whichever does best on the calibration images, if any does clearly better than d alone
    #[default]
    Auto,
    /// d alone
    Off,
    /// Black and white, which suits only near-binary images
    OneBit,
    /// Eight levels
    ThreeBit,
    /// A 3×3 median
    Median,
}

impl Squeezing {
    fn candidates(self) -> Vec<Squeezer> {
        match self {
            Self::Auto => {
                vec![Squeezer::Bits(1), Squeezer::Bits(2), Squeezer::Bits(3), Squeezer::Median]
            }
            Self::Off => Vec::new(),
            Self::OneBit => vec![Squeezer::Bits(1)],
            Self::ThreeBit => vec![Squeezer::Bits(3)],
            Self::Median => vec![Squeezer::Median],
        }
    }
}

/// How to fit a detector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct Fitting {
    /// The budget of the calibration's attacks (default: as the model trained)
    #[cfg_attr(feature = "cli", arg(long, value_parser = crate::model::parse_fraction))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f32>,
    /// Below this confidence of the model's own, the verdict is `uncertain`
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().gate))]
    pub gate: f32,
    /// The share of benign inputs that may raise the alarm
    #[cfg_attr(feature = "cli", arg(long, value_name = "RATE", default_value_t = Self::default().false_alarms))]
    pub false_alarms: f32,
    /// N images, drawn at random, set the threshold, each in nine forms. At most a fifth are taken
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = Self::default().calibration_images))]
    pub calibration_images: usize,
    /// Whether an alarm also needs feature squeezing to agree
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub squeeze: Squeezing,
    /// Passes over the data for a `noise` or `adversarial` partner
    #[cfg_attr(feature = "cli", arg(long, default_value_t = Self::default().epochs))]
    pub epochs: usize,
    /// Decides the calibration images, the partner's training, the noise and the targets
    #[cfg_attr(feature = "cli", arg(long, default_value_t = 0))]
    pub seed: u64,
}

impl Default for Fitting {
    fn default() -> Self {
        Self {
            epsilon: None,
            gate: 0.9,
            false_alarms: 0.005,
            calibration_images: 500,
            squeeze: Squeezing::Auto,
            epochs: 5,
            seed: 0,
        }
    }
}

impl Fitting {
    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        let Self { gate, false_alarms, .. } = self;
        ensure!((0.0..1.0).contains(gate), Setting, "the gate must lie in [0, 1), but is {gate}");
        ensure!(
            *false_alarms > 0.0 && *false_alarms < 1.0,
            Setting,
            "the rate of false alarms must lie between 0 and 1, but is {false_alarms}"
        );
        ensure!(self.calibration_images > 0, Setting, "calibration needs at least 1 image");
        ensure!(self.epochs > 0, Setting, "epochs must be at least 1");
        self.epsilon.map_or(Ok(()), |epsilon| ensure_fraction("epsilon", epsilon))
    }

    /// The confidence that attacks are pushed to.
    pub(super) fn attack_confidence(&self) -> f32 {
        self.gate.max(0.95)
    }
}

/// How one way of scoring did on the calibration images, at its own threshold.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The squeezer that d was combined with, if any.
    pub squeezer: Option<Squeezer>,
    /// Its threshold.
    pub threshold: f32,
    /// The confident attacks.
    pub attacks: usize,
    /// The share of them that it missed.
    pub misses: f64,
    /// The share of confident PGD attacks that it missed, if there were any.
    pub pgd_misses: Option<f64>,
    /// The confident benign images.
    pub benign: usize,
    /// The share of them that it flagged.
    pub false_alarms: f64,
}

impl Trial {
    /// What a squeezer is chosen by. One that is a little better on L-BFGS can let nearly all of PGD
    /// through, so both count.
    fn mean_misses(&self) -> f64 {
        self.misses.midpoint(self.pgd_misses.unwrap_or(self.misses))
    }
}

/// Makes M′, builds attacked and benign images from a random part of `data`, and calibrates on them.
/// It also returns how d did alone, and with each squeezer.
pub fn fit(
    kernels: &Kernels,
    model: &Model,
    partner: &Partner,
    data: &Dataset,
    fitting: &Fitting,
    observer: Observer,
) -> Result<(Detector, Vec<Trial>)> {
    fitting.check()?;
    let epsilon = model.epsilon_or(Norm::Linf, fitting.epsilon)?;
    data.check_shape(model.architecture().input())?;
    data.check_labels(model.architecture().classes())?;
    let count = data.count();
    let held_out = fitting.calibration_images.min(data.count() / 5);
    let benign = held_out * Kind::FITTED.iter().filter(|it| it.side() == Side::Benign).count();
    let rate = fitting.false_alarms;
    ensure!(
        (benign + 1) as f32 * rate >= 1.0,
        Mismatch,
        "{held_out} calibration images (at most a fifth of the data) are too few to set a rate of {rate} false alarms: use more images, or allow a higher rate"
    );
    let [drawn, others] = draw(count, held_out, fitting.seed);
    let originals = data.select(drawn)?;
    let training = data.select(others)?;
    let partner = partner.make(kernels, model, [data, &training], fitting, observer)?;
    let transfer_model =
        partner::transfer_model(kernels, model, &training, fitting.seed, observer)?;

    let networks = [Network::new(kernels, model)?, Network::new(kernels, &partner)?];
    let squeezers = fitting.squeeze.candidates();
    let mut workshop = Workshop {
        model: &networks[0],
        originals: &originals,
        reader: Reader::new(&networks, &squeezers, held_out)?,
        epsilon,
        confidence: fitting.attack_confidence(),
        seed: fitting.seed,
        sets: Vec::new(),
    };
    Kind::FITTED
        .into_iter()
        .chain([Kind::Pgd])
        .try_for_each(|kind| workshop.add(kind, &networks[0], None, observer))?;
    let (rule, trials) = calibrate(&workshop.sets, &squeezers, fitting)?;
    Ok((
        Detector {
            model: model.clone(),
            partner,
            transfer_model,
            rule,
            transform: data.transform(),
            seen: hashes(data).collect(),
        },
        trials,
    ))
}

fn calibrate(
    sets: &[Set],
    squeezers: &[Squeezer],
    fitting: &Fitting,
) -> Result<(Rule, Vec<Trial>)> {
    let attempt = |index: Option<usize>| {
        let [attacks, benign, pgd] = [Side::Attack, Side::Benign, Side::Unseen]
            .map(|side| scores(sets, side, fitting.gate, index));
        let gate = fitting.gate;
        ensure!(
            !benign.is_empty(),
            Mismatch,
            "the model's confidence never reaches the gate of {gate}"
        );
        ensure!(
            !attacks.is_empty(),
            Mismatch,
            "no attack fooled the model with a confidence of {gate}, so there is nothing to calibrate on"
        );
        let calibration = Calibration::fit(&attacks, &benign, fitting.false_alarms);
        let flagged = |scores: &[f32]| {
            scores.iter().filter(|&&score| score > calibration.threshold).count() as f64
                / scores.len() as f64
        };
        let trial = Trial {
            squeezer: index.map(|index| squeezers[index]),
            threshold: calibration.threshold,
            attacks: attacks.len(),
            misses: 1.0 - flagged(&attacks),
            pgd_misses: (!pgd.is_empty()).then(|| 1.0 - flagged(&pgd)),
            benign: benign.len(),
            false_alarms: flagged(&benign),
        };
        Ok((trial, calibration))
    };
    let (plain_trial, plain) = attempt(None)?;
    let others = (0..squeezers.len()).map(Some).map(attempt).collect::<Result<Vec<_>>>()?;
    let worthwhile = |trial: &Trial| {
        fitting.squeeze != Squeezing::Auto
            || trial.mean_misses() + SQUEEZING_MUST_SAVE <= plain_trial.mean_misses()
    };
    let best = others
        .iter()
        .filter(|(trial, _)| worthwhile(trial))
        .min_by(|a, b| a.0.mean_misses().total_cmp(&b.0.mean_misses()));
    let squeezed =
        best.and_then(|(trial, calibration)| Some((trial.squeezer?, calibration.clone())));
    let trials = std::iter::once(plain_trial).chain(others.into_iter().map(|(trial, _)| trial));
    Ok((Rule { fitting: fitting.clone(), plain, squeezed }, trials.collect()))
}
