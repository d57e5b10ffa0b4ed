// A window that slides over an image, for convolution and pooling. Points are (row, column).

const ABSENT = 0xffffffffu;
const IN_EXTENT = vec2(IN_HEIGHT, IN_WIDTH);
const OUT_EXTENT = vec2(OUT_HEIGHT, OUT_WIDTH);
const IN_PIXELS = IN_HEIGHT * IN_WIDTH;
const OUT_PIXELS = OUT_HEIGHT * OUT_WIDTH;
const TAPS = WINDOW_HEIGHT * WINDOW_WIDTH;
const STRIDE = vec2(STRIDE_DOWN, STRIDE_ACROSS);
const DILATION = vec2(DILATION_DOWN, DILATION_ACROSS);
const PADDING = vec2(PAD_TOP, PAD_LEFT);

fn point_at(index: u32, width: u32) -> vec2u {
    return vec2(index / width, index % width);
}

// The input pixel under `tap` of the window at `output_point`, or ABSENT in the padding.
fn pixel_under(output_point: vec2u, tap: u32) -> u32 {
    // A point above or left of the image wraps round, so one comparison covers both sides.
    let point = output_point * STRIDE + point_at(tap, WINDOW_WIDTH) * DILATION - PADDING;
    return select(ABSENT, point.x * IN_WIDTH + point.y, {{ "all(point < IN_EXTENT)" if padded else "true" }});
}

// The output pixel whose window has `tap` over `input_point`, or ABSENT if none has.
fn pixel_over(input_point: vec2u, tap: u32) -> u32 {
    let corner = input_point + PADDING - point_at(tap, WINDOW_WIDTH) * DILATION;
    let point = corner / STRIDE;
    let exists = all(point < OUT_EXTENT) & all(point * STRIDE == corner);
    return select(ABSENT, point.x * OUT_WIDTH + point.y, exists);
}
