//! Attacks a model within a budget, and then looks for the least change that fools it.

use gibbon::attack::{Attack, Recipe, craft};
use gibbon::data::{Dataset, Split};
use gibbon::evaluate::{median, outcomes, success_rate};
use gibbon::model::{Architecture, Description, Method, Training};
use gibbon::{gpu::Gpu, kernel::Kernels, network::Network, train::train};

fn main() -> gibbon::Result<()> {
    let kernels = Kernels::new(&Gpu::new()?);
    let data = Dataset::sample(Split::Train)?;
    let digits = Dataset::sample(Split::Test)?.first(100)?;

    // `Model::load("model.onnx")` takes your own model instead.
    let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
    let training =
        Training { method: Method::Standard, learning_rate: 1e-3, ..Training::default() };
    let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;
    let network = Network::new(&kernels, &model)?;

    for (attack, epsilon) in [(Attack::Apgd, Some(0.2)), (Attack::Deepfool, None)] {
        let recipe = Recipe::new(attack.search(epsilon, None, None));
        let crafted = craft(&network, &digits, &recipe, &mut |_| {})?;
        // An attack never grades itself: a fresh forward pass does.
        let results = outcomes(&network, &digits, &crafted, &mut |_| {})?;
        let rate = success_rate(&results);
        let size = median(results.iter().map(|it| it.norms.l2));
        println!("{}: success rate {rate:.2?}, median L2 {size:.2?}", attack.name());
        assert!(rate > Some(0.95));
    }
    Ok(())
}

#[test]
fn it_runs() -> gibbon::Result<()> {
    main()
}
