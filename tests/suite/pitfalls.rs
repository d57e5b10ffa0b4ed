//! The ways in which such tools flatter a model, each ruled out for every attack, on a dense network and
//! on a convolutional one.

use gibbon::attack::{Attack, Norm, Recipe, Region, Target, craft};
use gibbon::data::Dataset;
use gibbon::evaluate::{Grades, Grading, Norms, evaluate, outcomes, predict, success_rate};
use gibbon::model::{Architecture, Description, Model};
use gibbon::network::Network;

use crate::support::{Outcome, digit_model, digits, fixture, kernels};

struct Subject {
    model: Model,
    /// A budget in each norm at which some digits fall and some stand.
    budgets: [(Norm, f32); 2],
}

impl Subject {
    fn dense() -> Outcome<Self> {
        Ok(Self { model: digit_model().clone(), budgets: [(Norm::Linf, 0.04), (Norm::L2, 0.7)] })
    }

    fn convolutional() -> Outcome<Self> {
        // The file's layers as a description, which dropout can be added to.
        let layers = "layers = [
            { type = 'conv', channels = 8, kernel = 4, stride = 2, padding = 1 }, { type = 'relu' },
            { type = 'conv', channels = 12, kernel = 4, stride = 2, padding = 1 }, { type = 'relu' },
            { type = 'dense' },
        ]";
        let imported = Model::load(fixture("cases/digits.onnx"))?;
        let architecture =
            Architecture::new(&Description::parse(layers)?, imported.architecture().input(), 10)?;
        let model = Model::new(architecture, imported.parameters().to_vec())?;
        Ok(Self { model, budgets: [(Norm::Linf, 0.07), (Norm::L2, 1.2)] })
    }

    fn network(&self) -> Outcome<Network> {
        Ok(Network::new(&kernels(), &self.model)?)
    }
}

/// Makes two tests of each function.
macro_rules! on_both_networks {
    ($($pitfall:ident),+ $(,)?) => {$(
        mod $pitfall {
            #[test]
            fn dense() -> super::Outcome {
                super::$pitfall(&super::Subject::dense()?)
            }

            #[test]
            fn convolutional() -> super::Outcome {
                super::$pitfall(&super::Subject::convolutional()?)
            }
        }
    )+};
}

on_both_networks!(
    a_budget_of_zero_gives_the_clean_accuracy,
    changed_images_stay_in_the_ball_and_in_the_box,
    values_outside_a_region_keep_their_bits,
    grading_twice_gives_the_same_with_dropout_and_at_any_batch_size,
    multiplying_the_logits_by_a_thousand_hides_nothing,
    success_holds_for_saved_bytes_and_at_another_batch_size,
    every_attack_that_takes_a_target_reaches_it,
);

fn grading(norm: Norm, epsilon: f32) -> Grading {
    Grading {
        attacks: Attack::ALL.into(),
        norm,
        epsilon,
        zeta: 0.0,
        steps: Some(20),
        ..Grading::default()
    }
}

fn grade(model: &Model, data: &Dataset, grading: &Grading) -> Outcome<Grades> {
    Ok(evaluate(&Network::new(&kernels(), model)?, data, grading, &mut |_| {})?)
}

/// Every attack in each norm.
fn recipes(subject: &Subject, scale: f32) -> impl Iterator<Item = (Attack, Recipe, f64)> {
    subject.budgets.into_iter().flat_map(move |(norm, epsilon)| {
        let recipe = |attack: Attack| Recipe {
            norm,
            ..Recipe::new(attack.within(scale * epsilon, Some(20), None))
        };
        Attack::ALL.map(|attack| (attack, recipe(attack), f64::from(scale * epsilon)))
    })
}

fn largest_change(norm: Norm, originals: &Dataset, changed: &Dataset) -> f64 {
    let sizes = Norms::between(originals, changed).into_iter();
    sizes.map(|it| if norm == Norm::Linf { it.linf } else { it.l2 }).fold(0.0, f64::max)
}

fn a_budget_of_zero_gives_the_clean_accuracy(subject: &Subject) -> Outcome {
    for (norm, _) in subject.budgets {
        let Grades(grades) = grade(&subject.model, &digits(100)?, &grading(norm, 0.0))?;
        assert_eq!(grades.len(), Attack::ALL.len() + 3);
        assert!(grades.iter().all(|grade| grade.correct == grades[0].correct));
    }
    Ok(())
}

fn changed_images_stay_in_the_ball_and_in_the_box(subject: &Subject) -> Outcome {
    let network = subject.network()?;
    let data = digits(6)?;
    for (attack, recipe, epsilon) in recipes(subject, 1.0) {
        for clip in [true, false] {
            let images =
                craft(&network, &data, &Recipe { clip, ..recipe.clone() }, &mut |_| {})?.images;
            let moved = largest_change(recipe.norm, &data, &images);
            let name = (attack, recipe.norm, clip);
            assert!(moved <= epsilon + 1e-6 && moved > 0.9 * epsilon, "{name:?} moved {moved}");
            let boxed = images.images(0..6).iter().all(|value| (0.0..=1.0).contains(value));
            assert_eq!(boxed, clip, "{name:?}");
        }
    }
    Ok(())
}

