//! Whole training runs against the reference, and against each other.

use gibbon::data::{Dataset, Pixels, Split};
use gibbon::evaluate::{Grading, evaluate};
use gibbon::gpu::Gpu;
use gibbon::graph::{Block, Role, Wanted};
use gibbon::kernel::{Clock, Kernels, Precision, Update};
use gibbon::model::{
    Architecture, Augment, Decay, Description, Method, Model, Norm, Optimizer, Schedule, Training,
};
use gibbon::network::Network;
use gibbon::reference::{Net, Optimizing, augmented, average, widen};
use gibbon::train::{Trainer, order, train};
use gibbon::{Progress, Shape, wgpu};

use crate::support::{
    EVERY_LAYER, Outcome, assert_close, assert_refused, digit_model, digits, kernels,
    kernels_within, normed_problem, random_data, tiny_problem,
};

fn settings(method: Method) -> Training {
    Training {
        method,
        epochs: 2,
        batch_size: 4,
        learning_rate: 0.01,
        epsilon: 0.1,
        zeta: 0.2,
        seed: 3,
        ..Training::default()
    }
}

/// The final parameters, and each epoch's loss.
fn train_in_f64(
    architecture: &Architecture,
    data: &Dataset,
    training: &Training,
) -> Outcome<(Vec<Vec<f64>>, Vec<f64>)> {
    let mut net = Net::new(&Model::initial(architecture, training.seed));
    let labels = data.labels()?;
    let Training { optimizer, momentum, weight_decay, .. } = *training;
    let optimizing = |block: &Block| {
        let size = block.size();
        let weights = block.parameters.iter().filter(|it| it.role == Role::Weight);
        let decayed = match training.decay {
            Decay::All if !block.is_statistics() => size,
            _ => weights.map(|it| it.size()).sum(),
        };
        Optimizing::new(Update {
            optimizer,
            momentum,
            weight_decay,
            size,
            trained: 0..size,
            decayed,
        })
    };
    let mut states: Vec<_> = architecture.graph().blocks().iter().map(optimizing).collect();
    let mut averages = net.parameters.clone();
    let mut clock = Clock { seed: training.seed, ..Clock::default() };
    let mut losses = Vec::new();
    let steps = training.epochs * data.count().div_ceil(training.batch_size);
    for epoch in 0..training.epochs {
        let order = order(data.count(), training.seed, epoch);
        let mut total = 0.0;
        clock.position = 0;
        for images in order.chunks(training.batch_size) {
            let example = |(row, &image): (usize, &u32)| {
                let image = image as usize;
                let pixels = widen(&data.images(image..image + 1));
                (
                    augmented(&pixels, data.shape(), training.augment, clock, row),
                    labels[image] as usize,
                )
            };
            let batch: Vec<_> = images.iter().enumerate().map(example).collect();
            let now = training.at(clock.step as usize, steps);
            let backward = net.training_loss(
                &net.training_rows(&batch, training, now, clock),
                batch.len(),
                training,
                clock,
            );
            for ((state, values), gradient) in
                states.iter_mut().zip(&mut net.parameters).zip(&backward.parameters)
            {
                state.step(values, gradient, now.learning_rate.into());
            }
            for (block, statistics) in &backward.statistics {
                average(&mut net.parameters[*block], statistics, 0.9, None);
            }
            for (own, latest) in averages.iter_mut().zip(&net.parameters) {
                average(own, latest, training.ema, Some(clock.step));
            }
            (total, clock.step, clock.position) =
                (total + backward.loss, clock.step + 1, clock.position + images.len() as u32);
        }
        losses.push(total / data.count().div_ceil(training.batch_size) as f64);
    }
    Ok((averages, losses))
}

/// Ten images in batches of four, so each epoch ends with a short one.
fn assert_matches_the_reference(kernels: &Kernels, training: &Training) -> Outcome {
    assert_matches_on(kernels, &tiny_problem(10)?, training)
}

fn assert_matches_on(
    kernels: &Kernels,
    (architecture, data): &(Architecture, Dataset),
    training: &Training,
) -> Outcome {
    let trained = train(kernels, architecture, data, training, &mut |_| {})?;
    let (parameters, losses) = train_in_f64(architecture, data, training)?;
    assert_close(&trained.epochs.iter().map(|epoch| epoch.loss).collect::<Vec<_>>(), &losses, 1e-5);
    for (found, expected) in trained.model.parameters().iter().zip(&parameters) {
        assert_close(&widen(found), expected, 1e-4);
    }
    Ok(())
}

#[test]
fn every_method_matches_the_reference() -> Outcome {
    let no_clean_term = Training { alpha: Some(0.9), no_clip: true, ..settings(Method::Mixed) };
    let methods =
        [Method::Standard, Method::Adversarial, Method::Noise, Method::Mixed].map(settings);
    methods
        .iter()
        .chain([&no_clean_term])
        .try_for_each(|training| assert_matches_the_reference(&kernels(), training))
}

