//! Fitting, running and grading a detector.

use std::sync::LazyLock;

use gibbon::data::{Dataset, Pixels, Split};
use gibbon::detect::{
    Detector, Fitting, Guard, Kind, Partner, Side, Squeezing, Trial, Verdict, assess, fit,
};
use gibbon::kernel::Squeezer;
use gibbon::model::{Model, Training};
use gibbon::reference::{Net, cross_entropy, squeeze, widen};
use gibbon::train::train;

use crate::support::{Outcome, assert_refused, digit_model, digits, kernels, tiny_problem};

fn training_digits(count: usize) -> Outcome<Dataset> {
    Ok(Dataset::sample(Split::Train)?.first(count)?)
}

fn brief(squeeze: Squeezing) -> Fitting {
    Fitting { calibration_images: 60, false_alarms: 0.05, squeeze, ..Fitting::default() }
}

/// The `mlp`, watched by the default partner and 1-bit squeezing.
fn detector() -> &'static Detector {
    static DETECTOR: LazyLock<Detector> = LazyLock::new(|| {
        let data = training_digits(5000).unwrap();
        fit(
            &kernels(),
            digit_model(),
            &Partner::default(),
            &data,
            // A threshold from fewer images depends too much on which are drawn.
            &Fitting { calibration_images: 200, ..brief(Squeezing::OneBit) },
            &mut |_| {},
        )
        .unwrap()
        .0
    });
    &DETECTOR
}

#[test]
fn a_verdict_follows_from_the_two_probabilities_alone_or_in_a_batch() -> Outcome {
    let Detector { model, partner, rule, .. } = detector();
    let data = digits(60)?;
    let judgements = Guard::new(&kernels(), detector(), 25)?.judge_all(&data, &mut |_| {})?;
    let mut guard = Guard::new(&kernels(), detector(), 1)?;
    let model = Net::new(model);
    let partner = Net::new(partner);
    for (image, judgement) in data.images(0..60).chunks(784).zip(&judgements) {
        let probability = |net: &Net, image: &[f64]| {
            (-cross_entropy(&net.logits(image), judgement.class).0).exp() as f32
        };
        let wide = widen(image);
        let own = probability(&model, &widen(image));
        let squeezed: Vec<_> = squeeze(Squeezer::Bits(1), false, data.shape(), &wide)
            .iter()
            .map(|it| it.value)
            .collect();
        let difference = own - probability(&partner, &wide);
        let drop = own - probability(&model, &squeezed);
        assert!(
            (judgement.difference - difference).abs() < 1e-5
                && (judgement.score - difference.min(drop)).abs() < 1e-5
        );
        let alarm = if judgement.score > rule.calibration().threshold {
            Verdict::Adversarial
        } else {
            Verdict::Benign
        };
        assert_eq!(judgement.verdict, if own < 0.9 { Verdict::Uncertain } else { alarm });
        assert_eq!(guard.judge(image)?.verdict, judgement.verdict);
    }
    assert!(
        [Verdict::Uncertain, Verdict::Benign]
            .iter()
            .all(|verdict| judgements.iter().any(|it| it.verdict == *verdict))
    );
    assert_refused(guard.judge(&[0.0; 5]), "takes a 1×28×28 image, not 5 values");
    assert_refused(guard.judge(&[f32::NAN; 784]), "not finite");
    Ok(())
}

#[test]
fn it_catches_attacks_on_one_model_and_is_evaded_by_an_attack_on_both() -> Outcome {
    let assessment = assess(&kernels(), detector(), &digits(50)?, 0.25, 0, &mut |_| {})?;
    let errors = &assessment.overall[0];
    assert!(errors.attacks.confident > 100 && errors.benign.confident > 200);
    assert!(
        errors.attacks.wrong_by_d_alone < Some(0.05)
            && errors.benign.wrong < Some(0.1)
            && errors.auc > 0.9,
        "{errors:?}"
    );
    assert_eq!(
        assessment.overall.iter().map(|it| it.attacks.gate).collect::<Vec<_>>(),
        [0.9, 0.93, 0.95]
    );

    let row = |kind| assessment.kinds.iter().find(|row| row.kind == kind).unwrap();
    let evasions: Vec<_> =
        assessment.kinds.iter().filter(|row| row.side == Side::Evasion).collect();
    assert_eq!(evasions.len(), 2);
    for evasion in evasions {
        assert!(
            2 * evasion.evaded > evasion.tried
                && evasion.evaded_median_l2 > row(Kind::Lbfgs).median_l2,
            "{evasion:?}"
        );
    }
    let sizes =
        [Kind::DistortedTape, Kind::LbfgsTape].map(|kind| row(kind).median_l2.unwrap_or(0.0));
    assert!(sizes[0] > 0.9 * sizes[1], "{sizes:?}");
    Ok(())
}

