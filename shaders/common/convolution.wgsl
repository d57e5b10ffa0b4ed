// Where a convolution's three matrices lie in memory. Each group of channels is a product of its
// own, and a "weight row" is one tap of one input channel.
{% include "common/window.wgsl" %}

const GROUP_INPUTS = IN_CHANNELS / GROUPS;
const GROUP_OUTPUTS = OUT_CHANNELS / GROUPS;
const WEIGHT_ROWS = TAPS * GROUP_INPUTS;

var<private> group: u32;

fn group_count(images: u32) -> u32 {
    return GROUPS;
}

fn patch_index(image: u32, output_point: vec2u, weight_row: u32) -> u32 {
    let pixel = pixel_under(output_point, weight_row / GROUP_INPUTS);
    let channel = group * GROUP_INPUTS + weight_row % GROUP_INPUTS;
    return select((slot(image) * IN_PIXELS + pixel) * IN_CHANNELS + channel, ABSENT, pixel == ABSENT);
}

// The bias is the row after the last weight row.
fn parameter_index(weight_row: u32, channel: u32) -> u32 {
    return (model * (WEIGHT_ROWS + BIAS_ROWS) + weight_row) * OUT_CHANNELS + group * GROUP_OUTPUTS + channel;
}

fn pooled_index(image: u32, window: u32, channel: u32) -> u32 {
    return (slot(image) * (OUT_PIXELS / 4u) + window) * OUT_CHANNELS + group * GROUP_OUTPUTS + channel;
}

fn output_index(image: u32, pixel: u32, channel: u32) -> u32 {
    return (slot(image) * OUT_PIXELS + pixel) * OUT_CHANNELS + group * GROUP_OUTPUTS + channel;
}
