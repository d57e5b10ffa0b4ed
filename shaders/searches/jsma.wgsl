// The saliency map attack (Papernot and others, 2016): each turn sends the most salient pair of
// values to an end of their range. Its two phases bring the gradients of the goal class's logit and
// of the others' sum, each signed so that up is good.
{% include "common/search.wgsl" %}

struct Own {
    unused: u32,
}

const GOAL_SLOPE = 1u;
const_assert VECTORS == 2u;

const NONE = vec4(-9.0, -1.0, 0.0, 0.0);

// The numbers of an item's values.
fn elements_of(item: u32) -> Values {
    return to_values(item * WIDTH + OFFSETS);
}

fn destination(item: u32) -> Values {
    let box = bounds(item);
    let up = vectors[at(GOAL_SLOPE, item)] + gradient[start + item] > Values();
    // With no box, a value moves by the length of the usual range.
    return clamp(images[start + item] + select(Values(-1.0), Values(1.0), up), box.low, box.high);
}

// The best value to pair with `other`, as (saliency, element, its two gains).
fn partner(other: vec4f) -> vec4f {
    var best = NONE;
    {{ each_item }} {
        let element = elements_of(item);
        let length = destination(item) - images[start + item];
        let goal_gain = length * vectors[at(GOAL_SLOPE, item)];
        let rest_gain = length * gradient[start + item];
        let goal = goal_gain + other.z;
        let rest = rest_gain + other.w;
        // Pairs that don't gain on both counts rank below those that do.
        let saliency = select(atan(goal + rest) - 2.0, goal * rest, min(goal, rest) > Values());
        let usable = (length != Values()) & (change(item) == Values()) & (element != Values(other.y));
{% for lane in ([".x", ".y", ".z", ".w"] if WIDTH == 4 else [""]) %}
        best = select(best, vec4(saliency{{ lane }}, element{{ lane }}, goal_gain{{ lane }}, rest_gain{{ lane }}), usable{{ lane }} & (saliency{{ lane }} > best.x));
{% endfor %}
    }
    return highest(best);
}

fn advance(row: u32) {
    if uniforms.phase == 0u {
        {{ each_item }} {
            vectors[at(GOAL_SLOPE, item)] = gradient[start + item];
        }
        return;
    }
    let fooled = scores[row].y > args.enough;
    judge(fooled, scores[row].y);

    // Each of the two is chosen in turn for the other, since trying all pairs takes the size squared.
    var first = NONE;
    var second = NONE;
    for (var turn = 0u; turn < 2u; turn++) {
        first = partner(second);
        second = partner(first);
    }
    finish_if(fooled | (max(first.y, second.y) < 0.0));
    {{ each_item }} {
        let chosen = (elements_of(item) == Values(first.y)) | (elements_of(item) == Values(second.y));
        if any(chosen) {
            images[start + item] = select(images[start + item], destination(item), chosen);
        }
    }
}
