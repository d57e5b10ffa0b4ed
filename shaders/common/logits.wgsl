// One image's logits, seen from its label.

{{ bind.logits }} logits: array<f32>;
{{ bind.labels }} labels: array<u32>;

struct Standing {
    start: u32,
    label: u32,
    own: f32,
    // The best other class, its logit, and Σ exp(other − rival) over all the others.
    rival_class: u32,
    rival: f32,
    others: f32,
}

fn standing_of(image: u32) -> Standing {
    let start = slot(image) * CLASSES;
    let label = min(labels[slot(image)], CLASSES - 1u);
    var it = Standing(start, label, logits[start + label], 0u, -3.4028234e38, 0.0);
    for (var i = 0u; i < CLASSES; i++) {
        let leads = (i != label) & (logits[start + i] > it.rival);
        it.rival_class = select(it.rival_class, i, leads);
        it.rival = select(it.rival, logits[start + i], leads);
    }
    for (var i = 0u; i < CLASSES; i++) {
        it.others += select(exp(logits[start + i] - it.rival), 0.0, i == label);
    }
    return it;
}

// The log-odds against the label, and their slope for one logit.
fn log_odds(it: Standing) -> f32 {
    return log(it.others) + (it.rival - it.own);
}

fn log_odds_slope(it: Standing, i: u32) -> f32 {
    return select(exp(logits[it.start + i] - it.rival) / it.others, -1.0, i == it.label);
}
