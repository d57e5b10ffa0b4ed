// Ends a step, or a part of one.
{% include "schedules/each.wgsl" %}
{% include "common/clock.wgsl" %}

fn work(image: u32, element: u32) {
    clocks[model].step += args.steps;
    clocks[model].position += args.advance;
}
