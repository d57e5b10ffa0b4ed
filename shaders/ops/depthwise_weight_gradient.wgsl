// The gradient of a depthwise convolution's parameters. The batch's output pixels are cut into tiles of
// TILE in a row, which are dealt out into SHARES. An invocation sums over one share, for WIDTH channels
// of one row of taps. A second dispatch adds the shares.
{% include "common/batch.wgsl" %}
{% include "common/values.wgsl" %}
{% include "common/window.wgsl" %}
{% from "common/readable.wgsl" import readable %}

const COLUMNS = CHANNELS / WIDTH;
const TILES = (OUT_WIDTH + TILE - 1u) / TILE;

{% for name, extent in [("input", "IN_EXTENT"), ("output_gradient", "OUT_EXTENT")] %}
{{ readable(name, WIDTH) }}
// Zero left and right of the image. A load that is thrown away costs less than a branch.
fn {{ name }}_at(image: u32, row: u32, column: u32, channel: u32) -> Values {
    let pixel = (slot(image) * {{ extent }}.x + row) * {{ extent }}.y + min(column, {{ extent }}.y - 1u);
    return select(Values(), read_{{ name }}(pixel * CHANNELS + channel), column < {{ extent }}.y);
}

{% endfor %}
// [models][shares][taps, then the bias][channels]
{{ bind.partial_sums }} partial_sums: array<Values>;

@compute @workgroup_size(INVOCATIONS)
fn main({{ builtins }}) {
    let item = enter(workgroup) * INVOCATIONS + local_index;
    let channel = item % COLUMNS * WIDTH;
    let tap_row = item / COLUMNS % WINDOW_HEIGHT;
    let share = item / (COLUMNS * WINDOW_HEIGHT);
    if share >= SHARES {
        return;
    }
    var bias = Values();
{% for tap in range(WINDOW_WIDTH) %}
    var sum{{ tap }} = Values();
{% endfor %}

    for (var tile = share; tile < args.images * OUT_HEIGHT * TILES; tile += SHARES) {
        let image = tile / (OUT_HEIGHT * TILES);
        let row = tile / TILES % OUT_HEIGHT;
        let first = tile % TILES * TILE;
{% for pixel in range(TILE) %}
        let gradient{{ pixel }} = output_gradient_at(image, row, first + {{ pixel }}u, channel);
        bias += gradient{{ pixel }};
{% endfor %}
        // A point above or left of the image wraps round, so one comparison covers both sides.
        let source_row = row * STRIDE_DOWN + tap_row * DILATION_DOWN - PAD_TOP;
        let left = first * STRIDE_ACROSS - MARGIN;
        if source_row < IN_HEIGHT {
{% for source in sources %}
            let value{{ source.column }} = input_at(image, source_row, left + {{ source.column }}u, channel);
{% for term in source.terms %}
            sum{{ term.tap }} = fma(value{{ source.column }}, gradient{{ term.pixel }}, sum{{ term.tap }});
{% endfor %}
{% endfor %}
        }
    }

    let start = (model * SHARES + share) * (TAPS + BIAS_ROWS) * COLUMNS + channel / WIDTH;
{% for tap in range(WINDOW_WIDTH) %}
    partial_sums[start + (tap_row * WINDOW_WIDTH + {{ tap }}u) * COLUMNS] = sum{{ tap }};
{% endfor %}
{% if BIAS_ROWS %}
    if tap_row == 0u {
        partial_sums[start + TAPS * COLUMNS] = bias;
    }
{% endif %}
}
