//! Attacks and grading, against closed forms and against the ways that such tools flatter a model.

use gibbon::Shape;
use gibbon::attack::{Attack, Recipe, Search, craft};
use gibbon::data::{Dataset, Pixels};
use gibbon::evaluate::{Grades, Grading, evaluate, predict};
use gibbon::model::{Architecture, Description, Model};
use gibbon::network::Network;
use gibbon::reference::{Ball, Net, widen};

use crate::support::{
    Outcome, assert_close, assert_refused, digit_model, digits, kernels, random_data, tiny_problem,
};

const ATTACKS: [Attack; 3] = [Attack::Fgsm, Attack::Bim, Attack::Pgd];

fn at(epsilon: f32) -> Grading {
    Grading {
        attacks: ATTACKS.into(),
        epsilon,
        zeta: epsilon,
        steps: Some(10),
        ..Grading::default()
    }
}

pub fn changed(network: &Network, data: &Dataset, recipe: &Recipe) -> Outcome<Vec<f32>> {
    Ok(craft(network, data, recipe, &mut |_| {})?.images.images(0..data.count()))
}

fn grade(model: &Model, data: &Dataset, grading: &Grading) -> Outcome<Grades> {
    Ok(evaluate(&Network::new(&kernels(), model)?, data, grading, &mut |_| {})?.swap_remove(0))
}

#[test]
fn every_attack_reaches_the_optimum_of_a_linear_model() -> Outcome {
    let (shape, epsilon) = (Shape::new(2, 3, 3), 0.1);
    let architecture =
        Architecture::new(&Description::parse("layers = [{ type = 'dense' }]")?, shape, 2)?;
    // Weights that sum to zero put the boundary through the middle of the data.
    let weights = (0..shape.size()).flat_map(|index| [0.0, index as f32 - 8.5]);
    let model = Model::new(architecture, vec![weights.chain([0.0; 2]).collect()])?;
    let (data, net) = (random_data(shape, 200, 2)?, Net::new(&model));
    // The worst image is the corner that each weight's difference points to.
    let survives = |(image, &label): (&[f32], &u32)| {
        let (own, rival) = (label as usize, 1 - label as usize);
        let corner = image.iter().zip(model.parameters()[0].chunks(2));
        let corner: Vec<_> = corner
            .map(|(x, w)| (x + epsilon * (w[rival] - w[own]).signum()).clamp(0.0, 1.0))
            .collect();
        let logits = net.logits(&widen(&corner));
        logits[own] > logits[rival]
    };
    let expected: Vec<_> =
        data.images(0..200).chunks(shape.size()).zip(data.labels()?).map(survives).collect();
    let Grades(grades) = grade(&model, &data, &at(epsilon))?;
    assert!(expected.contains(&true) && expected != grades[0].correct);
    for grade in &grades[2..] {
        assert_eq!(grade.correct, expected, "{}", grade.name);
    }
    Ok(())
}

#[test]
fn logits_and_fgsm_match_the_reference_with_dropout_off() -> Outcome {
    let (architecture, data) = tiny_problem(7)?;
    let model = Model::initial(&architecture, 2);
    let (network, net, images) =
        (Network::new(&kernels(), &model)?, Net::new(&model), widen(&data.images(0..7)));
    let images = || images.chunks(data.shape().size());

    let logits: Vec<_> = predict(&network, &data, Some(3), &mut |_| {})?
        .into_iter()
        .flat_map(|it| it.logits)
        .collect();
    assert_close(
        &widen(&logits),
        &images().flat_map(|image| net.logits(image)).collect::<Vec<_>>(),
        1e-5,
    );
    let attack =
        |(original, &label)| net.fgsm(Ball { original, radius: 0.25, clip: true }, label as usize);
    let expected: Vec<_> = images().zip(data.labels()?).flat_map(attack).collect();
    assert_close(
        &widen(&changed(&network, &data, &Recipe::new(at(0.25).search(Attack::Fgsm)))?),
        &expected,
        1e-6,
    );
    Ok(())
}

#[test]
fn a_budget_of_zero_gives_the_clean_accuracy() -> Outcome {
    let Grades(grades) = grade(digit_model(), &digits(200)?, &at(0.0))?;
    assert_eq!(
        grades.iter().map(|it| it.name).collect::<Vec<_>>(),
        ["clean", "noise", "fgsm", "bim", "pgd", "worst"]
    );
    assert!(grades.iter().all(|grade| grade.correct == grades[0].correct));
    Ok(())
}

