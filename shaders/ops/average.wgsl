// One step of an exponential moving average.
{% include "schedules/each.wgsl" %}
{% if warms_up %}
{% include "common/clock.wgsl" %}
{% endif %}

{{ bind.latest }} latest: array<Values>;
{{ bind.average }} average: array<Values>;

fn work(image: u32, element: u32) {
    var share = 1.0 - args.decay;
{% if warms_up %}
    share = max(share, 9.0 / f32(10u + clocks[model].step));
{% endif %}
    let index = own_index(image, element);
    let old = average[index];
    average[index] = old + share * (latest[index] - old);
}
