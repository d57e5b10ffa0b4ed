//! The operations that only imported graphs have: their gradient rules, and their fusion.

use gibbon::gpu::{Gpu, StandIn};
use gibbon::graph::{Rewrite, Wanted};
use gibbon::kernel::{Kernels, Precision};
use gibbon::model::Model;
use gibbon::network::{Gradients, Mode, Network, Pass};
use gibbon::reference::{Net, widen};

use super::cases::{Case, reference, run};
use crate::support::{Outcome, assert_close, fixture, kernels};

const FIXTURES: [&str; 4] = ["attention", "branches", "norms", "moves"];

fn load(name: &str) -> Outcome<(Model, Case)> {
    let path = fixture(&format!("onnx/{name}.onnx"));
    let case = Case::beside(&path)?;
    Ok((case.load(&path)?, case))
}

#[test]
fn the_rules_match_finite_differences() -> Outcome {
    const STEP: f64 = 1e-6;
    for name in FIXTURES {
        let (model, case) = load(name)?;
        let net = Net::new(&model);
        let image = widen(&case.images[..case.shape.size()]);
        let loss_with = |pixel: usize, change: f64| {
            let mut image = image.clone();
            image[pixel] += change;
            net.cross_entropy(&[(1.0, image, 0)], None).loss
        };
        let slope = |pixel| (loss_with(pixel, STEP) - loss_with(pixel, -STEP)) / (2.0 * STEP);
        let slopes: Vec<_> = (0..image.len()).map(slope).collect();
        assert_close(&net.cross_entropy(&[(1.0, image, 0)], None).image, &slopes, 1e-6);
    }
    Ok(())
}

#[test]
fn they_match_the_reference_under_each_schedule_and_with_no_rewrite() -> Outcome {
    let mut schedules = Kernels::every_schedule(kernels().gpu());
    schedules.retain(|it| it.precision() == Precision::F32);
    for name in FIXTURES {
        let (model, case) = load(name)?;
        let expected = reference(&model, &case.images);
        let others = schedules[1..].iter().map(|kernels| (kernels, &Rewrite::ALL[..]));
        for (kernels, rewrites) in others.chain([(&schedules[0], &[][..])]) {
            let network = Network::with_rewrites(kernels, std::slice::from_ref(&model), rewrites)?;
            let found = run(&network, &case.images)?;
            assert_close(&found[0], &expected[0], 2e-5);
            assert_close(&found[1], &expected[1], 1e-4);
        }
    }
    Ok(())
}

#[test]
fn their_plans_keep_their_fusions() -> Outcome {
    for name in ["attention", "branches"] {
        let network = Network::new(&Kernels::new(&Gpu::stand_in(StandIn::Gpu)), &load(name)?.0)?;
        let pass = Pass::new(&network, 8, Wanted::IMAGES)?;
        let gradients = Gradients { images: true, parameters: None };
        let forward = pass.forward(pass.batch(), Mode::Search)?;
        let plan = forward.then(pass.backward(pass.batch(), Mode::Search, gradients)?);
        insta::assert_snapshot!(name, plan);
    }
    Ok(())
}
