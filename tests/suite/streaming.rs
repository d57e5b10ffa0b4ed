//! Pictures that are kept on disk read and train exactly like those in memory.

use std::path::Path;

use gibbon::Shape;
use gibbon::data::{Dataset, Layout, Options, Split};
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::Network;
use gibbon::train::{Run, Trainer, train};
use image::{DynamicImage, RgbImage};

use crate::support::{Outcome, assert_refused, kernels};

/// More than one round of reading takes, and than one window of the stream holds.
const PICTURES: u32 = 150;

/// Three classes of small pictures. `stored` gets each one's number, and chooses its colour type.
fn folder(stored: impl Fn(u32, DynamicImage) -> DynamicImage) -> Outcome<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    for number in 0..PICTURES {
        let pixel = |x, y| [0, 1, 2].map(|it| (number * 37 + x * 59 + y * 101 + it * x * y) as u8);
        let picture = RgbImage::from_fn(5, 7, |x, y| pixel(x, y).into());
        let class = folder.path().join((number % 3).to_string());
        std::fs::create_dir_all(&class)?;
        stored(number, picture.into()).save(class.join(format!("{number:03}.png")))?;
    }
    Ok(folder)
}

/// The folder in memory, and on disk.
fn both(folder: &Path, options: &Options) -> Outcome<[Dataset; 2]> {
    let open = |most_in_memory| {
        let options = Options { most_in_memory: Some(most_in_memory), ..options.clone() };
        Dataset::open_with(folder, Split::Train, &options, &mut |_| {})
    };
    let pair = [open(1 << 20)?, open(1000)?];
    assert_eq!(pair.each_ref().map(Dataset::is_on_disk), [false, true]);
    Ok(pair)
}

fn network_for(data: &Dataset) -> Outcome<Architecture> {
    Ok(Architecture::new(&Description::open("mlp")?, data.shape(), 3)?)
}

/// An epoch has two windows and ends with a short step.
fn settings() -> Outcome<Training> {
    Ok(Training {
        method: Method::Fast,
        epsilon: 0.02,
        epochs: 2,
        batch_size: 3,
        holdout: Some(10),
        augment: "crop,flip".parse()?,
        ..Training::default()
    })
}

#[test]
fn late_colour_and_depth_change_the_pictures_that_are_on_disk_already() -> Outcome {
    let folder = folder(|number, picture| match number {
        140 => picture,
        145 => picture.into_luma16().into(),
        _ => picture.into_luma8().into(),
    })?;
    let flat = Options {
        model_input: Some(Shape::flat(105)),
        flatten: Some(Layout::ChannelsFirst),
        channels: Some(3),
        ..Options::default()
    };
    for options in [Options::default(), flat] {
        let [in_memory, on_disk] = both(folder.path(), &options)?;
        assert_eq!(on_disk.shape().size(), 105);
        assert_eq!(on_disk.select(0..150)?, in_memory);
        assert_eq!(on_disk.images(17..20), in_memory.images(17..20));
        assert_eq!(on_disk.first(9)?.pixels()?, in_memory.first(9)?.pixels()?);
    }
    Ok(())
}

#[test]
fn training_from_disk_gives_the_same_model_and_resumes_from_either() -> Outcome {
    let checkpoint = tempfile::NamedTempFile::new()?.into_temp_path();
    for is_deep in [false, true] {
        let folder = folder(|_, it| if is_deep { it.into_rgb16().into() } else { it })?;
        let [in_memory, on_disk] = both(folder.path(), &Options::default())?;
        let network = network_for(&on_disk)?;
        let trained = |data| train(&kernels(), &network, data, &settings().unwrap(), &mut |_| {});
        let expected = trained(&in_memory)?.model;
        assert!(trained(&on_disk)?.model == expected);

        let mut run = Run::new(&kernels(), &network, &in_memory, &settings()?)?;
        run.advance(35, &mut |_| {})?;
        run.save(&checkpoint)?;
        let mut run = Run::resume(&checkpoint, &kernels(), &network, &on_disk, &settings()?)?;
        run.advance(run.steps_left(), &mut |_| {})?;
        assert!(run.finish(&mut |_| {})?.model == expected);
    }
    Ok(())
}

#[test]
fn models_that_train_together_each_get_their_own_order_from_disk() -> Outcome {
    let folder = folder(|_, picture| picture)?;
    let [in_memory, on_disk] = both(folder.path(), &Options::default())?;
    let architecture = network_for(&on_disk)?;
    let each = [Training { seed: 1, ..settings()? }, Training { seed: 2, ..settings()? }];
    let trainer = |data| {
        let models = [1, 2].map(|seed| Model::initial(&architecture, seed));
        Trainer::new(&Network::of_many(&kernels(), &models)?, data, &each)
    };
    assert_refused(trainer(&on_disk)?.step(3).map(drop), "images on disk");
    let [expected, found] = [&in_memory, &on_disk].map(|data| trainer(data)?.run(&mut |_| {}));
    assert!(found?.iter().zip(expected?).all(|(found, expected)| found.model == expected.model));
    Ok(())
}
