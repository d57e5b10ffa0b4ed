// Moves images within an L∞ ball round their originals: by noise, or a step along a gradient's sign.
{% include "schedules/each.wgsl" %}

{{ bind.originals }} originals: array<Values>;
{{ bind.radii }} radii: array<f32>;
{{ bind.images }} images: array<Values>;
{% if confined %}
{{ bind.region }} region: array<Values>;
{% endif %}

{% if ascends %}
{% include "common/ascent.wgsl" %}

fn moved(image: u32, element: u32) -> Values {
    let slope = gradient[own_index(probe_for(image), element)];
    return images[own_index(image, element)] + args.sense * step_size(image) * sign(slope);
}
{% else %}
{% include "common/random.wgsl" %}

fn moved(image: u32, element: u32) -> Values {
    let draw = random(args.purpose, image, element);
    let offset = {{ "select(Values(1.0), Values(-1.0), draw < Values(0.5))" if signs else "2.0 * draw - 1.0" }};
    return originals[own_index(image, element)] + radii[model] * offset;
}
{% endif %}

fn work(image: u32, element: u32) {
    let index = own_index(image, element);
    let wanted = {{ "saturate" if clip else "" }}(moved(image, element));
    // The ball comes last, so that it holds even round an original outside [0, 1].
    let reach = radii[model]{{ " * region[element / WIDTH]" if confined else "" }};
    images[index] = clamp(wanted, originals[index] - reach, originals[index] + reach);
}
