//! Signs that a model's gradients mislead attacks, so that their result flatters it.

use serde::Serialize;

use super::{Grade, Grades};
use crate::attack::Attack;
use crate::statistics::interval;

/// FGSM is weaker than an iterative attack on every network, often by thirty points. It is a sign
/// only if it surely leaves more than this share of the right answers, and the other surely breaks more.
const MOST: f64 = 0.75;
/// Square finds the odd image that gradients miss on any network. It is a sign, as zero gradients
/// are, only surely above this share of the images.
const A_FEW: f64 = 0.02;

/// One sign of masked gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "sign", rename_all = "kebab-case")]
pub enum Sign {
    /// One step leaves most images, although many steps break most.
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

/// `flat` tells, for some images that the model has right, whether the gradient is zero.
pub(super) fn signs(grades: &Grades, flat: &[bool]) -> Vec<Sign> {
    let follows_gradients = |attack: Attack| {
        !attack.seeks_least_change() && ![Attack::Fgsm, Attack::Square].contains(&attack)
    };
    let iterative = grades.0.iter().filter(|grade| grade.attack.is_some_and(follows_gradients));
    let strongest = iterative.min_by_key(|grade| grade.count());
    let images = flat.iter().filter(|&&flat| flat).count();
    let of = flat.len();
    let signs = [
        strongest.and_then(|strongest| fgsm_far_above(grades, strongest)),
        strongest.and_then(|_| square_beats_gradients(grades)),
        is_surely_above(A_FEW, images, of).then_some(Sign::ZeroGradients { images, of }),
    ];
    signs.into_iter().flatten().collect()
}

fn is_surely_above(share: f64, images: usize, of: usize) -> bool {
    images > 1 && interval(images, of)[0] > share
}

fn fgsm_far_above(grades: &Grades, strongest: &Grade) -> Option<Sign> {
    let one_step = grades.0.iter().find(|grade| grade.attack == Some(Attack::Fgsm))?;
    let right_in =
        |grade: &Grade| strongest.images.iter().filter(|&&image| grade.has_right(image)).count();
    let clean = right_in(grades.clean());
    let left = right_in(one_step);
    let is_sign = is_surely_above(MOST, left.min(clean), clean)
        && is_surely_above(MOST, clean - strongest.count(), clean);
    let fgsm = left as f64 / strongest.images.len() as f64;
    is_sign.then_some(Sign::FgsmFarAboveIterative { fgsm, iterative: strongest.accuracy() })
}

fn square_beats_gradients(grades: &Grades) -> Option<Sign> {
    let searches =
        grades.0.iter().filter(|it| matches!(it.attack, Some(Attack::Square | Attack::Auto)));
    let searched = &searches.max_by_key(|grade| grade.images.len())?.images;
    let only_by_square = |image: &&usize| {
        let attacks = grades.0.iter().filter(|grade| grade.attack.is_some());
        let mut breaks = attacks.filter_map(|grade| grade.break_of(**image)).peekable();
        breaks.peek().is_some() && breaks.all(|it| it.by_square)
    };
    let images = searched.iter().filter(only_by_square).count();
    let of = searched.len();
    is_surely_above(A_FEW, images, of).then_some(Sign::SquareBeatsGradients { images, of })
}
