//! Attacks on images of a megapixel, where a software adapter's loops and buffers run out.

use gibbon::Shape;
use gibbon::attack::{Attack, Recipe};
use gibbon::data::Dataset;
use gibbon::evaluate::predict;
use gibbon::model::{Architecture, Description, Model, Norm};
use gibbon::network::Network;

use crate::attacks::changed;
use crate::support::{Outcome, kernels, random_data};

/// Every pixel reaches the logits, at little cost.
const LAYERS: &str = r#"layers = [
    { type = "conv", channels = 4, kernel = 16, stride = 16 },
    { type = "tanh" },
    { type = "average-pool" },
    { type = "dense" },
]"#;

/// Each attack's self-check compares its shader with the reference at this very size, and so fails
/// if a loop ends early.
fn assert_attacks_work(shape: Shape, attacks: &[(Attack, Norm)]) -> Outcome {
    let architecture = Architecture::new(&Description::parse(LAYERS)?, shape, 2)?;
    let network = Network::new(&kernels(), &Model::initial(&architecture, 1))?;
    let data = random_data(shape, 1, 2)?;
    let class = predict(&network, &data, None, &mut |_| {})?[0].class as u32;
    let data = Dataset::new(shape, data.pixels().clone(), Some(vec![class]))?;
    let original = data.images(0..1);
    for &(attack, norm) in attacks {
        let epsilon = if norm == Norm::L2 { 3.0 } else { 0.01 };
        let recipe = Recipe { norm, ..Recipe::new(attack.within(epsilon, Some(3), None)) };
        let image = changed(&network, &data, &recipe)?;
        let changes = image.iter().zip(&original).map(|(new, old)| f64::from(new - old).abs());
        let length = match norm {
            Norm::L2 => changes.map(|it| it * it).sum::<f64>().sqrt(),
            Norm::Linf => changes.fold(0.0, f64::max),
        };
        assert!(length > 0.0 && length < 1.001 * f64::from(epsilon), "{attack:?}: {length}");
    }
    Ok(())
}

#[test]
fn every_search_takes_a_megapixel() -> Outcome {
    use Attack::{Apgd, Cw, Deepfool, Jsma, Lbfgs, Pgd, Square};
    // Each loops over the image most often in L2.
    let attacks = [Pgd, Apgd, Square, Deepfool, Cw, Jsma, Lbfgs].map(|it| (it, Norm::L2));
    assert_attacks_work(Shape::new(3, 1024, 1024), &attacks)
}
