//! Finding out whether images reach a model as it expects them, by trying the usual mistakes.
//!
//! A model that is shown the wrong pixels or labels gets a verdict that says nothing about it.

use super::predict::Classifier;
use crate::data::{ClassOrder, Dataset, Pixels};
use crate::model::{Model, Normalization};
use crate::network::Network;
use crate::statistics::{above_chance, is_near_chance};
use crate::{Result, Shape};

const SAMPLE_IMAGES: usize = 100;
/// Fewer images than this show nothing.
const FEWEST_IMAGES: usize = 9;
/// At this accuracy, nothing else is tried.
const GOOD: f64 = 0.9;
/// Below this accuracy, a wrong channel order and a wrong normalisation are also tried together.
const BAD: f64 = 0.5;
/// Other pixels are tried on this many of the wrong images first, and must mend a quarter of them.
const SCREENED_IMAGES: usize = 16;
/// A better set-up must mend more images than it spoils by this many standard deviations.
const CLEARLY: f64 = 3.0;
/// Between two better set-ups, this many decide.
const PROBABLY: f64 = 1.5;
/// It must also get this far from guessing, since one useless set-up can beat another.
const USEFUL: f64 = 0.3;

type Lists = (&'static [f32], &'static [f32]);

/// Means and deviations for any images: values from 0 to 255, and from −1 to 1.
const RANGES: [Lists; 2] = [(&[0.0], &[1.0 / 255.0]), (&[0.5], &[0.5])];
/// MNIST's and Fashion-MNIST's.
const GREY: [Lists; 2] = [(&[0.1307], &[0.3081]), (&[0.286], &[0.353])];
/// CIFAR-10's in its two usual forms. They are so like ImageNet's that only small images get them.
const SMALL_COLOUR: [Lists; 2] = [
    (&[0.4914, 0.4822, 0.4465], &[0.247, 0.2435, 0.2616]),
    (&[0.4914, 0.4822, 0.4465], &[0.2023, 0.1994, 0.201]),
];
const LARGEST_SMALL_SIDE: usize = 64;
/// ImageNet's, and Caffe's, which has blue first.
const COLOUR: [Lists; 2] =
    [(&[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]), (&[0.4076, 0.458, 0.485], &[1.0 / 255.0])];

/// How images and labels are brought to a model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conventions {
    /// What is put in front of the model's file.
    pub normalization: Option<Normalization>,
    /// Whether red and blue are swapped before that.
    pub bgr: bool,
    /// As in [`Options::class_order`](crate::data::Options::class_order).
    pub class_order: ClassOrder,
    /// As in [`Options::first_class`](crate::data::Options::first_class).
    pub first_class: i16,
}

/// Why a set-up is in doubt.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The number of images that were tried.
    pub images: usize,
    /// Their accuracy.
    pub accuracy: f64,
    /// Whether that is little better than guessing.
    pub is_near_chance: bool,
    /// A set-up that does clearly better, with its accuracy.
    pub better: Option<(Conventions, f64)>,
}

/// Tries a few labelled images. `model` is already behind the `given` set-up, and `network` holds
/// it. `known` may hold its class for every image, which saves finding them again.
pub fn check_setup(
    model: &Model,
    network: &Network,
    data: &Dataset,
    given: &Conventions,
    known: Option<&[usize]>,
) -> Result<Option<Finding>> {
    if data.labels().is_err() || data.is_attacked() || data.count() < FEWEST_IMAGES {
        return Ok(None);
    }
    let [drawn, _] = crate::data::draw(data.count(), SAMPLE_IMAGES, 0);
    let sample = data.select(drawn.iter().copied())?;
    // Batches like those of the work to come need the same shaders.
    let mut classifier = Classifier::new(network, data.count(), None)?;
    let answers = match known {
        Some(known) => drawn.iter().map(|&image| known[image]).collect(),
        None => classifier.answers(&sample)?,
    };
    let numberings = numberings(&sample, given)?;
    let own = Trial::new(given.clone(), &answers, &numberings[0].1);
    if own.accuracy() >= GOOD {
        return Ok(None);
    }

    let numbered = |pixels: &Conventions, answers: &[usize], images: &[usize]| -> Vec<Trial> {
        let trial = |(numbering, labels): &(Conventions, Vec<u32>)| {
            let setup = Conventions {
                normalization: pixels.normalization.clone(),
                bgr: pixels.bgr,
                ..*numbering
            };
            Trial::new(
                setup,
                answers,
                &images.iter().map(|&image| labels[image]).collect::<Vec<_>>(),
            )
        };
        numberings.iter().map(trial).collect()
    };
    let all: Vec<_> = (0..sample.count()).collect();
    let mut trials = numbered(given, &answers, &all);
    let wrong: Vec<_> =
        all.iter().copied().filter(|&it| !own.correct[it]).take(SCREENED_IMAGES).collect();
    let screened = sample.select(wrong.iter().copied())?;
    for other in other_pixels(model, given, own.accuracy() < BAD) {
        // A normalisation can do well by resembling the right one, so that alone ends nothing.
        if trials
            .iter()
            .any(|it| it.accuracy() >= GOOD && it.setup.normalization == given.normalization)
        {
            break;
        }
        let mended =
            numbered(&other, &classifier.answers(&shown_as(&screened, given, &other))?, &wrong);
        if mended.iter().any(|trial| trial.accuracy() >= 0.25) {
            trials.extend(numbered(
                &other,
                &classifier.answers(&shown_as(&sample, given, &other))?,
                &all,
            ));
        }
    }

    let classes = model.architecture().classes();
    trials.retain(|it| it.beats(&own, CLEARLY) && above_chance(it.accuracy(), classes) >= USEFUL);
    // The earlier ones are the likelier, so a later one must win by more than luck.
    let best =
        trials.into_iter().reduce(|best, it| if it.beats(&best, PROBABLY) { it } else { best });
    let better = best.map(|it| (it.setup.clone(), it.accuracy()));
    let is_near_chance = is_near_chance(own.accuracy(), classes);
    let in_doubt = better.is_some() || is_near_chance;
    Ok(in_doubt.then(|| Finding {
        images: sample.count(),
        accuracy: own.accuracy(),
        is_near_chance,
        better,
    }))
}

