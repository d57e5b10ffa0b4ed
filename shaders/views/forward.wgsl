// output[pixel][channel] = Σ patch[pixel][weight row] · weights[weight row][channel]
{% include "common/rule.wgsl" %}

{{ bind.biases }} biases: array<Values>;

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

// The dispatch that adds a split sum's parts has no operands, and reads the parameters itself.
fn bias_for(column: u32) -> Values {
    let index = parameter_index(WEIGHT_ROWS, column);
    return {{ "Values()" if not BIAS_ROWS else "read_b(index)" if "b" in bind else "biases[index / WIDTH]" }};
}

fn store_strip(row: u32, column: u32, sums: Strip) {
    let bias = bias_for(column);
    let channel = group * GROUP_OUTPUTS + column;
{% if pool %}
    let window = Strip(sums[0] + bias, sums[1] + bias, sums[2] + bias, sums[3] + bias);
    emit_largest(row / OUT_PIXELS, row % OUT_PIXELS / 4u * OUT_CHANNELS + channel, window);
{% else %}
{% for i in range(4) %}
    if row + {{ i }}u < args.rows {
        let pixel = row + {{ i }}u;
        emit(pixel / OUT_PIXELS, pixel % OUT_PIXELS * OUT_CHANNELS + channel, sums[{{ i }}] + bias, Words());
    }
{% endfor %}
{% endif %}
}
