// gradient[weight row][channel] = Σ patch[pixel][weight row] · output gradient[pixel][channel],
// over every pixel of the batch. A row of ones after the patch gives the bias's gradient.
{% include "common/convolution.wgsl" %}

const COLUMNS = GROUP_OUTPUTS;

fn depth(images: u32) -> u32 {
    return images * OUT_PIXELS;
}

fn a_index(row: u32, k: u32) -> u32 {
    let index = patch_index(k / OUT_PIXELS, point_at(k % OUT_PIXELS, OUT_WIDTH), row);
    return select(ONE, index, row < WEIGHT_ROWS);
}

fn b_index(column: u32, k: u32) -> u32 {
    return output_index(k / OUT_PIXELS, k % OUT_PIXELS, column);
}

{% if stores %}
{{ bind.result }} result: array<Values>;

fn store_strip(row: u32, column: u32, sums: Strip) {
{% for i in range(4) %}
    if row + {{ i }}u < args.rows {
        result[parameter_index(row + {{ i }}u, column) / WIDTH] = sums[{{ i }}];
    }
{% endfor %}
}
{% endif %}
