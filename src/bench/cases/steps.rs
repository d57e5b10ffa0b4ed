//! Cases for the kernels round a network: losses, attacks, optimisers and drawing.

use super::{AWKWARD, Case, case};
use crate::Shape;
use crate::check::Trial;
use crate::kernel::{Aim, Limits, Loss, Noise, Squeezer, Step};
use crate::model::{Augment, Norm, Optimizer};

pub fn losses() -> Vec<Case> {
    let table = [
        ("saturated cross-entropy", 101, 3000.0, Some(Loss::CrossEntropy)),
        ("saturated margins", 3, 3000.0, None),
        ("log-odds", 10, 50.0, Some(Loss::LogOdds)),
    ];
    table
        .map(|(name, classes, spread, loss)| {
            case(name, AWKWARD, Trial::SaturatedLoss { classes, spread, loss })
        })
        .into()
}

pub fn steps() -> Vec<Case> {
    let shape = Shape::new(3, 5, 4);
    let usual = Limits { size: 40, norm: Norm::Linf, clip: true, region: false };
    let unclipped = Limits { size: 37, clip: false, ..usual };
    let confined = Limits { region: true, ..usual };
    let euclidean = Limits { norm: Norm::L2, ..unclipped };
    let confined_euclidean = Limits { norm: Norm::L2, ..confined };
    let noise = |limits, noise, numbered| Step::Noise { limits, noise, numbered };
    let ascend = |limits, stop, descend| Step::Ascend { limits, stop, descend };
    let objective = |name, classes, gradient| Step::Objective { name, classes, gradient };
    let lbfgs = |limits, aim, losses| Step::Lbfgs { limits, aim, losses };
    let square = |limits, shape: Shape, numbered| Step::Square {
        limits: Limits { size: shape.size(), ..limits },
        shape,
        numbered,
    };
    let draw = |shape, bytes, augment| Step::Draw { shape, bytes, augment };
    let all = Augment { crop: true, flip: true, cutout: true };
    let squeeze = |squeezer, soft| Step::Squeeze { shape, squeezer, soft };
    let table = [
        ("cross-entropy of 2 classes", Step::Loss { classes: 2, loss: Some(Loss::CrossEntropy) }),
        ("margins", Step::Loss { classes: 10, loss: None }),
        ("log-odds objective", objective("log-odds", 7, true)),
        ("margin objective", objective("margin", 7, false)),
        ("lead objective", objective("lead", 7, true)),
        ("ratio loss", objective("ratio", 7, true)),
        ("ratio loss of 3 classes", objective("ratio", 3, true)),
        ("label's logit", objective("label", 7, true)),
        ("other logits", objective("others", 7, true)),
        ("divergence", Step::Divergence { classes: 7, weighted: true }),
        ("direction of the divergence", Step::Divergence { classes: 7, weighted: false }),
        ("unclipped sign noise", noise(unclipped, Noise::Signs, false)),
        ("random start", noise(usual, Noise::Uniform, false)),
        ("random start in a region", noise(confined, Noise::Uniform, true)),
        ("random start in L2", noise(euclidean, Noise::Uniform, false)),
        ("random start in L2 in a region", noise(confined_euclidean, Noise::Uniform, true)),
        ("pgd step", ascend(usual, true, false)),
        ("targeted pgd step in a region", ascend(confined, true, true)),
        ("unclipped step", ascend(unclipped, false, false)),
        ("step in L2", ascend(euclidean, false, false)),
        ("targeted step in L2 in a region", ascend(confined_euclidean, true, true)),
        ("l-bfgs", lbfgs(euclidean, Aim::Lambda, 1)),
        ("l-bfgs on two models", lbfgs(usual, Aim::Confidence, 2)),
        ("l-bfgs in a region", lbfgs(confined_euclidean, Aim::Distance(1.0), 1)),
        ("apgd", Step::Apgd(usual)),
        ("apgd in L2", Step::Apgd(euclidean)),
        ("apgd in L2 in a region", Step::Apgd(confined_euclidean)),
        ("square", square(usual, shape, true)),
        ("unclipped square in L2", square(euclidean, Shape::new(3, 11, 13), false)),
        ("square in L2 in a region", square(confined_euclidean, shape, true)),
        ("deepfool", Step::DeepFool(euclidean)),
        ("deepfool in L∞ in a region", Step::DeepFool(confined)),
        ("carlini-wagner in a region", Step::CarliniWagner(confined_euclidean)),
        ("unclipped carlini-wagner in L∞", Step::CarliniWagner(unclipped)),
        ("jsma in a region", Step::Jsma(confined_euclidean)),
        ("unclipped jsma in L∞", Step::Jsma(unclipped)),
        ("1-bit squeeze", squeeze(Squeezer::Bits(1), false)),
        ("soft 3-bit squeeze", squeeze(Squeezer::Bits(3), true)),
        ("median squeeze", squeeze(Squeezer::Median, false)),
        ("2-bit squeeze gradient", Step::SqueezeGradient(shape, Squeezer::Bits(2))),
        ("median squeeze gradient", Step::SqueezeGradient(shape, Squeezer::Median)),
        ("odd adam", Step::Optimize(Optimizer::Adam, 1001)),
        ("adamw", Step::Optimize(Optimizer::AdamW, 1000)),
        ("odd adamw", Step::Optimize(Optimizer::AdamW, 1001)),
        ("sgd", Step::Optimize(Optimizer::Sgd, 1000)),
        ("odd sgd", Step::Optimize(Optimizer::Sgd, 1001)),
        ("average of the weights", Step::Average { size: 1000, warms_up: true }),
        ("running statistics", Step::Average { size: 14, warms_up: false }),
        ("label smoothing", Step::Loss { classes: 7, loss: Some(Loss::Smoothed(0.2)) }),
        ("draw bytes", draw(Shape::flat(40), true, Augment::default())),
        ("draw odd bytes", draw(Shape::flat(37), true, Augment::default())),
        ("draw floats", draw(Shape::flat(40), false, Augment::default())),
        ("crop, flip and cut out bytes", draw(Shape::new(3, 13, 22), true, all)),
        (
            "crop floats",
            draw(Shape::new(1, 16, 12), false, Augment { crop: true, ..Augment::default() }),
        ),
        ("schedule", Step::LookUp),
        ("tick", Step::Tick),
        ("swap rows", Step::SwapRows),
    ];
    table.map(|(name, step)| case(name, AWKWARD, Trial::Step(step))).into()
}