#[test]
fn the_recipe_matches_the_reference_on_a_network_with_norms() -> Outcome {
    let problem = normed_problem(10)?;
    let recipe = |method, optimizer| Training {
        optimizer,
        weight_decay: 0.05,
        holdout: Some(0),
        ..settings(method)
    };
    let all = Augment { crop: true, flip: true, cutout: true };
    [
        Training { augment: all, ema: 0.3, ..recipe(Method::Mixed, Optimizer::Sgd) },
        Training {
            label_smoothing: 0.1,
            decay: Decay::Weights,
            ..recipe(Method::Fast, Optimizer::AdamW)
        },
        Training { steps: Some(2), label_smoothing: 0.2, ..recipe(Method::Trades, Optimizer::Sgd) },
        recipe(Method::Standard, Optimizer::Adam),
    ]
    .iter()
    .try_for_each(|training| assert_matches_on(&kernels(), &problem, training))
}

#[test]
fn the_robust_methods_match_the_reference_under_their_schedules() -> Outcome {
    let robust = |method, steps| Training {
        steps: Some(steps),
        holdout: Some(0),
        beta: Some(0.2),
        ..settings(method)
    };
    [
        Training { beta: None, schedule: Schedule::Cyclic, ..robust(Method::Fast, 1) },
        Training { alpha: Some(0.5), min_epsilon: Some(0.02), ..robust(Method::Pgd, 3) },
        Training {
            norm: Norm::L2,
            epsilon: 1.5,
            schedule: Schedule::Step,
            ..robust(Method::Pgd, 2)
        },
        Training { schedule: Schedule::Cosine, ..robust(Method::Trades, 2) },
    ]
    .iter()
    .try_for_each(|training| assert_matches_the_reference(&kernels(), training))
}

#[test]
fn a_batch_that_does_not_fit_goes_through_in_parts() -> Outcome {
    let (_, data) = tiny_problem(250)?;
    let architecture =
        Architecture::new(&Description::parse(EVERY_LAYER)?.with_dropout(0.0)?, data.shape(), 4)?;
    let training = Training { batch_size: 200, ..settings(Method::Adversarial) };
    let cramped = kernels_within(wgpu::Limits {
        max_storage_buffer_binding_size: 1 << 17,
        ..wgpu::Limits::defaults()
    })?;
    let network = Network::trainable(&cramped, &Model::initial(&architecture, training.seed))?;
    let trainer = Trainer::new(&network, &data, std::slice::from_ref(&training))?;
    assert_eq!(trainer.step(200)?.labels().filter(|&label| label == "draw").count(), 4);
    let split = trainer.run(&mut |_| {})?.swap_remove(0);
    let (parameters, losses) = train_in_f64(&architecture, &data, &training)?;
    assert_close(&split.epochs.iter().map(|epoch| epoch.loss).collect::<Vec<_>>(), &losses, 1e-5);
    split
        .model
        .parameters()
        .iter()
        .zip(&parameters)
        .for_each(|(found, expected)| assert_close(&widen(found), expected, 1e-4));
    Ok(())
}

#[test]
fn no_dispatch_of_a_huge_batch_comes_near_a_watchdog() -> Outcome {
    // Its tensors are small and its arithmetic is large, so no buffer's size splits it.
    let layers = "layers = [{ type = 'conv', channels = 256, kernel = 1 }, { type = 'conv', channels = 256, kernel = 7, padding = 3 }, { type = 'dense' }]";
    let data = random_data(Shape::new(1, 4, 4), 2000, 2)?;
    let architecture = Architecture::new(&Description::parse(layers)?, data.shape(), 2)?;
    let heaviest =
        architecture.graph().products().map(|geometry| geometry.flops()).max().unwrap_or(0);
    let network = Network::trainable(&kernels(), &Model::initial(&architecture, 0))?;
    let trainer =
        Trainer::new(&network, &data, &[Training { batch_size: 2000, ..Training::default() }])?;
    for images in
        [trainer.pass().batch().capacity(), network.batch_size(2000, Some(2000), Wanted::IMAGES)?]
    {
        assert!(
            (25_000_000_000..=50_000_000_000).contains(&(images as u64 * heaviest)),
            "{images}"
        );
    }
    Ok(())
}

#[test]
fn training_needs_no_optional_feature_and_no_raised_limit() -> Outcome {
    assert_matches_the_reference(
        &kernels_within(wgpu::Limits::defaults())?,
        &settings(Method::Mixed),
    )
}

#[test]
fn a_seed_decides_every_bit_alone_or_among_other_models() -> Outcome {
    let (architecture, data) = tiny_problem(50)?;
    let base = Training { batch_size: 24, ..settings(Method::Mixed) };
    let rows = [
        base.clone(),
        Training { seed: 4, ..base.clone() },
        Training {
            alpha: Some(0.2),
            beta: Some(0.3),
            epsilon: 0.3,
            zeta: 0.05,
            learning_rate: 0.002,
            ..base
        },
    ];
    let starts = rows.each_ref().map(|training| Model::initial(&architecture, training.seed));
    for kernels in Kernels::every_schedule(kernels().gpu()) {
        let together =
            Trainer::new(&Network::of_many(&kernels, &starts)?, &data, &rows)?.run(&mut |_| {})?;
        for (training, among_others) in rows.iter().zip(&together) {
            assert!(
                train(&kernels, &architecture, &data, training, &mut |_| {})?.model
                    == among_others.model
            );
        }
        assert_ne!(together[0].model.fingerprint(), together[1].model.fingerprint());
    }
    Ok(())
}

