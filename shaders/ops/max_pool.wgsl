// Max-pooling with any window. The argmax is the tap that held the maximum, the first in a tie.
// Backward, `input` is the output's gradient.
{% include "schedules/each.wgsl" %}
{% include "common/window.wgsl" %}
{% include "common/epilogue.wgsl" %}
{% from "common/bits.wgsl" import loadable %}
{% from "common/readable.wgsl" import readable %}

{{ readable("input", WIDTH) }}

{% if backward %}
{{ loadable("argmax", "(OUT_PIXELS * CHANNELS)", ARGMAX_BITS) }}
// Each input gathers from the windows that it won, so overlapping windows need no atomics.
fn work(image: u32, element: u32) {
    let point = point_at(element / CHANNELS, IN_WIDTH);
    var sum = Values();
    for (var n = 0u; n < REACHING_TAPS; n++) {
        let reach = reaching_tap(point, n);
        let tap = reach.x;
        let pixel = reach.y;
        if pixel != ABSENT {
            let output = pixel * CHANNELS + element % CHANNELS;
            let gradient = read_input(slot(image) * OUT_PIXELS * CHANNELS + output);
            sum += select(Values(), gradient, load_argmax(image, output) == Values(f32(tap)));
        }
    }
    emit(image, element, sum);
}
{% else %}
fn work(image: u32, element: u32) {
    let point = point_at(element / CHANNELS, OUT_WIDTH);
    var largest = Values(-3.4028234e38);
    var argmax = Values();
    for (var tap = 0u; tap < TAPS; tap++) {
        let pixel = pixel_under(point, tap);
        if pixel != ABSENT {
            let value = read_input((slot(image) * IN_PIXELS + pixel) * CHANNELS + element % CHANNELS);
            argmax = select(argmax, Values(f32(tap)), value > largest);
            largest = select(largest, value, value > largest);
        }
    }
    run_epilogue(image, element, largest, argmax);
}
{% endif %}
