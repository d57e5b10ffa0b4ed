//! A caller's own rhythm of steps, saves and resumptions changes nothing.

use gibbon::attack::{Attack, Norm};
use gibbon::data::{Dataset, Pixels};
use gibbon::evaluate::{self, Audit, Grading, audit, predict};
use gibbon::model::{Architecture, Description, Method, Model, Schedule, Training};
use gibbon::network::Network;
use gibbon::train::{Run, Trainer, train};
use gibbon::{Error, Shape};

use crate::support::{
    Outcome, assert_refused, digit_model, digits, kernels, random_data, tiny_problem,
};

/// Four steps an epoch, of which the last is short, with held-out images and a schedule.
fn settings() -> Training {
    Training {
        method: Method::Fast,
        epsilon: 0.02,
        epochs: 3,
        batch_size: 8,
        holdout: Some(5),
        learning_rate: 0.01,
        schedule: Schedule::Cosine,
        ..Training::default()
    }
}

#[test]
fn any_rhythm_gives_the_model_of_an_unbroken_run() -> Outcome {
    let (architecture, data) = tiny_problem(35)?;
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let unbroken = train(&kernels(), &architecture, &data, &settings(), &mut |_| {})?;
    for steps in [1, 4, 5] {
        let mut run = Run::new(&kernels(), &architecture, &data, &settings())?;
        while run.steps_left() > 0 {
            let expected = (run.steps_taken() + steps).min(12);
            run.advance(steps, &mut |_| {})?;
            run.save(&path)?;
            run = Run::resume(&path, &kernels(), &architecture, &data, &settings())?;
            assert_eq!((run.steps_taken(), run.epochs().len()), (expected, expected / 4));
        }
        assert!(run.finish(&mut |_| {})?.model == unbroken.model, "{steps} at a time");
    }
    Ok(())
}

#[test]
fn a_run_that_is_ended_early_gives_what_it_has() -> Outcome {
    let (architecture, data) = tiny_problem(35)?;
    for (steps, epochs) in [(0, 0), (4, 1), (6, 2)] {
        let mut run = Run::new(&kernels(), &architecture, &data, &settings())?;
        run.advance(steps, &mut |_| {})?;
        let trained = run.finish(&mut |_| {})?;
        assert_eq!(trained.epochs.len(), epochs);
        assert!(trained.epochs.iter().all(|it| it.loss > 0.0 && it.held_out.is_some()));
    }
    Ok(())
}

/// Audits in steps of these sizes in turn, with a save and a resumption before each and at the end.
/// It must give every bit of the unbroken audit, which is returned.
fn assert_rhythm_changes_nothing(
    source: Option<&Network>,
    network: &Network,
    data: &Dataset,
    grading: &Grading,
    rhythm: &[usize],
) -> Outcome<Audit> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut run = evaluate::Run::new(source, network, data, grading)?;
    for &images in rhythm.iter().cycle() {
        let before = (run.images_done(), run.images_left(), run.stage());
        run.save(&path)?;
        run = evaluate::Run::resume(&path, source, network, data, grading)?;
        assert_eq!((run.images_done(), run.images_left(), run.stage()), before);
        let (done, left, stage) = before;
        assert_eq!(left == 0, stage.is_none());
        if left == 0 {
            break;
        }
        assert_refused(run.finish(), "the audit is unfinished");
        run.advance(images, &mut |_| {})?;
        let taken = run.images_done() - done;
        assert!(taken == images || (taken < images && run.images_left() == 0));
        assert!(run.images_left() <= left - taken);
    }
    let unbroken = audit(source, network, data, grading, &mut |_| {})?;
    // A float prints all the digits that tell it from any other.
    assert!(format!("{:?}", run.finish()?) == format!("{unbroken:?}"), "in steps of {rhythm:?}");
    Ok(unbroken)
}

