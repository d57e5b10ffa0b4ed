//! Lengths such as ε, as people write them.

/// Reads a decimal, or a ratio such as `8/255`.
pub fn parse_fraction(text: &str) -> Result<f32, String> {
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    match (numerator.trim().parse::<f32>(), denominator.trim().parse::<f32>()) {
        (Ok(numerator), Ok(denominator)) => Ok(numerator / denominator),
        _ => Err("expected a number such as 0.25 or 8/255".to_owned()),
    }
}

/// The reverse of [`parse_fraction`]: a short decimal, or else a ratio such as `8/255`. A multiple
/// that rounding has moved, such as 0.75 × 0.1, is shown as it would be typed.
pub fn show_fraction(value: f32) -> String {
    // The number in four digits, if that is all of it.
    let short = |exact: f64| {
        let rounded: f64 = format!("{exact:.3e}").parse().ok()?;
        ((rounded - exact).abs() <= 2e-7 * exact.abs()).then_some(rounded)
    };
    let exact = f64::from(value);
    let decimal = short(exact).map(|decimal| decimal.to_string());
    let in_levels = || short(exact * 255.0).map(|levels| format!("{levels}/255"));
    decimal.or_else(in_levels).unwrap_or_else(|| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_shown_as_it_was_typed() {
        for text in
            ["0", "0.3", "2", "4/255", "0.5/255", "128/255", "0.031", "0.015625", "0.123456"]
        {
            assert_eq!(parse_fraction(text).map(show_fraction).as_deref(), Ok(text));
        }
        assert_eq!([0.75 * 0.1, 0.75 * (4.0 / 255.0)].map(show_fraction), ["0.075", "3/255"]);
    }
}
