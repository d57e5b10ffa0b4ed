// Average pooling with any window. Backward, `input` is the output's gradient.
{% include "schedules/each.wgsl" %}
{% include "common/window.wgsl" %}
{% include "common/epilogue.wgsl" %}
{% from "common/readable.wgsl" import readable %}

{{ readable("input", WIDTH) }}

// How many of a window's taps lie before `edge`, on each axis of the padded image.
fn taps_before(corner: vec2u, edge: vec2u) -> vec2u {
    return min((max(edge, corner) - corner + DILATION - 1u) / DILATION, vec2(WINDOW_HEIGHT, WINDOW_WIDTH));
}

// The taps that lie in the image, or in the part of the padding that counts.
fn divisor(output_point: vec2u) -> f32 {
    let corner = output_point * STRIDE;
    let taps = taps_before(corner, PADDING + IN_EXTENT + vec2(COUNTED_BOTTOM, COUNTED_RIGHT))
        - taps_before(corner, PADDING - vec2(COUNTED_TOP, COUNTED_LEFT));
    return f32(taps.x * taps.y);
}

fn work(image: u32, element: u32) {
    var sum = Values();
{% if not backward %}
    let point = point_at(element / CHANNELS, OUT_WIDTH);
    for (var tap = 0u; tap < TAPS; tap++) {
        let pixel = pixel_under(point, tap);
        if pixel != ABSENT {
            sum += read_input((slot(image) * IN_PIXELS + pixel) * CHANNELS + element % CHANNELS);
        }
    }
    emit(image, element, sum / divisor(point));
{% else %}
    for (var n = 0u; n < REACHING_TAPS; n++) {
        let pixel = reaching_tap(point_at(element / CHANNELS, IN_WIDTH), n).y;
        if pixel != ABSENT {
            let index = (slot(image) * OUT_PIXELS + pixel) * CHANNELS + element % CHANNELS;
            sum += read_input(index) / divisor(point_at(pixel, OUT_WIDTH));
        }
    }
    emit(image, element, sum);
{% endif %}
}