#[test]
fn changed_images_stay_in_the_ball_and_in_the_box() -> Outcome {
    let (network, data) = (Network::new(&kernels(), digit_model())?, digits(20)?);
    let searches = ATTACKS
        .into_iter()
        .chain([Attack::Lbfgs])
        .map(|attack| attack.within(0.1, Some(10), Some(0.07)));
    for search in searches.chain([Search::Noise(0.1)]) {
        for clip in [true, false] {
            let images = changed(&network, &data, &Recipe { clip, ..Recipe::new(search.clone()) })?;
            let distance = images
                .iter()
                .zip(data.images(0..20))
                .map(|(a, b)| (a - b).abs())
                .fold(0.0, f32::max);
            assert!((distance - 0.1).abs() < 1e-6, "it moved {distance}");
            assert_eq!(images.iter().all(|value| (0.0..=1.0).contains(value)), clip);
        }
    }
    Ok(())
}

#[test]
fn grades_depend_on_the_seed_but_not_on_the_batch_size_or_the_company() -> Outcome {
    let (data, grading) = (digits(150)?, Grading { zeta: 0.6, ..at(0.05) });
    let alone = grade(digit_model(), &data, &grading)?;
    assert_eq!(grade(digit_model(), &data, &grading)?, alone);
    assert_eq!(
        grade(digit_model(), &data, &Grading { batch_size: Some(64), ..grading.clone() })?,
        alone
    );
    assert_ne!(grade(digit_model(), &data, &Grading { seed: 1, ..grading.clone() })?, alone);
    let pair = [Model::initial(digit_model().architecture(), 0), digit_model().clone()];
    assert_eq!(
        evaluate(&Network::of_many(&kernels(), &pair)?, &data, &grading, &mut |_| {})?[1],
        alone
    );
    Ok(())
}

#[test]
fn a_saturated_softmax_does_not_hide_the_gradient() -> Outcome {
    let mut parameters = digit_model().parameters().to_vec();
    parameters[1].iter_mut().for_each(|weight| *weight *= 1000.0);
    let sharpened = Model::new(digit_model().architecture().clone(), parameters)?;
    let [usual, sharp] =
        [digit_model(), &sharpened].map(|model| grade(model, &digits(200)?, &at(0.15)));
    let (usual, sharp) = (usual?.accuracy("worst"), sharp?.accuracy("worst"));
    assert!(sharp <= usual && usual < Some(0.05), "{sharp:?} against {usual:?}");
    Ok(())
}

#[test]
fn the_worst_case_is_taken_image_by_image_over_what_every_attack_saw() -> Outcome {
    let grading = Grading { iterative_limit: Some(60), zeta: 0.7, ..at(0.03) };
    let Grades(grades) = grade(digit_model(), &digits(100)?, &grading)?;
    assert_eq!(
        grades.iter().map(|it| it.correct.len()).collect::<Vec<_>>(),
        [100, 100, 100, 60, 60, 60]
    );
    let (worst, others) = grades.split_last().ok_or("no grades")?;
    assert!(
        (0..60)
            .all(|image| worst.correct[image] == others.iter().all(|grade| grade.correct[image]))
    );
    assert!(others.iter().all(|grade| grade.correct[..60] != worst.correct));
    Ok(())
}

#[test]
fn restarts_only_lower_the_accuracy() -> Outcome {
    let weak =
        Grading { attacks: vec![Attack::Pgd], steps: Some(1), step_size: Some(0.03), ..at(0.2) };
    let [once, thrice] = [1, 3]
        .map(|restarts| grade(digit_model(), &digits(200)?, &Grading { restarts, ..weak.clone() }));
    let (once, thrice) = (&once?.0[2], &thrice?.0[2]);
    assert!(
        thrice.count() < once.count()
            && once.correct.iter().zip(&thrice.correct).all(|(once, thrice)| once >= thrice)
    );
    Ok(())
}

#[test]
fn data_that_does_not_fit_is_refused_by_name() -> Outcome {
    let shape = Shape::new(1, 28, 28);
    let labelled = |labels| Dataset::new(shape, Pixels::Bytes(vec![0; 2 * shape.size()]), labels);
    let refused =
        |data: Dataset, cause| assert_refused(grade(digit_model(), &data, &at(0.1)), cause);
    refused(
        labelled(Some(vec![1, 10]))?,
        "image 1 has the label 10, but the model's classes are 0 to 9",
    );
    refused(labelled(None)?, "no labels");
    refused(tiny_problem(2)?.1, "the model takes 1×28×28 images, but the data's are 3×8×6");
    Ok(())
}