#[test]
fn pgd_has_a_say_in_the_choice_of_the_squeezer() -> Outcome {
    let data = training_digits(1500)?;
    let fitting = brief(Squeezing::Auto);
    let (detector, trials) =
        fit(&kernels(), digit_model(), &Partner::Noise, &data, &fitting, &mut |_| {})?;
    let both = |trial: &Trial| trial.misses + trial.pgd_misses.expect("some PGD is confident");
    let chosen =
        trials.iter().find(|it| it.squeezer == detector.rule.squeezer()).ok_or("no such trial")?;
    // A squeezer must save a point of the mean, which is two of the sum.
    assert!(trials.iter().all(|trial| both(chosen) < both(trial) + 0.02), "{trials:#?}");
    Ok(())
}

#[test]
fn images_that_fitting_saw_are_known_by_hash() -> Outcome {
    let seen = training_digits(10)?;
    let fresh = digits(10)?;
    let grade = |data: &Dataset| assess(&kernels(), detector(), data, 0.25, 0, &mut |_| {});
    assert_refused(grade(&seen), "10 of these 10 images were used to fit");
    let pixels = [seen.images(0..1), fresh.images(0..10)].concat();
    let labels = [&seen.labels()?[..1], fresh.labels()?].concat();
    let assessment = grade(&Dataset::new(seen.shape(), Pixels::Floats(pixels), Some(labels))?)?;
    assert_eq!((assessment.seen_in_fitting, assessment.originals.count()), (1, 10));
    Ok(())
}

#[test]
fn a_saved_detector_comes_back_whole() -> Outcome {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    detector().save(&path)?;
    assert!(Detector::load(&path)? == *detector());
    assert_refused(Model::load(&path), "this is a detector, but a model is needed");
    Ok(())
}

#[test]
fn a_twin_is_the_models_own_training_stopped_at_four_fifths() -> Outcome {
    let data = training_digits(500)?;
    let settings = digit_model().training.clone().ok_or("no settings")?;
    let after = |epochs| {
        train(
            &kernels(),
            digit_model().architecture(),
            &data,
            &Training { epochs, ..settings.clone() },
            &mut |_| {},
        )
    };
    let (detector, trials) = fit(
        &kernels(),
        &after(5)?.model,
        &Partner::Twin,
        &data,
        &brief(Squeezing::Auto),
        &mut |_| {},
    )?;
    assert!(detector.partner.parameters() == after(4)?.model.parameters());

    assert!(trials.len() == 5 && trials.iter().all(|trial| trial.false_alarms <= 0.05));
    let best = trials.iter().min_by(|a, b| a.misses.total_cmp(&b.misses)).ok_or("no trials")?;
    assert_eq!(
        detector.rule.squeezer(),
        best.squeezer.filter(|_| best.misses + 0.01 <= trials[0].misses)
    );
    Ok(())
}

#[test]
fn what_cannot_be_fitted_is_refused_by_name() -> Outcome {
    let attempt = |model: &Model, partner, images| {
        fit(
            &kernels(),
            model,
            &partner,
            &training_digits(images).unwrap(),
            &brief(Squeezing::Off),
            &mut |_| {},
        )
    };
    let untrained = Model::initial(digit_model().architecture(), 0);
    let other = Model::initial(&tiny_problem(1)?.0, 0);
    assert_refused(attempt(digit_model(), Partner::Noise, 10), "too few to set a rate of 0.05");
    assert_refused(attempt(&untrained, Partner::Twin, 100), "training settings");
    assert_refused(
        attempt(digit_model(), Partner::Given(other.into()), 100),
        "but the other 3×8×6 images in 4 classes",
    );
    Ok(())
}
