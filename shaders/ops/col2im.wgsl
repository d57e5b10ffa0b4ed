// col2im: sums the gradients of overlapping patches into the gradient of the image that they came from.
{% include "schedules/each.wgsl" %}
{% include "common/convolution.wgsl" %}
{% include "common/epilogue.wgsl" %}
{% from "common/readable.wgsl" import readable %}

// [models][capacity][output pixels][groups][weight rows]
{{ readable("patches", WIDTH) }}

fn work(image: u32, element: u32) {
    let point = point_at(element / IN_CHANNELS, IN_WIDTH);
    let channel = element % IN_CHANNELS;
    let offset = channel / GROUP_INPUTS * WEIGHT_ROWS + channel % GROUP_INPUTS;
    var sum = Values();
    for (var n = 0u; n < REACHING_TAPS; n++) {
        let reach = reaching_tap(point, n);
        let present = reach.y != ABSENT;
        let start = (slot(image) * OUT_PIXELS + select(0u, reach.y, present)) * GROUPS * WEIGHT_ROWS;
        // A load that is thrown away costs less than a branch.
        sum += select(Values(), read_patches(start + select(0u, reach.x, present) * GROUP_INPUTS + offset), present);
    }
    emit(image, element, sum);
}
