// What a graph's expressions are made of: one function for each variant of `Function`, by its name.

fn Add(a: Values, b: Values) -> Values {
    return a + b;
}

fn Multiply(a: Values, b: Values) -> Values {
    return a * b;
}

// NaN counts as positive, so that ReLU passes it on and a diverged run is noticed.
fn IfPositive(test: Values, then: Values, otherwise: Values) -> Values {
    return select(then, otherwise, test <= Values());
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
