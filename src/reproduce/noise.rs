//! Senzaki, Ohata and Matsuura's experiments on adversarial training with a noise term.

use serde::{Deserialize, Serialize};

use super::Scale;
use crate::model::{Method, Training};
use crate::statistics;
use crate::sweep::{Cell, Outcome, distinct};

/// The paper also grades its grid of ε and ζ at this budget.
pub const FURTHER_EPSILON: f32 = 0.15;
/// What the paper reports of each model.
pub const CONDITIONS: [&str; 3] = ["clean", "noise", "fgsm"];

/// The values that the quick scale keeps, in both grids.
const COARSE_WEIGHTS: [[f32; 3]; 2] = [[0.0, 0.4, 0.8], [0.0, 0.1, 0.2]];
const COARSE_RADII: [f32; 3] = [0.1, 0.25, 0.4];

/// One of the paper's sets of models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Experiment {
    /// Standard, adversarial and the proposed training.
    Methods,
    /// The grid of α and β.
    AlphaBeta,
    /// The grid of ε and ζ.
    EpsilonZeta,
}

/// The one protocol for every row.
pub struct Protocol {
    /// The built-in network.
    pub network: &'static str,
    /// The limits on the images to train on, and to grade on. MNIST's first ones are the built-in
    /// sample, so the quick scale gives the same results on both.
    pub images: [usize; 2],
    /// The settings of the proposed method.
    pub training: Training,
    scale: Scale,
    experiments: &'static [Experiment],
}

/// A model of ours beside the paper's.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// Its settings.
    pub cell: Cell,
    /// The paper's accuracy under each of [`CONDITIONS`].
    pub published: [f64; 3],
    /// Ours, once it has been run.
    pub measured: Option<Outcome>,
}

/// One experiment's rows.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// Which.
    pub experiment: Experiment,
    /// In the paper's order.
    pub rows: Vec<Row>,
    /// Under each of [`CONDITIONS`], the mean of ours minus the paper's.
    pub mean_difference: [Option<f64>; 3],
    /// Under each of [`CONDITIONS`], the mean distance between ours and the paper's.
    pub mean_absolute_difference: [Option<f64>; 3],
}

#[derive(Deserialize)]
struct Published {
    alpha: Option<f32>,
    beta: Option<f32>,
    epsilon: Option<f32>,
    zeta: Option<f32>,
    clean: f64,
    noise: f64,
    fgsm: f64,
}

impl Protocol {
    /// The three methods, and with `grids` the two grids as well.
    pub fn new(scale: Scale, grids: bool, seed: u64) -> Self {
        use Experiment::{AlphaBeta, EpsilonZeta, Methods};
        let experiments: &[_] = if grids { &[Methods, AlphaBeta, EpsilonZeta] } else { &[Methods] };
        let training = Training { method: Method::Mixed, seed, ..Training::default() };
        match scale {
            Scale::Full => {
                Self { network: "paper", images: [usize::MAX; 2], training, scale, experiments }
            }
            Scale::Quick => {
                let training = Training { epochs: 6, learning_rate: 3e-3, ..training };
                Self { network: "small", images: [5000, 1000], training, scale, experiments }
            }
        }
    }

    /// The models to train. Those that two experiments share come once.
    pub fn cells(&self) -> Vec<Cell> {
        distinct(self.experiments.iter().flat_map(|&it| self.rows(it)).map(|row| row.cell))
    }

    /// Sets the finished cells beside the published ones.
    pub fn compare(&self, outcomes: &[Outcome]) -> Vec<Comparison> {
        let comparison = |&experiment: &Experiment| {
            let mut rows = self.rows(experiment);
            rows.iter_mut().for_each(|row| {
                row.measured = outcomes.iter().find(|it| it.cell == row.cell).cloned()
            });
            let mean = |of: fn(f64) -> f64| {
                [0, 1, 2].map(|column| {
                    let differences: Vec<_> = rows
                        .iter()
                        .filter_map(|row| {
                            Some(of(row.accuracy(CONDITIONS[column])? - row.published[column]))
                        })
                        .collect();
                    statistics::mean(&differences)
                })
            };
            Comparison {
                experiment,
                mean_difference: mean(|it| it),
                mean_absolute_difference: mean(f64::abs),
                rows,
            }
        };
        self.experiments.iter().map(comparison).collect()
    }

    fn rows(&self, experiment: Experiment) -> Vec<Row> {
        let text = match experiment {
            Experiment::Methods => include_str!("../../data/published/methods.csv"),
            Experiment::AlphaBeta => include_str!("../../data/published/alpha-beta.csv"),
            Experiment::EpsilonZeta => include_str!("../../data/published/epsilon-zeta.csv"),
        };
        let usual = Cell::of(&self.training);
        let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize().map(|row| {
            let Published { alpha, beta, epsilon, zeta, clean, noise, fgsm } =
                row.expect("the built-in tables parse");
            let alpha = alpha.unwrap_or(usual.alpha);
            let beta = beta.unwrap_or(usual.beta);
            let epsilon = epsilon.unwrap_or(usual.epsilon);
            let zeta = zeta.unwrap_or(usual.zeta);
            Row {
                cell: Cell { alpha, beta, epsilon, zeta, ..usual },
                published: [clean, noise, fgsm],
                measured: None,
            }
        });
        let coarse = |Row { cell, .. }: &Row| {
            let radii = [cell.epsilon, cell.zeta].iter().all(|it| COARSE_RADII.contains(it));
            radii
                && COARSE_WEIGHTS[0].contains(&cell.alpha)
                && COARSE_WEIGHTS[1].contains(&cell.beta)
        };
        rows.filter(|row| {
            self.scale == Scale::Full || experiment == Experiment::Methods || coarse(row)
        })
        .collect()
    }
}

impl Row {
    /// Our accuracy under a condition, if it has been measured.
    pub fn accuracy(&self, condition: &str) -> Option<f64> {
        self.measured.as_ref()?.accuracy.get(condition).copied()
    }
}
