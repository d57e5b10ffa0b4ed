//! The class that an attack aims for.

use std::fmt;
use std::str::FromStr;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::Result;
use crate::error::ensure;

/// How each image's target class is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The class after its label, wrapping round.
    Next,
    /// Any class but its label.
    Random,
    /// Its label, which gives a benign distortion rather than an attack.
    Own,
    /// This class.
    Class(u32),
}

impl Target {
    /// The target of each image with these labels.
    pub fn classes(self, labels: &[u32], classes: usize, seed: u64) -> Result<Vec<u32>> {
        self.classes_at(labels, &Vec::from_iter(0..labels.len()), classes, seed)
    }

    /// The target of each image with these labels and these places in the data. A random one goes by
    /// the place, so that it is the same in any company.
    pub(super) fn classes_at(
        self,
        labels: &[u32],
        places: &[usize],
        classes: usize,
        seed: u64,
    ) -> Result<Vec<u32>> {
        let classes = classes as u32;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let last = places.iter().max().filter(|_| self == Self::Random);
        let offsets: Vec<_> =
            (0..last.map_or(0, |last| last + 1)).map(|_| random.random_range(1..classes)).collect();
        if let Self::Class(class) = self {
            ensure!(
                class < classes,
                Mismatch,
                "the target is {class}, but the model's classes are 0 to {}",
                classes - 1
            );
        }
        let target = |(&label, &place): (&u32, &usize)| match self {
            Self::Next => (label + 1) % classes,
            Self::Random => (label + offsets[place]) % classes,
            Self::Own => label,
            Self::Class(class) => class,
        };
        Ok(labels.iter().zip(places).map(target).collect())
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named =
            [Self::Next, Self::Random, Self::Own].into_iter().find(|it| it.to_string() == text);
        named
            .or(text.parse().ok().map(Self::Class))
            .ok_or("expected next, random, own or a class number")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Next => f.write_str("next"),
            Self::Random => f.write_str("random"),
            Self::Own => f.write_str("own"),
            Self::Class(class) => write!(f, "{class}"),
        }
    }
}
