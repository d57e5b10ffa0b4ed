// Ends a step.
{% include "schedules/each.wgsl" %}
{% include "common/clock.wgsl" %}

fn work(image: u32, element: u32) {
    clocks[model].step += 1u;
    clocks[model].position += args.advance;
}
