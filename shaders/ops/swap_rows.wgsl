// Swaps pairs of rows in place. No row is in two pairs.
{% include "schedules/each.wgsl" %}

{{ bind.pairs }} pairs: array<vec2u>;
{{ bind.words }} words: array<Words>;

fn work(item: u32, unused: u32) {
    let places = pairs[item / args.row_items] * args.row_items + item % args.row_items;
    let first = words[places.x];
    words[places.x] = words[places.y];
    words[places.y] = first;
}
