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

fn destination(item: u32) -> f32 {
    let box = bounds(item);
    let up = vectors[at(GOAL_SLOPE, item)] + gradient[start + item] > 0.0;
    // With no box, a value moves by the length of the usual range.
    return clamp(images[start + item] + select(-1.0, 1.0, up), box.low, box.high);
}

// The best value to pair with `other`, as (saliency, item, its two gains).
fn partner(other: vec4f) -> vec4f {
    var best = NONE;
    {{ each_item }} {
        let length = destination(item) - images[start + item];
        let gains = length * vec2(vectors[at(GOAL_SLOPE, item)], gradient[start + item]);
        let both = gains + other.zw;
        // Pairs that don't gain on both counts rank below those that do.
        let saliency = select(atan(both.x + both.y) - 2.0, both.x * both.y, all(both > vec2(0.0)));
        let usable = (length != 0.0) & (change(item) == 0.0) & (f32(item) != other.y);
        best = select(best, vec4(saliency, f32(item), gains), usable & (saliency > best.x));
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
        if (f32(item) == first.y) | (f32(item) == second.y) {
            images[start + item] = destination(item);
        }
    }
}
