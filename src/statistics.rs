//! Summaries of samples.

/// The middle value, if there is any.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len().checked_sub(1)? / 2)? + values[values.len() / 2]) / 2.0)
}

/// The mean, if there is any value.
pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The sample's standard deviation, if there are two values or more.
#[cfg(feature = "report")]
pub fn deviation(values: &[f64]) -> Option<f64> {
    let mean = mean(values).filter(|_| values.len() > 1)?;
    Some(
        (values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64)
            .sqrt(),
    )
}

/// Wilson's 95% interval for a share. Unlike the usual one, it holds near 0 and 1.
pub fn interval(successes: usize, trials: usize) -> [f64; 2] {
    const Z: f64 = 1.959_964;
    [-Z, Z].map(|z| wilson(successes, trials, z))
}

/// Whether an accuracy is less than a tenth of the way from guessing to perfect.
pub fn is_near_chance(accuracy: f64, classes: usize) -> bool {
    above_chance(accuracy, classes) < 0.1
}

/// How far an accuracy lies on the way from guessing, at 0, to perfect, at 1.
pub fn above_chance(accuracy: f64, classes: usize) -> f64 {
    let chance = 1.0 / classes as f64;
    (accuracy - chance) / (1.0 - chance)
}

/// Wilson's bound on a share: the upper one for a positive `z`, the lower for a negative.
pub fn wilson(count: usize, total: usize, z: f64) -> f64 {
    let count = count as f64;
    let total = total.max(1) as f64;
    let spread = z * (count * (total - count) / total + z * z / 4.0).sqrt();
    ((count + z * z / 2.0 + spread) / (total + z * z)).clamp(0.0, 1.0)
}
