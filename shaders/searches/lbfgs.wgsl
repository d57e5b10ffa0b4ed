// One turn of projected L-BFGS on loss + λ·‖x − x₀‖². It judges the trial point, and then
// backs off or finds a new direction.
//
// The history holds the loss's change of gradient alone. The penalty's share, 2λ·s, is added on
// use, so the history stays true when the search for λ moves it.
{% include "common/search.wgsl" %}

struct Own {
    // At the current point.
    loss: f32,
    squared_distance: f32,
    lambda: f32,
    // The line search's current multiple of the direction.
    step: f32,
    // When a search for λ next moves it.
    next_round: u32,
    // The pairs stored since the history was last cleared.
    pairs: u32,
    // Evaluations in a row that gained next to nothing.
    stalls: u32,
}

const FREE = 1u;
const POINT = 2u;
const SLOPE = 3u;
const DIRECTION = 4u;
const PAIRS = 5u;
const HISTORY = (VECTORS - PAIRS) / 2u;

{{ bind.losses }} losses: array<f32>;
{% if two_losses %}
{{ bind.second_losses }} second_losses: array<f32>;
{% endif %}

const ARMIJO = 1e-4;
// A search ends after this many evaluations in a row that each gain less than this share.
const STALLS_TO_FINISH = 8u;
const TOLERANCE = 1e-4;
// Objectives that differ by less than this share may differ only by rounding.
const LEVEL = 1e-5;
// A search for λ moves it after this many evaluations.
const ROUND = 6u;

// The objective's gradient at the current point.
fn full_slope(item: u32, lambda: f32) -> Values {
    return vectors[at(SLOPE, item)] + 2.0 * lambda * (vectors[at(POINT, item)] - originals[start + item]);
}

struct Pair {
    s: Values,
    y: Values,
}

// A stored pair, on the elements that are free to move.
fn pair(number: u32, item: u32, lambda: f32) -> Pair {
    let first = PAIRS + 2u * (number % HISTORY);
    let free = vectors[at(FREE, item)];
    let s = free * vectors[at(first, item)];
    return Pair(s, free * vectors[at(first + 1u, item)] + 2.0 * lambda * s);
}

// The two-loop recursion. Returns the squared length of the gradient over the free elements.
fn find_direction(lambda: f32, pairs: u32) -> f32 {
    var own = vec4(0.0);
    {{ each_item }} {
        let slope = full_slope(item, lambda);
        let free = freedom(item, vectors[at(POINT, item)], -slope);
        vectors[at(FREE, item)] = free;
        vectors[at(DIRECTION, item)] = -free * slope;
        own.x += inner(free * slope, slope);
    }
    let steepness = total(own).x;

    // Without history, the first step has length one, unless the penalty alone would stop it sooner.
    var scale = min(inverseSqrt(max(steepness, 1e-30)), 0.5 / max(lambda, 1e-30));
    var scaled = false;
    var alphas: array<f32, HISTORY>;
    var rhos: array<f32, HISTORY>;
    let count = agreed(min(pairs, HISTORY));
    for (var age = 0u; age < count; age++) {
        own = vec4(0.0);
        {{ each_item }} {
            let p = pair(pairs - 1u - age, item, lambda);
            own += vec4(inner(p.s, vectors[at(DIRECTION, item)]), inner(p.s, p.y), inner(p.y, p.y), inner(p.s, p.s));
        }
        let sums = total(own);
        // A pair with no positive curvature among the free elements is passed over.
        let usable = sums.y > max(1e-4 * sqrt(sums.z) * sqrt(sums.w), 1e-30);
        rhos[age] = select(0.0, 1.0 / sums.y, usable);
        alphas[age] = sums.x * rhos[age];
        scale = select(scale, sums.y / sums.z, usable & !scaled);
        scaled |= usable;
        {{ each_item }} {
            vectors[at(DIRECTION, item)] -= alphas[age] * pair(pairs - 1u - age, item, lambda).y;
        }
    }
    {{ each_item }} {
        vectors[at(DIRECTION, item)] *= scale;
    }
    for (var turn = count; turn > 0u; turn--) {
        own = vec4(0.0);
        {{ each_item }} {
            own.x += inner(pair(pairs - turn, item, lambda).y, vectors[at(DIRECTION, item)]);
        }
        let weight = alphas[turn - 1u] - rhos[turn - 1u] * total(own).x;
        {{ each_item }} {
            vectors[at(DIRECTION, item)] += weight * pair(pairs - turn, item, lambda).s;
        }
    }
    return steepness;
}