#[test]
fn data_split_over_several_buffers_trains_the_same_model() -> Outcome {
    let (architecture, bytes) = tiny_problem(300)?;
    let data = Dataset::new(
        bytes.shape(),
        Pixels::Floats(bytes.images(0..300)),
        Some(bytes.labels()?.to_vec()),
    )?;
    let training = Training { batch_size: 16, epochs: 1, ..settings(Method::Standard) };
    let cramped = kernels_within(wgpu::Limits {
        max_storage_buffer_binding_size: 1 << 16,
        ..wgpu::Limits::defaults()
    })?;
    let plan = Trainer::new(
        &Network::trainable(&cramped, &Model::initial(&architecture, 0))?,
        &data,
        std::slice::from_ref(&training),
    )?
    .step(1)?;
    assert_eq!(plan.labels().filter(|&label| label == "draw").count(), 3);
    let [split, whole] = [cramped, kernels_within(wgpu::Limits::defaults())?]
        .map(|it| train(&it, &architecture, &data, &training, &mut |_| {}));
    assert!(split?.model == whole?.model);
    Ok(())
}

#[test]
fn a_short_batch_and_more_models_compile_nothing() -> Outcome {
    let gpu = Gpu::new()?;
    let (architecture, data) = tiny_problem(200)?;
    let trainer = |models: usize| {
        let network =
            Network::of_many(&Kernels::new(&gpu), &vec![Model::initial(&architecture, 0); models])?;
        Trainer::new(
            &network,
            &data,
            &vec![Training { batch_size: 200, ..Training::default() }; models],
        )
    };
    let full = trainer(1)?.step(200)?;
    full.prepare()?;
    let compiled = gpu.compiled_shaders().len();
    for other in [trainer(1)?.step(1)?, trainer(8)?.step(200)?] {
        assert!(other.labels().eq(full.labels()));
        other.prepare()?;
    }
    assert_eq!(gpu.compiled_shaders().len(), compiled);
    Ok(())
}

#[test]
fn it_learns_digits() -> Outcome {
    let grading = Grading { attacks: Vec::new(), ..Grading::default() };
    let grades = evaluate(
        &Network::trainable(&kernels(), digit_model())?,
        &digits(1000)?,
        &grading,
        &mut |_| {},
    )?;
    assert!(grades.accuracy("clean") > Some(0.88));
    Ok(())
}

#[test]
#[ignore = "needs f16 matrix units: scripts/test-f16 runs it"]
fn f16_trains_to_the_same_accuracy() -> Outcome {
    let data = Dataset::sample(Split::Train)?;
    let architecture = Architecture::new(&Description::open("small")?, data.shape(), 10)?;
    let training = Training {
        method: Method::Standard,
        epochs: 1,
        learning_rate: 3e-3,
        ..Training::default()
    };
    let grading = Grading { attacks: Vec::new(), ..Grading::default() };
    let [single, half] = [Precision::F32, Precision::F16].map(|precision| -> Outcome<_> {
        let kernels = kernels().with_precision(precision)?;
        let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;
        let grades = evaluate(
            &Network::trainable(&kernels, &model)?,
            &digits(1000)?,
            &grading,
            &mut |_| {},
        )?;
        Ok((grades.accuracy("clean").unwrap_or(0.0), model))
    });
    let (single, single_model) = single?;
    let (half, half_model) = half?;
    println!("clean accuracy: {single} in f32, {half} in f16");
    assert!(single > 0.85 && (single - half).abs() <= 0.01 && single_model != half_model);
    Ok(())
}

#[test]
fn progress_reaches_the_end() -> Outcome {
    let (architecture, data) = tiny_problem(10)?;
    let mut reports = Vec::new();
    train(&kernels(), &architecture, &data, &settings(Method::Standard), &mut |progress| {
        if let Progress::Training { epoch, done, total, .. } = progress {
            reports.push((epoch, done, total));
        }
    })?;
    assert!(reports.is_sorted());
    assert_eq!((reports[0], reports[reports.len() - 1]), ((1, 4, 20), (2, 20, 20)));
    Ok(())
}

#[test]
fn a_loss_that_is_not_finite_stops_training() -> Outcome {
    let (architecture, data) = tiny_problem(10)?;
    let training = Training { learning_rate: 1e30, ..settings(Method::Standard) };
    assert_refused(
        train(&kernels(), &architecture, &data, &training, &mut |_| {}),
        "lower the learning rate",
    );
    Ok(())
}

#[test]
fn models_that_need_different_work_are_not_trained_together() -> Outcome {
    let (architecture, data) = tiny_problem(10)?;
    let network = Network::of_many(&kernels(), &vec![Model::initial(&architecture, 0); 2])?;
    assert_refused(
        Trainer::new(&network, &data, &[Method::Standard, Method::Mixed].map(settings)),
        "loss terms",
    );
    Ok(())
}
