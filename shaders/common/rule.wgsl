// The output rule, and its derivative. Forward, a layer's sums pass through a 2×2 max-pool, ReLU
// and dropout on their way to memory, and each value leaves a route: the position in its pooling
// window that gets its gradient, or BLOCKED. Backward, whichever kernel makes that gradient
// follows the route as it stores. So none of the three costs a dispatch in either direction.
//
// `element` counts within one image of RULE_SIZE values, after pooling.

const BLOCKED = 4u;

{% if "routes" in bind %}
{{ bind.routes }} routes: array<Words>;
{% endif %}

fn rule_index(image: u32, element: u32) -> u32 {
    return slot(image) * (RULE_SIZE / WIDTH) + element / WIDTH;
}

{% if "output" in bind %}
{{ bind.output }} output: array<Values>;
{% if dropout %}
{% include "common/random.wgsl" %}
{% endif %}

fn emit(image: u32, element: u32, sum: Values, winner: Words) {
    var value = sum;
    var route = winner;
{% if relu %}
    let negative = value <= Values();
    value = select(value, Values(), negative);
    route = select(route, Words(BLOCKED), negative);
{% endif %}
{% if dropout %}
    let dropped = random(image, element) < Values(args.dropout_rate);
    value = select(value * args.dropout_scale, Values(), dropped);
    route = select(route, Words(BLOCKED), dropped);
{% endif %}
    output[rule_index(image, element)] = value;
{% if "routes" in bind %}
    routes[rule_index(image, element)] = route;
{% endif %}
}

fn emit_largest(image: u32, element: u32, window: Strip) {
    var largest = window[0];
    var winner = Words();
{% for position in range(1, 4) %}
    // A tie stays with the earlier position.
    winner = select(winner, Words({{ position }}u), window[{{ position }}] > largest);
    largest = select(largest, window[{{ position }}], window[{{ position }}] > largest);
{% endfor %}
    emit(image, element, largest, winner);
}
{% else %}
{{ bind.sink }} sink: array<Values>;

fn deposit(index: u32, gradient: Values) {
    sink[index] {{ "+=" if accumulate else "=" }} gradient;
}

fn untagged(values: Values) -> Values {
    return bitcast<Values>(bitcast<Words>(values) & Words(~3u));
}

fn send_back(image: u32, element: u32, output_gradient: Values) {
    let index = rule_index(image, element);
    let gradient = output_gradient{{ " * args.dropout_scale" if dropout else "" }};
{% if tagged %}
    // The gradient stays pooled, and its winner's position replaces its two lowest bits.
    let route = routes[index];
    let total = select(gradient, Values(), route == Words(BLOCKED)){{ " + untagged(sink[index])" if accumulate else "" }};
    sink[index] = bitcast<Values>(bitcast<Words>(untagged(total)) | (route & Words(3u)));
{% elif pool %}
    let route = routes[index];
    let pixel_step = RULE_CHANNELS / WIDTH;
    let row_step = 2u * RULE_COLUMNS * pixel_step;
    let window = index / pixel_step;
    let corner = window / RULE_COLUMNS * 2u * row_step + window % RULE_COLUMNS * 2u * pixel_step;
{% for position in range(4) %}
    deposit(
        corner + {{ position // 2 }}u * row_step + {{ position % 2 }}u * pixel_step + index % pixel_step,
        select(Values(), gradient, route == Words({{ position }}u)),
    );
{% endfor %}
{% elif "routes" in bind %}
    // Where zeros tell, the routes are the bits of the values themselves.
    deposit(index, select(gradient, Values(), routes[index] == Words({{ "0u" if zeros_tell else "BLOCKED" }})));
{% else %}
    deposit(index, gradient);
{% endif %}
}
{% endif %}
