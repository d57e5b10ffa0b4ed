//! Lists of settings, and the cells that they make.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;
use crate::model::{Training, parse_fraction};

const MOST_CELLS: usize = 100_000;

/// The settings that differ within a sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the field of `Training` with its name")]
pub struct Cell {
    pub alpha: f32,
    pub beta: f32,
    pub epsilon: f32,
    pub zeta: f32,
    pub learning_rate: f32,
    pub seed: u64,
}

impl Cell {
    /// The cell that these settings are in.
    pub fn of(training: &Training) -> Self {
        let Training { epsilon, zeta, learning_rate, seed, .. } = *training;
        Self { alpha: training.alpha(), beta: training.beta(), epsilon, zeta, learning_rate, seed }
    }

    /// `shared`, moved to this cell.
    pub fn training(self, shared: &Training) -> Training {
        let Self { alpha, beta, epsilon, zeta, learning_rate, seed } = self;
        Training {
            alpha: Some(alpha),
            beta: Some(beta),
            epsilon,
            zeta,
            learning_rate,
            seed,
            ..shared.clone()
        }
    }
}

/// It also names the cell's files.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { alpha, beta, epsilon, zeta, learning_rate, seed } = self;
        write!(
            f,
            "alpha{alpha}_beta{beta}_epsilon{epsilon}_zeta{zeta}_rate{learning_rate}_seed{seed}"
        )
    }
}

/// Numbers, and ranges of them that include both ends: `0,0.4`, `0:1:0.1`, or `0:4` in steps of 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Values<T>(pub Vec<T>);

impl FromStr for Values<f32> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Sums are taken on the decimals, so that 3 × 0.1 is the 0.3 that one would type.
        let decimal = |value: f32| value.to_string().parse::<f64>().unwrap_or(f64::NAN);
        list(text, parse_fraction, |[first, last, step]| {
            let [first, last, step] = [first, last, step].map(decimal);
            let count = ((last - first) / step + 1e-4).floor() + 1.0;
            (count, Box::new(move |n| (((first + n as f64 * step) * 1e12).round() / 1e12) as f32))
        })
    }
}

impl FromStr for Values<u64> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| {
            text.trim()
                .parse()
                .map_err(|_| "expected whole numbers such as 0,1,2 or 0:4".to_owned())
        };
        list(text, parse, |[first, last, step]: [u64; 3]| {
            let steps = last.checked_sub(first).and_then(|span| span.checked_div(step));
            (
                steps.map_or(0.0, |steps| steps as f64 + 1.0),
                Box::new(move |n| first + n as u64 * step),
            )
        })
    }
}

/// The length of a range, and its n-th value.
type Range<T> = (f64, Box<dyn Fn(usize) -> T>);

fn list<T: Copy + From<u8>>(
    text: &str,
    parse: fn(&str) -> Result<T, String>,
    range: impl Fn([T; 3]) -> Range<T>,
) -> Result<Values<T>, String> {
    let mut values = Vec::new();
    for item in text.split(',') {
        let (count, nth) = match item.split(':').map(parse).collect::<Result<Vec<_>, _>>()?[..] {
            [value] => {
                values.push(value);
                continue;
            }
            [first, last] => range([first, last, 1.into()]),
            [first, last, step] => range([first, last, step]),
            _ => return Err(format!("{item} is not first:last:step")),
        };
        if !(1.0..=MOST_CELLS as f64).contains(&count) {
            return Err(format!(
                "the range {item} must hold between 1 and {MOST_CELLS} values: check its ends and its step"
            ));
        }
        values.extend((0..count as usize).map(nth));
    }
    Ok(Values(values))
}

/// The values that each setting takes. One that is left out has its usual value.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct Grid {
    /// Weights of the adversarial images' loss, as in 0,0.4 or 0:1:0.1 (default: the method's)
    #[cfg_attr(feature = "cli", arg(long = "alpha", value_name = "LIST"))]
    pub alphas: Option<Values<f32>>,
    /// Weights of the noisy images' loss (default: the method's)
    #[cfg_attr(feature = "cli", arg(long = "beta", value_name = "LIST"))]
    pub betas: Option<Values<f32>>,
    /// Budgets of the attack in training (default: 0.25)
    #[cfg_attr(feature = "cli", arg(long = "epsilon", value_name = "LIST"))]
    pub epsilons: Option<Values<f32>>,
    /// Sizes of the noise in training (default: 0.25)
    #[cfg_attr(feature = "cli", arg(long = "zeta", value_name = "LIST"))]
    pub zetas: Option<Values<f32>>,
    /// Learning rates (default: 0.0001, or 0.2 with batch norm)
    #[cfg_attr(feature = "cli", arg(long = "learning-rate", value_name = "LIST"))]
    pub learning_rates: Option<Values<f32>>,
    /// Seeds, as in 0:4 (default: 0)
    #[cfg_attr(feature = "cli", arg(long = "seed", value_name = "LIST"))]
    pub seeds: Option<Values<u64>>,
}

impl Grid {
    /// Every combination, once, but for those with α + β above 1.
    pub fn cells(&self, shared: &Training) -> Result<Vec<Cell>> {
        fn cross<T: Copy>(
            all: Vec<Training>,
            values: &Option<Values<T>>,
            set: fn(&mut Training, T),
        ) -> Result<Vec<Training>> {
            let Some(Values(values)) = values else { return Ok(all) };
            ensure!(
                all.len() * values.len() <= MOST_CELLS,
                Setting,
                "a sweep has at most {MOST_CELLS} cells: split the grid over several folders"
            );
            let with = |mut training: Training, value| {
                set(&mut training, value);
                training
            };
            Ok(all
                .iter()
                .flat_map(|it| values.iter().map(|&value| with(it.clone(), value)))
                .collect())
        }
        let all = cross(vec![shared.clone()], &self.alphas, |it, alpha| it.alpha = Some(alpha))?;
        let mut all = cross(all, &self.betas, |it, beta| it.beta = Some(beta))?;
        // A weight that is out of range by itself is a mistake, which the check below names.
        all.retain(|it| it.clean_weight() >= 0.0 || it.alpha() > 1.0 || it.beta() > 1.0);
        ensure!(!all.is_empty(), Setting, "alpha + beta is above 1 in every cell");
        let all = cross(all, &self.epsilons, |it, epsilon| it.epsilon = epsilon)?;
        let all = cross(all, &self.zetas, |it, zeta| it.zeta = zeta)?;
        let all = cross(all, &self.learning_rates, |it, rate| it.learning_rate = rate)?;
        let all = cross(all, &self.seeds, |it, seed| it.seed = seed)?;
        all.iter().try_for_each(Training::check)?;
        Ok(distinct(all.iter().map(Cell::of)))
    }
}

/// Each cell where it first comes.
pub(crate) fn distinct(cells: impl IntoIterator<Item = Cell>) -> Vec<Cell> {
    let mut seen = HashSet::new();
    cells.into_iter().filter(|cell| seen.insert(cell.to_string())).collect()
}
