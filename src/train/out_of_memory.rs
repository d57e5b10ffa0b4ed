//! Tests that work goes on, in smaller batches, on a device that runs out of memory.

use super::{Run, Trainer, train};
use crate::attack::Attack;
use crate::data::{Dataset, Split};
use crate::evaluate::{Grading, evaluate, predict};
use crate::gpu::Gpu;
use crate::kernel::Kernels;
use crate::model::{Architecture, Description, Method, Model, Training};
use crate::network::Network;
use crate::{Error, Result};

/// The first layer gives 50 KB for each image, so this is room for 20.
const ROOM: usize = 1 << 20;
const LAYERS: &str = "layers = [
    { type = 'conv', channels = 16, kernel = 3, padding = 'same' }, { type = 'relu' },
    { type = 'average-pool', kernel = 4 }, { type = 'dense' }]";

fn problem() -> Result<(Architecture, Dataset, Training)> {
    let data = Dataset::sample(Split::Train)?.first(100)?;
    let training = Training {
        method: Method::Standard,
        epochs: 3,
        learning_rate: 0.01,
        ..Training::default()
    };
    Ok((Architecture::new(&Description::parse(LAYERS)?, data.shape(), 10)?, data, training))
}

#[test]
fn training_and_an_audit_halve_their_batches_and_give_the_same_results() -> Result<()> {
    let (architecture, data, training) = problem()?;
    let [roomy, cramped] = [Kernels::new(&Gpu::new()?), Kernels::new(&Gpu::with_room_for(ROOM)?)];
    let mut run = Run::new(&cramped, &architecture, &data, &training)?;
    assert_eq!(run.trainer.images_at_once(), 13);
    run.advance(usize::MAX, &mut |_| {})?;
    let model = train(&roomy, &architecture, &data, &training, &mut |_| {})?.model;
    let [found, expected] =
        [&run.finish(&mut |_| {})?.model, &model].map(|it| it.parameters().concat());
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4));

    let grading =
        Grading { attacks: vec![Attack::Pgd], steps: Some(3), epsilon: 0.02, ..Grading::default() };
    let grades = |kernels| evaluate(&Network::new(kernels, &model)?, &data, &grading, &mut |_| {});
    let [found, expected] = [grades(&cramped)?, grades(&roomy)?];
    assert!(0 < expected.worst().count() && expected.worst().count() < expected.clean().count());
    assert_eq!(found.worst().correct, expected.worst().correct);
    Ok(())
}

#[test]
fn with_no_room_for_one_image_the_error_says_so_and_the_device_lives_on() -> Result<()> {
    let (architecture, data, _) = problem()?;
    let gpu = Gpu::with_room_for(40_000)?;
    let network = Network::new(&Kernels::new(&gpu), &Model::initial(&architecture, 0))?;
    assert!(matches!(predict(&network, &data, None, &mut |_| {}), Err(Error::OutOfMemory(_))));
    assert_eq!(gpu.read::<u32>(&gpu.upload(&[7u32])?)?, [7]);
    Ok(())
}

#[test]
fn models_that_train_together_keep_their_batch_whole() -> Result<()> {
    let (architecture, data, training) = problem()?;
    let kernels = Kernels::new(&Gpu::with_room_for(ROOM)?);
    let network = Network::of_many(&kernels, &vec![Model::initial(&architecture, 0); 2])?;
    let trained = Trainer::new(&network, &data, &vec![training; 2])?.run(&mut |_| {});
    assert!(matches!(trained, Err(Error::OutOfMemory(_))));
    Ok(())
}