/// A convolutional network, and colour images that it has right but for every fifth.
fn convolutional_problem(count: usize) -> Outcome<(Network, Dataset)> {
    let data = random_data(Shape::new(3, 8, 6), count, 4)?;
    let layers = "layers = [{ type = 'conv', channels = 6, kernel = 3 }, { type = 'relu' }, \
                  { type = 'max-pool', kernel = 2 }, { type = 'dense' }]";
    let architecture = Architecture::new(&Description::parse(layers)?, data.shape(), 4)?;
    let network = Network::trainable(&kernels(), &Model::initial(&architecture, 1))?;
    let answers = predict(&network, &data, None, &mut |_| {})?.into_iter().enumerate();
    let labels = answers.map(|(image, it)| (it.class as u32 + u32::from(image % 5 == 0)) % 4);
    let data = Dataset::new(data.shape(), data.pixels()?.into_owned(), Some(labels.collect()))?;
    Ok((network, data))
}

#[test]
fn any_rhythm_gives_the_result_of_an_unbroken_audit() -> Outcome {
    let (network, data) = convolutional_problem(23)?;
    let attacks = vec![Attack::Fgsm, Attack::Pgd, Attack::Apgd];
    let grading = Grading {
        attacks,
        epsilon: 0.02,
        zeta: 0.3,
        steps: Some(6),
        restarts: 2,
        iterative_limit: Some(17),
        ..Grading::default()
    };
    for rhythm in [&[1][..], &[7, 0, 2, 31], &[usize::MAX]] {
        let audit = assert_rhythm_changes_nothing(None, &network, &data, &grading, rhythm)?;
        // Some images must fall and some stand, or there is little to compare.
        assert!(audit.grades.0.iter().any(|it| it.name == "pgd" && !it.examples.is_empty()));
        assert!(audit.grades.worst().count() > 0);
    }
    Ok(())
}

#[test]
fn every_attack_of_an_audit_can_be_stepped() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let attacks = Attack::ALL.into_iter().filter(|&it| it != Attack::Auto).collect();
    let grading = Grading {
        attacks,
        probe: true,
        epsilon: 0.2,
        steps: Some(12),
        batch_size: Some(4),
        ..Grading::default()
    };
    let audit = assert_rhythm_changes_nothing(None, &network, &digits(11)?, &grading, &[3, 5])?;
    // L-BFGS is the one whose targets are random.
    assert!(audit.grades.0.iter().any(|it| it.name == "lbfgs" && it.examples.len() > 5));
    Ok(())
}

#[test]
fn a_transfer_audit_and_the_edges_of_the_budget_can_be_stepped() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let source = Network::new(&kernels(), &Model::initial(digit_model().architecture(), 9))?;
    let data = digits(30)?;
    let usual = Grading { steps: Some(5), ..Grading::default() };
    for (source, grading) in [
        (Some(&source), Grading { norm: Norm::L2, epsilon: 2.0, ..usual.clone() }),
        (None, Grading { epsilon: 0.0, ..usual.clone() }),
        (None, Grading { epsilon: 1.0, probe: true, ..usual.clone() }),
        (None, Grading { attacks: Vec::new(), epsilon: 0.1, ..usual.clone() }),
    ] {
        assert_rhythm_changes_nothing(source, &network, &data, &grading, &[13])?;
    }
    Ok(())
}

#[test]
fn an_audit_of_more_images_than_it_changes_at_once_can_be_stepped() -> Outcome {
    // Sixty-four of these fill the memory that an audit allows itself.
    let shape = Shape::new(1, 512, 512);
    let layers = "layers = [{ type = 'average-pool', kernel = 16 }, { type = 'dense' }]";
    let architecture = Architecture::new(&Description::parse(layers)?, shape, 2)?;
    let network = Network::trainable(&kernels(), &Model::initial(&architecture, 1))?;
    let pixels = Pixels::Bytes((0..70 * shape.size()).map(|it| (it / 999 % 251) as u8).collect());
    let data = Dataset::new(shape, pixels, Some([0, 1].repeat(35)))?;
    let grading = Grading { attacks: Vec::new(), epsilon: 0.0, ..Grading::default() };
    assert_rhythm_changes_nothing(None, &network, &data, &grading, &[45])?;
    Ok(())
}

