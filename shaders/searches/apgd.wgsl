// Auto-PGD (Croce and Hein, 2020): steps with momentum. At checkpoints that come ever sooner, an
// image that has stopped gaining halves its step and goes back to its best point.
{% include "common/search.wgsl" %}
{% include "common/step_up.wgsl" %}

struct Own {
    step: f32,
    last_value: f32,
    // These count from the last checkpoint.
    gains: u32,
    turns: u32,
    improved: u32,
    halved: u32,
    checkpoints: u32,
}

const BEST_SLOPE = 1u;
const PREVIOUS = 2u;
const CARRIED = 3u;
const_assert VECTORS == 4u;

const MOMENTUM = 0.25;

var<private> gone_back: bool;

fn slope_at(item: u32) -> Values {
    if gone_back {
        return vectors[at(BEST_SLOPE, item)];
    }
    return gradient[start + item];
}

// Whether this turn is a checkpoint at which the step is halved.
fn stalled() -> bool {
    let own = record.own;
    let share = max(0.22 - 0.03 * f32(own.checkpoints), 0.06);
    if own.turns < max(u32(share * f32(args.turns - 1u) + 0.5), 1u) {
        return false;
    }
    let halve = (4u * own.gains < 3u * own.turns) | ((own.halved == 0u) & (own.improved == 0u));
    record.own = Own(select(1.0, 0.5, halve) * own.step, own.last_value, 0u, 0u, 0u, u32(halve), own.checkpoints + 1u);
    return halve;
}

fn advance(row: u32) {
    let value = scores[row].x;
    let first = record.turns == 0u;
    let better = judge(scores[row].y > args.enough, value);
    finish_if(scores[row].y > args.stop_at);
    if first {
        record.own.step = 2.0 * radius;
    } else {
        record.own.gains += u32(value > record.own.last_value);
        record.own.turns++;
        record.own.improved |= u32(better);
    }
    gone_back = stalled();
    record.own.last_value = select(value, record.merit, gone_back);

    let momentum = select(MOMENTUM, 0.0, first);
    {{ each_item }} {
        if better {
            vectors[at(BEST_SLOPE, item)] = gradient[start + item];
        }
        if gone_back {
            images[start + item] = vectors[at(BEST, item)];
        }
        let point = images[start + item];
        let previous = select(vectors[at(PREVIOUS, item)], point, first);
        vectors[at(CARRIED, item)] = momentum * (2.0 * point - previous);
        vectors[at(PREVIOUS, item)] = point;
    }
    step_up(record.own.step);
    {{ each_item }} {
        images[start + item] = boxed(item, (1.0 - momentum) * images[start + item] + vectors[at(CARRIED, item)]);
    }
    draw_in();
}
