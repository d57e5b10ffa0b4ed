//! A caller's own rhythm of steps, saves and resumptions changes nothing.

use gibbon::model::{Method, Schedule, Training};
use gibbon::train::{Run, train};

use crate::support::{Outcome, kernels, tiny_problem};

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
