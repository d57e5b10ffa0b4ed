// A window that slides over an image, for convolution and pooling. Points are (row, column).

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

// With a stride, only every stride-th tap can lie over a given input pixel.
const TAP_STEP = select(vec2(1u), STRIDE, DILATION == vec2(1u));
const TAPS_WITHIN_REACH = (vec2(WINDOW_HEIGHT, WINDOW_WIDTH) + TAP_STEP - 1u) / TAP_STEP;
const REACHING_TAPS = TAPS_WITHIN_REACH.x * TAPS_WITHIN_REACH.y;

// The n-th of those taps, and the output pixel whose window has it over `input_point`, or ABSENT.
fn reaching_tap(input_point: vec2u, n: u32) -> vec2u {
    let point = (input_point + PADDING) % TAP_STEP + point_at(n, TAPS_WITHIN_REACH.y) * TAP_STEP;
    let tap = point.x * WINDOW_WIDTH + point.y;
    return vec2(tap, select(ABSENT, pixel_over(input_point, tap), all(point < vec2(WINDOW_HEIGHT, WINDOW_WIDTH))));
}

// The output pixel whose window has `tap` over `input_point`, or ABSENT if none has.
fn pixel_over(input_point: vec2u, tap: u32) -> u32 {
    let corner = input_point + PADDING - point_at(tap, WINDOW_WIDTH) * DILATION;
    let point = corner / STRIDE;
    let exists = all(point < OUT_EXTENT) & all(point * STRIDE == corner);
    return select(ABSENT, point.x * OUT_WIDTH + point.y, exists);
}
