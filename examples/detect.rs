//! Guards a model with a detector, and shows it a digit before and after an attack.

use gibbon::attack::{Attack, Recipe, craft};
use gibbon::data::{Dataset, Split};
use gibbon::detect::{Fitting, Guard, Partner, Verdict, fit};
use gibbon::model::{Architecture, Description, Method, Training};
use gibbon::{gpu::Gpu, kernel::Kernels, network::Network, train::train};

fn main() -> gibbon::Result<()> {
    let kernels = Kernels::new(&Gpu::new()?);
    let data = Dataset::sample(Split::Train)?;
    let digit = Dataset::sample(Split::Test)?.first(1)?;
    let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
    let training =
        Training { method: Method::Standard, learning_rate: 1e-3, ..Training::default() };
    let model = train(&kernels, &architecture, &data, &training, &mut |_| {})?.model;

    // The defaults calibrate on more images. `detector.save` and `Detector::load` keep the result.
    let fitting = Fitting { calibration_images: 50, false_alarms: 0.05, ..Fitting::default() };
    let (detector, _) = fit(&kernels, &model, &Partner::Noise, &data, &fitting, &mut |_| {})?;
    let mut guard = Guard::new(&kernels, &detector, 1)?;

    let recipe = Recipe::new(Attack::Lbfgs.search(None, None, None));
    let attacked = craft(&Network::new(&kernels, &model)?, &digit, &recipe, &mut |_| {})?.images;
    for (image, expected) in [(digit, Verdict::Benign), (attacked, Verdict::Adversarial)] {
        let judgement = guard.judge(&image.images(0..1))?;
        println!("class {}: {:?}", judgement.class, judgement.verdict);
        assert_eq!(judgement.verdict, expected);
    }
    Ok(())
}

#[test]
fn it_runs() -> gibbon::Result<()> {
    main()
}
