// Sums the gradients of overlapping patches into the gradient of the image that they came from.
{% include "schedules/each.wgsl" %}
{% include "common/convolution.wgsl" %}
{% include "common/rule.wgsl" %}

// [models][capacity][output pixels][groups][weight rows]
{{ bind.patches }} patches: array<Values>;

fn work(image: u32, element: u32) {
    let point = point_at(element / IN_CHANNELS, IN_WIDTH);
    let channel = element % IN_CHANNELS;
    let offset = channel / GROUP_INPUTS * WEIGHT_ROWS + channel % GROUP_INPUTS;
    var sum = Values();
    for (var n = 0u; n < REACHING_TAPS; n++) {
        let reach = reaching_tap(point, n);
        let tap = reach.x;
        let pixel = reach.y;
        if pixel != ABSENT {
            let start = (slot(image) * OUT_PIXELS + pixel) * GROUPS * WEIGHT_ROWS;
            sum += patches[(start + tap * GROUP_INPUTS + offset) / WIDTH];
        }
    }
    send_back(image, element, sum);
}
