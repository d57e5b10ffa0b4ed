//! Signs that a model's gradients mislead attacks, so that their result flatters it.

use serde::Serialize;

use super::{Grade, Grades};
use crate::attack::Attack;

/// Gaps in accuracy, and shares of images, that count as a sign.
const WIDE_GAP: f64 = 0.25;
const SMALL_SHARE: f64 = 0.01;

/// One sign of masked gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "sign", rename_all = "kebab-case")]
pub enum Sign {
    /// One step leaves far more than many do.
    FgsmFarAboveIterative {
        /// The accuracy under FGSM.
        fgsm: f64,
        /// The lowest under an iterative attack that uses gradients, on the same images.
        iterative: f64,
    },
    /// A random search fooled images that every gradient attack left.
    SquareBeatsGradients {
        /// How many.
        images: usize,
        /// Of how many.
        of: usize,
    },
    /// The gradient is zero at images that the model has right.
    ZeroGradients {
        /// How many.
        images: usize,
        /// Of how many.
        of: usize,
    },
}

/// `flat` tells whether each of the first images has a gradient of zero.
pub(super) fn signs(grades: &Grades, flat: &[bool]) -> Vec<Sign> {
    let notable = |images: usize, of: usize| images > 1 && images as f64 > SMALL_SHARE * of as f64;
    let of_attack = |wanted: fn(Attack) -> bool| {
        grades.0.iter().filter(move |it| it.attack.is_some_and(wanted))
    };
    let climbing = || {
        of_attack(|it| !it.seeks_least_change() && ![Attack::Fgsm, Attack::Square].contains(&it))
    };
    let mut signs = Vec::new();

    let strongest = climbing().min_by_key(|grade| grade.count());
    if let (Some(one_step), Some(strongest)) =
        (of_attack(|it| it == Attack::Fgsm).next(), strongest)
    {
        let shared = Grade::of(one_step.correct[..strongest.correct.len()].to_vec());
        let (fgsm, iterative) = (shared.accuracy(), strongest.accuracy());
        signs.extend(
            (fgsm > iterative + WIDE_GAP)
                .then_some(Sign::FgsmFarAboveIterative { fgsm, iterative }),
        );
    }

    let fooled = |image: usize, by_square: bool| {
        of_attack(|_| true).any(|grade| grade.fails(image) && grade.by_square[image] == by_square)
    };
    let searched = of_attack(|it| [Attack::Square, Attack::Auto].contains(&it))
        .map(|it| it.correct.len())
        .max();
    if let (Some(of), Some(_)) = (searched, strongest) {
        let only_square = |&image: &usize| {
            grades.clean().correct[image] && fooled(image, true) && !fooled(image, false)
        };
        let images = (0..of).filter(only_square).count();
        signs.extend(notable(images, of).then_some(Sign::SquareBeatsGradients { images, of }));
    }

    let (images, of) = (
        flat.iter().zip(&grades.clean().correct).filter(|(flat, right)| **flat && **right).count(),
        flat.len(),
    );
    signs.extend(notable(images, of).then_some(Sign::ZeroGradients { images, of }));
    signs
}
