//! Audits a model in steps, stops early, and carries on from a file.

use gibbon::data::{Dataset, Split};
use gibbon::evaluate::{Grading, Run};
use gibbon::model::{Architecture, Description, Training};
use gibbon::{gpu::Gpu, kernel::Kernels, network::Network, train::train};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kernels = Kernels::new(&Gpu::new()?);
    let data = Dataset::sample(Split::Train)?;
    let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
    let training = Training { epochs: 2, learning_rate: 3e-3, ..Training::default() };
    let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;

    let network = Network::new(&kernels, &model)?;
    let test = Dataset::sample(Split::Test)?.first(100)?;
    let grading = Grading { epsilon: 0.05, ..Grading::default() };
    let saved = tempfile::NamedTempFile::new()?.into_temp_path();

    let mut run = Run::new(None, &network, &test, &grading)?;
    run.advance(250, &mut |_| {})?;
    run.save(&saved)?;

    let mut run = Run::resume(&saved, None, &network, &test, &grading)?;
    while let Some(stage) = run.stage() {
        println!("{}: up to {} images are left in all", stage.name, run.images_left());
        run.advance(100, &mut |_| {})?;
    }
    let grades = run.finish()?.grades;
    println!("worst case: {:.2}", grades.worst().accuracy());
    assert!(grades.worst().accuracy() < grades.clean().accuracy());
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
