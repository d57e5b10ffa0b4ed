// What the two halves of L-BFGS share. The state is kept by image, and `owners` says which image
// each row of the pass is working on, so that finished images can leave the batch.

struct Search {
    // The host reads these two.
    best_lambda: f32,
    finished: u32,
    // At the current point.
    loss: f32,
    squared_distance: f32,
    lambda: f32,
    // The line search's current multiple of the direction.
    step: f32,
    // The best point so far has the highest merit, among those that meet the goal if any does.
    best_merit: f32,
    best_meets_goal: u32,
    evaluations: u32,
    // When a search for λ next moves it.
    next_round: u32,
    // The pairs stored since the history was last cleared.
    pairs: u32,
    // Evaluations in a row that gained next to nothing.
    stalls: u32,
}
const_assert SEARCH_WORDS == 12u;

{{ bind.owners }} owners: array<u32>;
{{ bind.searches }} searches: array<Search>;
// For each image: the vectors named below, and then HISTORY pairs.
{{ bind.vectors }} vectors: array<Values>;

const ORIGINAL = 0u;
const FREE = 1u;
const POINT = 2u;
const SLOPE = 3u;
const DIRECTION = 4u;
const BEST = 5u;
const PAIRS = 6u;
const_assert VECTORS == PAIRS + 2u * HISTORY;
const ITEMS = SIZE / WIDTH;

var<private> owner: u32;

fn adopt(row: u32) {
    owner = model * args.capacity + min(owners[slot(row)], args.capacity - 1u);
}

fn at(vector: u32, item: u32) -> u32 {
    return (owner * VECTORS + vector) * ITEMS + item;
}

// The box that an element must stay in. Outside the region it is the original value alone.
struct Bounds {
    low: Values,
    high: Values,
}

fn bounds(item: u32, original: Values) -> Bounds {
    let reach = args.radius{{ " * region[item]" if "region" in bind else "" }};
{% if clip %}
    // An original outside [0, 1] may stay where it is.
    return Bounds(max(original - reach, min(original, Values())), min(original + reach, max(original, Values(1.0))));
{% else %}
    return Bounds(original - reach, original + reach);
{% endif %}
}
{% if "region" in bind %}

{{ bind.region }} region: array<Values>;
{% endif %}
