//! L-BFGS against optima that are known, and regions and targets for every attack.

use gibbon::attack::{
    Accomplice, Attack, Crafted, Goal, Lbfgs, Recipe, Region, Search, Target, craft,
};
use gibbon::data::{Dataset, Pixels};
use gibbon::evaluate::{Norms, outcomes, predict, success_rate};
use gibbon::kernel::Kernels;
use gibbon::model::{Architecture, Description, Model};
use gibbon::network::Network;
use gibbon::{Shape, wgpu};

use crate::support::{Outcome, assert_refused, digit_model, digits, kernels, kernels_within};

const SHAPE: Shape = Shape::new(1, 4, 5);

fn towards(target: Target, goal: Goal) -> Recipe {
    Recipe {
        target: Some(target),
        ..Recipe::new(Search::Lbfgs(Lbfgs { goal, ..Lbfgs::default() }))
    }
}

fn run(network: &Network, data: &Dataset, recipe: &Recipe) -> gibbon::Result<Crafted> {
    craft(network, data, recipe, &mut |_| {})
}

/// Two classes, where class 1 leads by w · x + b, and images of class 0 at different distances.
struct Linear {
    network: Network,
    data: Dataset,
    weights: Vec<f64>,
}

impl Linear {
    const BIAS: f64 = -2.0;

    fn new(kernels: &Kernels) -> Outcome<Self> {
        let weights: Vec<_> = (0..SHAPE.size()).map(|index| (index as f64 - 9.5) / 2.0).collect();
        let parameters =
            weights.iter().chain([&Self::BIAS]).flat_map(|&weight| [0.0, weight as f32]).collect();
        let architecture =
            Architecture::new(&Description::parse("layers = [{ type = 'dense' }]")?, SHAPE, 2)?;
        let pixels = (0..6).flat_map(|image| {
            weights.iter().map(move |weight| 0.5 - (0.018 * f64::from(image) * weight) as f32)
        });
        let data = Dataset::new(SHAPE, Pixels::Floats(pixels.collect()), Some(vec![0; 6]))?;
        Ok(Self {
            network: Network::new(kernels, &Model::new(architecture, vec![parameters])?)?,
            data,
            weights,
        })
    }

    /// Every optimum lies on the path from the original along w, bent by the box. Returns the lead
    /// and the distance at the point where `beyond(t, lead)` turns true.
    fn optimum(&self, image: usize, beyond: impl Fn(f64, f64) -> bool) -> (f64, f64) {
        let original = self.data.images(image..image + 1);
        let at = |t: f64| {
            let pairs = original.iter().map(|&x| f64::from(x)).zip(&self.weights);
            pairs.fold((Self::BIAS, 0.0), |(lead, squared), (x, w)| {
                let moved = (x + t * w).clamp(0.0, 1.0);
                (lead + w * moved, squared + (moved - x).powi(2))
            })
        };
        let (t, _) =
            (0..60).fold((0.0, 10.0), |(low, high): (f64, f64), _| match (low + high) / 2.0 {
                middle if beyond(middle, at(middle).0) => (low, middle),
                middle => (middle, high),
            });
        (at(t).0, at(t).1.sqrt())
    }

    /// The target's probability and the distance, for each image.
    fn attack(&self, goal: Goal) -> Outcome<Vec<(f64, f64)>> {
        let crafted = run(&self.network, &self.data, &towards(Target::Next, goal))?;
        let answers = predict(&self.network, &crafted.images, None, &mut |_| {})?;
        let norms = Norms::between(&self.data, &crafted.images);
        Ok(answers
            .iter()
            .zip(norms)
            .map(|(answer, norms)| (answer.probability(1).into(), norms.l2))
            .collect())
    }
}

#[test]
fn a_fixed_lambda_reaches_the_minimum_on_any_device() -> Outcome {
    const LAMBDA: f64 = 0.5;
    for kernels in [kernels(), kernels_within(wgpu::Limits::defaults())?] {
        let linear = Linear::new(&kernels)?;
        for (image, (probability, distance)) in
            linear.attack(Goal::Lambda(LAMBDA as f32))?.into_iter().enumerate()
        {
            let (lead, nearest) =
                linear.optimum(image, |t, lead| 2.0 * LAMBDA * t > 1.0 / (1.0 + lead.exp()));
            let found = -probability.ln() + LAMBDA * distance.powi(2);
            let least = (-lead).exp().ln_1p() + LAMBDA * nearest.powi(2);
            assert!((found / least - 1.0).abs() < 1e-3, "image {image}: {found} against {least}");
        }
    }
    Ok(())
}

