// output[pixel][channel] = Σ patch[pixel][weight row] · weights[weight row][channel]
{% include "common/convolution.wgsl" %}

const COLUMNS = GROUP_OUTPUTS;

fn depth(images: u32) -> u32 {
    return WEIGHT_ROWS;
}

fn a_index(row: u32, k: u32) -> u32 {
    let pixel = row % OUT_PIXELS;
{% if pool %}
    // Four rows in a run are one pooling window, so the unpooled output never reaches memory.
    let point = 2u * point_at(pixel / 4u, OUT_WIDTH / 2u) + point_at(pixel % 4u, 2u);
{% else %}
    let point = point_at(pixel, OUT_WIDTH);
{% endif %}
    return patch_index(row / OUT_PIXELS, point, k);
}

fn b_index(column: u32, k: u32) -> u32 {
    return parameter_index(k, column);
}

{% if stores %}
{% include "common/epilogue.wgsl" %}

{% if not multiplies %}
// The dispatch that adds the splits of a sum has no operands, and reads the bias itself.
{{ bind.parameters }} parameters: array<Values>;
{% endif %}

fn bias_for(column: u32) -> Values {
    let index = parameter_index(WEIGHT_ROWS, column);
{% if not BIAS_ROWS %}
    return Values();
{% elif not multiplies %}
    return parameters[index / WIDTH];
{% else %}
    return read_b(index){{ "[index % 4u]" if B_RUN > WIDTH else "" }};
{% endif %}
}

fn store_strip(row: u32, column: u32, sums: Strip) {
    let bias = bias_for(column);
    let channel = group * GROUP_OUTPUTS + column;
{% if pool %}
    var largest = sums[0] + bias;
    var argmax = Values();
{% for tap in range(1, 4) %}
    // A tie stays with the earlier tap.
    argmax = select(argmax, Values({{ tap }}.0), sums[{{ tap }}] + bias > largest);
    largest = select(largest, sums[{{ tap }}] + bias, sums[{{ tap }}] + bias > largest);
{% endfor %}
    run_epilogue(row / OUT_PIXELS, row % OUT_PIXELS / 4u * OUT_CHANNELS + channel, largest, argmax);
{% else %}
{% for i in range(4) %}
    if row + {{ i }}u < args.rows {
        let pixel = row + {{ i }}u;
        emit(pixel / OUT_PIXELS, pixel % OUT_PIXELS * OUT_CHANNELS + channel, sums[{{ i }}] + bias);
    }
{% endfor %}
{% endif %}
}
{% endif %}
