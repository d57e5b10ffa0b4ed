//! Printed plans, so that a lost fusion fails without any timing.

use gibbon::kernel::{Kernels, Precision};
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::Network;
use gibbon::train::Trainer;
use gibbon::{Shape, wgpu};

use crate::support::{Outcome, kernels, kernels_within, random_data, tiny_problem};

/// The step's dispatches and its arithmetic. Which sums are split depends on the adapter.
fn step(kernels: &Kernels, architecture: &Architecture, method: Method) -> Outcome<String> {
    let data = random_data(architecture.input(), 50, 4)?;
    let network = Network::new(kernels, &Model::initial(architecture, 0))?;
    let plan =
        Trainer::new(&network, &data, &[Training { method, ..Training::default() }])?.step(50)?;
    let printed = plan.to_string();
    let lines: Vec<_> =
        printed.lines().filter(|line| !line.ends_with("(adding the parts)")).collect();
    Ok(format!("{}\n{} FLOP an image", lines.join("\n"), plan.flops() / 50))
}

#[test]
fn the_papers_steps() -> Outcome {
    let paper = Architecture::new(&Description::open("paper")?, Shape::new(1, 28, 28), 10)?;
    for kernels in Kernels::every_schedule(kernels().gpu())
        .iter()
        .filter(|it| it.precision() == Precision::F32)
    {
        for method in [Method::Standard, Method::Mixed] {
            insta::assert_snapshot!(
                format!("{}-{}", kernels.schedule(), method.name()),
                step(kernels, &paper, method)?
            );
        }
    }
    Ok(())
}

#[test]
fn a_residual_networks_step() -> Outcome {
    insta::assert_snapshot!(
        "residual",
        step(&kernels_within(wgpu::Limits::defaults())?, &tiny_problem(1)?.0, Method::Noise)?
    );
    Ok(())
}