#[test]
fn the_search_finds_the_smallest_change_that_reaches_the_confidence() -> Outcome {
    let linear = Linear::new(&kernels())?;
    for wanted in [0.6f64, 0.95, 0.999] {
        for (image, (probability, distance)) in
            linear.attack(Goal::Confidence(wanted as f32))?.into_iter().enumerate()
        {
            let (_, nearest) =
                linear.optimum(image, |_, lead| lead > (wanted / (1.0 - wanted)).ln());
            assert!(
                probability >= wanted && distance <= nearest + 0.015,
                "image {image}: {probability} at {distance}, not {nearest}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_distortion_is_as_large_as_asked_and_keeps_the_class() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let data = digits(30)?;
    let crafted = run(&network, &data, &towards(Target::Own, Goal::Distance(2.0)))?;
    for outcome in outcomes(&network, &data, &crafted, &mut |_| {})? {
        assert!(
            outcome.class == outcome.label && (1.85..=2.0).contains(&outcome.norms.l2),
            "{outcome:?}"
        );
    }
    let by_bim =
        Recipe { target: Some(Target::Own), ..Recipe::new(Attack::Bim.within(0.1, None, None)) };
    let outcomes = outcomes(&network, &data, &run(&network, &data, &by_bim)?, &mut |_| {})?;
    assert!(outcomes.iter().all(|outcome| outcome.success && outcome.norms.l2 > 1.0));
    Ok(())
}

#[test]
fn an_image_gets_the_same_attack_in_any_batch() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let data = digits(40)?;
    // Images that are already 7s finish at once, and leave the batch.
    let recipe = towards(Target::Class(7), Goal::Confidence(0.9));
    let [whole, ones] = [40, 36]
        .map(|size| run(&network, &data, &Recipe { batch_size: Some(size), ..recipe.clone() }));
    let whole = whole?;
    let ones = ones?;
    assert!(whole.images == ones.images && whole.lambdas == ones.lambdas);
    let outcomes = outcomes(&network, &data, &whole, &mut |_| {})?;
    assert_eq!(
        (outcomes[0].label, outcomes[0].norms.l0, success_rate(&outcomes)),
        (7, 0, Some(1.0))
    );
    Ok(())
}

#[test]
fn pixels_outside_a_region_keep_their_bits_and_targets_are_reached() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let data = digits(20)?;
    let stripes =
        Region::Mask { width: 28, pixels: (0..784).map(|pixel| pixel % 2 == 0).collect() };
    for region in [Region::Frame(None), Region::Tape(None), stripes] {
        for attack in [Attack::Lbfgs, Attack::Pgd] {
            let recipe = Recipe {
                target: Some(Target::Next),
                region: Some(region.clone()),
                ..Recipe::new(attack.within(1.0, None, None))
            };
            let crafted = run(&network, &data, &recipe)?;
            let inside = region.values(data.shape())?;
            let values = crafted
                .images
                .images(0..20)
                .into_iter()
                .zip(data.images(0..20))
                .zip(inside.iter().cycle());
            assert!(
                values.into_iter().all(|((changed, original), &inside)| inside
                    || changed.to_bits() == original.to_bits())
            );
            let rate = success_rate(&outcomes(&network, &data, &crafted, &mut |_| {})?);
            assert!(rate >= Some(0.7), "{attack:?} in {region:?}: {rate:?}");
        }
    }
    Ok(())
}

#[test]
fn regions_have_the_documented_shapes() -> Outcome {
    let shape = Shape::new(2, 28, 28);
    let rows = |region: Region| {
        Ok::<_, gibbon::Error>(
            region
                .values(shape)?
                .chunks(56)
                .map(|row| row.iter().filter(|&&it| it).count() / 2)
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(rows(Region::Frame(Some(3)))?, [&[28; 3][..], &[6; 22], &[28; 3]].concat());
    assert_eq!(
        rows(Region::Tape(None))?,
        [&[0; 7][..], &[28; 4], &[0; 6], &[28; 4], &[0; 7]].concat()
    );
    assert_refused(rows(Region::Frame(Some(0))), "holds no pixel");
    assert_refused(
        rows(Region::Mask { width: 5, pixels: vec![true; 20] }),
        "the mask is 4×5, but the images are 28×28",
    );
    Ok(())
}

#[test]
fn random_targets_are_wrong_classes_of_every_kind() -> Outcome {
    let mut targets = Target::Random.classes(&[3; 200], 5, 0)?;
    targets.sort_unstable();
    targets.dedup();
    assert_eq!(targets, [0, 1, 2, 4]);
    assert_refused(Target::Class(5).classes(&[3], 5, 0), "classes are 0 to 4");
    Ok(())
}

#[test]
fn an_accomplice_is_brought_to_the_target_too() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let data = digits(20)?;
    let other = Network::new(&kernels(), &Model::initial(digit_model().architecture(), 5))?;
    let swayed = |accomplice: Option<Accomplice>| -> Outcome<usize> {
        let crafted = run(
            &network,
            &data,
            &Recipe::new(Search::Lbfgs(Lbfgs {
                accomplice: accomplice.map(Box::new),
                ..Lbfgs::default()
            })),
        )?;
        let [first, second] =
            [&network, &other].map(|it| predict(it, &crafted.images, None, &mut |_| {}));
        let rows = first?.into_iter().zip(second?).zip(crafted.targets.unwrap_or_default());
        Ok(rows
            .filter(|((first, second), target)| {
                first.probability(*target as usize) >= 0.95
                    && second.probability(*target as usize) >= 0.6
            })
            .count())
    };
    assert!(swayed(None)? <= 2);
    assert_eq!(
        swayed(Some(Accomplice { network: other.clone(), squeezer: None, confidence: 0.6 }))?,
        20
    );
    Ok(())
}

/// A large image has such gradients too. Its first step reaches the minimum at the first λ, and no
/// later trial gains more than rounding.
#[test]
fn the_search_for_lambda_goes_on_where_gradients_are_faint() -> Outcome {
    let model = digit_model().clone().normalized(&[0.0], &[1000.0])?;
    let network = Network::new(&kernels(), &model)?;
    let recipe = Recipe { clip: false, ..towards(Target::Next, Goal::Confidence(0.5)) };
    let crafted = run(&network, &digits(20)?, &recipe)?;
    let predictions = predict(&network, &crafted.images, None, &mut |_| {})?;
    for (prediction, target) in predictions.iter().zip(crafted.targets.ok_or("no targets")?) {
        assert!(prediction.probability(target as usize) >= 0.5);
    }
    Ok(())
}
