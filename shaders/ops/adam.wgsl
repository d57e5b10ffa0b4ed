// One step of Adam, with PyTorch's defaults.
{% include "schedules/each.wgsl" %}
{% include "common/clock.wgsl" %}

{{ bind.gradient }} gradient: array<Values>;
{{ bind.learning_rates }} learning_rates: array<f32>;
{{ bind.parameters }} parameters: array<Values>;
{{ bind.means }} means: array<Values>;
{{ bind.variances }} variances: array<Values>;

const DECAY = vec2(0.9, 0.999);
const GAIN = vec2(0.1, 0.001);
const LOG_DECAY: vec2f = log(DECAY);

// 1 − DECAY^steps. Near zero the subtraction would lose half the digits, so a series takes over.
fn bias_correction(steps: u32) -> vec2f {
    let x = f32(steps) * LOG_DECAY;
    let series = -x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0))));
    return select(1.0 - exp(x), series, x > vec2(-0.125));
}

fn work(image: u32, element: u32) {
    let index = own_index(image, element);
    let g = gradient[index];
    let mean = DECAY.x * means[index] + GAIN.x * g;
    let variance = DECAY.y * variances[index] + GAIN.y * g * g;
    means[index] = mean;
    variances[index] = variance;
    let correction = bias_correction(clocks[model].step + 1u);
    let rate = learning_rates[model] / correction.x;
    parameters[index] -= rate * mean / (sqrt(variance / correction.y) + 1e-8);
}
