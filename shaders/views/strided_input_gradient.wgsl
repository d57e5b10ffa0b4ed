// The input gradient behind a stride, where most taps never lie over a given pixel. A row is a square
// of TAP_STEP pixels, which the same windows reach, and a column is one channel of one of them.
{% include "common/convolution.wgsl" %}

const COLUMNS = TAP_STEP.x * TAP_STEP.y * GROUP_INPUTS;
// The squares start this far outside the image, so that their corners lie under the first tap.
const SHIFT = PADDING % TAP_STEP;
const SQUARES = (IN_EXTENT + SHIFT + TAP_STEP - 1u) / TAP_STEP;
const ALL_SQUARES = SQUARES.x * SQUARES.y;

fn depth(images: u32) -> u32 {
    return REACHING_TAPS * GROUP_OUTPUTS;
}

fn corner(row: u32) -> vec2u {
    return point_at(row % ALL_SQUARES, SQUARES.y) * TAP_STEP - SHIFT;
}

// The tap over a square's corner, or with `column`'s place in the square added, over that pixel.
fn tap_at(k: u32, column: u32) -> vec2u {
    return point_at(k / GROUP_OUTPUTS, TAPS_WITHIN_REACH.y) * TAP_STEP + place_of(column);
}

fn place_of(column: u32) -> vec2u {
    return point_at(column / GROUP_INPUTS, TAP_STEP.y);
}

fn a_index(row: u32, k: u32) -> u32 {
    let pixel = pixel_over(corner(row), dot(tap_at(k, 0u), vec2(WINDOW_WIDTH, 1u)));
    return select(output_index(row / ALL_SQUARES, pixel, k % GROUP_OUTPUTS), ABSENT, pixel == ABSENT);
}

fn b_index(column: u32, k: u32) -> u32 {
    let tap = tap_at(k, column);
    let index = parameter_index((tap.x * WINDOW_WIDTH + tap.y) * GROUP_INPUTS + column % GROUP_INPUTS, k % GROUP_OUTPUTS);
    return select(ABSENT, index, all(tap < vec2(WINDOW_HEIGHT, WINDOW_WIDTH)));
}

{% if multiplies %}
// Four steps on, and then past the taps that lie outside the window for every column of this tile. For a
// 3×3 window with a stride of 2, those are 7 of 16.
fn step_after(k: u32, column: u32) -> u32 {
    const SKIPS = GROUP_INPUTS % TILE_COLUMNS == 0u && GROUP_OUTPUTS % 4u == 0u;
    const ROW = TAPS_WITHIN_REACH.y * GROUP_OUTPUTS;
    let next = select(k + 4u, (k / ROW + 1u) * ROW, SKIPS & (tap_at(k + 4u, column).y >= WINDOW_WIDTH));
    return select(next, depth(0u), SKIPS & (tap_at(next, column).x >= WINDOW_HEIGHT));
}
{% endif %}

{% if stores %}
{% include "common/epilogue.wgsl" %}

fn store_strip(row: u32, column: u32, sums: Strip) {
    let channel = group * GROUP_INPUTS + column % GROUP_INPUTS;
{% for i in range(4) %}
    {
        let square = row + {{ i }}u;
        let point = corner(square) + place_of(column);
        if (square < args.rows) & all(point < IN_EXTENT) {
            emit(square / ALL_SQUARES, (point.x * IN_WIDTH + point.y) * IN_CHANNELS + channel, sums[{{ i }}]);
        }
    }
{% endfor %}
}
{% endif %}