/// Which images a set-up gets right.
struct Trial {
    setup: Conventions,
    correct: Vec<bool>,
}

impl Trial {
    fn new(setup: Conventions, answers: &[usize], labels: &[u32]) -> Self {
        let correct = answers.iter().zip(labels).map(|(&answer, &label)| answer == label as usize);
        Self { setup, correct: correct.collect() }
    }

    fn accuracy(&self) -> f64 {
        self.correct.iter().filter(|&&correct| correct).count() as f64 / self.correct.len() as f64
    }

    /// McNemar's test, at this many standard deviations.
    fn beats(&self, other: &Self, deviations: f64) -> bool {
        let only = |a: &Self, b: &Self| {
            a.correct.iter().zip(&b.correct).filter(|(a, b)| a > b).count() as f64
        };
        let mended = only(self, other);
        let spoilt = only(other, self);
        mended > spoilt && mended - spoilt >= deviations * (mended + spoilt).sqrt()
    }
}

/// The labels under the given numbering, and then under each usual other.
fn numberings(data: &Dataset, given: &Conventions) -> Result<Vec<(Conventions, Vec<u32>)>> {
    let labels = data.labels()?;
    let others = data.numberings().iter().map(|it| {
        let setup = Conventions {
            class_order: it.class_order,
            first_class: it.first_class,
            ..given.clone()
        };
        (setup, labels.iter().map(|label| it.classes[label]).collect())
    });
    Ok(std::iter::once((given.clone(), labels.to_vec())).chain(others).collect())
}

/// The usual other ways to prepare pixels. `both` allows changing the order and the normalisation at once.
fn other_pixels(model: &Model, given: &Conventions, both: bool) -> Vec<Conventions> {
    let input @ Shape { channels, .. } = model.architecture().input();
    // Otherwise its file settles the normalisation, and only one that was added can be wrong.
    let is_open =
        model.is_imported() && (given.normalization.is_some() || model.normalization().is_none());
    let usual = match channels {
        _ if !is_open => Vec::new(),
        1 => [GREY, RANGES].concat(),
        3 if input.height <= LARGEST_SMALL_SIDE => [SMALL_COLOUR, COLOUR, RANGES].concat(),
        3 => [COLOUR, RANGES].concat(),
        _ => RANGES.into(),
    };
    let usual = usual
        .into_iter()
        .map(|(mean, std)| Some(Normalization { mean: mean.into(), std: std.into() }));
    let others = std::iter::once(None).chain(usual).filter(|it| *it != given.normalization);
    let normalizations: Vec<_> =
        std::iter::once(given.normalization.clone()).chain(others).collect();
    let with = |bgr, normalization: &Option<_>| Conventions {
        bgr,
        normalization: normalization.clone(),
        ..given.clone()
    };
    let swapped = match channels {
        3 if both => &normalizations[..],
        3 => &normalizations[..1],
        _ => &[],
    };
    let unswapped = normalizations[1..].iter().map(|it| with(given.bgr, it));
    let mut swapped = swapped.iter().map(|it| with(!given.bgr, it));
    swapped.next().into_iter().chain(unswapped).chain(swapped).collect()
}

/// The images that the `given` set-up turns into what `other` would make of these. That way one
/// network serves every trial.
fn shown_as(data: &Dataset, given: &Conventions, other: &Conventions) -> Dataset {
    let channels = data.shape().channels;
    let swap = |setup: &Conventions, channel: usize| {
        if setup.bgr { channels - 1 - channel } else { channel }
    };
    let constants = |setup: &Conventions, channel| {
        setup.normalization.as_ref().map_or([0.0, 1.0], |it| it.of_channel(channel))
    };
    let images = data.images(0..data.count());
    let shown = images.chunks(channels).flat_map(|pixel| {
        (0..channels).map(move |channel| {
            let in_model = swap(given, channel);
            let [mean, std] = constants(other, in_model);
            let [given_mean, given_std] = constants(given, in_model);
            (pixel[swap(other, in_model)] - mean) / std * given_std + given_mean
        })
    });
    Dataset::unchecked(data.shape(), Pixels::Floats(shown.collect()), None)
}
