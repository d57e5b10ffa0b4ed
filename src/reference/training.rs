//! The loss of one training step.

use super::{Backward, Ball, Net, divergence, log_odds, random, smoothed_cross_entropy};
use crate::graph::Port;
use crate::kernel::{Clock, Noise, Purpose};
use crate::model::{Hyperparameters, Method, Training};

/// A weight, an image and its label.
type Row = (f64, Vec<f64>, usize);

impl Net {
    /// The image that FGSM makes.
    pub fn fgsm(&self, ball: Ball, label: usize) -> Vec<f64> {
        ball.ascend(
            ball.original,
            &self.slope(ball.original, |logits| log_odds(logits, label)),
            ball.radius,
        )
    }

    /// The rows of a training step: the clean, adversarial and noisy copies of `batch`, each with
    /// the weight of its cross-entropy.
    pub fn training_rows(
        &self,
        batch: &[(Vec<f64>, usize)],
        training: &Training,
        now: Hyperparameters,
        clock: Clock,
    ) -> Vec<Row> {
        let clean = training.clean_weight();
        let alpha = training.alpha();
        let beta = training.beta();
        let weights = if training.method == Method::Trades {
            [clean + alpha, 0.0, beta]
        } else {
            [clean, alpha, beta]
        };
        let mut rows = Vec::new();
        for term in (0..3).filter(|&term| [weights[0], alpha, beta][term] > 0.0) {
            for (original, label) in batch {
                let ball = |radius: f32, norm| Ball {
                    original,
                    radius: radius.into(),
                    norm,
                    clip: !training.no_clip,
                };
                let draws = |purpose| random(clock, purpose, rows.len());
                let image = match term {
                    0 => original.clone(),
                    1 => self.adversary(
                        ball(now.epsilon, training.norm),
                        *label,
                        training,
                        now,
                        draws(Purpose::Start),
                    ),
                    _ => ball(training.zeta, Default::default())
                        .noisy(Noise::Signs, draws(Purpose::Noise)),
                };
                rows.push((f64::from(weights[term]) / batch.len() as f64, image, *label));
            }
        }
        rows
    }

    /// The loss of those rows, for a batch of `images`, in training.
    pub fn training_loss(
        &self,
        rows: &[Row],
        images: usize,
        training: &Training,
        clock: Clock,
    ) -> Backward {
        let trades = training.method == Method::Trades && training.alpha() > 0.0;
        let pull = f64::from(training.alpha() * training.trades_weight) / images as f64;
        let batch: Vec<_> = rows.iter().map(|(_, image, _)| &image[..]).collect();
        self.differentiate(&batch, Some(clock), |row, logits| {
            let (weight, _, label) = rows[row];
            let mut losses = vec![(
                weight,
                smoothed_cross_entropy(logits[row], label, training.label_smoothing),
            )];
            if trades && row < 2 * images {
                let (value, slopes) =
                    divergence(logits[row % images], logits[row % images + images]);
                losses.push((pull, (value / 2.0, slopes[row / images].clone())));
            }
            losses
        })
    }

    fn adversary(
        &self,
        ball: Ball,
        label: usize,
        training: &Training,
        now: Hyperparameters,
        draws: impl Iterator<Item = f64>,
    ) -> Vec<f64> {
        let mut image = if training.method.is_robust() {
            ball.noisy(Noise::Uniform, draws)
        } else {
            ball.original.to_vec()
        };
        let own = self.logits(ball.original);
        let loss = |logits: &[f64]| match training.method {
            Method::Trades => (0.0, divergence(&own, logits).1[1].clone()),
            _ => log_odds(logits, label),
        };
        for _ in 0..training.steps() {
            image = ball.ascend(&image, &self.slope(&image, loss), now.step_size.into());
        }
        image
    }

    fn slope(&self, image: &[f64], loss: impl Fn(&[f64]) -> (f64, Vec<f64>)) -> Vec<f64> {
        let mut evaluation = self.evaluate(image, None);
        let (_, gradient) = loss(evaluation.output(Port::Logits));
        evaluation.give(Port::LogitGradient, gradient);
        evaluation.output(Port::ImageGradient).to_vec()
    }
}
