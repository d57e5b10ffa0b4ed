// The weight gradient behind a fused pool, from the winners alone, and transposed:
// gradient[channel][weight row] = Σ output gradient[window][channel] · patch[its winner][weight row]
{% include "common/convolution.wgsl" %}

const COLUMNS = WEIGHT_ROWS + BIAS_ROWS;
const WINDOWS = OUT_PIXELS / 4u;

fn depth(images: u32) -> u32 {
    return images * WINDOWS;
}

fn a_index(row: u32, k: u32) -> u32 {
    return pooled_index(k / WINDOWS, k % WINDOWS, row);
}

fn b_index(column: u32, k: u32) -> u32 {
    let point = 2u * point_at(k % WINDOWS, OUT_WIDTH / 2u) + point_at(candidate, 2u);
    return select(ONE, patch_index(k / WINDOWS, point, column), column < WEIGHT_ROWS);
}

{% if stores %}
{{ bind.result }} result: array<f32>;

fn store_strip(row: u32, column: u32, sums: Strip) {
{% for i in range(4) %}
    if row + {{ i }}u < args.rows {
        result[parameter_index(column, row + {{ i }}u)] = sums[{{ i }}];
    }
{% endfor %}
}
{% endif %}
