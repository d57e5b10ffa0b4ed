// Softmax cross-entropy and its gradient, for one image.
//
// Both come from the odds against the label, Σ exp(other − own). The label's gradient is then minus
// the sum of the other probabilities, which stays exact where p − 1 would round to zero.
{% include "schedules/each.wgsl" %}
{% include "common/logits.wgsl" %}

{{ bind.gradient }} gradient: array<f32>;
{% if loss != "margin" %}
{{ bind.weights }} weights: array<f32>;
{{ bind.losses }} losses: array<f32>;
{% else %}
{{ bind.margins }} margins: array<f32>;
{% endif %}

fn work(image: u32, unused: u32) {
    let it = standing_of(image);
{% if loss == "log-odds" %}
    let scale = weights[slot(image)];
    losses[slot(image)] += scale * log_odds(it);
{% elif loss == "cross-entropy" %}
    let top = max(it.own, it.rival);
    let wrong = it.others * exp(it.rival - top);
    let total = wrong + exp(it.own - top);
    let weight = weights[slot(image)];
    losses[slot(image)] += weight * (log(total) + (top - it.own));
    let scale = weight * wrong / total;
{% else %}
    // An attack needs only the direction. Leaving out the factor 1 − p keeps it from vanishing,
    // however sure the model is.
    margins[slot(image)] = it.rival - it.own;
    let scale = 1.0;
{% endif %}
    for (var i = 0u; i < CLASSES; i++) {
        gradient[it.start + i] = scale * log_odds_slope(it, i);
    }
{% if loss == "cross-entropy" and smooths %}
    // Label smoothing adds a share of the label's lead over the mean logit.
    let pull = weight * args.smoothing;
    var lead = 0.0;
    for (var i = 0u; i < CLASSES; i++) {
        lead += it.own - logits[it.start + i];
        gradient[it.start + i] += pull * (f32(i == it.label) - 1.0 / f32(CLASSES));
    }
    losses[slot(image)] += pull * lead / f32(CLASSES);
{% endif %}
}
