//! Attacks on a linear model of two classes, where the best change is known.

use gibbon::Shape;
use gibbon::attack::{Attack, Norm, Recipe, craft};
use gibbon::data::{Dataset, Pixels};
use gibbon::evaluate::{Grading, evaluate, outcomes};
use gibbon::model::{Architecture, Description, Model};
use gibbon::network::Network;

use crate::support::{Outcome, kernels, random_data};

const SHAPE: Shape = Shape::new(2, 3, 3);
const IMAGES: usize = 100;
const WITHIN_A_BUDGET: [Attack; 7] = [
    Attack::Fgsm,
    Attack::Bim,
    Attack::Pgd,
    Attack::Apgd,
    Attack::ApgdT,
    Attack::Square,
    Attack::Auto,
];

/// Class 1's weights. They sum to zero, which puts the boundary through the middle of the data.
fn weights() -> impl Iterator<Item = f32> {
    (0..SHAPE.size()).map(|index| (index as f32 - 8.5) / 4.0)
}

/// The network, images that it has right, and each one's margin.
fn problem() -> Outcome<(Network, Dataset, Vec<f32>)> {
    let architecture =
        Architecture::new(&Description::parse("layers = [{ type = 'dense' }]")?, SHAPE, 2)?;
    let model = Model::new(
        architecture,
        vec![weights().flat_map(|it| [0.0, it]).chain([0.0; 2]).collect()],
    )?;
    let images = random_data(SHAPE, IMAGES, 2)?.images(0..IMAGES);
    let logits: Vec<f32> = images
        .chunks(SHAPE.size())
        .map(|it| it.iter().zip(weights()).map(|(x, w)| x * w).sum())
        .collect();
    let data = Dataset::new(
        SHAPE,
        Pixels::Floats(images),
        Some(logits.iter().map(|&it| u32::from(it > 0.0)).collect()),
    )?;
    Ok((Network::new(&kernels(), &model)?, data, logits.into_iter().map(f32::abs).collect()))
}

/// How much the margin falls for a change of length one.
fn steepness(norm: Norm) -> f32 {
    match norm {
        Norm::Linf => weights().map(f32::abs).sum(),
        Norm::L2 => weights().map(|it| it * it).sum::<f32>().sqrt(),
    }
}

/// How far each value of an image can lower its margin inside [0, 1], moving at most `reach`.
fn gains(data: &Dataset, image: usize, reach: f32) -> Outcome<Vec<f32>> {
    let sense = if data.labels()?[image] == 0 { 1.0 } else { -1.0 };
    let gain = |(x, w): (f32, f32)| w.abs() * reach.min(if sense * w > 0.0 { 1.0 - x } else { x });
    Ok(data.images(image..image + 1).into_iter().zip(weights()).map(gain).collect())
}

#[test]
fn in_linf_every_attack_finds_the_worst_corner_of_the_box() -> Outcome {
    let (network, data, margins) = problem()?;
    let survives = |image| Ok(gains(&data, image, 0.05)?.iter().sum::<f32>() < margins[image]);
    let expected = (0..IMAGES).map(survives).collect::<Outcome<Vec<_>>>()?;
    assert!(expected.contains(&true) && expected.contains(&false));
    let grading = Grading {
        attacks: WITHIN_A_BUDGET.into(),
        epsilon: 0.05,
        zeta: 0.05,
        ..Grading::default()
    };
    for grade in &evaluate(&network, &data, &grading, &mut |_| {})?.0[2..] {
        assert_eq!(grade.correct, expected, "{}", grade.name);
    }
    Ok(())
}

#[test]
fn in_l2_every_attack_goes_straight_at_the_boundary() -> Outcome {
    let (network, data, margins) = problem()?;
    let grading = Grading {
        attacks: WITHIN_A_BUDGET.into(),
        norm: Norm::L2,
        epsilon: 0.2,
        zeta: 0.0,
        clip: false,
        ..Grading::default()
    };
    for grade in &evaluate(&network, &data, &grading, &mut |_| {})?.0[2..] {
        // Square's patterns can't point every way on so small an image.
        let share = if grade.name == "square" { 0.6 } else { 0.99 };
        for (&correct, margin) in grade.correct.iter().zip(&margins) {
            let needed = margin / steepness(Norm::L2) / 0.2;
            assert!(
                if correct { needed > share } else { needed <= 1.0 },
                "{}: {needed} of the budget",
                grade.name
            );
        }
    }
    Ok(())
}

#[test]
fn the_least_change_is_the_distance_to_the_boundary() -> Outcome {
    let (network, data, margins) = problem()?;
    for (attack, norm) in
        [(Attack::Deepfool, Norm::L2), (Attack::Deepfool, Norm::Linf), (Attack::Cw, Norm::L2)]
    {
        let recipe = Recipe { norm, clip: false, ..Recipe::new(attack.search(None, None, None)) };
        let found =
            outcomes(&network, &data, &craft(&network, &data, &recipe, &mut |_| {})?, &mut |_| {})?;
        assert!(found.iter().all(|it| it.success));
        let total: f64 =
            found.iter().map(|it| if norm == Norm::L2 { it.norms.l2 } else { it.norms.linf }).sum();
        let ratio = total / f64::from(margins.iter().sum::<f32>() / steepness(norm));
        assert!((1.0..1.03).contains(&ratio), "{attack:?} in {norm} goes {ratio} times as far");
    }
    Ok(())
}

#[test]
fn jsma_changes_the_fewest_pairs_of_values() -> Outcome {
    let (network, data, margins) = problem()?;
    let crafted =
        craft(&network, &data, &Recipe::new(Attack::Jsma.search(None, None, None)), &mut |_| {})?;
    for (image, outcome) in outcomes(&network, &data, &crafted, &mut |_| {})?.iter().enumerate() {
        let mut gains = gains(&data, image, 1.0)?;
        gains.sort_by(|a, b| b.total_cmp(a));
        let fewest =
            (1..).find(|&count| gains[..count].iter().sum::<f32>() > margins[image] + 1e-3);
        assert_eq!(
            (outcome.success, Some(outcome.norms.l0)),
            (true, fewest.map(|it| it.next_multiple_of(2)))
        );
    }
    Ok(())
}