#[test]
fn an_audit_resumes_only_with_what_it_began_with() -> Outcome {
    let (network, data) = convolutional_problem(12)?;
    let other = Network::new(&kernels(), &Model::initial(network.architecture(), 2))?;
    let grading = Grading::default();
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut run = evaluate::Run::new(Some(&other), &network, &data, &grading)?;
    run.advance(15, &mut |_| {})?;
    run.save(&path)?;
    assert_eq!(run.stage().map(|it| (it.name, it.done, it.total)), Some(("noise", 3, 12)));

    let refuses = |source, network, data, grading: &Grading, difference| {
        let resumed = evaluate::Run::resume(&path, source, network, data, grading);
        assert!(matches!(resumed, Err(Error::Mismatch(_))), "{difference}");
        assert_refused(resumed, difference);
    };
    let reversed = data.select((0..12).rev())?;
    let reseeded = Grading { seed: 1, ..grading.clone() };
    refuses(Some(&other), &other, &data, &grading, "model_sha256 changed");
    refuses(Some(&network), &network, &data, &grading, "source_sha256 changed");
    refuses(None, &network, &data, &grading, "source_architecture changed");
    refuses(Some(&other), &network, &reversed, &grading, "data_sha256 changed");
    refuses(Some(&other), &network, &data, &reseeded, "seed was 0, and is now 1");

    // Few adapters have f16, so the file is made to claim it.
    let saved = std::fs::read(&path)?;
    std::fs::write(&path, replaced(&saved, r#"precision\":\"f32"#, r#"precision\":\"f16"#)?)?;
    refuses(Some(&other), &network, &data, &grading, r#"precision was "f16", and is now "f32""#);

    std::fs::write(&path, saved)?;
    Trainer::new(&network, &data, &[Training { epochs: 1, ..Training::default() }])?
        .run(&mut |_| {})?;
    refuses(Some(&other), &network, &data, &grading, "model_sha256 changed");
    Ok(())
}

/// The bytes with the first `old` replaced by `new`, which is as long.
fn replaced(bytes: &[u8], old: &str, new: &str) -> Outcome<Vec<u8>> {
    let start = bytes.windows(old.len()).position(|it| it == old.as_bytes()).ok_or(old)?;
    Ok([&bytes[..start], new.as_bytes(), &bytes[start + old.len()..]].concat())
}

#[test]
fn a_damaged_audit_is_refused() -> Outcome {
    let (network, data) = convolutional_problem(12)?;
    let grading = Grading { iterative_limit: Some(9), ..Grading::default() };
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut run = evaluate::Run::new(None, &network, &data, &grading)?;
    run.advance(usize::MAX, &mut |_| {})?;
    run.save(&path)?;
    let saved = std::fs::read(&path)?;
    let resume = |bytes: &[u8], grading: &Grading| -> Outcome {
        std::fs::write(&path, bytes)?;
        Ok(evaluate::Run::resume(&path, None, &network, &data, grading).map(drop)?)
    };

    assert_refused(resume(&saved[..saved.len() - 1], &grading), "truncated");
    assert_refused(resume(&digit_model().to_bytes()?, &grading), "this is a model");
    let newer = replaced(&saved, r#"version\":1"#, r#"version\":2"#)?;
    assert_refused(resume(&newer, &grading), "audit format 2 is newer than 1");
    let tensors = 8 + u64::from_le_bytes(saved[..8].try_into()?) as usize;
    for place in (tensors..saved.len()).rev().step_by(29) {
        let mut flipped = saved.clone();
        flipped[place] ^= 1;
        assert_refused(resume(&flipped, &grading), "checksum is wrong");
    }
    // The checksum holds, but these settings give the attacks other images.
    let edited = replaced(&saved, r#"limit\":9"#, r#"limit\":2"#)?;
    let fewer = Grading { iterative_limit: Some(2), ..grading.clone() };
    assert_refused(resume(&edited, &fewer), "don't fit its settings");
    resume(&saved, &grading)
}
