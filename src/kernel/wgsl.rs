//! Expressions and strides as WGSL, for templates to paste in.

use super::Purpose;
use crate::Result;
use crate::error::ensure;
use crate::graph::{Expr, Function, Slice, Strided};

/// Calls of `common/functions.wgsl` on `r0`, `r1` and so on. Dropout is left out unless it `drops`.
pub fn expression(expr: &Expr, drops: bool) -> Result<String> {
    let (function, arguments) = match expr {
        Expr::Input(register) => return Ok(format!("r{register}")),
        Expr::Number(number) => return Ok(format!("Values({number:?})")),
        Expr::Apply(function, arguments) => (*function, arguments),
    };
    let arguments = arguments.iter().map(|it| expression(it, drops));
    let arguments = arguments.collect::<Result<Vec<_>>>()?.join(", ");
    Ok(match function {
        Function::Dropout { .. } | Function::Upscale { .. } if !drops => arguments,
        Function::Upscale { rate } => format!("({arguments} * {:?})", 1.0 / (1.0 - rate)),
        Function::Dropout { rate, layer } => {
            ensure!(
                (0.0..1.0).contains(&rate),
                Setting,
                "the dropout rate {rate} is outside [0, 1)"
            );
            let draws = format!("random({}u, image, element)", Purpose::Dropout(layer).code());
            format!("Dropout({arguments}, {draws}, {rate:?}, {:?})", 1.0 / (1.0 - rate))
        }
        // The shader's functions have the names of the variants.
        _ => format!("{function:?}({arguments})"),
    })
}

/// Where the element numbered by the variable `element` lies in the source.
pub fn place_in_source(strided: &Strided, element: &str) -> String {
    let runs = strided.with_result_strides().filter(|(run, _)| run.stride > 0);
    let terms = runs.map(|(run, unit)| {
        format!(" + {} * {}u", digit(element, unit, run.length, strided.size()), run.stride)
    });
    format!("{}u{}", strided.offset, terms.collect::<String>())
}

/// The reverse: whether the strides reach the source's `element`, and its number if they do.
pub fn place_in_result(strided: &Strided, element: &str) -> (String, String) {
    let mut inside = "true".to_owned();
    let mut index = "0u".to_owned();
    for Slice { axis, start, step, taken } in strided.slices().unwrap_or_default() {
        // A place before the start wraps round, so one comparison covers both sides.
        let place = digit(element, axis.stride, axis.length, strided.source);
        let past_start = format!("({place} - {start}u)");
        if taken.length < axis.length {
            let end = taken.length * step;
            inside += &format!(" & ({past_start} < {end}u) & ({past_start} % {step}u == 0u)");
        }
        index += &format!(" + {past_start} / {step}u * {}u", taken.stride);
    }
    (inside, index)
}

/// A digit of a number below `bound`. The highest digit needs no remainder.
fn digit(number: &str, unit: usize, base: usize, bound: usize) -> String {
    let quotient = format!("{number} / {unit}u");
    if unit * base < bound { format!("{quotient} % {base}u") } else { quotient }
}