fn advance(row: u32) {
    var own = vec4(0.0);
    if invocation == 0u {
        own.z = losses[row];
        losses[row] = 0.0;
{% if two_losses %}
        own.w = second_losses[row];
        second_losses[row] = 0.0;
{% endif %}
    }
    var search = record.own;
    let first = record.turns == 0u;
    search.lambda = select(search.lambda, args.lambda, first);

    {{ each_item }} {
        own.x += inner(change(item), change(item));
        own.y += inner(full_slope(item, search.lambda), images[start + item] - vectors[at(POINT, item)]);
    }
    let sums = total(own);
    let squared_distance = sums.x;
    let promised = sums.y;
    let trial_losses = sums.zw;
    let loss = trial_losses.x + trial_losses.y;
    let before = search.loss + search.lambda * search.squared_distance;
    let rise = loss + search.lambda * squared_distance - before;
    let accepted = first | (rise <= ARMIJO * min(promised, 0.0));

{% if aim == "confidence" %}
    // The losses are weighted so that 1 is the most that the goal allows.
    let excess = max(trial_losses.x, trial_losses.y);
    let meets_goal = excess <= 1.0;
    let merit = select(-excess, -squared_distance, meets_goal);
{% elif aim == "distance" %}
    let excess = sqrt(squared_distance) / args.distance;
    let meets_goal = excess <= 1.0;
    let merit = -loss;
{% else %}
    let meets_goal = true;
    let merit = -(loss + search.lambda * squared_distance);
{% endif %}
    if judge(meets_goal, merit) {
        record.lambda = search.lambda;
    }

    let lambda_here = search.lambda;
    search.stalls = select(search.stalls + 1u, 0u, first | (-rise > TOLERANCE * abs(before)));

    if accepted {
        let stored = PAIRS + 2u * (search.pairs % HISTORY);
        {{ each_item }} {
            vectors[at(stored, item)] = images[start + item] - vectors[at(POINT, item)];
            vectors[at(stored + 1u, item)] = gradient[start + item] - vectors[at(SLOPE, item)];
            vectors[at(POINT, item)] = images[start + item];
            vectors[at(SLOPE, item)] = gradient[start + item];
        }
        search.pairs += u32(!first);
        search.loss = loss;
        search.squared_distance = squared_distance;
    }
{% if aim != "lambda" %}
    // At the minimum for this λ, rounding can refuse every trial. One that is level moves λ on too.
    if accepted | (abs(rise) <= LEVEL * abs(before)) {
        // Near the optimum, the loss grows in proportion to λ, and the distance shrinks so.
        let factor = {{ "0.9 / max(excess, 1e-6)" if aim == "confidence" else "excess / 0.97" }};
        let due = (record.turns >= max(search.next_round, ROUND)) | (search.stalls > 0u);
        if due & (abs(log2(factor)) > 0.04) {
            search.lambda = clamp(search.lambda * clamp(factor, 0.25, 4.0), 1e-6, 1e6);
            search.next_round = record.turns + ROUND;
            search.stalls = select(search.stalls, 0u, search.lambda != lambda_here);
        }
    }
{% endif %}
    // A direction that fails at a thousandth of its length came from a misleading history.
    let lost = !accepted & (search.step < 1e-3);
    search.pairs = select(search.pairs, 0u, lost);
    if all_agree(accepted | lost | (search.lambda != lambda_here)) {
        search.step = 1.0;
        if find_direction(search.lambda, search.pairs) == 0.0 {
            search.stalls = STALLS_TO_FINISH;
        }
    } else {
        // The minimum of the parabola through the two values and the slope.
        search.step *= clamp(0.5 * promised / min(promised - rise, -1e-30), 0.1, 0.5);
    }
{% if aim == "confidence" %}
    // Nothing is closer than the original.
    search.stalls = select(search.stalls, STALLS_TO_FINISH, first & meets_goal);
{% endif %}
    finish_if(search.stalls >= STALLS_TO_FINISH);
    record.own = search;
    {{ each_item }} {
        images[start + item] = boxed(item, vectors[at(POINT, item)] + search.step * vectors[at(DIRECTION, item)]);
    }
}
