// Winograd's transforms for F(4×4, 3×3). An invocation takes one tile of WIDTH channels to the 36
// planes, as M · tile · Mᵀ, or back from them, as Mᵀ · planes · M. Filters are an image of one tile.
// It is slow to compile, so the sizes are arguments, and all layers share it.
{# A row of M for each of the points 0, ±5/8, ±3/2 and ∞. These round twice as much as a direct sum,
   and the usual 0, ±1, ±2 and ∞ over four times as much. #}
{% set matrix = {
    "input": [
        [225 / 256, 0, -169 / 64, 0, 1, 0],
        [0, -45 / 32, -9 / 4, 5 / 8, 1, 0],
        [0, 45 / 32, -9 / 4, -5 / 8, 1, 0],
        [0, -75 / 128, -25 / 64, 3 / 2, 1, 0],
        [0, 75 / 128, -25 / 64, -3 / 2, 1, 0],
        [0, 225 / 256, 0, -169 / 64, 0, 1],
    ],
    "filter": [
        [256 / 225, 0, 0],
        [-2048 / 2975, -256 / 595, -32 / 119],
        [-2048 / 2975, 256 / 595, -32 / 119],
        [128 / 1071, 64 / 357, 32 / 119],
        [128 / 1071, -64 / 357, 32 / 119],
        [0, 0, 1],
    ],
    "output": [
        [1, 0, 0, 0],
        [1, 5 / 8, 25 / 64, 125 / 512],
        [1, -5 / 8, 25 / 64, -125 / 512],
        [1, 3 / 2, 9 / 4, 27 / 8],
        [1, -3 / 2, 9 / 4, -27 / 8],
        [0, 0, 0, 1],
    ],
}[role] %}
{% set side = matrix[0] | length %}
{% set from, to = (side, 6) if to_planes else (6, side) %}
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}
{% from "common/readable.wgsl" import readable %}

// An invocation's work.
struct Tile {
    // Its place in a plane. The planes are [models][36][images][tiles][channels].
    item: u32,
    image: u32,
    corner: vec2u,
    channel: u32,
}

fn plane_index(tile: Tile, at: vec2u) -> u32 {
    return (model * 36u + at.x * 6u + at.y) * args.plane_size + tile.item;
}

// Where a tile's value lies in its image, or ABSENT. A point above or left of the image wraps round.
fn element_under(tile: Tile, at: vec2u) -> u32 {
    let point = tile.corner + select(at, {{ side - 1 }}u - at, args.flipped == 1u);
    let element = (point.x * args.width + point.y) * args.channels + tile.channel;
    return select(ABSENT, element, all(point < vec2(args.height, args.width)));
}

{{ readable("input", WIDTH) }}
{% if to_planes %}
{{ bind.planes }} planes: array<Values>;

fn load(tile: Tile, at: vec2u) -> Values {
    let element = element_under(tile, at);
    let value = read_input(slot(tile.image) * args.image_size + select(0u, element, element != ABSENT));
    return select(Values(), value, element != ABSENT);
}

fn store(tile: Tile, at: vec2u, value: Values) {
    planes[plane_index(tile, at) / WIDTH] = value;
}
{% else %}
{% include "common/epilogue.wgsl" %}
{% if biases %}
{{ bind.biases }} biases: array<Values>;
{% endif %}

fn load(tile: Tile, at: vec2u) -> Values {
    return read_input(plane_index(tile, at));
}

fn store(tile: Tile, at: vec2u, value: Values) {
    let element = element_under(tile, at);
    if element != ABSENT {
        emit(tile.image, element, value);
    }
}
{% endif %}

{# Entry `n` of the transform of the values `name`0, `name`1 and so on. #}
{% macro transformed(n, name) %}
{%- for m in range(from) if (matrix[n][m] if to_planes else matrix[m][n]) != 0 -%}
{{ matrix[n][m] if to_planes else matrix[m][n] }} * {{ name }}{{ m }}{{ "" if loop.last else " + " }}
{%- endfor -%}
{% endmacro %}
@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let item = (enter(workgroup) * INVOCATIONS + local_index) * WIDTH;
    if item >= args.plane_size {
        return;
    }
    let number = item / args.channels;
    let place = number % args.tiles;
    let corner = 4u * vec2(place / args.tiles_across, place % args.tiles_across) - vec2(args.margin_top, args.margin_left);
    let tile = Tile(item, number / args.tiles, corner, item % args.channels);

{% for row in range(from) %}
{% for column in range(from) %}
    let row{{ row }}_{{ column }} = load(tile, vec2({{ row }}u, {{ column }}u));
{% endfor %}
{% for column in range(to) %}
    let column{{ column }}_{{ row }} = {{ transformed(column, "row" ~ row ~ "_") }};
{% endfor %}
{% endfor %}
{% set adds_bias = not to_planes and biases and role == "output" %}
{% if adds_bias %}
    // They end each model's parameters.
    let bias = biases[((model + 1u) * args.biases_span - args.channels + tile.channel) / WIDTH];
{% endif %}
{% for row in range(to) %}
{% for column in range(to) %}
    store(tile, vec2({{ row }}u, {{ column }}u), {{ transformed(row, "column" ~ column ~ "_") }}{{ " + bias" if adds_bias else "" }});
{% endfor %}
{% endfor %}
{% if not to_planes and biases and role == "filter" %}
    // Their gradient follows that of the weights.
    if item < args.biases_span {
        emit(0u, 9u * args.channels + item, biases[(model * args.biases_span + item) / WIDTH]);
    }
{% endif %}
}
