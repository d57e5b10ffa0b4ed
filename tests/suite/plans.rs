//! Printed plans, so that a lost fusion fails without any timing.

use gibbon::Shape;
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::Network;
use gibbon::train::Trainer;

use crate::support::{Outcome, kernels, random_data, tiny_problem};

/// The step's dispatches and its arithmetic. Which sums are split depends on the adapter.
fn step(architecture: &Architecture, method: Method) -> Outcome<String> {
    let data = random_data(architecture.input(), 50, 4)?;
    let network = Network::new(&kernels(), &Model::initial(architecture, 0))?;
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
    insta::assert_snapshot!("standard", step(&paper, Method::Standard)?);
    insta::assert_snapshot!("mixed", step(&paper, Method::Mixed)?);
    Ok(())
}

#[test]
fn a_residual_networks_step() -> Outcome {
    insta::assert_snapshot!("residual", step(&tiny_problem(1)?.0, Method::Noise)?);
    Ok(())
}
