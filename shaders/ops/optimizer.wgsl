// One step of SGD, Adam or AdamW, as PyTorch takes it. Each image is one run of WIDTH parameters.
{% include "schedules/each.wgsl" %}
{% include "common/clock.wgsl" %}
{% from "common/readable.wgsl" import readable, updatable %}

{{ readable("gradient", WIDTH) }}
{{ bind.learning_rates }} learning_rates: array<f32>;
{{ updatable("parameters") }}

{% if optimizer == "sgd" %}
{{ updatable("momentum_buffer") }}

fn change(index: u32, g: Values) -> Values {
    let velocity = args.momentum * read_old_momentum_buffer(index * WIDTH) + g;
    momentum_buffer[index] = velocity;
    return learning_rates[model] * velocity;
}
{% else %}
{{ updatable("exp_avg") }}
{{ updatable("exp_avg_sq") }}

const DECAY = vec2(0.9, 0.999);
const GAIN = vec2(0.1, 0.001);
const LOG_DECAY: vec2f = log(DECAY);

// 1 − DECAY^steps. Near zero the subtraction would lose half the digits, so a series takes over.
fn bias_correction(steps: u32) -> vec2f {
    let x = f32(steps) * LOG_DECAY;
    let series = -x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0))));
    return select(1.0 - exp(x), series, x > vec2(-0.125));
}

fn change(index: u32, g: Values) -> Values {
    let mean = DECAY.x * read_old_exp_avg(index * WIDTH) + GAIN.x * g;
    let variance = DECAY.y * read_old_exp_avg_sq(index * WIDTH) + GAIN.y * g * g;
    exp_avg[index] = mean;
    exp_avg_sq[index] = variance;
    let correction = bias_correction(clocks[model].step + 1u);
    let rate = learning_rates[model] / correction.x;
    return rate * mean / (sqrt(variance / correction.y) + 1e-8);
}
{% endif %}

fn work(image: u32, element: u32) {
    let index = own_index(image, element);
    let places = image * WIDTH + OFFSETS;
    let old = read_old_parameters(index * WIDTH);
    let decay = select(Values(), args.weight_decay * old, places < Words(args.decayed));
{% if optimizer == "adamw" %}
    let updated = old - learning_rates[model] * decay - change(index, read_gradient(index * WIDTH));
{% else %}
    let updated = old - change(index, read_gradient(index * WIDTH) + decay);
{% endif %}
    // A place before the start wraps round, so one comparison covers both sides.
    let is_trained = places - args.trained_start < Words(args.trained_end - args.trained_start);
    parameters[index] = select(old, updated, is_trained);
}
