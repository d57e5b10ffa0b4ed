// What a graph's expressions are made of: one function for each variant of `Function`, by its name.

fn Add(a: Values, b: Values) -> Values {
    return a + b;
}

fn Subtract(a: Values, b: Values) -> Values {
    return a - b;
}

fn Multiply(a: Values, b: Values) -> Values {
    return a * b;
}

fn Divide(a: Values, b: Values) -> Values {
    return a / b;
}

// The built-in `pow` is defined only for a base above zero.
fn Power(a: Values, b: Values) -> Values {
    let size = select(pow(abs(a), b), Values(b == Values()), a == Values());
    return size * select(Values(1.0), 1.0 - 4.0 * fract(0.5 * b), a < Values());
}

// Unlike the built-in ones, these two pass on a NaN in `a`.
fn Max(a: Values, b: Values) -> Values {
    return select(a, b, b > a);
}

fn Min(a: Values, b: Values) -> Values {
    return select(a, b, b < a);
}

// NaN counts as positive, so that ReLU passes it on and a diverged run is noticed.
fn IfPositive(test: Values, then: Values, otherwise: Values) -> Values {
    return select(then, otherwise, test <= Values());
}

{% for name in ["Abs", "Round", "Sqrt", "Exp", "Log", "Atan"] %}
fn {{ name }}(x: Values) -> Values {
    return {{ name | lower }}(x);
}

{% endfor %}
// Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7. Near zero a series is closer.
fn Erf(x: Values) -> Values {
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let factor = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let series = 1.128379167 * x * (1.0 + x * x * (-1.0 / 3.0 + x * x * (0.1 - x * x / 42.0)));
    return select(sign(x) * (1.0 - factor * exp(-x * x)), series, abs(x) < Values(0.25));
}

// The exponential is of a negative number, so it can't overflow.
fn Sigmoid(x: Values) -> Values {
    let small = exp(-abs(x));
    return select(small, Values(1.0), x > Values()) / (1.0 + small);
}

// Drivers build tanh from exponentials, which overflow to NaN, and lose their digits near zero.
fn Tanh(x: Values) -> Values {
    let series = x * (1.0 + x * x * (-1.0 / 3.0 + x * x * (2.0 / 15.0)));
    return select(tanh(clamp(x, Values(-10.0), Values(10.0))), series, abs(x) < Values(0.1));
}

// Where e⁻|ˣ| is small, adding it to 1 would lose its digits, so a series takes over.
fn Softplus(x: Values) -> Values {
    let small = exp(-abs(x));
    let series = small * (1.0 - small * (0.5 - small / 3.0));
    return max(x, Values()) + select(log(1.0 + small), series, small < Values(0.015));
}

fn Dropout(x: Values, draws: Values, rate: f32, scale: f32) -> Values {
    return select(x * scale, Values(), draws < Values(rate));
}
