// input gradient[pixel][channel] = Σ output gradient[pixel over it][k] · weights[tap, channel][k],
// over every tap and output channel.
{% include "common/convolution.wgsl" %}

const COLUMNS = GROUP_INPUTS;

fn depth(images: u32) -> u32 {
    return TAPS * GROUP_OUTPUTS;
}

fn a_index(row: u32, k: u32) -> u32 {
    let pixel = pixel_over(point_at(row % IN_PIXELS, IN_WIDTH), k / GROUP_OUTPUTS);
    return select(output_index(row / IN_PIXELS, pixel, k % GROUP_OUTPUTS), ABSENT, pixel == ABSENT);
}

fn b_index(column: u32, k: u32) -> u32 {
    return parameter_index(k / GROUP_OUTPUTS * GROUP_INPUTS + column, k % GROUP_OUTPUTS);
}

{% if stores %}
{% include "common/epilogue.wgsl" %}

fn store_strip(row: u32, column: u32, sums: Strip) {
    let channel = group * GROUP_INPUTS + column;
{% for i in range(4) %}
    if row + {{ i }}u < args.rows {
        let pixel = row + {{ i }}u;
        emit(pixel / IN_PIXELS, pixel % IN_PIXELS * IN_CHANNELS + channel, sums[{{ i }}]);
    }
{% endfor %}
}
{% endif %}
