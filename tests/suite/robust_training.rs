//! Schedules, the held-out watch, and checkpoints.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gibbon::data::{Dataset, Split};
use gibbon::evaluate::{Grading, evaluate};
use gibbon::model::{Method, Schedule, Training};
use gibbon::network::Network;
use gibbon::train::{Checkpoints, Trained, train, train_with_checkpoints};
use gibbon::{Error, Progress};

use crate::support::{Outcome, assert_refused, digit_model, digits, kernels, tiny_problem};

#[test]
fn schedules_have_their_shapes() {
    let at = |training: Training| [0, 199, 399, 599, 999].map(|step| training.at(step, 1000));
    let near = |found: [f32; 5], expected: [f32; 5]| {
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 3e-3), "{found:?}")
    };
    let rates = |schedule| {
        at(Training { schedule, learning_rate: 1.0, ..Training::default() })
            .map(|it| it.learning_rate)
    };
    near(rates(Schedule::Cosine), [1.0, 0.905, 0.655, 0.346, 0.0]);
    near(rates(Schedule::Cyclic), [0.0, 0.5, 1.0, 0.667, 0.0]);
    near(rates(Schedule::Step), [1.0, 1.0, 1.0, 0.1, 0.01]);
    let fast = at(Training { method: Method::Fast, epsilon: 0.3, ..Training::default() });
    near(fast.map(|it| it.epsilon), [0.0, 0.2, 0.3, 0.3, 0.3]);
    near(fast.map(|it| it.step_size), [0.0, 0.25, 0.375, 0.375, 0.375]);

    let ranged = Training { min_epsilon: Some(0.05), ..Training::default() };
    let mut drawn: Vec<_> = (0..1001).map(|step| ranged.at(step, 1001).epsilon).collect();
    drawn.sort_by(f32::total_cmp);
    assert!(
        (0.05..0.052).contains(&drawn[0])
            && (0.14..0.16).contains(&drawn[500])
            && (0.248..=0.25).contains(&drawn[1000])
    );
}

fn on_digits(training: &Training) -> Outcome<(Trained, Vec<bool>)> {
    let data = Dataset::sample(Split::Train)?;
    let mut collapses = Vec::new();
    let trained =
        train(&kernels(), digit_model().architecture(), &data, training, &mut |progress| {
            if let Progress::Reviewed { collapsed, .. } = progress {
                collapses.push(collapsed);
            }
        })?;
    Ok((trained, collapses))
}

#[test]
fn each_robust_method_resists_pgd() -> Outcome {
    let grading = Grading { epsilon: 0.1, ..Grading::default() };
    let under_pgd = |model| {
        Outcome::Ok(
            evaluate(&Network::new(&kernels(), &model)?, &digits(300)?, &grading, &mut |_| {})?
                .worst()
                .accuracy(),
        )
    };
    assert!(under_pgd(digit_model().clone())? < 0.1);
    for (method, steps) in [(Method::Fast, None), (Method::Pgd, Some(3)), (Method::Trades, Some(3))]
    {
        let training = Training {
            method,
            steps,
            beta: Some(0.1),
            epsilon: 0.1,
            epochs: 4,
            learning_rate: 3e-3,
            ..Training::default()
        };
        let (trained, collapses) = on_digits(&training)?;
        let accuracy = under_pgd(trained.model)?;
        assert!(accuracy > 0.45 && collapses == [false; 4], "{method:?} keeps {accuracy}");
    }
    Ok(())
}

#[test]
fn a_collapse_is_reported_and_the_best_weights_are_kept() -> Outcome {
    // The rate climbs until it kills every unit.
    let training = Training {
        method: Method::Fast,
        epsilon: 0.05,
        epochs: 30,
        batch_size: 500,
        learning_rate: 0.5,
        schedule: Schedule::Cyclic,
        ..Training::default()
    };
    let (trained, collapses) = on_digits(&training)?;
    let held_out: Vec<_> = trained.epochs.iter().flat_map(|it| it.held_out).collect();
    let kept = held_out[trained.kept_epoch - 1];
    assert!(collapses.contains(&true) && trained.kept_epoch < 30, "{held_out:?}");
    assert!(kept.pgd > 0.4 && held_out.iter().all(|it| it.pgd <= kept.pgd));
    let network = Network::new(&kernels(), &trained.model)?;
    let clean = evaluate(
        &network,
        &digits(500)?,
        &Grading { attacks: Vec::new(), ..Grading::default() },
        &mut |_| {},
    )?
    .clean()
    .accuracy();
    assert!((clean - kept.clean).abs() < 0.08);
    Ok(())
}

