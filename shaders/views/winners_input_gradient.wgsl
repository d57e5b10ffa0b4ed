// The input gradient behind a fused pool, from the winners alone, for a stride and dilation of 1.
// A row is a square of 2×2 input pixels, since all four are reached from the same REACH pooling
// windows. A column is one channel of one of the four, and k is one channel of one of the windows.
{% include "common/convolution.wgsl" %}

const COLUMNS = 4u * GROUP_INPUTS;
const WINDOW_SIZE = vec2(WINDOW_HEIGHT, WINDOW_WIDTH);
const REACH = WINDOW_SIZE / 2u + 1u;
// The squares start this far outside the image, so that their reach starts at a window's edge.
const SHIFT = (PADDING + WINDOW_SIZE + 1u) % 2u;
const SQUARES = (IN_EXTENT + SHIFT + 1u) / 2u;
const ALL_SQUARES = SQUARES.x * SQUARES.y;

fn depth(images: u32) -> u32 {
    return REACH.x * REACH.y * GROUP_OUTPUTS;
}

fn corner(row: u32) -> vec2u {
    return 2u * point_at(row % ALL_SQUARES, SQUARES.y) - SHIFT;
}

fn a_index(row: u32, k: u32) -> u32 {
    // As in `pixel_under`, a point before the start wraps round.
    let point = corner(row) + PADDING + 1u - WINDOW_SIZE + 2u * point_at(k / GROUP_OUTPUTS, REACH.y);
    let index = pooled_index(row / ALL_SQUARES, point.x / 2u * (OUT_WIDTH / 2u) + point.y / 2u, k % GROUP_OUTPUTS);
    return select(ABSENT, index, all(point < OUT_EXTENT));
}

fn b_index(column: u32, k: u32) -> u32 {
    let winner = 2u * point_at(k / GROUP_OUTPUTS, REACH.y) + point_at(candidate, 2u);
    let tap = point_at(column / GROUP_INPUTS, 2u) + WINDOW_SIZE - 1u - winner;
    let weight_row = (tap.x * WINDOW_WIDTH + tap.y) * GROUP_INPUTS + column % GROUP_INPUTS;
    return select(ABSENT, parameter_index(weight_row, k % GROUP_OUTPUTS), all(tap < WINDOW_SIZE));
}

{% if stores %}
{% include "common/epilogue.wgsl" %}

fn store_strip(row: u32, column: u32, sums: Strip) {
    let channel = group * GROUP_INPUTS + column % GROUP_INPUTS;
{% for i in range(4) %}
    {
        let square = row + {{ i }}u;
        let point = corner(square) + point_at(column / GROUP_INPUTS, 2u);
        if (square < args.rows) & all(point < IN_EXTENT) {
            emit(square / ALL_SQUARES, (point.x * IN_WIDTH + point.y) * IN_CHANNELS + channel, sums[{{ i }}]);
        }
    }
{% endfor %}
}
{% endif %}
