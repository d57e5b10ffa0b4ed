//! Choosing some of a split's images. Files often come sorted by class, so the first ones can't
//! stand for the rest.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

/// What a result says of images that [`in_turns`] chose.
pub(super) const DRAWN_EVENLY: &str = "grouped by class, so drawn evenly from the classes";

/// The numbers below `count` in a random order. One seed has many independent streams.
pub(crate) fn shuffled(count: usize, seed: u64, stream: u64) -> Vec<u32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(stream);
    let mut order: Vec<_> = (0..count as u32).collect();
    order.shuffle(&mut random);
    order
}

/// Up to `wanted` of `count` images at random, and the others, each in rising order. With the same
/// seed, a smaller draw is part of a larger one.
pub(crate) fn draw(count: usize, wanted: usize, seed: u64) -> [Vec<usize>; 2] {
    let mut drawn: Vec<_> = shuffled(count, seed, 1).into_iter().map(|it| it as usize).collect();
    let mut others = drawn.split_off(wanted.min(count));
    drawn.sort_unstable();
    others.sort_unstable();
    [drawn, others]
}

/// Whether the label changes at most half as often as it would in a shuffled order.
pub(super) fn is_grouped(labels: &[u32]) -> bool {
    let mut sizes = HashMap::<u32, f64>::new();
    labels.iter().for_each(|&label| *sizes.entry(label).or_default() += 1.0);
    let count = labels.len() as f64;
    let by_chance = count - sizes.values().map(|size| size * size).sum::<f64>() / count;
    let changes = labels.array_windows().filter(|[label, next]| label != next).count();
    changes > 0 && 2.0 * changes as f64 <= by_chance
}

/// Each class's first image, then each one's second, and so on, up to `limit`. With more classes
/// than that, those that get an image are spaced evenly, since neighbours tend to be alike.
pub(super) fn in_turns(labels: &[u32], limit: usize) -> Vec<usize> {
    let mut seen = HashMap::<u32, usize>::new();
    let turn = |&label: &u32| *seen.entry(label).and_modify(|turn| *turn += 1).or_default();
    let turns: Vec<_> = labels.iter().map(turn).collect();
    let mut order: Vec<_> = (0..labels.len()).collect();
    order.sort_by_key(|&image| turns[image]);
    if limit < seen.len() {
        return (0..limit).map(|pick| order[pick * seen.len() / limit]).collect();
    }
    order.truncate(limit);
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_one_class_are_told_from_a_shuffle() {
        let sorted: Vec<_> = (0..300).map(|image| image / 30).collect();
        let mixed: Vec<_> = shuffled(300, 0, 0).iter().map(|&it| sorted[it as usize]).collect();
        let pairs: Vec<_> = (0..300).map(|image| image / 2).collect();
        let rare: Vec<_> = mixed.iter().map(|&label| u32::from(label == 0)).collect();
        assert!(is_grouped(&sorted) && is_grouped(&sorted.repeat(2)) && is_grouped(&pairs));
        assert!(!is_grouped(&mixed) && !is_grouped(&rare) && !is_grouped(&[4; 9]));
    }

    #[test]
    fn classes_take_turns_or_are_spaced_evenly() {
        assert_eq!(in_turns(&[5, 5, 5, 2, 7, 7], 5), [0, 3, 4, 1, 5]);
        assert_eq!(in_turns(&[0, 0, 1, 1, 2, 2, 3, 3], 2), [0, 4]);
    }
}
