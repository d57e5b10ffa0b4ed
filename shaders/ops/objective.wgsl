// What a search maximises, and its gradient for the logits. Each objective rises as the label loses.
// `args.sense` turns it round where the label is a target.
{% include "schedules/each.wgsl" %}
{% include "common/logits.wgsl" %}
{% if differentiates %}
{{ bind.gradient }} gradient: array<f32>;
{% endif %}

{{ bind.scores }} scores: array<vec2f>;
{% if has_rival %}
{{ bind.rivals }} rivals: array<u32>;
{% endif %}

// The four classes with the largest logits, in order.
fn leaders(start: u32) -> vec4u {
    var values = vec4(-3.4028234e38);
    var classes = vec4(0u);
    for (var i = 0u; i < CLASSES; i++) {
        let value = logits[start + i];
        let passed = vec4(value) > values;
        let pushed = vec4(false, passed.xyz);
        classes = select(classes, select(vec4(i), classes.xxyz, pushed), passed);
        values = select(values, select(vec4(value), values.xxyz, pushed), passed);
    }
    return classes;
}

fn work(image: u32, unused: u32) {
    let it = standing_of(image);
{% if has_rival %}
    let rival = min(rivals[slot(image) * args.rivals + args.rival], CLASSES - 1u);
{% else %}
    let rival = it.rival_class;
{% endif %}
    let lead = logits[it.start + rival] - it.own;
{% set slope = "f32(i == rival) - f32(i == it.label)" %}

{% if objective == "log-odds" %}
    let value = log_odds(it);
{% set slope = "log_odds_slope(it, i)" %}
{% elif objective == "ratio" and CLASSES >= 4 %}
    let top = leaders(it.start);
    let spread = logits[it.start + top.x] - 0.5 * (logits[it.start + top.z] + logits[it.start + top.w]);
    let value = lead / (spread + 1e-12);
    // Only the direction is used, so the factor 1 / spread is left out.
{% set slope = slope ~ " - value * dot(vec4f(vec4(i) == top), vec4(1.0, 0.0, -0.5, -0.5))" %}
{% else %}
    let value = lead;
{% set slope = {"label": "-f32(i == it.label)", "others": "f32(i != it.label)"}[objective] | default(slope) %}
{% endif %}

    scores[slot(image)] = args.sense * vec2(value, it.rival - it.own);
{% if differentiates %}
    for (var i = 0u; i < CLASSES; i++) {
        gradient[it.start + i] = args.sense * ({{ slope }});
    }
{% endif %}
}
