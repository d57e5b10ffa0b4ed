// Feature squeezing: fewer levels for each value, or a 3×3 median in each channel.
//
// Rounding has no useful gradient, so an attack on it uses `soft` steps instead.
{% include "schedules/each.wgsl" %}
{% include "common/epilogue.wgsl" %}

{{ bind.input }} input: array<f32>;

{% if STEPS %}
const SHARPNESS = 12.0;

// The squeezed value, and its derivative.
fn rounded(value: f32) -> vec2f {
    let scaled = saturate(value) * f32(STEPS);
{% if soft %}
    let below = floor(scaled);
    let rise = 1.0 / (1.0 + exp(SHARPNESS * (0.5 - (scaled - below))));
    return vec2((below + rise) / f32(STEPS), SHARPNESS * rise * (1.0 - rise));
{% else %}
    return vec2(floor(scaled + 0.5) / f32(STEPS), 0.0);
{% endif %}
}
{% else %}
const LAST = vec2(i32(HEIGHT) - 1, i32(ACROSS) - 1);

fn point_of(element: u32) -> vec2i {
    return vec2i(vec2(element / CHANNELS / ACROSS, element / CHANNELS % ACROSS));
}

fn shift(tap: u32) -> vec2i {
    return vec2i(vec2(tap / 3u, tap % 3u)) - 1;
}

// The element of the same channel at `point`, where the edge repeats.
fn neighbour(element: u32, point: vec2i) -> u32 {
    let inside = vec2u(clamp(point, vec2(0), LAST));
    return (inside.x * ACROSS + inside.y) * CHANNELS + element % CHANNELS;
}

// The element that holds the median round `element`. Equal values rank in the order of their taps.
fn median_source(image: u32, element: u32) -> u32 {
{% for tap in range(9) %}
    let source{{ tap }} = neighbour(element, point_of(element) + shift({{ tap }}u));
    let value{{ tap }} = input[own_index(image, source{{ tap }})];
{% endfor %}
    var source = source4;
{% for tap in range(9) %}
    source = select(source, source{{ tap }}, 4u == 0u
        {%- for other in range(9) if other != tap %} + u32(value{{ other }} {{ "<=" if other < tap else "<" }} value{{ tap }}){% endfor %});
{% endfor %}
    return source;
}
{% endif %}

{% if not backward %}
fn work(image: u32, element: u32) {
{% if STEPS %}
    emit(image, element, rounded(input[own_index(image, element)]).x);
{% else %}
    emit(image, element, input[own_index(image, median_source(image, element))]);
{% endif %}
}
{% else %}
{{ bind.output_gradient }} output_gradient: array<f32>;

fn work(image: u32, element: u32) {
    let index = own_index(image, element);
{% if STEPS %}
    emit(image, element, output_gradient[index] * rounded(input[index]).y);
{% else %}
    var sum = 0.0;
    for (var tap = 0u; tap < 9u; tap++) {
        let point = point_of(element) + shift(tap);
        let other = neighbour(element, point);
        if all(point == point_of(other)) & (median_source(image, other) == element) {
            sum += output_gradient[own_index(image, other)];
        }
    }
    emit(image, element, sum);
{% endif %}
}
{% endif %}
