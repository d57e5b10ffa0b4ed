// A convolution in which each channel has one filter to itself. An invocation takes WIDTH channels of
// TILE pixels in a row, whose windows overlap, so that it loads each value once for each row of taps.
// `backward`, it goes from the output's gradient to the input's.
{% include "schedules/each.wgsl" %}
{% include "common/window.wgsl" %}
{% include "common/epilogue.wgsl" %}
{% from "common/readable.wgsl" import readable %}

const FROM = {{ "OUT_EXTENT" if backward else "IN_EXTENT" }};
const TO = {{ "IN_EXTENT" if backward else "OUT_EXTENT" }};
const TILES = (TO.y + TILE - 1u) / TILE;

{{ readable("input", WIDTH) }}
{{ readable("parameters", WIDTH) }}

// The bias follows the last tap.
fn parameter(tap: u32, channel: u32) -> Values {
    return read_parameters((model * (TAPS + BIAS_ROWS) + tap) * CHANNELS + channel);
}

fn work(image: u32, element: u32) {
    let channel = element % CHANNELS;
    let row = element / CHANNELS / TILES;
    let first = element / CHANNELS % TILES * TILE;
    let bias = {{ "parameter(TAPS, channel)" if BIAS_ROWS and not backward else "Values()" }};
{% for pixel in range(TILE) %}
    var sum{{ pixel }} = bias;
{% endfor %}

    // A point above or left of the image wraps round, so one comparison covers both sides.
    let left = first {{ "/" if backward else "*" }} STRIDE_ACROSS - MARGIN;
    for (var tap_row = 0u; tap_row < WINDOW_HEIGHT; tap_row++) {
{% if backward %}
        let corner = row + PAD_TOP - tap_row * DILATION_DOWN;
        let source_row = select(ABSENT, corner / STRIDE_DOWN, corner % STRIDE_DOWN == 0u);
{% else %}
        let source_row = row * STRIDE_DOWN + tap_row * DILATION_DOWN - PAD_TOP;
{% endif %}
        if source_row < FROM.x {
            let start = (slot(image) * FROM.x + source_row) * FROM.y;
{% for tap in range(WINDOW_WIDTH) %}
            let weight{{ tap }} = parameter(tap_row * WINDOW_WIDTH + {{ tap }}u, channel);
{% endfor %}
{% for source in sources %}
            {
                // A load that is thrown away costs less than a branch.
                let column = left + {{ source.column }}u;
                let value = select(Values(), read_input((start + min(column, FROM.y - 1u)) * CHANNELS + channel), column < FROM.y);
{% for term in source.terms %}
                sum{{ term.pixel }} = fma(value, weight{{ term.tap }}, sum{{ term.pixel }});
{% endfor %}
            }
{% endfor %}
        }
    }

    // A loop, because a copy of the epilogue for every pixel is slow to compile.
    var sums = array({% for pixel in range(TILE) %}sum{{ pixel }}, {% endfor %});
    for (var pixel = 0u; pixel < min(TILE, TO.y - first); pixel++) {
        emit(image, (row * TO.y + first + pixel) * CHANNELS + channel, sums[pixel]);
    }
}
