//! Trains a network against PGD on the built-in digits, and grades it.

use gibbon::data::{Dataset, Split};
use gibbon::evaluate::{Grading, evaluate};
use gibbon::model::{Architecture, Description, Method, Training};
use gibbon::{Progress, gpu::Gpu, kernel::Kernels, network::Network, train::train};

fn main() -> gibbon::Result<()> {
    let kernels = Kernels::new(&Gpu::new()?);
    // `Dataset::open` takes your own files, and `Description::open` your own layers.
    let data = Dataset::sample(Split::Train)?;
    let test = Dataset::sample(Split::Test)?;
    let architecture =
        Architecture::new(&Description::open("mlp")?, data.shape(), data.classes()?)?;

    let method = Method::Pgd;
    let epsilon = 0.1;
    let training =
        Training { method, epsilon, epochs: 3, learning_rate: 3e-3, ..Training::default() };
    let trained = train(&kernels, &architecture, &data, &training, &mut |progress| {
        if let Progress::Reviewed { epoch, pgd, .. } = progress {
            println!("epoch {epoch}: {pgd:.3} of the held-out images survive PGD");
        }
    })?;
    // `trained.model.save("model.safetensors")` would keep it.

    let network = Network::new(&kernels, &trained.model)?;
    let grades =
        evaluate(&network, &test, &Grading { epsilon, ..Grading::default() }, &mut |_| {})?;
    grades.0.iter().for_each(|grade| println!("{}: {:.3}", grade.name, grade.accuracy()));
    assert!(grades.worst().accuracy() > 0.4);
    Ok(())
}

#[test]
fn it_runs() -> gibbon::Result<()> {
    main()
}
