// Square Attack (Andriushchenko, Croce, Flammarion and Hein, 2020): a random search that redraws the
// change in one shrinking square, and keeps it if the margin rises. It needs no gradient.
{% include "common/search.wgsl" %}
{% include "common/random.wgsl" %}

struct Own {
    unused: u32,
}

const_assert VECTORS == 1u;

const EXTENT = vec2(HEIGHT, ACROSS);
const SHORTER = min(HEIGHT, ACROSS);

var<private> key: u32;

struct Elements {
    row: Words,
    column: Words,
    channel: Words,
}

fn elements_of(item: u32) -> Elements {
    let element = item * WIDTH + OFFSETS;
    return Elements(element / (ACROSS * CHANNELS), element / CHANNELS % ACROSS, element % CHANNELS);
}

// Plus or minus one, at random for each name.
fn signs(names: Words) -> Values {
    return 2.0 * Values(scramble_each(scramble_each(names) ^ Words(key)) >> Words(31u)) - 1.0;
}

// The square starts at 0.8 of the image, and halves its area on the paper's schedule. A search with
// fewer queries than AutoAttack's runs through that faster, so that it reaches the small squares.
fn current_side() -> u32 {
    let progress = f32(record.turns) * max(5000.0 / f32(args.turns), 1.0);
    var area = 0.8 * f32(HEIGHT * ACROSS);
{% for turn in [10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000] %}
    area *= select(1.0, 0.5, progress > {{ turn }}.0);
{% endfor %}
    let side = u32(sqrt(area) + 0.5);
    return min({{ "max(side, 3u) | 1u" if euclidean else "max(side, 1u)" }}, SHORTER);
}

fn random_corner(number: u32, side: u32) -> vec2u {
    return vec2(absorb(key, 2u * number), absorb(key, 2u * number + 1u)) % (EXTENT - side + 1u);
}

// One inside the square, and zero outside. A place before the corner wraps round.
fn within(place: Elements, corner: vec2u, side: u32) -> Values {
    return Values(max(place.row - corner.x, place.column - corner.y) < Words(side));
}

{% if euclidean %}
// Σ 1/j² from j on.
fn tail(j: Values) -> Values {
    return (1.0 + (0.5 + 1.0 / (6.0 * j)) / j) / j;
}

// Two peaks of opposite sign side by side in a square, each falling off in rings.
fn peaks(row: Words, column: Words, side: u32) -> Values {
    let turned = (absorb(key, 4u) & 1u) == 1u;
    let along = Values(select(row, column, turned));
    let across = Values(select(column, row, turned));
    let half = f32(side / 2u);
    let second = along >= Values(half);
    let centre = select(Values(floor(half / 2.0)), Values(half + floor((f32(side) - half) / 2.0)), second);
    let ring = min(max(abs(along - centre), abs(across - half)), Values(half + 1.0));
    return select(Values(1.0), Values(-1.0), second) * (tail(ring + 1.0) - tail(Values(half + 2.0)));
}

// A grid of about 5×5 such squares.
fn begin() {
    let side = max(SHORTER / 5u, 1u);
    {{ each_item }} {
        let place = elements_of(item);
        let tile = (place.row / side * ACROSS + place.column / side) * CHANNELS + place.channel;
        let pattern = signs(tile) * peaks(place.row % side, place.column % side, side);
        images[start + item] = boxed(item, originals[start + item] + radius * pattern);
    }
    draw_in();
}

// Moves the change from a second square into the first, with whatever the budget has left.
fn redraw() {
    let side = current_side();
    let corner = random_corner(0u, side);
    let donor = random_corner(1u, side);
    var own = vec4(0.0);
    {{ each_item }} {
        let place = elements_of(item);
        let inside = within(place, corner, side);
        let kept = vectors[at(BEST, item)] - originals[start + item];
        let fresh = inside * signs(place.channel) * peaks(place.row - corner.x, place.column - corner.y, side);
        let outside = (1.0 - inside) * (1.0 - within(place, donor, side)) * kept;
        own += vec4(inner(fresh, fresh), inner(inside * kept, kept), inner(fresh, kept), inner(outside, outside));
    }
    let sums = total(own);
    let scales = inverseSqrt(max(sums.xy, vec2(1e-24)));
    let squared_blend = dot(sums.xy * scales, scales) + 2.0 * sums.z * scales.x * scales.y;
    let weights = scales * sqrt(max(radius * radius - sums.w, 0.0) / max(squared_blend, 1e-6));
    {{ each_item }} {
        let place = elements_of(item);
        let kept = vectors[at(BEST, item)] - originals[start + item];
        let fresh = signs(place.channel) * peaks(place.row - corner.x, place.column - corner.y, side);
        let outside = (1.0 - within(place, donor, side)) * kept;
        let moved = select(outside, weights.x * fresh + weights.y * kept, within(place, corner, side) > Values());
        images[start + item] = boxed(item, originals[start + item] + moved);
    }
    draw_in();
}
{% else %}
fn corner_of_the_box(item: u32, direction: Values) -> Values {
    let box = bounds(item);
    return select(box.low, box.high, direction > Values());
}

// Vertical stripes.
fn begin() {
    {{ each_item }} {
        let place = elements_of(item);
        images[start + item] = corner_of_the_box(item, signs(place.column * CHANNELS + place.channel));
    }
}

// Returns whether the trial differs from the best point.
fn paint(flip: f32) -> bool {
    let side = current_side();
    let corner = random_corner(0u, side);
    var own = 0.0;
    {{ each_item }} {
        let place = elements_of(item);
        let best = vectors[at(BEST, item)];
        let painted = corner_of_the_box(item, flip * signs(place.channel));
        let trial = select(best, painted, within(place, corner, side) > Values());
        images[start + item] = trial;
        own += inner(trial - best, trial - best);
    }
    return total(vec4(own)).x > 0.0;
}

fn redraw() {
    // A query on the same image would be wasted.
    if !paint(1.0) {
        paint(-1.0);
    }
}
{% endif %}

fn advance(row: u32) {
    let margin = scores[row].y;
    let first = record.turns == 0u;
    // The first query is the original, which the opening pattern always replaces.
    judge(margin > args.enough, select(margin, -3.4e38, first));
    finish_if(margin > args.stop_at);
    key = absorb(random_key(args.purpose, record.image), record.turns);
    if all_agree(first) {
        begin();
    } else {
        redraw();
    }
}
