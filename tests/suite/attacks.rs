//! FGSM against the reference, and how grades are put together.

use gibbon::Shape;
use gibbon::attack::{Attack, Recipe, craft};
use gibbon::data::{Dataset, Pixels};
use gibbon::evaluate::{Grades, Grading, evaluate, predict};
use gibbon::model::Model;
use gibbon::network::Network;
use gibbon::reference::{Ball, Net, widen};

use crate::support::{
    Outcome, assert_close, assert_refused, digit_model, digits, kernels, tiny_problem,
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
    Ok(evaluate(&Network::new(&kernels(), model)?, data, grading, &mut |_| {})?)
}

#[test]
fn logits_and_fgsm_match_the_reference_with_dropout_off() -> Outcome {
    let (architecture, data) = tiny_problem(7)?;
    let model = Model::initial(&architecture, 2);
    let network = Network::new(&kernels(), &model)?;
    let net = Net::new(&model);
    let images = widen(&data.images(0..7));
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
    let attack = |(original, &label)| {
        net.fgsm(
            Ball { original, radius: 0.25, norm: Default::default(), clip: true },
            label as usize,
        )
    };
    let expected: Vec<_> = images().zip(data.labels()?).flat_map(attack).collect();
    assert_close(
        &widen(&changed(&network, &data, &Recipe::new(at(0.25).search(Attack::Fgsm)))?),
        &expected,
        1e-6,
    );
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
    // Noise of 0.7 lies outside the budget.
    let (noise, within): (Vec<_>, Vec<_>) = others.iter().partition(|grade| grade.name == "noise");
    let survives = |image| within.iter().all(|grade| grade.has_right(image));
    assert!(worst.images.iter().all(|&image| worst.has_right(image) == survives(image)));
    assert!(worst.images.iter().any(|&image| worst.has_right(image) && !noise[0].has_right(image)));
    assert!(worst.images[59] > 60 && worst.count() < 60);
    Ok(())
}

#[test]
fn restarts_only_lower_the_accuracy() -> Outcome {
    let weak =
        Grading { attacks: vec![Attack::Pgd], steps: Some(1), step_size: Some(0.03), ..at(0.2) };
    let [once, thrice] = [1, 3]
        .map(|restarts| grade(digit_model(), &digits(200)?, &Grading { restarts, ..weak.clone() }));
    let once = &once?.0[2];
    let thrice = &thrice?.0[2];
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
