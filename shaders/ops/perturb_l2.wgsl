// Moves images within an L2 ball round their originals: to a random start, or a step along a gradient.
{% include "common/budget.wgsl" %}

{{ bind.radii }} radii: array<f32>;

{% if ascends %}
{% include "common/step_up.wgsl" %}
{% include "common/ascent.wgsl" %}

var<private> probe_start: u32;

fn slope_at(item: u32) -> Values {
    return args.sense * gradient[probe_start + item];
}

fn work(image: u32) {
    radius = radii[model];
    probe_start = slot(probe_for(image)) * ITEMS;
    step_up(step_size(image));
}
{% else %}
{% include "common/random.wgsl" %}

fn work(image: u32) {
    radius = radii[model];
    {{ each_item }} {
        let offset = 2.0 * random(args.purpose, image, item * WIDTH) - 1.0;
        images[start + item] = boxed(item, originals[start + item] + radius * offset);
    }
    draw_in();
}
{% endif %}
