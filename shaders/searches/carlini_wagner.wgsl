// Carlini and Wagner's L2 attack (2017): Adam on ‖x − x₀‖² + c·max(−margin, 0), in rounds that
// bisect for the smallest c that succeeds. Each image moves on to its next round when it is ready.
{% include "common/search.wgsl" %}

struct Own {
    c: f32,
    // The largest c that failed, and the smallest that succeeded, which is zero until one has.
    failed: f32,
    succeeded: f32,
    rounds: u32,
    // These are the round's.
    steps: u32,
    fooled: u32,
    checked_loss: f32,
}

const POINT = 1u;
const MEAN = 2u;
const VARIANCE = 3u;
const_assert VECTORS == 4u;

const FIRST_C = 0.1;
const DECAY = vec2(0.9, 0.999);

{% if clip %}
// The image is the tanh of the point, stretched over its box.
fn point_for(item: u32) -> Values {
    let box = bounds(item);
    let share = (originals[start + item] - box.low) / max(box.high - box.low, Values(1e-12));
    return atanh(0.999 * (2.0 * share - 1.0));
}

fn image_for(item: u32, point: Values) -> Values {
    let box = bounds(item);
    return boxed(item, box.low + (box.high - box.low) * 0.5 * (1.0 + tanh(point)));
}

fn stretch(item: u32, point: Values) -> Values {
    let box = bounds(item);
    return (box.high - box.low) * 0.5 * (1.0 - tanh(point) * tanh(point));
}
{% else %}
// With no box, the point is the change, scaled as tanh is at its steepest.
fn point_for(item: u32) -> Values {
    return Values();
}

fn image_for(item: u32, point: Values) -> Values {
    return boxed(item, originals[start + item] + 0.5 * point);
}

fn stretch(item: u32, point: Values) -> Values {
    return Values(0.5);
}
{% endif %}

fn begin_round(c: f32) {
    record.own = Own(c, record.own.failed, record.own.succeeded, record.own.rounds + 1u, 0u, 0u, 3.4e38);
    finish_if(record.own.rounds > ROUNDS);
    {{ each_item }} {
        vectors[at(POINT, item)] = point_for(item);
        vectors[at(MEAN, item)] = Values();
        vectors[at(VARIANCE, item)] = Values();
        images[start + item] = image_for(item, point_for(item));
    }
}

fn end_round() {
    if record.own.fooled != 0u {
        record.own.succeeded = record.own.c;
    } else {
        record.own.failed = record.own.c;
    }
    let own = record.own;
    begin_round(select(0.5 * (own.failed + own.succeeded), 10.0 * own.c, own.succeeded == 0.0));
}

fn descend(pull: f32) {
    let correction = 1.0 - pow(DECAY, vec2(f32(record.own.steps)));
    {{ each_item }} {
        let point = vectors[at(POINT, item)];
        let slope = (2.0 * change(item) - pull * gradient[start + item]) * stretch(item, point);
        let mean = mix(slope, vectors[at(MEAN, item)], DECAY.x);
        let variance = mix(slope * slope, vectors[at(VARIANCE, item)], DECAY.y);
        let step = args.rate * mean / correction.x / (sqrt(variance / correction.y) + 1e-8);
        // Metal's tanh fails on large values.
        let next = clamp(point - step, Values(-10.0), Values(10.0));
        vectors[at(MEAN, item)] = mean;
        vectors[at(VARIANCE, item)] = variance;
        vectors[at(POINT, item)] = next;
        images[start + item] = image_for(item, next);
    }
}

fn advance(row: u32) {
    let margin = scores[row].y;
    let fooled = margin > args.enough;
    let distance = squared_change();
    judge(fooled, select(margin, -distance, fooled));
    if record.own.rounds == 0u {
        finish_if(fooled);
        begin_round(FIRST_C);
        return;
    }
    record.own.steps++;
    record.own.fooled |= u32(fooled);

    // A round ends early when a tenth of its steps have gained nothing.
    let loss = distance + record.own.c * max(args.enough - margin, 0.0);
    let checking = record.own.steps % max(args.round_steps / 10u, 1u) == 0u;
    if (record.own.steps >= args.round_steps) | (checking & (loss > 0.9999 * record.own.checked_loss)) {
        end_round();
        return;
    }
    record.own.checked_loss = select(record.own.checked_loss, loss, checking);
    descend(select(record.own.c, 0.0, fooled));
}
