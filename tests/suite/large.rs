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
#[test]
fn the_heaviest_searches_take_a_megapixel() -> Outcome {
    let shape = Shape::new(3, 1024, 1024);
    let architecture = Architecture::new(&Description::parse(LAYERS)?, shape, 2)?;
    let network = Network::new(&kernels(), &Model::initial(&architecture, 1))?;
    let data = random_data(shape, 1, 2)?;
    let class = predict(&network, &data, None, &mut |_| {})?[0].class as u32;
    let data = Dataset::new(shape, data.pixels()?.into_owned(), Some(vec![class]))?;
    let original = data.images(0..1);
    // No search loops over the image more often, or keeps more of it, than these do in L2.
    for attack in [Attack::Lbfgs, Attack::Apgd, Attack::Jsma] {
        let recipe = Recipe { norm: Norm::L2, ..Recipe::new(attack.within(3.0, Some(2), None)) };
        let image = changed(&network, &data, &recipe)?;
        let squares = image.iter().zip(&original).map(|(new, old)| f64::from(new - old).powi(2));
        let length = squares.sum::<f64>().sqrt();
        assert!(length > 0.0 && length < 3.001, "{attack:?}: {length}");
    }
    Ok(())
}
