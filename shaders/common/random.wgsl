// Random numbers are a hash of seed, purpose, step, image and element. With no state, they don't
// depend on the schedule, the order of dispatches or the number of models.
{% include "common/clock.wgsl" %}

// MurmurHash3's finaliser, for one word and for WIDTH of them.
{% for name, type in [("scramble", "u32"), ("scramble_each", "Words")] %}
fn {{ name }}(word: {{ type }}) -> {{ type }} {
    var x = word;
    x = (x ^ (x >> {{ type }}(16u))) * 0x85ebca6bu;
    x = (x ^ (x >> {{ type }}(13u))) * 0xc2b2ae35u;
    return x ^ (x >> {{ type }}(16u));
}
{% endfor %}

fn absorb(key: u32, word: u32) -> u32 {
    return scramble((key ^ word) + 0x9e3779b9u);
}

{% if numbered %}
// Each row's place in the data, for a batch of images that aren't neighbours there.
{{ bind.places }} places: array<u32>;
{% endif %}

// `enter` loads it, once for all of an invocation's numbers.
var<private> clock: Clock;

fn random_key(purpose: u32, image: u32) -> u32 {
    var key = absorb(absorb(0u, clock.seed.x), clock.seed.y);
    key = absorb(absorb(key, purpose), clock.step);
    return absorb(key, {{ "places[args.first + image]" if numbered else "clock.position + args.first + image" }});
}

// Uniform in [0, 1), for the WIDTH elements from `element` on.
fn random(purpose: u32, image: u32, element: u32) -> Values {
    let bits = scramble_each(scramble_each(element + OFFSETS) ^ Words(random_key(purpose, image)));
    return to_values(bits >> Words(8u)) * (1.0 / 16777216.0);
}
