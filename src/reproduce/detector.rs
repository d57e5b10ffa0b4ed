//! Nakajima's experiments, for `mlp` with its twin and for the default detector.
//!
//! The figures use the paper's own sets, made at a fixed λ: attacks (AS) and true-label
//! distortions (DS). Each study is also graded by [`assess`], whose distortions are much heavier.

use serde::Serialize;

use super::Scale;
use crate::attack::{Goal, Lbfgs, Recipe, Search, Target, craft};
use crate::data::Dataset;
use crate::detect::{
    Assessment, Calibration, Detector, Fitting, GATES, Guard, Kind, Partner, Rule, Squeezing,
    assess, fit,
};
use crate::evaluate::{Norms, activity, median, outcomes, predict};
use crate::kernel::Kernels;
use crate::model::{Architecture, DEFAULT_RADIUS, Description, Method, Training};
use crate::network::Network;
use crate::train::train;
use crate::{Observer, Result};

/// The paper doesn't state λ. This one leaves M's confidence near its 0.95.
const ATTACK_LAMBDA: f32 = 0.05;
/// A smaller λ distorts more.
const DISTORTION_LAMBDA: f32 = 1e-4;
/// The lower ends of the paper's three bands of confidence.
pub const BANDS: [f32; 3] = [0.95, 0.8, 0.0];

/// One changed image. Its norms are scaled to [0, 1]: L0 by the image's size, and L2 by its root.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    /// The number of its original.
    pub image: usize,
    /// M's confidence on the original.
    pub original_confidence: f32,
    /// M's confidence.
    pub confidence: f32,
    /// d.
    pub difference: f32,
    /// The share of active units in M's last hidden layer.
    pub activity: f64,
    /// The share of active units in the last hidden layer of M′.
    pub partner_activity: f64,
    /// L0, L2 and L∞.
    pub norms: [f64; 3],
}

/// One of the paper's statements, beside what was measured here.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The figure that it belongs to.
    pub figure: u8,
    /// What is compared.
    pub quantity: &'static str,
    /// What the paper reports.
    pub paper: &'static str,
    /// What was measured, if any image qualified.
    pub ours: Option<f64>,
}

/// One pair of models, with everything that the figures show.
#[derive(Clone, Debug, Serialize)]
pub struct Study {
    /// M's network.
    pub network: &'static str,
    /// The recipe for M′.
    pub partner: String,
    /// How M was trained.
    pub training: Training,
    /// The number of images that it was trained on.
    pub training_images: usize,
    /// The detector's rule.
    pub rule: Rule,
    /// AS: the successful attacks.
    pub attacks: Vec<Point>,
    /// DS.
    pub distortions: Vec<Point>,
    /// Benign noisy images.
    pub noisy: Vec<Point>,
    /// Benign images with a frame painted on.
    pub occluded: Vec<Point>,
    /// The confidence curve of d, on AS against the three benign sets.
    pub curve: Calibration,
    /// For each of [`GATES`], the share of attacks in each of [`BANDS`].
    pub bands: [[f64; 3]; 3],
    /// The paper's numbers and ours.
    pub comparisons: Vec<Comparison>,
    /// The detector's full grades.
    pub assessment: Assessment,
}

/// Trains both pairs on `data`, and studies them on some images of `test`.
pub fn run(
    kernels: &Kernels,
    data: &Dataset,
    test: &Dataset,
    scale: Scale,
    seed: u64,
    observer: Observer,
) -> Result<Vec<Study>> {
    let standard = Training { method: Method::Standard, seed, ..Training::default() };
    let brief = |epochs| Training { epochs, learning_rate: 1e-3, ..standard.clone() };
    let (training_images, images, paper_training) = match scale {
        Scale::Quick => (10_000, 100, brief(1)),
        Scale::Full => (usize::MAX, 500, standard.clone()),
    };
    let part = data.drawn(training_images, seed)?;
    let test = test.drawn(images, seed)?;
    let usual = Fitting { calibration_images: images, seed, ..Fitting::default() };
    // The paper's own detector has no squeezing, and `mlp` is quick on all the data.
    let plain = Fitting { squeeze: Squeezing::Off, ..usual.clone() };
    let pairs = [
        Pair { network: "mlp", data, training: brief(5), partner: Partner::Twin, fitting: plain },
        Pair {
            network: "paper",
            data: &part,
            training: paper_training,
            partner: Partner::default(),
            fitting: usual,
        },
    ];
    pairs.into_iter().map(|pair| pair.study(kernels, &test, observer)).collect()
}