fn values_outside_a_region_keep_their_bits(subject: &Subject) -> Outcome {
    let network = subject.network()?;
    let data = digits(3)?;
    let region = Region::Tape(None);
    let free = region.values(data.shape())?;
    for (attack, recipe, _) in recipes(subject, 8.0) {
        let recipe = Recipe { region: Some(region.clone()), ..recipe };
        let changed = craft(&network, &data, &recipe, &mut |_| {})?.images.images(0..3);
        let moved: Vec<_> = changed.iter().zip(data.images(0..3)).map(|(a, b)| *a != b).collect();
        let confined = moved.iter().zip(free.iter().cycle()).all(|(moved, free)| moved <= free);
        assert!(confined && moved.contains(&true), "{attack:?} in {}", recipe.norm);
    }
    Ok(())
}

fn grading_twice_gives_the_same_with_dropout_and_at_any_batch_size(subject: &Subject) -> Outcome {
    let model = &subject.model;
    let data = digits(24)?;
    let dropping = Architecture::new(
        &model.architecture().description().clone().with_dropout(0.5)?,
        data.shape(),
        10,
    )?;
    let dropping = Model::new(dropping, model.parameters().to_vec())?;
    let grading = Grading { zeta: 0.6, ..grading(Norm::Linf, 1.5 * subject.budgets[0].1) };
    let first = grade(&dropping, &data, &grading)?;
    assert!(first == grade(&dropping, &data, &grading)? && first == grade(model, &data, &grading)?);
    let answers = |Grades(grades)| grades.into_iter().map(|it| it.correct).collect::<Vec<_>>();
    let in_parts = grade(model, &data, &Grading { batch_size: Some(13), ..grading.clone() })?;
    assert_ne!(first, grade(model, &data, &Grading { seed: 1, ..grading })?);
    assert_eq!(answers(first), answers(in_parts));
    Ok(())
}

fn multiplying_the_logits_by_a_thousand_hides_nothing(subject: &Subject) -> Outcome {
    let mut parameters = subject.model.parameters().to_vec();
    let data = digits(40)?;
    parameters.last_mut().into_iter().flatten().for_each(|weight| *weight *= 1000.0);
    let sharpened = Model::new(subject.model.architecture().clone(), parameters)?;
    for (norm, epsilon) in subject.budgets {
        let [usual, sharp] =
            [&subject.model, &sharpened].map(|it| grade(it, &data, &grading(norm, 1.5 * epsilon)));
        let usual = usual?;
        let sharp = sharp?;
        assert!(sharp.worst().count() <= usual.worst().count() && usual.worst().accuracy() < 0.5);
        // Single attacks follow other paths on the sharper loss, and may end an image or two apart.
        for (usual, sharp) in usual.0.iter().zip(&sharp.0).filter(|(it, _)| it.name != "lbfgs") {
            assert!(
                sharp.count() <= usual.count() + 2,
                "{} in {norm}: {} against {}",
                sharp.name,
                sharp.count(),
                usual.count()
            );
        }
    }
    Ok(())
}

fn success_holds_for_saved_bytes_and_at_another_batch_size(subject: &Subject) -> Outcome {
    let network = subject.network()?;
    let data = digits(10)?;
    let unbounded = [Attack::Lbfgs, Attack::Deepfool, Attack::Cw, Attack::Jsma]
        .map(|it| (it, Recipe::new(it.search(None, None, None)), f64::MAX));
    for (attack, recipe, epsilon) in recipes(subject, 2.3).chain(unbounded) {
        let mut crafted = craft(&network, &data, &recipe, &mut |_| {})?;
        for rounded in [false, true] {
            if rounded {
                crafted.round_to_bytes(&data, &recipe);
            }
            let judged = outcomes(&network, &data, &crafted, &mut |_| {})?;
            let name = (attack, recipe.norm, rounded);
            let singly = predict(&network, &crafted.images, Some(1), &mut |_| {})?;
            assert!(
                judged.iter().zip(singly).all(|(outcome, again)| outcome.class == again.class),
                "{name:?}"
            );
            assert!(
                largest_change(recipe.norm, &data, &crafted.images) <= epsilon + 1e-6,
                "{name:?}"
            );
            assert!(epsilon < f64::MAX || success_rate(&judged) == Some(1.0), "{name:?}");
        }
    }
    Ok(())
}

fn every_attack_that_takes_a_target_reaches_it(subject: &Subject) -> Outcome {
    let network = subject.network()?;
    let data = digits(10)?;
    for attack in
        Attack::ALL.into_iter().filter(|it| ![Attack::Fgsm, Attack::Deepfool].contains(it))
    {
        let search = attack.search((!attack.seeks_least_change()).then_some(0.4), None, None);
        let crafted = craft(
            &network,
            &data,
            &Recipe { target: Some(Target::Next), ..Recipe::new(search) },
            &mut |_| {},
        )?;
        assert_eq!(
            success_rate(&outcomes(&network, &data, &crafted, &mut |_| {})?),
            Some(1.0),
            "{attack:?}"
        );
    }
    Ok(())
}
