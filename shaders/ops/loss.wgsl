// Softmax cross-entropy and its gradient, for one image.
//
// Both come from the odds against the label, Σ exp(other − own). The label's gradient is then minus
// the sum of the other probabilities, which stays exact where p − 1 would round to zero.
{% include "schedules/each.wgsl" %}
{% include "common/rule.wgsl" %}

{{ bind.logits }} logits: array<f32>;
{{ bind.labels }} labels: array<u32>;
{% if "losses" in bind %}
{{ bind.weights }} weights: array<f32>;
{{ bind.losses }} losses: array<f32>;
{% else %}
{{ bind.margins }} margins: array<f32>;
{% endif %}

fn work(image: u32, unused: u32) {
    let start = slot(image) * CLASSES;
    let label = min(labels[slot(image)], CLASSES - 1u);
    let own = logits[start + label];
    var rival = -3.4028234e38;
    for (var i = 0u; i < CLASSES; i++) {
        rival = select(max(rival, logits[start + i]), rival, i == label);
    }
    var others = 0.0;
    for (var i = 0u; i < CLASSES; i++) {
        others += select(exp(logits[start + i] - rival), 0.0, i == label);
    }

{% if "losses" in bind and log_odds %}
    let scale = weights[slot(image)];
    losses[slot(image)] += scale * (log(others) + (rival - own));
{% elif "losses" in bind %}
    let top = max(own, rival);
    let wrong = others * exp(rival - top);
    let total = wrong + exp(own - top);
    let weight = weights[slot(image)];
    losses[slot(image)] += weight * (log(total) + (top - own));
    let scale = weight * wrong / total;
{% else %}
    // An attack needs only the direction. Leaving out the factor 1 − p keeps it from vanishing,
    // however sure the model is.
    margins[slot(image)] = rival - own;
    let scale = 1.0;
{% endif %}
    for (var i = 0u; i < CLASSES; i++) {
        send_back(image, i, scale * select(exp(logits[start + i] - rival) / others, -1.0, i == label));
    }
}
