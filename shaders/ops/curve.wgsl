// A function of each value by itself, and its derivative.
{% include "schedules/each.wgsl" %}
{% include "common/rule.wgsl" %}

{{ bind.input }} input: array<Values>;

{% if curve == "leaky relu" %}
fn derivative(x: Values) -> Values {
    return select(Values(args.slope), Values(1.0), x > Values());
}

fn curve(x: Values) -> Values {
    return x * derivative(x);
}
{% else %}
// The sigmoid's slope. Taken from x, it keeps its digits where the value has rounded to 1.
fn bell(x: Values) -> Values {
    let small = exp(-abs(x));
    return small / ((1.0 + small) * (1.0 + small));
}

fn derivative(x: Values) -> Values {
    return {{ "bell(x)" if curve == "sigmoid" else "4.0 * bell(2.0 * x)" }};
}

fn curve(x: Values) -> Values {
{% if curve == "sigmoid" %}
    let small = exp(-abs(x));
    return select(small, Values(1.0), x > Values()) / (1.0 + small);
{% else %}
    // Drivers build tanh from exponentials, which overflow to NaN, and lose their digits near zero.
    let series = x * (1.0 + x * x * (-1.0 / 3.0 + x * x * (2.0 / 15.0)));
    return select(tanh(clamp(x, Values(-10.0), Values(10.0))), series, abs(x) < Values(0.1));
{% endif %}
}
{% endif %}

{% if "output" in bind %}
fn work(image: u32, element: u32) {
    emit(image, element, curve(input[own_index(image, element)]), Words());
}
{% else %}
{{ bind.output_gradient }} output_gradient: array<Values>;

fn work(image: u32, element: u32) {
    let index = own_index(image, element);
    send_back(image, element, output_gradient[index] * derivative(input[index]));
}
{% endif %}