/// How to make M and M′.
pub struct Pair<'a> {
    /// M's network.
    pub network: &'static str,
    /// What both learn from.
    pub data: &'a Dataset,
    /// How M is trained.
    pub training: Training,
    /// The recipe for M′.
    pub partner: Partner,
    /// How the detector is fitted.
    pub fitting: Fitting,
}

impl Pair<'_> {
    /// Trains the two models, and studies them on `test`.
    pub fn study(self, kernels: &Kernels, test: &Dataset, observer: Observer) -> Result<Study> {
        let Self { network, data, training, partner, fitting } = self;
        let architecture =
            Architecture::new(&Description::open(network)?, data.shape(), data.classes()?)?;
        let model = train(kernels, &architecture, data, &training, observer)?.model;
        let (detector, _) = fit(kernels, &model, &partner, data, &fitting, observer)?;
        let assessment = assess(kernels, &detector, test, DEFAULT_RADIUS, fitting.seed, observer)?;
        let [attacks, distortions, noisy, occluded] =
            sets(kernels, &detector, &assessment, fitting.seed, observer)?;
        let benign =
            [&distortions, &noisy, &occluded].map(|points| differences(points, GATES[0])).concat();
        let curve =
            Calibration::fit(&differences(&attacks, GATES[0]), &benign, fitting.false_alarms);
        let bands = GATES.map(|gate| bands(&differences(&attacks, gate), &curve));
        let partner = partner.to_string();
        let training_images = data.count();
        let rule = detector.rule;
        let study = Study {
            network,
            partner,
            training,
            training_images,
            rule,
            attacks,
            distortions,
            noisy,
            occluded,
            curve,
            bands,
            comparisons: Vec::new(),
            assessment,
        };
        Ok(Study { comparisons: compare(&study, &benign), ..study })
    }
}

/// AS, DS, the noisy images and the occluded ones.
fn sets(
    kernels: &Kernels,
    detector: &Detector,
    assessment: &Assessment,
    seed: u64,
    observer: Observer,
) -> Result<[Vec<Point>; 4]> {
    let model = Network::new(kernels, &detector.model)?;
    let partner = Network::new(kernels, &detector.partner)?;
    let originals = &assessment.originals;
    let before = predict(&model, originals, None, observer)?;
    let size = originals.shape().size() as f64;
    let mut guard = Guard::new(kernels, detector, originals.count())?;
    let mut points = |images: &Dataset| -> Result<Vec<Point>> {
        let judged = guard.judge_all(images, &mut |_| {})?;
        let norms = Norms::between(originals, images);
        let own = activity(&model, images)?;
        let other = activity(&partner, images)?;
        let point = |image: usize| Point {
            image,
            original_confidence: before[image].confidence,
            confidence: judged[image].probability,
            difference: judged[image].difference,
            activity: own[image],
            partner_activity: other[image],
            norms: [
                norms[image].l0 as f64 / size,
                norms[image].l2 / size.sqrt(),
                norms[image].linf,
            ],
        };
        Ok((0..images.count()).map(point).collect())
    };
    let mut at_lambda = |lambda, target| -> Result<Vec<Point>> {
        let search = Search::Lbfgs(Lbfgs { goal: Goal::Lambda(lambda), ..Lbfgs::default() });
        let crafted = craft(
            &model,
            originals,
            &Recipe { target: Some(target), seed, ..Recipe::new(search) },
            observer,
        )?;
        let outcomes = outcomes(&model, originals, &crafted, observer)?;
        let reached =
            |point: &Point| outcomes[point.image].success && outcomes[point.image].was_correct();
        Ok(points(&crafted.images)?.into_iter().filter(reached).collect())
    };
    let attacks = at_lambda(ATTACK_LAMBDA, Target::Random)?;
    let distortions = at_lambda(DISTORTION_LAMBDA, Target::Own)?;
    let mut of_kind = |kind| assessment.set(kind).map_or(Ok(Vec::new()), |set| points(&set.images));
    Ok([attacks, distortions, of_kind(Kind::Noisy)?, of_kind(Kind::PaintedFrame)?])
}

