// Where an image may go: within `radius` of its original, inside [0, 1], and inside the region.
{% include "schedules/together.wgsl" %}

{{ bind.originals }} originals: array<Values>;
{{ bind.images }} images: array<Values>;
{% if confined %}
{{ bind.region }} region: array<Values>;
{% endif %}

var<private> radius: f32;

struct Bounds {
    low: Values,
    high: Values,
}

fn bounds(item: u32) -> Bounds {
    let original = originals[start + item];
    let reach = {{ "1e9" if euclidean else "radius" }}{{ " * region[item]" if confined else "" }};
{% if clip %}
    // An original outside [0, 1] may stay where it is.
    return Bounds(max(original - reach, min(original, Values())), min(original + reach, max(original, Values(1.0))));
{% else %}
    return Bounds(original - reach, original + reach);
{% endif %}
}

fn boxed(item: u32, wanted: Values) -> Values {
    let box = bounds(item);
    return clamp(wanted, box.low, box.high);
}

// One where `point` can move the way that `direction` points, and zero where a bound stops it.
fn freedom(item: u32, point: Values, direction: Values) -> Values {
    let box = bounds(item);
    return select(Values(point > box.low), Values(point < box.high), direction > Values());
}

fn change(item: u32) -> Values {
    return images[start + item] - originals[start + item];
}

fn squared_change() -> f32 {
    var own = 0.0;
    {{ each_item }} {
        own += inner(change(item), change(item));
    }
    return total(vec4(own)).x;
}

// Draws an image that is inside its box into an L2 budget. It stays inside the box.
fn draw_in() {
{% if euclidean %}
    let distance = sqrt(squared_change());
    if distance > radius {
        {{ each_item }} {
            images[start + item] = boxed(item, originals[start + item] + radius / distance * change(item));
        }
    }
{% endif %}
}