#[test]
fn the_papers_methods_keep_all_the_data_and_their_last_weights() -> Outcome {
    let (architecture, data) = tiny_problem(40)?;
    let mut seen = 0;
    let trained = train(
        &kernels(),
        &architecture,
        &data,
        &Training { epochs: 3, ..Training::default() },
        &mut |progress| {
            if let Progress::Training { done, .. } = progress {
                seen = done;
            }
        },
    )?;
    assert_eq!((seen, trained.kept_epoch, trained.epochs[2].held_out), (120, 3, None));
    Ok(())
}

/// Trains until the first report of progress, if `interrupted`.
fn with_checkpoints(
    path: &Path,
    images: usize,
    training: &Training,
    interrupted: bool,
) -> Outcome<gibbon::Result<Trained>> {
    let (architecture, data) = tiny_problem(images)?;
    let stop = AtomicBool::new(false);
    let checkpoints = Checkpoints { path, interval: Duration::ZERO, stop: &stop };
    Ok(train_with_checkpoints(&kernels(), &architecture, &data, training, checkpoints, &mut |_| {
        stop.store(interrupted, Ordering::Relaxed)
    }))
}

fn everything() -> Training {
    Training {
        method: Method::Trades,
        steps: Some(2),
        beta: Some(0.2),
        min_epsilon: Some(0.1),
        schedule: Schedule::Cosine,
        epochs: 3,
        batch_size: 8,
        learning_rate: 0.01,
        ..Training::default()
    }
}

#[test]
fn a_run_that_stops_after_every_step_ends_with_the_same_bits() -> Outcome {
    let (architecture, data) = tiny_problem(30)?;
    for training in [everything(), Training { batch_size: 8, epochs: 3, ..Training::default() }] {
        let folder = tempfile::tempdir()?;
        let mut stops = 0;
        let resumed = loop {
            match with_checkpoints(&folder.path().join("checkpoint"), 30, &training, true)? {
                Err(Error::Interrupted { .. }) => stops += 1,
                ended => break ended?,
            }
        };
        let unbroken = train(&kernels(), &architecture, &data, &training, &mut |_| {})?;
        assert!(resumed.model == unbroken.model && resumed.kept_epoch == unbroken.kept_epoch);
        assert_eq!((stops, resumed.resumed_from_step, resumed.epochs.len()), (11, 11, 3));
        assert!(
            resumed
                .epochs
                .iter()
                .zip(&unbroken.epochs)
                .all(|(a, b)| (a.loss - b.loss).abs() < 1e-5)
        );
    }
    Ok(())
}

#[test]
fn a_checkpoint_from_other_settings_or_data_is_refused_and_left_alone() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("checkpoint");
    assert_refused(
        with_checkpoints(&path, 30, &everything(), true)?,
        "interrupted at step 1 of 12",
    );
    let saved = std::fs::read(&path)?;
    assert_refused(
        with_checkpoints(&path, 30, &Training { learning_rate: 0.02, ..everything() }, false)?,
        "learning_rate was 0.01, and is now 0.02",
    );
    assert_refused(with_checkpoints(&path, 31, &everything(), false)?, "other settings");
    assert!(saved == std::fs::read(&path)?);
    Ok(())
}

#[test]
fn a_loss_that_is_not_finite_leaves_the_last_good_checkpoint() -> Outcome {
    let folder = tempfile::tempdir()?;
    let training = Training { learning_rate: 1e30, batch_size: 8, ..Training::default() };
    let path = folder.path().join("checkpoint");
    assert_refused(with_checkpoints(&path, 30, &training, false)?, "lower the learning rate");
    // It opens, and leads to the same end.
    assert!(path.exists());
    assert_refused(with_checkpoints(&path, 30, &training, false)?, "lower the learning rate");
    Ok(())
}