/// d of the points that pass the gate.
pub fn differences(points: &[Point], gate: f32) -> Vec<f32> {
    points.iter().filter(|point| point.confidence >= gate).map(|point| point.difference).collect()
}

fn share<T>(values: &[T], counts: impl Fn(&T) -> bool) -> Option<f64> {
    (!values.is_empty())
        .then(|| values.iter().filter(|value| counts(value)).count() as f64 / values.len() as f64)
}

fn bands(differences: &[f32], curve: &Calibration) -> [f64; 3] {
    let band = |difference: f32| BANDS.iter().position(|&low| curve.confidence(difference) >= low);
    [0, 1, 2].map(|wanted| share(differences, |&it| band(it) == Some(wanted)).unwrap_or(0.0))
}

/// The scaled L2 that best parts AS from DS.
fn radius(study: &Study) -> Option<f64> {
    let misplaced = |radius: f64| {
        let attacks_inside = study.attacks.iter().filter(|point| point.norms[1] <= radius).count();
        attacks_inside + study.distortions.iter().filter(|point| point.norms[1] > radius).count()
    };
    study.distortions.iter().map(|point| point.norms[1]).min_by_key(|&radius| misplaced(radius))
}

fn compare(study: &Study, benign: &[f32]) -> Vec<Comparison> {
    let Study { attacks, distortions, curve, .. } = study;
    let usual = differences(attacks, GATES[0]);
    let strict = differences(attacks, GATES[2]);
    let above = |values: &[f32], limit: f32| share(values, |&value| value > limit);
    let typical = |points: &[Point], value: fn(&Point) -> f64| median(points.iter().map(value));
    let transferred =
        study.assessment.set(Kind::Transfer).into_iter().flat_map(|set| set.members());
    let transferred: Vec<_> = transferred
        .filter(|(.., it)| it.probability >= GATES[0])
        .map(|(.., it)| it.difference)
        .collect();
    let far = |points: &[Point]| {
        radius(study).and_then(|radius| share(points, |point| point.norms[1] > radius))
    };
    let rows = [
        (3, "Median activity of M on AS", "above that of M′", typical(attacks, |it| it.activity)),
        (
            3,
            "Median activity of M′ on AS",
            "below that of M",
            typical(attacks, |it| it.partner_activity),
        ),
        (
            4,
            "Median confidence of M on AS",
            "near 0.95",
            typical(attacks, |it| it.confidence.into()),
        ),
        (
            4,
            "Median confidence of M′ on AS",
            "0.6 to 0.95",
            typical(attacks, |it| (it.confidence - it.difference).into()),
        ),
        (5, "Confidence at d = 0.075", "about 0.8", Some(curve.confidence(0.075).into())),
        (5, "Confidence at d = 0.15", "0.95 or more", Some(curve.confidence(0.15).into())),
        (6, "Attacks caught at d > 0.15", "a little over 0.6", above(&usual, 0.15)),
        (6, "False alarms at d > 0.15", "under 0.1", above(benign, 0.15)),
        (6, "Attacks missed at d > 0.1", "about 0.15", share(&usual, |&it| it <= 0.1)),
        (6, "False alarms at d > 0.1", "about 0.15", above(benign, 0.1)),
        (6, "Attacks with d < 0.1, gate 0.95", "0.4", share(&strict, |&it| it < 0.1)),
        (6, "Attacks with d < 0.2, gate 0.95", "over 0.9", share(&strict, |&it| it < 0.2)),
        (6, "Attacks from a third model with d > 0.1", "0.8", above(&transferred, 0.1)),
        (
            7,
            "Attacks at a confidence of 0.8 or more",
            "nearly 0.9",
            Some(study.bands[0][0] + study.bands[0][1]),
        ),
        (8, "Median scaled L2 of AS", "above 0.04", typical(attacks, |it| it.norms[1])),
        (8, "Median scaled L2 of DS", "below 0.04", typical(distortions, |it| it.norms[1])),
        (
            9,
            "The scaled L2 that parts AS from DS",
            "about 0.04, on an unstated scale",
            radius(study),
        ),
        (10, "Noisy images beyond that radius", "they lie beyond it", far(&study.noisy)),
        (10, "Occluded images beyond that radius", "they lie beyond it", far(&study.occluded)),
    ];
    rows.map(|(figure, quantity, paper, ours)| Comparison { figure, quantity, paper, ours }).into()
}
