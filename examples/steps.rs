//! Trains in steps, stops halfway, and carries on from a checkpoint.

use gibbon::data::{Dataset, Split};
use gibbon::model::{Architecture, Description, Model, Training};
use gibbon::train::Run;
use gibbon::{gpu::Gpu, kernel::Kernels};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kernels = Kernels::new(&Gpu::new()?);
    let data = Dataset::sample(Split::Train)?;
    let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
    let training = Training { epochs: 2, learning_rate: 3e-3, ..Training::default() };
    let checkpoint = tempfile::NamedTempFile::new()?.into_temp_path();

    let mut run = Run::new(&kernels, &architecture, &data, &training)?;
    run.advance(run.steps_left() / 2, &mut |_| {})?;
    run.save(&checkpoint)?;

    let mut run = Run::resume(&checkpoint, &kernels, &architecture, &data, &training)?;
    while run.steps_left() > 0 {
        run.advance(50, &mut |_| {})?;
        println!("step {}, {} epoch(s) done", run.steps_taken(), run.epochs().len());
    }
    let model = run.finish(&mut |_| {})?.model;

    // Bytes suit a database, or `include_bytes!`.
    assert!(Model::from_bytes(&model.to_bytes()?)? == model);
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
