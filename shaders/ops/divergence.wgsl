// KL(p ‖ q) for TRADES, where q is an image's softmax and p that of its clean twin.
{% include "schedules/each.wgsl" %}

{{ bind.gradient }} gradient: array<f32>;
{{ bind.logits }} logits: array<f32>;
{% if weighted %}
{{ bind.weights }} weights: array<f32>;
{{ bind.losses }} losses: array<f32>;
{% endif %}

fn pair(rows: vec2u, i: u32) -> vec2f {
    return vec2(logits[rows.x * CLASSES + i], logits[rows.y * CLASSES + i]);
}

fn work(image: u32, unused: u32) {
    let twin = image + args.twin_first - args.first;
    let rows = vec2(slot(twin), slot(image));
    // One loop finds both the largest logits and the sums, which keeps within lavapipe's limit.
    var top = pair(rows, 0u);
    var sums = vec2f();
    for (var i = 0u; i < CLASSES; i++) {
        let higher = max(top, pair(rows, i));
        sums = sums * exp(top - higher) + exp(pair(rows, i) - higher);
        top = higher;
    }
    let normaliser = top + log(sums);

{% if weighted %}
    var divergence = 0.0;
    for (var i = 0u; i < CLASSES; i++) {
        let logs = pair(rows, i) - normaliser;
        divergence += exp(logs.x) * (logs.x - logs.y);
    }
    let weight = weights[model];
    losses[slot(image)] += weight * divergence;
    for (var i = 0u; i < CLASSES; i++) {
        let logs = pair(rows, i) - normaliser;
        gradient[rows.y * CLASSES + i] += weight * (exp(logs.y) - exp(logs.x));
        gradient[rows.x * CLASSES + i] += weight * exp(logs.x) * (logs.x - logs.y - divergence);
    }
{% else %}
    // An attack needs only the direction, so it is scaled up to where it can't vanish in f16.
    var largest = 1e-30;
    for (var i = 0u; i < CLASSES; i++) {
        let odds = exp(pair(rows, i) - normaliser);
        largest = max(largest, abs(odds.y - odds.x));
    }
    for (var i = 0u; i < CLASSES; i++) {
        let odds = exp(pair(rows, i) - normaliser);
        gradient[rows.y * CLASSES + i] = (odds.y - odds.x) / largest;
    }
{% endif %}
}
